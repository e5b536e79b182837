"""GPRegressor under the t, gamma, Poisson and binomial likelihoods."""

import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Matern, Periodic

NOISES = {"student_t": 0.05, "gamma": 0.05, "poisson": None, "binomial": None}
every_likelihood = pytest.mark.parametrize("name", NOISES)


def law(name, u, noise=0.05, exposure=1, trials=1):
    match name:
        case "student_t":
            return stats.t(4, u, noise**0.5)
        case "gamma":
            return stats.gamma(1 / noise, 0, np.exp(u) * noise)
        case "poisson":
            return stats.poisson(np.exp(u) * exposure)
    return stats.binom(trials, special.expit(u))


def log_density(name, y, u, **extras):
    found = law(name, u, **extras)
    return found.logpdf(y) if NOISES[name] else found.logpmf(y)


def truth(X):
    return 1 + np.sin(2 * X[:, 0])


def drawn(name, size, seed=0):
    generator = np.random.default_rng(seed)
    X, amounts = generator.uniform(-2, 2, (size, 2)), generator.integers(5, 30, size)
    extras = {"poisson": {"exposure": amounts / 4}, "binomial": {"trials": amounts}}.get(name, {})
    y = law(name, truth(X), **extras).rvs(random_state=generator) * 1.0
    y[::10] += 3 * (name == "student_t")
    return X, y, extras


def fixed(name, kernel, noise=None):
    return GPRegressor(
        kernel, likelihood=name, noise_variance=noise or NOISES[name], optimize=False
    )


