"""Each likelihood against SciPy, differences and quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

from bayescore.inference._latent_predictive import predictive
from bayescore.likelihoods._binary import Binomial, Logit, Probit
from bayescore.likelihoods._regression import Gamma, Gaussian, Poisson, StudentT
from bayescore.likelihoods._softmax import Softmax

CASES = {
    "gaussian": (Gaussian(0.3), lambda u: stats.norm(u, 0.3**0.5), [0.2, -3, 1]),
    "student_t": (StudentT(0.3, 4.0), lambda u: stats.t(4, u, 0.3**0.5), [0.2, -30, 1]),
    "gamma": (Gamma(0.3), lambda u: stats.gamma(1 / 0.3, 0, 0.3 * np.exp(u)), [0.02, 30, 1]),
    "narrow gamma": (Gamma(5e-5), lambda u: stats.gamma(2e4, 0, np.exp(u) / 2e4), [0.5, 3, 1]),
    "poisson": (Poisson(), lambda u: stats.poisson(np.exp(u)), [0, 900, 2]),
    "binomial": (
        Binomial(np.full(3, 40.0)),
        lambda u: stats.binom(40, special.expit(u)),
        [0, 40, 9],
    ),
    "logit": (Logit(), lambda u: stats.bernoulli(special.expit(u)), [0, 1, 1]),
    "probit": (Probit(), lambda u: stats.bernoulli(special.ndtr(u)), [0, 1, 1]),
}


def log_density(law, y):
    return law.logpmf(y) if hasattr(law, "logpmf") else law.logpdf(y)


def slope_of(function, h=1e-5):
    return (np.array(function(h)) - function(-h)) / (2 * h)


@pytest.mark.parametrize("name", CASES)
def test_values_match_scipy_and_derivatives_match_differences(name):
    likelihood, law, y = CASES[name]
    y, u = np.array(y, float), np.array([-0.7, 1.1, 0.1])

    def each(likelihood, u):
        return likelihood.log_factor(y, u) + likelihood.log_constant(y), *likelihood.derivatives(
            y, u
        )

    logs, slope, curvature = each(likelihood, u)
    assert_allclose(logs, log_density(law(u), y), rtol=1e-10)
    found = [slope, -curvature, likelihood.bend(y, u, np.full(3, 2.0)) / 2]
    assert_allclose(found, slope_of(lambda h: each(likelihood, u + h)), rtol=1e-6, atol=1e-8)
    if likelihood.variance:
        expected = slope_of(
            lambda h: each(likelihood.with_variance(likelihood.variance * np.exp(h)), u)
        )
        assert_allclose(likelihood.variance_slopes(y, u), expected, rtol=1e-6, atol=1e-8)


def test_softmax_derivatives_match_differences():
    generator, y = np.random.default_rng(0), np.array([2.0, 0.0])
    u, step, roots = (
        generator.normal(size=(2, 3)),
        generator.normal(size=(2, 3)),
        generator.normal(size=(2, 3, 3)),
    )
    variances, softmax = roots @ roots.swapaxes(1, 2), Softmax()

    def curvatures(u):
        p = softmax.derivatives(y, u)[1]
        return p[:, None] * (np.eye(3) - p[:, :, None])

    assert_allclose(
        np.vecdot(softmax.derivatives(y, u)[0], step),
        slope_of(lambda h: softmax.log_factor(y, u + h * step)),
    )
    assert_allclose(
        np.vecdot(curvatures(u), step[:, None]),
        -slope_of(lambda h: softmax.derivatives(y, u + h * step)[0]),
    )
    traces = slope_of(lambda h: (curvatures(u + h * step) * variances).sum(axis=(1, 2)))
    assert_allclose(np.vecdot(softmax.bend(y, u, variances), step), traces, rtol=1e-6)
    draws = u[..., None] + roots @ generator.normal(size=(3, 400_000))
    expected = special.softmax(draws, axis=1).mean(axis=2)
    assert_allclose(np.exp(softmax.log_probabilities(u, variances)), expected, atol=0.004)


@pytest.mark.parametrize("likelihood", [Logit(), Probit()])
@pytest.mark.parametrize("variance", [1e-6, 0.5, 30.0, 1e4])
@pytest.mark.parametrize("mean", [-200.0, -15.0, -1.0, 0.0, 3.0])
def test_tilted_moments_match_quadrature(likelihood, mean, variance):
    def logs(u):
        return likelihood.log_factor(1.0, u) - (u - mean) ** 2 / (2 * variance)

    sd, coarse = variance**0.5, mean + np.r_[0, np.geomspace(1e-9, 1e3, 20_000)]
    u = coarse[logs(coarse).argmax()] + sd * np.linspace(-12, 12, 20_001)
    shares, total = special.softmax(logs(u)), special.logsumexp(logs(u))
    centre = shares @ u
    found, slope, curvature = likelihood.tilted(
        np.zeros(1), np.array([-mean]), np.array([variance])
    )
    assert_allclose(found, total + np.log(24 / 20_000 / np.sqrt(2 * np.pi)), atol=1e-6)
    assert_allclose(mean - variance * slope, centre, atol=1e-5 * sd)
    assert_allclose(variance * (1 - variance * curvature), shares @ (u - centre) ** 2, rtol=1e-4)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("sd", [0.003, 0.4, 2.0])
def test_predictive_distributions_match_quadrature(name, sd):
    likelihood, law, y = CASES[name]
    y, mean, z = (
        np.array(y, float),
        np.array([-0.69, 1.1, 0.0]),
        np.linspace(-17, 17, 10_001)[:, None],
    )
    y = np.where(sd < 0.01, law(mean).ppf([0.001, 0.999, 0.5]), y)
    found, given = predictive(likelihood, mean, np.full(3, sd**2)), law(mean + sd * z)

    def average(values):
        return integrate.trapezoid(values * stats.norm.pdf(z), z, axis=0)

    with np.errstate(all="ignore"):
        assert_allclose(found.logpdf(y), np.log(average(np.exp(log_density(given, y)))), atol=1e-5)
        assert_allclose(found.cdf(y), average(given.cdf(y)), atol=1e-6)
        assert_allclose(found.mean(), centre := average(given.mean()), rtol=1e-6, atol=1e-12)
        assert_allclose(found.var(), average(given.var() + (given.mean() - centre) ** 2), rtol=1e-5)
    q = np.array([[0.02], [0.5], [0.999]])
    quantiles, discrete = found.ppf(q), hasattr(given, "pmf")
    assert (found.cdf(quantiles) >= q - 1e-8).all()
    assert (found.cdf(quantiles - discrete) < q + 1e-8).all()
    shares = (found.rvs(4000, random_state=0)[:, None] <= quantiles).mean(axis=0)
    assert_allclose(shares, found.cdf(quantiles), atol=4.5 * np.sqrt(0.25 / 4000))
    assert_allclose(found.cdf([[-np.inf], [np.inf]]), [[0] * 3, [1] * 3], atol=1e-12)


@pytest.mark.parametrize("scale", [1, 30, 5000])
def test_a_certain_softmax_keeps_its_logs_where_probabilities_underflow(scale):
    u = scale * np.random.default_rng(0).normal(size=(50, 4))
    found = Softmax().log_probabilities(u, np.zeros((50, 4, 4)))
    assert_allclose(found, special.log_softmax(u, axis=1), rtol=1e-9, atol=1e-6)


def test_a_likelihood_with_no_predictive_distribution_is_refused():
    with pytest.raises(TypeError, match="no case for the likelihood Softmax"):
        predictive(Softmax.__new__(Softmax), np.zeros(2), np.ones(2))
