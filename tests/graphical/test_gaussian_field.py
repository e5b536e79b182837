import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from scipy.linalg import LinAlgWarning

import bayescore
from bayescore._native import supernodal
from bayescore.gp import GPRegressor
from bayescore.graphical import GaussianRandomField, _sparse_cholesky
from bayescore.kernels import Matern

R = np.random.default_rng


def path(n):
    steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n - 1, n))
    return sparse.csr_array(steps.T @ steps)


def grid(side):
    return sparse.csr_array(sparse.kronsum(path(side), path(side)))


def precision(n, density, seed=0):
    generator = R(seed)
    root = generator.normal(size=(n, n)) * (generator.random((n, n)) < density)
    return root @ root.T + 0.3 * np.eye(n)


def star(n):
    Q = np.eye(n)
    Q[0], Q[:, 0], Q[0, 0] = -1, -1, n
    return Q


CASES = {
    "one node": np.array([[4.0]]),
    "no edges": np.diag([1.0, 2, 3]),
    "forest": precision(60, 0.01),
    "sparse": precision(200, 0.015),
    "wider than a panel": precision(150, 0.3),
    "grid": grid(13).toarray() + 0.01 * np.eye(169),
    "hub": star(200),
    "cancelling fill": np.array([[2.0, 0, 1, 1], [0, 2, 1, -1], [1, 1, 3, 0], [1, -1, 0, 3]]),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("decades", [0, 100])
def test_answers_match_dense_formulas_in_any_units(name, decades):
    Q = CASES[name]
    m, b, x = R(1).normal(size=(3, len(Q)))
    units, covariance = 10 ** R(2).uniform(-decades, decades, len(Q)), np.linalg.inv(Q)
    scaled = sparse.coo_matrix(Q / np.outer(units, units))
    field = GaussianRandomField(scaled, mean=m * units, linear=b / units)
    assert_allclose(field.mean() / units, m + covariance @ b, atol=1e-9)
    assert_allclose(field.variance() / units**2, covariance.diagonal(), rtol=1e-10)
    log_units = np.log(units).sum()
    assert_allclose(field.log_determinant() + 2 * log_units, np.linalg.slogdet(Q)[1], atol=1e-8)
    expected = stats.multivariate_normal(m + covariance @ b, covariance).logpdf(x)
    assert_allclose(field.log_density(x * units) + log_units, expected, rtol=1e-9)


@pytest.mark.parametrize("noise", [0.0, 1e-40, 0.3, 1e9, [0, 0.1, 0, 5, 1e-3, 0]])
def test_conditioning_matches_the_covariance_form(noise):
    Q, nodes, (m, b) = precision(40, 0.06), [3, 39, 0, 17, 8, 21], R(1).normal(size=(2, 40))
    C, y = np.linalg.inv(Q), R(2).normal(size=6)
    mean, S = m + C @ b, C[np.ix_(nodes, nodes)] + np.diag(np.broadcast_to(noise, 6))
    gain = np.linalg.solve(S, C[nodes]).T
    prior = GaussianRandomField(Q, mean=m, linear=b)
    field = prior.condition(y, nodes=nodes, noise_variance=noise)
    assert_allclose(field.mean(), mean + gain @ (y - mean[nodes]), atol=1e-11)
    assert_allclose(field.variance(), (C - gain @ C[nodes]).diagonal(), atol=1e-11)
    assert_allclose(field.log_evidence_, stats.multivariate_normal(mean[nodes], S).logpdf(y))
    assert field.evidence_kind_ == "exact"


def test_observations_may_repeat_be_missing_and_come_in_turn():
    prior = GaussianRandomField(precision(8, 0.3), linear=1.0)
    nodes, y = np.array([2, 5, 2, 5, 1, 7]), np.array([1.0, 2, 1.5, 2.5, np.nan, 0])
    noise = np.array([0, 0.2, 0.1, 0.4, 1, 0])
    first = prior.condition(y[:2], nodes=nodes[:2], noise_variance=noise[:2])
    second = first.condition(y[2:], nodes=nodes[2:], noise_variance=noise[2:])
    both, seen = prior.condition(y, nodes=nodes, noise_variance=noise), ~np.isnan(y)
    S = np.linalg.inv(precision(8, 0.3))[np.ix_(nodes[seen], nodes[seen])] + np.diag(noise[seen])
    expected = stats.multivariate_normal(prior.mean()[nodes[seen]], S).logpdf(y[seen])
    assert_allclose([both.log_evidence_, first.log_evidence_ + second.log_evidence_], expected)
    assert_allclose([both.mean(), both.std()], [second.mean(), second.std()])
    assert np.isfinite(both.log_density(both.sample(3))).all()
    assert both.log_density(np.zeros(8)) == -np.inf
    with pytest.raises(ValueError, match=r"Node 2 .* both 1\.0 and 3\.0"):
        both.condition([3.0], nodes=[2])


def test_every_node_or_none_may_be_observed():
    prior, x = GaussianRandomField(precision(5, 0.4)), R(0).normal(size=5)
    fixed = prior.condition(x)
    assert_array_equal([fixed.mean(), fixed.variance(), fixed.sample()[0]], [x, 0 * x, x])
    assert_allclose(fixed.log_evidence_, prior.log_density(x))
    assert_allclose(fixed.condition(x, noise_variance=1).log_evidence_, 5 * stats.norm.logpdf(0))
    assert prior.condition(np.full(5, np.nan)).log_evidence_ == pytest.approx(0, abs=1e-12)


def test_samples_have_the_mean_and_covariance():
    Q, n = precision(12, 0.15), 40_000
    field, C = GaussianRandomField(Q, linear=1.0), np.linalg.inv(Q)
    gaps = field.sample(n, random_state=0) - C.sum(axis=1)
    errors = np.sqrt((np.outer(C.diagonal(), C.diagonal()) + C**2) / n)
    assert (np.abs(gaps.mean(axis=0)) < 4.5 * np.sqrt(C.diagonal() / n)).all()
    assert (np.abs(gaps.T @ gaps / n - C) < 4.5 * errors).all()


@pytest.mark.parametrize("scale", [1.0, 0.37, 1e-30, 7e11])
@pytest.mark.parametrize("Q", [grid(30), path(3000), path(50) @ path(50), np.diag([1.0, 0])])
def test_an_intrinsic_field_has_no_moments(Q, scale):
    field = GaussianRandomField(Q * scale)
    assert not field.proper
    for query in (field.mean, field.variance, field.sample, field.log_determinant):
        with pytest.raises(ValueError, match="singular to rounding"):
            query()


@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_observations_make_an_intrinsic_field_proper(offset):
    Q, y = 1e5 / 3 * grid(6), np.where(np.arange(36) % 5, np.nan, R(0).normal(size=36))
    field = GaussianRandomField(Q).condition(y + offset, noise_variance=0.5)
    C = np.linalg.inv(Q.toarray() + np.diag(2.0 * ~np.isnan(y)))
    assert_allclose(field.mean() - offset, C @ np.nan_to_num(2 * y), atol=1e-6)
    assert_allclose(field.variance(), C.diagonal())
    assert (field.log_evidence_, field.evidence_kind_) == (None, "none: the prior is improper")


def test_an_intrinsic_field_has_the_evidence_of_differences():
    y, steps = R(0).normal(size=9), np.diff(np.eye(9), axis=0)
    pinned = GaussianRandomField(4 * path(9)).condition(y[:1], nodes=[0], noise_variance=0.3)
    found = pinned.condition(np.r_[np.nan, y[1:]], noise_variance=0.3).log_evidence_
    differences = stats.multivariate_normal(cov=np.eye(8) / 4 + 0.3 * steps @ steps.T)
    assert_allclose(found, differences.logpdf(np.diff(y)))


def test_masked_values_are_missing_and_need_no_variance():
    prior = GaussianRandomField([[2, -1], [-1, 2]])
    field = prior.condition(np.ma.array([9.0, 1], mask=[1, 0]), noise_variance=[np.nan, 1])
    assert_allclose(field.mean(), [0.2, 0.4])
    assert prior.condition([1e200, 1], noise_variance=1).log_evidence_ == -np.inf


def test_the_evidence_compares_with_a_regression():
    t, y = np.arange(6.0)[:, None], R(0).normal(size=6)
    peer = GPRegressor(
        Matern(2.0, 1.0, nu=0.5), noise_variance=0.3, optimize=False, fit_intercept=False
    )
    field = GaussianRandomField(np.linalg.inv(np.exp(-abs(t - t.T) / 2)))
    field, peer = field.condition(y, noise_variance=0.3), peer.fit(t, y)
    assert_allclose(field.log_evidence_, peer.log_evidence_)
    assert field.data_fingerprint_ == peer.data_fingerprint_


def test_a_pinned_random_walk_has_linear_variance():
    field = GaussianRandomField(path(20_000)).condition([0.0], nodes=[0])
    assert_allclose(field.variance(), np.arange(20_000), rtol=1e-7)


def test_a_part_without_observations_is_named():
    field = GaussianRandomField(sparse.block_diag([path(3), path(2)])).condition([1.0], nodes=[0])
    with pytest.raises(ValueError, match=r"node [34] undetermined"):
        field.mean()


def test_lost_precision_is_reported():
    with pytest.warns(LinAlgWarning, match="nearly singular"):
        GaussianRandomField(grid(5) + 1e-12 * sparse.eye_array(25))


@pytest.mark.parametrize(
    ("Q", "message"),
    [
        ([[1, 0.5], [0, 1]], "symmetric; got 0.5 at row 0, column 1"),
        ([[1e-30, 5e-31], [0, 1e-30]], "symmetric"),
        ([[1, 2], [2, 1]], "not positive semi-definite"),
        ([[1e-200, 1e200], [1e200, 1e-200]], "not positive semi-definite"),
        ([[0, 1], [1, 1]], "diagonal has 0.0 at node 0"),
        (grid(9) - 1e-8 * sparse.eye_array(81), "not positive semi-definite"),
        ([[1, np.nan], [np.nan, 1]], "NaN at row 0, column 1"),
        (np.ones((2, 3)), "square"),
        (sparse.eye_array(2) * 1j, "real matrix"),
    ],
)
def test_bad_precisions_are_refused(Q, message):
    with pytest.raises(ValueError, match=message):
        GaussianRandomField(Q)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ([1.0], {}, "one value a node"),
        ([1.0], {"nodes": [-1]}, "from 0 to 1; got -1"),
        ([1.0], {"nodes": [0.5]}, "integers"),
        ([1.0, np.inf], {}, "inf at row 1"),
        ([1.0, 2], {"noise_variance": -1}, "must not be negative"),
    ],
)
def test_bad_observations_are_refused(values, options, message):
    with pytest.raises(ValueError, match=message):
        GaussianRandomField(np.eye(2)).condition(values, **options)