@parametrize_with_checks(
    [GPRegressor(likelihood=name, optimize=False) for name in ("student_t", "poisson")]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@every_likelihood
def test_the_mode_is_the_penalised_likelihood_estimate_and_the_rest_is_laplaces(name):
    (X, y, extras), kernel, new = drawn(name, 30), Matern(1.5, 1.0), drawn(name, 5, 1)[0]
    model, root = fixed(name, kernel).fit(X, y, **extras), np.linalg.cholesky(kernel(X))

    def logs(u):
        return log_density(name, y, model.intercept_ + u, **extras)

    def penalised(white):
        u = root @ white
        slope = (logs(u + 1e-5) - logs(u - 1e-5)) / 2e-5
        return white @ white / 2 - logs(u).sum(), white - root.T @ slope

    best = optimize.minimize(penalised, np.zeros(30), jac=True, method="L-BFGS-B", tol=1e-14)
    u = root @ best.x
    curvature = (2 * logs(u) - logs(u + 1e-4) - logs(u - 1e-4)) / 1e-8
    assert (curvature.min() < 0) == (name == "student_t")
    hessian = np.eye(30) + (root.T * curvature.clip(0)) @ root
    across = np.linalg.solve(root, kernel(X, new))
    covariance = kernel(new) - across.T @ (across - np.linalg.solve(hessian, across))

    assert model.evidence_kind_ == "Laplace"
    assert model.log_evidence_ == pytest.approx(
        -best.fun - np.linalg.slogdet(hessian)[1] / 2, abs=1e-3
    )
    assert_allclose(model.predict_latent(X)[0], model.intercept_ + u, atol=1e-5)
    mean, found = model.predict_latent(new, return_cov=True)
    assert_allclose(mean, model.intercept_ + across.T @ best.x, atol=1e-5)
    assert_allclose(found, covariance, atol=1e-4)


@every_likelihood
@pytest.mark.parametrize("size", [40, 520])
def test_gradient_matches_differences(name, size):
    (X, y, extras), weights = drawn(name, size), 1.0 + np.arange(size) % 3

    def fitted(logs):
        *lengths, variance, noise = np.exp(logs)
        model = fixed(name, RBF(lengths, variance), NOISES[name] and noise)
        return model.fit(X, y, weights, **extras)

    logs, count = np.log([0.8, 3.0, 1.5, 0.1]), 4 if NOISES[name] else 3
    expected = [
        (fitted(logs + h).log_evidence_ - fitted(logs - h).log_evidence_) / 2e-5
        for h in 1e-5 * np.eye(4)[:count]
    ]
    found = (model := fitted(logs)).evidence_gradient(X, y, weights, **extras)
    assert found.log_evidence == model.log_evidence_
    assert_allclose(np.hstack(list(found.hyperparameters.values())), expected, atol=1e-3)


@every_likelihood
def test_learning_finds_the_function_and_predicts_by_quadrature(name, tmp_path):
    (X, y, extras), (new, targets, more) = drawn(name, 100), drawn(name, 20, 1)
    bayescore.save(
        GPRegressor(likelihood=name, random_state=0).fit(X, y, **extras), tmp_path / "model"
    )
    model = bayescore.load(tmp_path / "model")
    mean, std = model.predict_latent(new)
    assert np.sqrt(np.mean((mean - truth(new)) ** 2)) < 0.2
    assert model.kernel_.length_scale[1] > 5 * model.kernel_.length_scale[0]
    assert (model.noise_variance_ is None) == (NOISES[name] is None)

    nodes, weights = special.roots_hermitenorm(60)
    u, weights = mean + std * nodes[:, None], weights / weights.sum()
    given = more | {"noise": model.noise_variance_}
    means, variances = law(name, u, **given).stats()
    expected = weights @ means
    spread = np.sqrt(weights @ (variances + (means - expected) ** 2))
    assert_allclose(model.predict(new, True, **more), (expected, spread), rtol=1e-5)
    total = np.log(weights @ np.exp(log_density(name, targets, u, **given))).sum()
    assert model.log_likelihood(new, targets, **more) == pytest.approx(total, abs=1e-3)
    draws, (mean, std) = (
        model.sample_posterior(new, 300, noise=True, random_state=0),
        model.predict(new, True),
    )
    assert (np.abs(draws.mean(axis=0) - mean) < 4 * std / 300**0.5).all()


def test_restarts_on_a_sample_keep_each_rows_trials():
    X, y, extras = drawn("binomial", 700)
    model = GPRegressor(likelihood="binomial", n_init=1, tol=1e-4 * len(X), random_state=0)
    assert_allclose(model.fit(X, y, **extras).predict_latent(X)[0], truth(X), atol=0.25)


def test_the_t_ignores_a_wild_value_in_any_units():
    x = np.linspace(0, 1, 60)[:, None]
    y = np.sin(6 * x[:, 0]) + 0.05 * np.random.default_rng(0).normal(size=60)
    y[[7, 30]] = 1e6, -40
    fits = [
        GPRegressor(likelihood="student_t", random_state=0).fit(x * k, y * k + 7 * k).predict(x * k)
        / k
        for k in (1, 1e-6, 1e6)
    ]
    assert_allclose(fits[0], 7 + np.sin(6 * x[:, 0]), atol=0.08)
    assert_allclose(fits[1:], [fits[0]] * 2, atol=1e-3)


def test_a_t_with_many_degrees_of_freedom_is_the_exact_model(smooth):
    X, y, new = smooth
    options = {"noise_variance": 0.02, "optimize": False, "fit_intercept": False}
    exact = GPRegressor(RBF(1.0, 1.0), **options).fit(X, y)
    model = GPRegressor(RBF(1.0, 1.0), likelihood="student_t", df=1e7, **options).fit(X, y)
    assert model.log_evidence_ == pytest.approx(exact.log_evidence_, abs=1e-4)
    assert_allclose(model.predict(new, True), exact.predict(new, True), atol=1e-6)


def test_huge_counts_and_the_units_of_exposure():
    x = np.linspace(0, 1, 50)[:, None]
    y = np.random.default_rng(0).poisson(rates := 1e7 * np.exp(2 * np.sin(6 * x[:, 0])))
    for exposure in (None, 1e-9):
        model = GPRegressor(likelihood="poisson", random_state=0).fit(x, y, exposure=exposure)
        assert_allclose(model.predict(x, exposure=exposure), rates, rtol=2e-3)


def test_a_period_starts_from_the_counts():
    x = np.arange(120.0)[:, None]
    y = np.random.default_rng(0).poisson(np.exp(1 + np.sin(2 * np.pi * x[:, 0] / 7)))
    model = GPRegressor(Periodic(), likelihood="poisson", n_init=1).fit(x, y)
    assert model.kernel_.period == pytest.approx(7, rel=0.01)


@pytest.mark.parametrize(
    ("name", "value"), [("student_t", 3.0), ("gamma", 3.0), ("poisson", 0.0), ("binomial", 1.0)]
)
def test_a_constant_target_is_predicted(name, value):
    X = drawn(name, 40)[0]
    model = GPRegressor(likelihood=name, random_state=0).fit(X, np.full(40, value))
    assert_allclose(model.predict(X), value, atol=0.03)


@pytest.mark.parametrize("name", ["student_t", "gamma"])
def test_copies_of_rows_do_not_remove_the_noise(name):
    X, y, _ = drawn(name, 40)
    once, thrice = (
        GPRegressor(likelihood=name, n_init=1).fit(X.repeat(k, 0), y.repeat(k)) for k in (1, 3)
    )
    assert thrice.noise_variance_ == pytest.approx(once.noise_variance_, rel=0.05)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"likelihood": "gamma"}, {}, "y must hold positive numbers; got 0.0 at row 0"),
        ({"likelihood": "binomial"}, {"trials": 2}, "got 3.0 at row 3"),
        ({"likelihood": "poisson"}, {"exposure": [1, 2]}, "exposure must have one value"),
        ({"likelihood": "poisson"}, {"trials": 9}, "trials goes with likelihood='binomial'"),
        ({}, {"exposure": 2}, "exposure goes with likelihood='poisson'"),
        ({"likelihood": "poisson"}, {"row_noise_variance": 1}, "row_noise_variance goes with"),
        ({"likelihood": "poisson", "noise_variance": 1}, {}, "has no noise_variance"),
        ({"likelihood": "student_t", "noise_variance": 0}, {}, "noise_variance must be"),
        ({"likelihood": "student_t", "df": 0}, {}, "df must be"),
    ],
)
def test_bad_arguments_are_named(options, arguments, message):
    model = GPRegressor(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(5.0)[:, None], np.arange(5.0), **arguments)
    assert not hasattr(model, "n_features_in_")


