"""However the rows arrive, the answer is the same."""

import tracemalloc
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from bayescore.linear import BayesianLinearRegression, NormalInverseGamma
from bayescore.linear._regression_statistics import merge, statistics

CONJUGATE = NormalInverseGamma(
    mean=0.1, precision=2.0, shape=2, rate=1, intercept_mean=1.0, intercept_precision=0.1
)
PRIORS = ["ridge", "ard", "student_t", "flat", CONJUGATE]


def assert_same(first, second, new, rtol=1e-7):
    assert_allclose(first.coef_, second.coef_, rtol, 1e-9)
    assert_allclose(first.predict(new), second.predict(new, True)[0], rtol)
    assert_allclose(first.predict(new, True), second.predict(new, True), rtol)
    assert_allclose(first.covariance_, second.covariance_, rtol, 1e-9)
    assert_allclose(first.history_[-1:], second.history_[-1:], rtol)


@pytest.mark.parametrize("prior", PRIORS)
def test_weights_are_frequencies(prior, smooth):
    X, y, new = smooth
    counts = np.arange(120) % 4
    weighted = BayesianLinearRegression(prior).fit(X, y, counts)
    repeated = BayesianLinearRegression(prior).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_same(weighted, repeated, new)


@pytest.mark.parametrize("prior", PRIORS)
def test_batches_equal_one_fit(prior, smooth):
    X, y, new = smooth
    weights, model = (
        np.r_[np.ones(60), np.zeros(10), np.full(50, 2.5)],
        BayesianLinearRegression(prior),
    )
    for rows in np.split(np.arange(120), [4 if prior == "flat" else 1, 5, 60, 70]):
        model.partial_fit(X[rows], y[rows], weights[rows])
    assert_same(model, BayesianLinearRegression(prior).fit(X, y, weights), new)


@pytest.mark.parametrize("prior", PRIORS)
def test_outputs_are_independent_models(prior, smooth):
    X, y, new = smooth
    Y = np.c_[y, 1e3 * X[:, 0] ** 3]
    both = BayesianLinearRegression(prior).fit(X, Y)
    each = [BayesianLinearRegression(prior).fit(X, column) for column in Y.T]
    for name in ("coef_", "intercept_", "covariance_", "noise_variance_", "prior_variance_"):
        assert_allclose(getattr(both, name), [getattr(model, name) for model in each])
    assert_allclose(both.predict(new, True), np.stack([m.predict(new, True) for m in each], -1))
    second = both.predict_distribution(new, column=1)
    assert_allclose(second.cdf(9), each[1].predict_distribution(new).cdf(9))
    likelihoods = [model.log_likelihood(X, y) for model, y in zip(each, Y.T, strict=True)]
    assert_allclose(both.log_likelihood(X, Y), sum(likelihoods))
    if prior != "flat":
        assert_allclose(both.log_evidence_, sum(model.log_evidence_ for model in each))


def sparse_data(n_rows):
    """Mostly zeros, with a column of timestamps, a constant one, and indicators that sum to one."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, 270)) * (generator.random((n_rows, 270)) < 0.05)
    X[:, 0], X[:, 1] = generator.integers(0, 4, n_rows), 3.0
    X[:, 2:6] = np.eye(4)[generator.integers(0, 4, n_rows)]
    y = X[:, :8].sum(axis=1) + X[:, 2] + 0.3 * generator.normal(size=n_rows)
    return X, y, generator.integers(0, 4, n_rows)


@pytest.mark.parametrize("n_rows", [50, 600])
@pytest.mark.parametrize(
    "options",
    [
        {"noise_variance": 0.1},
        {"noise_variance": 0.1, "fit_intercept": False},
        {"noise_variance": 0.1, "groups": np.arange(270) < 8},
        {"noise_variance": 1.0, "prior": "ard", "tol": 1e-12},
        {"prior": CONJUGATE},
    ],
)
def test_sparse_input_equals_dense(n_rows, options):
    X, y, weights = sparse_data(n_rows)
    first = BayesianLinearRegression(**options).fit(sparse.coo_matrix(X), y, weights)
    second = BayesianLinearRegression(**options).fit(X, y, weights)
    if options.get("prior") == "ard":  # columns that are equal on the rows in use are tied
        assert_allclose(first.predict(X[weights > 0]), second.predict(X[weights > 0]), atol=1e-4)
        assert_allclose(first.log_evidence_, second.log_evidence_)
    else:
        assert_same(first, second, sparse.csc_array(X[:9]), 1e-6)


def test_sparse_and_dense_batches_mix_and_keep_a_large_offset():
    X, y, _ = sparse_data(600)
    moved, model = X + 1.7e9 * (np.arange(270) == 0), BayesianLinearRegression(noise_variance=0.1)
    for stop, form in [(100, sparse.csr_array), (200, sparse.csr_array), (300, sparse.csr_array),
                       (400, np.array), (500, sparse.csr_array)]:  # fmt: skip
        model.partial_fit(form(moved[stop - 100 : stop]), y[stop - 100 : stop])
        whole = BayesianLinearRegression(noise_variance=0.1).fit(X[:stop], y[:stop])
        assert_allclose(model.predict(moved, True), whole.predict(X, True), atol=1e-6)


@pytest.mark.parametrize("spread", [1.0, 1e-2, 1e-4, 1e-9])
def test_merged_roots_keep_the_digits_of_one_qr(spread):
    """The first two spreads allow Cholesky's method, and the others need QR."""
    generator = np.random.default_rng(0)
    table = generator.normal(size=(30_000, 1)) + spread * generator.normal(size=(30_000, 8))
    table[:, 3] = 5.0
    parts = [statistics(t[:, :7], t[:, 7:], np.ones(len(t))) for t in np.split(table, 3)]
    total = reduce(merge, parts)
    assert_allclose(total.origin + total.shift, table.mean(axis=0), atol=1e-14)
    expected = np.linalg.svd(table - table.mean(axis=0), compute_uv=False)
    found = np.linalg.svd(total.root, compute_uv=False)
    assert_allclose(found, expected, rtol=1e-11, atol=1e-14 * expected[0])


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(("dtype", "order"), [(np.float64, "C"), (np.float32, "F")])
def test_a_tall_fit_copies_no_rows_and_threads_change_no_bits(dtype, order):
    X = np.asarray(np.random.default_rng(0).random((150_000, 100), dtype), order=order)
    y, model = X[:, 0] + X[:, 1] ** 2, BayesianLinearRegression(n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y).predict(X, True)) < X.nbytes / 3
    assert_array_equal(BayesianLinearRegression(n_jobs=3).fit(X, y).coef_, model.coef_)


def test_wide_sparse_rows_are_never_made_dense():
    X = sparse.random_array((200, 100_000), density=1e-3, format="csr", rng=0)
    y, model = np.arange(200.0), BayesianLinearRegression(noise_variance=1e-6, n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y).predict(X[:20], True)) < 8 * 200 * 100_000 / 3
    assert_allclose(model.predict(X), y, atol=1e-3)
