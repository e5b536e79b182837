import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import gaussian_process as sk

from bayescore.gp import GPRegressor
from bayescore.kernels import RBF
from oracles import condition, rbf


def fixed(noise=0.05, **options):
    return GPRegressor(RBF(0.8, 1.5), noise_variance=noise, optimize=False, **options)


def test_the_posterior_is_the_conditioned_gaussian(smooth):
    X, y, new = smooth
    known = np.linspace(0, 0.2, len(y))
    model = fixed().fit(X, y + 7, row_noise_variance=known)
    covariance = rbf(X, X, 0.8, 1.5) + np.diag(0.05 + known)
    value, mean, spread = condition(
        covariance, rbf(X, new, 0.8, 1.5), rbf(new, new, 0.8, 1.5), y - y.mean()
    )
    assert (model.log_evidence_, model.evidence_kind_) == (pytest.approx(value), "exact")
    assert_allclose(model.predict(new), mean + y.mean() + 7)
    assert_allclose(model.predict_latent(new, return_cov=True)[1], spread, atol=1e-12)
    assert_allclose(model.predict_latent(new)[1] ** 2, spread.diagonal())
    assert_allclose(model.predict(new, return_cov=True)[1], spread + 0.05 * np.eye(15), atol=1e-12)
    assert_allclose(
        model.predict(new, True, row_noise_variance=2)[1] ** 2, spread.diagonal() + 2.05
    )


def test_known_noise_alone_gets_no_guessed_companion(smooth):
    model = GPRegressor(optimize=False).fit(*smooth[:2], row_noise_variance=0.01)
    assert model.noise_variance_ == 0


def test_learning_finds_scikit_learns_optimum(smooth):
    X, y, _ = smooth
    kernel = sk.kernels.ConstantKernel() * sk.kernels.RBF([1.0, 1.0]) + sk.kernels.WhiteKernel(0.1)
    peer = sk.GaussianProcessRegressor(kernel, alpha=0).fit(X, y)
    model = GPRegressor(fit_intercept=False, random_state=0).fit(X, y)
    assert model.converged_
    assert model.log_evidence_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=1e-3)
    assert_allclose(model.kernel_.length_scale, peer.kernel_.k1.k2.length_scale, rtol=0.01)
    assert (np.diff(model.history_) > 0).all()
    assert model.history_[-1] == model.log_evidence_


def test_learning_on_more_rows_than_the_pilot_ends_where_the_gradient_vanishes():
    generator = np.random.default_rng(0)
    X = generator.uniform(-3, 3, (1400, 1))
    y = np.sinc(X[:, 0]) + 0.1 * generator.normal(size=1400)
    model = GPRegressor(n_init=1, random_state=0).fit(X, y)
    assert np.abs(list(model.evidence_gradient(X, y).hyperparameters.values())).max() < 1


def test_restarts_find_fine_structure_that_one_start_takes_for_noise():
    x = np.linspace(0, 1, 300)
    y = 3 * x + 0.5 * np.sin(150 * x) + 0.05 * np.random.default_rng(0).normal(size=300)
    one, several = (GPRegressor(n_init=n, random_state=0).fit(x[:, None], y) for n in (1, 3))
    assert one.noise_variance_ > 0.1
    assert several.noise_variance_ == pytest.approx(0.05**2, rel=0.3)


def test_leave_one_out_equals_refitting(smooth):
    X, y = smooth[0][:25], smooth[1][:25]
    weight, known = np.arange(25) % 3 + 1.0, np.linspace(0, 0.1, 25)
    left_out = (
        fixed(fit_intercept=False).fit(X, y, weight, row_noise_variance=known).leave_one_out()
    )
    for row in range(25):
        rest = np.arange(25) != row
        refit = fixed(fit_intercept=False).fit(
            X[rest], y[rest], weight[rest], row_noise_variance=known[rest]
        )
        expected = refit.predict(X[[row]], True, row_noise_variance=known[row])
        assert_allclose([left_out.mean()[row], left_out.std()[row]], np.ravel(expected))


def test_partial_fit_equals_one_fit():
    generator = np.random.default_rng(0)
    X, y, weight = (
        generator.normal(size=(700, 2)),
        generator.normal(5, size=700),
        generator.uniform(1, 2, 700),
    )
    grown, whole = fixed(), fixed().fit(X, y, weight)
    for part in np.split(np.arange(700), [1, 2, 300, 301]):
        grown.partial_fit(X[part], y[part], weight[part])
    assert grown.log_evidence_ == pytest.approx(whole.log_evidence_, rel=1e-11)
    assert grown.data_fingerprint_ == whole.data_fingerprint_
    assert_allclose(grown.predict(X[:9], True), whole.predict(X[:9], True), rtol=1e-9)


def test_partial_fit_adds_jitter_when_a_noiseless_row_repeats():
    model = fixed(noise=0.0).fit([[0.0], [1.0]], [1.0, 3.0])
    assert model.jitter_ == 0
    model.partial_fit([[1.0], [2.0]], [3.0, 2.0])
    assert model.jitter_ > 0
    assert_allclose(model.predict([[0.0], [1.0], [2.0]]), [1, 3, 2])


def test_a_table_too_large_is_refused_with_its_size_and_the_remedy():
    X = np.arange(2e6)[:, None]
    with pytest.raises(MemoryError, match=r"64,000\.0 GB.*SparseGPRegressor"):
        GPRegressor().fit(X, X[:, 0])


def test_partial_fit_warns_when_its_first_rows_are_too_few_to_learn_from():
    with pytest.warns(UserWarning, match="Start with 15 or more"):
        GPRegressor().partial_fit([[0.0]], [1000.0])
