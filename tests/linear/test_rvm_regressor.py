import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from scipy.stats import multivariate_normal, norm
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore._core import memory
from bayescore.kernels import RBF, Linear, Matern, Polynomial
from bayescore.linear import RVMRegressor, _rvm_basis

R = np.random.default_rng


def fixed(length=1.0, **options):
    return RVMRegressor(RBF(length), optimize=False, **options)


class Dense:
    """The Gaussian process whose covariance a fitted model's prior variances imply."""

    def __init__(self, model, X, y):
        self.model, self.X = model, X
        self.origin = y.mean() * model.fit_intercept
        self.y, self.level = y - self.origin, y.var() * model.fit_intercept
        self.variances = np.zeros(len(X))
        self.variances[model.relevance_] = model.prior_variance_

    def features(self, A):
        offsets = self.model.kernel_(self.X).mean(axis=0) * self.model.fit_intercept
        return self.model.kernel_(A, self.X) - offsets

    def prior(self, A, B):
        return self.level + self.features(A) * self.variances @ self.features(B).T

    def targets(self, noise=None):
        noise = noise or self.model.noise_variance_
        return self.prior(self.X, self.X) + noise * np.eye(len(self.X))

    def evidence(self, noise=None):
        return multivariate_normal.logpdf(self.y, cov=self.targets(noise))