def test_what_needs_gaussian_noise_is_refused():
    X, y, _ = drawn("poisson", 20)
    model = fixed("poisson", None).fit(X, y)
    assert not hasattr(model, "partial_fit")
    assert not hasattr(model, "leave_one_out")
    with pytest.raises(ValueError, match="return_cov goes with"):
        model.predict(X, return_cov=True)
    with pytest.raises(ValueError, match="likelihood must be one of 'gaussian';"):
        SparseGPRegressor(likelihood="poisson").fit(X, y)
    assert model.fit(X, y + 0.5).log_evidence_ is None


def test_a_file_from_before_these_options_can_be_cloned_and_refitted():
    model = bayescore.load(Path(__file__).parents[1] / "saved" / "format1-gp.bayes")
    assert "df" not in vars(model)
    for name in ("df", "integrate", "hyperprior", "n_draws", "n_averaged"):
        assert model.get_params()[name] == GPRegressor().get_params()[name]
    X, y, _ = drawn("gamma", 30)
    X, model.random_state = np.tile(X, 3)[:, : model.n_features_in_], 0
    assert len(model.leave_one_out()) > 0
    assert_array_equal(clone(model).fit(X, y).predict(X), model.fit(X, y).predict(X))


def test_means_far_above_counts_of_zero_are_not_silent():
    generator = np.random.default_rng(0)
    x = generator.uniform(-3, 3, (80, 1))
    counts = generator.poisson(1000 * (x[:, 0] > 0))
    with pytest.warns(UserWarning, match="count of 0, but a predicted mean"):
        model = GPRegressor(likelihood="poisson", random_state=0).fit(x, counts)
    assert np.median(model.predict_distribution(x).ppf(0.5)[counts == 0]) == 0


def test_a_fit_that_loses_its_mode_to_rounding_says_so():
    x = np.random.default_rng(0).uniform(-3, 3, (40, 1))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = GPRegressor(likelihood="gamma", n_init=1).fit(x, np.exp(np.sin(x[:, 0])))
    assert not model.converged_ or model.log_evidence_ > model.history_[-1] - 1