def test_a_factor_too_large_is_refused(monkeypatch):
    for module in (_sparse_cholesky, bayescore._core.memory):
        monkeypatch.setattr(module, "memory_limit", lambda: 8000)
    with pytest.raises(MemoryError, match="Cholesky factor of 400 nodes"):
        GaussianRandomField(grid(20))


def test_the_factors_pattern_is_that_of_a_dense_factor():
    matrix = sparse.csr_array(grid(9) + sparse.eye_array(81))
    truth = np.array(np.linalg.cholesky(matrix.toarray()).T.nonzero())[::-1]
    count = truth.shape[1]
    assert_array_equal(supernodal.Factor(matrix.indptr, matrix.indices, count).pattern(), truth)
    assert supernodal.Factor(matrix.indptr, matrix.indices, count - 1).pattern() is None


def test_the_native_factor_checks_its_input():
    with pytest.raises(ValueError, match="compressed"):
        supernodal.Factor([0, 1], [1], 100)
    with pytest.raises(ValueError, match="not been computed"):
        supernodal.Factor([0, 1], [0], 100).inverse_diagonal()
    with pytest.raises(ValueError, match="too large"):
        supernodal.Factor([0, 1], [0], 0).factorize(np.ones(1))


def test_files_and_pickles_give_the_same_draws(tmp_path):
    field = GaussianRandomField(grid(4)).condition([1.0, 2], nodes=[0, 9], noise_variance=[0, 1])
    bayescore.save(field, tmp_path / "field.bayes")
    for again in (bayescore.load(tmp_path / "field.bayes"), pickle.loads(pickle.dumps(field))):
        assert_array_equal(again.sample(2, random_state=0), field.sample(2, random_state=0))