@parametrize_with_checks([RVMRegressor(RBF(ard=False), n_jobs=1), fixed(3.0, augment=True)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kernel", [None, Matern() + Linear()])
def test_evidence_and_predictions_match_the_dense_process(smooth, kernel, intercept):
    X, y, new = smooth
    model = RVMRegressor(kernel, fit_intercept=intercept).fit(X, y + 2)
    dense = Dense(model, X, y + 2)
    gain = np.linalg.solve(dense.targets(), dense.prior(X, new)).T
    mean = dense.origin + gain @ dense.y
    variance = np.diag(dense.prior(new, new) - gain @ dense.prior(X, new))
    assert_allclose(model.log_evidence_, dense.evidence(), atol=1e-5)
    assert_allclose(model.predict_latent(new), [mean, np.sqrt(variance)], rtol=1e-5)
    sd = np.sqrt(variance + model.noise_variance_)
    assert_allclose(model.predict(new, return_std=True), [mean, sd], rtol=1e-5)
    assert_allclose(model.log_likelihood(new, mean + 0.1), norm.logpdf(0.1, 0, sd).sum(), 1e-5)

    design = np.column_stack([np.ones(len(new)), model.kernel_(new, X[model.relevance_])])
    assert_allclose(design @ np.append(model.intercept_, model.dual_coef_), mean, rtol=1e-5)
    assert_allclose(np.diag(design @ model.covariance_ @ design.T), variance, rtol=1e-4)


def test_no_single_variance_can_raise_the_evidence(smooth):
    X, y, _ = smooth
    model = fixed().fit(X, y)
    dense = Dense(model, X, y)
    assert model.converged_
    assert (np.diff(model.history_) >= 0).all()
    top, features = dense.evidence(), dense.features(X)
    for column, variance in zip(features.T, dense.variances, strict=True):
        without = dense.targets() - variance * np.outer(column, column)
        s, q = np.linalg.solve(without, column) @ np.column_stack([column, dense.y])
        best = without + max(q**2 - s, 0) / s**2 * np.outer(column, column)
        assert multivariate_normal.logpdf(dense.y, cov=best) < top + model.tol * 1.01
    best = minimize_scalar(lambda noise: -dense.evidence(noise), bounds=(1e-3, 0.1))
    assert -best.fun < top + model.tol


@pytest.mark.parametrize("frequency", [0.5, 8])
def test_the_width_is_learned(frequency):
    x = np.linspace(-10, 10, 400)[:, None]
    truth = np.sin(frequency * x[:, 0])
    model = RVMRegressor().fit(x, truth + 0.1 * R(0).normal(size=400))
    assert 0.5 < model.kernel_.length_scale[0] * frequency < 5
    assert np.sqrt(np.mean((model.predict(x) - truth) ** 2)) < 0.05
    assert_allclose(model.noise_variance_, 0.01, rtol=0.25)


def test_one_wild_input_does_not_hide_the_signal():
    x = np.linspace(0, 1, 200)
    y = np.sin(6 * x) + 0.05 * R(0).normal(size=200)
    model = RVMRegressor().fit(np.append(x, 1e6)[:, None], np.append(y, 0))
    assert_allclose(model.predict(x[:, None]), np.sin(6 * x), atol=0.06)


def test_irrelevant_columns_get_long_length_scales():
    X = R(0).uniform(-2, 2, (200, 3))
    lengths = RVMRegressor().fit(X, np.sin(2 * X[:, 0]) + 0.1 * R(1).normal(size=200)).kernel_
    assert lengths.length_scale[1:].min() > 5 * lengths.length_scale[0]


@pytest.mark.parametrize("copies", [1, 3])
def test_noise_is_not_explained_by_a_narrow_kernel(copies):
    x, y = np.linspace(0, 1, 100)[:, None], R(1).normal(size=100)
    model = RVMRegressor().fit(x, y, sample_weight=np.full(100, copies))
    assert model.noise_variance_ > 0.8 * y.var()


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize(("copies", "n_replicates"), [(50, 0), (2, 1)])
def test_copies_of_rows_do_not_hide_the_noise(copies, n_replicates, optimize):
    X, new = R(0).uniform(-2, 2, (2, 100, 3))
    X = np.vstack([X, X[:n_replicates]])
    y = np.sin(X).sum(axis=1) + 0.3 * R(1).normal(size=len(X))
    plain = RVMRegressor(optimize=optimize).fit(X, y)
    copied = RVMRegressor(optimize=optimize).fit(X, y, sample_weight=np.full(len(X), copies))
    assert_array_equal(copied.relevance_, plain.relevance_)
    assert_allclose(copied.noise_variance_, plain.noise_variance_, rtol=1e-6)
    assert (copied.predict_latent(new)[1] < plain.predict_latent(new)[1]).all()


def test_units_and_offsets_change_nothing(smooth):
    X, y, new = smooth
    plain = RVMRegressor(optimize=False).fit(X, y)
    scale, shift = np.array([1e-6, 1e4]), np.array([0, 1.7e9])
    moved = RVMRegressor(optimize=False).fit(X * scale + shift, 1e5 * y + 1.7e9)
    mean, sd = moved.predict(new * scale + shift, return_std=True)
    assert_allclose([(mean - 1.7e9) / 1e5, sd / 1e5], plain.predict(new, True), atol=1e-4)
    assert_allclose(moved.log_evidence_ + 120 * np.log(1e5), plain.log_evidence_, atol=1e-2)


def test_only_augmented_error_bars_grow_far_from_the_data(smooth):
    X, y, _ = smooth
    far = np.array([[50.0, 50.0]])
    plain = fixed().fit(X, y)
    assert_allclose(plain.predict_latent(far)[1] ** 2, plain.covariance_[0, 0])
    assert fixed(fit_intercept=False).fit(X, y).predict_latent(far)[1] == 0
    mended = fixed(augment=True).fit(X, y).predict_latent(far)[1]
    assert_allclose(mended**2, plain.covariance_[0, 0] + y.var())


def test_augmented_prediction_is_that_of_a_model_with_one_more_function(smooth):
    X, y, new = smooth
    model = RVMRegressor(RBF(1.0, 7.0), optimize=False, augment=True).fit(X, y)
    dense = Dense(model, X, y)
    for point in 1.5 * new[:, None]:
        extra = RBF(1.0, 1.0)(X, point)
        cross = dense.prior(X, point) + y.var() * extra
        gain = np.linalg.solve(dense.targets() + y.var() * extra @ extra.T, cross).T
        variance = dense.prior(point, point) + y.var() - gain @ cross
        expected = [dense.origin + gain @ dense.y, np.sqrt(variance[0])]
        assert_allclose(model.predict_latent(point), expected, rtol=1e-6)
        assert_allclose(model.predict(point), expected[0], rtol=1e-6)


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("y", [np.zeros(80), np.full(80, 3.0), R(1).normal(size=80)])
def test_a_model_with_nothing_to_explain_predicts_the_mean(y, optimize):
    x = np.linspace(-5, 5, 80)[:, None]
    model = RVMRegressor(RBF(1.0), optimize=optimize).fit(x, y)
    mean, sd = model.predict(x, return_std=True)
    assert np.sqrt(np.mean((mean - y.mean()) ** 2)) <= 0.25 * y.std()
    assert (np.isfinite(sd) & (sd > 0)).all()
    assert y.std() or model.relevance_vectors_.shape == (0, 1)


def test_no_repeated_input_is_chosen_twice():
    x = np.repeat(np.linspace(-5, 5, 10), 8)[:, None]
    model = fixed().fit(x, np.sinc(x[:, 0] / 2) + 0.05 * R(0).normal(size=80))
    assert len(np.unique(x[model.relevance_])) == len(model.relevance_)
    assert_allclose(model.predict(x), np.sinc(x[:, 0] / 2), atol=0.06)


def test_noiseless_targets_are_fitted_closely():
    x = np.linspace(-10, 10, 199)[:, None]
    model = RVMRegressor().fit(x[::2], np.sinc(x[::2, 0] / np.pi))
    assert_allclose(model.predict(x), np.sinc(x[:, 0] / np.pi), atol=1e-3)


def test_relevance_counts_rows_of_weight_zero(smooth):
    X, y, _ = smooth
    model = fixed().fit(X, y, sample_weight=np.arange(120) % 2)
    assert (model.relevance_ % 2 == 1).all()
    assert_array_equal(X[model.relevance_], model.relevance_vectors_)


def test_given_hyperparameters_are_kept(smooth):
    X, y, _ = smooth
    model = fixed(0.8, noise_variance=0.03).fit(X, y)
    assert (model.kernel_.length_scale, model.noise_variance_) == (0.8, 0.03)
    kernel = RBF(0.3, bounds={"length_scale": (0.2, 0.4)})
    model = RVMRegressor(kernel, noise_variance=0.03, fixed_noise=True).fit(X, y)
    assert (model.kernel_.length_scale, model.noise_variance_) == (pytest.approx(0.4), 0.03)


def test_threads_and_storage_change_nothing(monkeypatch):
    X = R(0).uniform(-2, 2, (700, 2))
    y = np.sin(2 * X[:, 0]) + 0.1 * R(1).normal(size=700)
    expected = fixed(n_jobs=1).fit(X, y).predict(X, True)
    assert_array_equal(fixed(n_jobs=3).fit(X, y).predict(X, True), expected)
    monkeypatch.setattr(_rvm_basis, "_MOST_STORED", 0)
    assert_allclose(fixed().fit(X, y).predict(X, True), expected, atol=1e-8)


@pytest.mark.parametrize("augment", [True, False])
def test_models_survive_files_and_pickles(smooth, tmp_path, augment):
    X, y, new = smooth
    X, new = (pd.DataFrame(table, columns=["a", "b"]) for table in (X, new))
    model = RVMRegressor(RBF(columns="a") + Linear(), augment=augment).fit(X, y)
    bayescore.save(model, tmp_path / "model.bayes")
    for twin in (bayescore.load(tmp_path / "model.bayes"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict(new, True), model.predict(new, True))


def test_running_out_of_rounds_warns(smooth):
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert not fixed(max_iter=1).fit(*smooth[:2]).converged_


@pytest.mark.parametrize(
    "option",
    [{"kernel": "rbf"}, {"noise_variance": 0}, {"tol": -1}, {"max_iter": 0}, {"augment": "yes"}],
)
def test_bad_options_are_named(smooth, option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must"):
        RVMRegressor(**option).fit(*smooth[:2])


def test_what_cannot_be_done_is_refused(smooth, monkeypatch):
    X, y, new = smooth
    with pytest.raises(ValueError, match="fit again"):
        fixed().fit(X, y).set_params(augment=True).predict(new)
    with pytest.raises(ValueError, match="Row 1 of X is so large"):
        RVMRegressor(Polynomial()).fit(X, y).predict([[0, 0], [1e200, 1e200]])
    with pytest.raises(ValueError, match="overflows on X"):
        RVMRegressor(Linear(1e300), optimize=False).fit(X, y)
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e5)
    with pytest.raises(MemoryError, match="Use fewer rows"):
        fixed().fit(X, y)
