"""Hyperparameters integrated out by MCMC, against quadrature over them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayescore
from bayescore.gp import GPClassifier, GPRegressor
from bayescore.kernels import RBF
from bayescore.mcmc import SamplingWarning

# The runs are short, and are judged by their own Monte Carlo errors.
pytestmark = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")

X, NEW = np.linspace(-2, 2, 14)[:, None], np.array([[0.3], [1.9], [3.0]])
F = np.sin(2 * X[:, 0]) + 0.3 * np.random.default_rng(0).normal(size=14)
COUNTS = np.round(np.exp(1 + F))


def by_variance(estimator, variance=None, **options):
    return estimator(RBF(1.0, variance, fixed="length_scale"), optimize=False, **options)


def assert_draws_match(trace, name, logs, weights):
    drawn = bayescore.mcmc.Trace(np.log(trace[name]))
    mean = weights @ logs
    assert abs(drawn.draws.mean() - mean) < 4 * drawn.summary()["mcse"][0]
    assert drawn.draws.std() == pytest.approx(np.sqrt(weights @ (logs - mean) ** 2), rel=0.25)


def test_gaussian_draws_and_predictions_match_quadrature():
    prior = {"kernel__variance": (0.5, 1.0), "noise_variance": (0.2, 0.7)}
    model = by_variance(
        GPRegressor, integrate=True, hyperprior=prior, n_draws=150, n_averaged=200, random_state=0
    ).fit(X, F)
    logs = np.mgrid[-5:4:30j, -5:2:30j].reshape(2, -1)
    variance, noise = np.exp(logs)[:, :, None]
    values, vectors = np.linalg.eigh(RBF(1.0, 1.0)(X))
    y, across = vectors.T @ (F - F.mean()), RBF(1.0, 1.0)(NEW, X) @ vectors
    scales = variance * values + noise
    heights = stats.norm.logpdf(y, 0, scales**0.5).sum(axis=1)
    weights = special.softmax(
        heights + stats.norm.logpdf(logs.T, np.log([0.5, 0.2]), [1, 0.7]).sum(axis=1)
    )
    for name, each in zip(prior, logs, strict=True):
        assert_draws_match(model.trace_, name, each, weights)
    means = F.mean() + variance * (y / scales) @ across.T
    sds = np.sqrt(variance + noise - variance**2 / scales @ across.T**2)
    mean, std = model.predict(NEW, return_std=True)
    assert_allclose(mean, weights @ means, atol=0.04)
    assert_allclose(std**2, weights @ (sds**2 + (means - weights @ means) ** 2), rtol=0.1)
    found = model.predict_distribution(NEW)
    assert_allclose(weights @ stats.norm.cdf(found.ppf(0.9), means, sds), 0.9, atol=0.015)
    assert_allclose(model.predict(NEW, return_cov=True)[1].diagonal(), std**2)
    assert_allclose((found.mean(), found.std()), (mean, std))
    draws = model.sample_posterior(NEW, 2000, noise=True, random_state=0)
    assert (stats.kstest(found.cdf(draws), "uniform").pvalue > 1e-3).all()


@pytest.mark.parametrize(
    ("estimator", "options", "y", "n_draws"),
    [
        (GPClassifier, {"likelihood": "probit", "tol": 1e-4 * len(F)}, F > 0, 60),
        (GPClassifier, {}, np.digitize(F, [-0.4, 0.4]), 4),
        (GPRegressor, {"likelihood": "poisson"}, COUNTS, 60),
    ],
)
def test_approximate_models_average_over_the_right_draws(estimator, options, y, n_draws, tmp_path):
    def predicted(model):
        if estimator is GPClassifier:
            return model.predict_proba(NEW), *model.predict_latent(NEW)
        return model.predict_distribution(NEW, exposure=2).cdf(5), *model.predict_latent(NEW)

    prior, logs = {"kernel__variance": (1.0, 1.0)}, np.linspace(-4, 5, 19)
    model = by_variance(estimator, hyperprior=prior, random_state=0, **options)
    model.set_params(integrate=True, n_draws=n_draws, n_averaged=8).fit(X, y)
    heights = [by_variance(estimator, np.exp(v), **options).fit(X, y).log_evidence_ for v in logs]
    weights = special.softmax(heights - logs**2 / 2)
    if n_draws > 4:  # a softmax is too slow for a run that could be judged
        assert_draws_match(model.trace_, "kernel__variance", logs, weights)

    kept = model.trace_["kernel__variance"].ravel()[n_draws // 4 :: n_draws // 2]
    parts = [predicted(by_variance(estimator, v, **options).fit(X, y)) for v in kept]
    chances, means, sds = map(np.array, zip(*parts, strict=True))
    expected = chances.mean(0), means.mean(0), np.sqrt((sds**2).mean(0) + means.var(0))
    bayescore.save(model, tmp_path / "model")
    for found, wanted in zip(predicted(bayescore.load(tmp_path / "model")), expected, strict=True):
        assert_allclose(found, wanted, atol=3e-3)
    if estimator is GPRegressor:
        found, levels = model.predict_distribution(NEW), np.array([[0.01], [0.5], [0.99]])
        counts = np.arange(300.0)[:, None]
        sums = np.exp(found.logpdf(counts)).cumsum(axis=0)
        assert_array_equal(found.ppf(levels), (sums < levels[:, None]).sum(axis=1))
        assert_array_equal(found.ppf([[0], [1]]), [[0] * 3, [np.inf] * 3])
        draws = found.rvs(2000, random_state=0)
        assert_allclose((draws <= 2).mean(axis=0), sums[2], atol=0.045)


def test_a_seed_fixes_the_draws_a_short_run_warns_and_a_refit_forgets_them():
    kernel = RBF([1.0, 5.0], 1.0, fixed="variance", bounds={"length_scale": ([0.5, 5], [2, 5])})
    options = {"integrate": True, "n_draws": 10, "fixed_noise": True, "random_state": 0}
    with pytest.warns(SamplingWarning, match="n_draws"):
        one, two = (GPRegressor(kernel, n_jobs=n, **options).fit(X * [1, 1], F) for n in (1, 2))
    assert one.trace_.names == ["kernel__length_scale[0]"]
    assert 0.5 < one.trace_.draws.min() < one.trace_.draws.max() < 2
    assert_array_equal(one.predict(NEW * [1, 1], True), two.predict(NEW * [1, 1], True))
    assert not hasattr(one, "partial_fit")
    assert one.set_params(integrate=False).fit(X * [1, 1], F).trace_ is None
    assert len(one.leave_one_out()) == 14


@pytest.mark.parametrize("estimator", [GPRegressor, GPClassifier])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hyperprior": {"variance": (1, 1)}}, "the free ones are kernel__length_scale, "),
        ({"hyperprior": {"kernel__variance": (1, 0)}}, r"must be \(median, sd of the log\)"),
        ({"hyperprior": {"kernel__variance": 1}}, r"must be \(median, sd of the log\)"),
        ({"hyperprior": [1, 1]}, "hyperprior must be a dict"),
        ({"hyperprior": {"kernel__variance": (1, 1)}, "integrate": False}, "only by integrate"),
        ({"n_averaged": 0}, "n_averaged must be"),
    ],
)
def test_bad_options_are_named(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        estimator(**{"integrate": True} | options).fit(X, F > 0)


def test_there_must_be_something_to_integrate():
    with pytest.raises(ValueError, match="every hyperparameter is fixed"):
        GPClassifier(RBF(fixed=["length_scale", "variance"]), integrate=True).fit(X, F > 0)
