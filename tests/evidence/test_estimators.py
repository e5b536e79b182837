import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayescore
from bayescore import evidence, mcmc
from bayescore.mcmc.targets import GLM
from densities import compiled, normal_gamma, pima, small_line


def by_bridge(target, random_state, **options):
    trace = mcmc.metropolis(target, random_state=random_state, **options)
    return evidence.bridge(target, trace, random_state=random_state)


SAMPLED = evidence.importance, evidence.annealed, evidence.smc, evidence.tempered, by_bridge
each_method = pytest.mark.parametrize("method", SAMPLED)


def assert_near(result, exact, most=0.15, rounding=0.0):
    assert abs(result.log_evidence - exact) < 4 * result.standard_error + rounding
    assert result.standard_error < most


@each_method
def test_radiata_pine(method, reference_data):
    _, y, x, z = np.loadtxt(reference_data / "radiata_pine.csv", delimiter=",", skiprows=1).T
    results = []
    for column, published in [(z, -301.704602), (x, -310.128286)]:
        target, exact = normal_gamma(column, y, [3000, 185], [0.06, 6], 3.0, 180_000.0)
        assert_allclose(exact, published, atol=1e-6)
        results.append(method(target, random_state=len(results)))
        assert_near(results[-1], published)
    factor, error = evidence.bayes_factor(*results)
    assert abs(factor - 8.423684) < 4 * error < 4 * sum(r.standard_error for r in results)


@pytest.mark.parametrize(
    ("extra", "published", "by_laplace"), [([], -257.23, -257.25), (["age"], -259.85, -259.89)]
)
def test_pima(extra, published, by_laplace, reference_data):
    target = GLM(*pima(reference_data, ["npreg", "glu", "bmi", "ped", *extra]), prior_variance=100)
    assert_allclose(evidence.laplace(target).log_evidence, by_laplace, atol=0.01)
    for method in SAMPLED:
        assert_near(method(target, random_state=0), published, rounding=0.01)


@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (evidence.importance, {"n_draws": 1000}),
        (evidence.annealed, {"n_particles": 200}),
        (evidence.smc, {"n_particles": 50}),
        (evidence.tempered, {"n_draws": 1000, "n_warmup": 200, "n_temperatures": 6, "n_chains": 2}),
        (by_bridge, {"n_draws": 1000, "n_warmup": 300, "n_chains": 2}),
    ],
)
def test_standard_errors_are_honest(method, options):
    # A skewed posterior, and its evidence by quadrature.
    X, y = np.c_[np.ones(6), np.arange(6) - 2], np.array([0, 0, 1, 0, 1, 1])
    grid = np.mgrid[-15:15:0.05, -15:15:0.05].reshape(2, -1).T
    logs = special.log_expit(grid @ X.T * (2 * y - 1)).sum(1) + stats.norm.logpdf(grid, 0, 3).sum(1)
    exact, target = special.logsumexp(logs) + np.log(0.05**2), GLM(X, y, prior_variance=9)
    results = [method(target, random_state=seed, n_jobs=1, **options) for seed in range(100)]
    errors = np.array([(r.log_evidence - exact) / r.standard_error for r in results])
    # Each limit is about three of its own standard errors.
    assert np.mean(np.abs(errors) < 2) >= 0.89
    assert 0.78 < np.sqrt(np.mean(errors**2)) < 1.25


@pytest.mark.parametrize("method", [evidence.annealed, evidence.smc, evidence.tempered])
def test_a_likelihood_with_two_modes_and_a_region_of_zero(method):
    def log_likelihood(x):
        both = np.logaddexp(-50 * (x[:, 0] - 2) ** 2, np.log(0.5) - 50 * (x[:, 0] + 2) ** 2)
        return np.where(x[:, 1] > 0, both, -np.inf)

    target = mcmc.Target(
        lambda x: -np.vecdot(x, x) / 8 - np.log(8 * np.pi),
        log_likelihood,
        lambda generator, n: generator.normal(0, 2, (n, 2)),
        vectorized=True,
    )
    start = {"x0": [2, 1]} if method is evidence.tempered else {}
    exact = np.log(0.75 * np.sqrt(2 * np.pi * 0.01)) + stats.norm.logpdf(2, 0, np.sqrt(4.01))
    assert_near(result := method(target, random_state=0, **start), exact)
    if not start:
        assert abs(np.mean(result.draws[:, 0] > 0) - 2 / 3) < 0.08


def test_tempering_gives_the_integral_of_a_bare_density():
    density = compiled(lambda x: 2 * np.log(x[0]) - x[0] - x[1] ** 2 / 2)
    trace = mcmc.parallel_tempering(density, [1, 0], bounds=[(0, None), None], random_state=0)
    assert_near(evidence.tempered(trace), exact := np.log(2 * np.sqrt(2 * np.pi)))
    assert_near(evidence.bridge(density, trace, random_state=0), exact, most=0.01)


@pytest.mark.parametrize("with_gradient", [False, True])
def test_laplace_is_exact_for_a_raw_correlated_gaussian(with_gradient):
    mean, units = np.array([1.7e9, 3e-8, -5e12]), np.array([1, 1e-9, 1e10])
    correlation = np.array([[1, 0.999, 0.3], [0.999, 1, 0.3], [0.3, 0.3, 1]])
    law = stats.multivariate_normal(cov=correlation)

    def gradient(x):
        return -np.linalg.solve(correlation, (x - mean) / units) / units

    def density(x):
        return law.logpdf((x - mean) / units) - np.log(units).sum() - 1000

    result = evidence.laplace(density, np.zeros(3), gradient=gradient if with_gradient else None)
    assert_allclose(result.log_evidence, -1000, atol=1e-3)
    assert_allclose((result.mode - mean) / units, 0, atol=1e-3)
    assert_allclose(result.covariance / np.outer(units, units), correlation, atol=2e-3)
    assert result.standard_error is None


def test_laplace_on_a_log_scale_is_stirlings_formula():
    result = evidence.laplace(lambda x: 9 * np.log(x) - x, 1.0, bounds=(0, None))
    assert_allclose(
        result.log_evidence, 10 * np.log(10) - 10 + np.log(2 * np.pi / 10) / 2, atol=1e-6
    )
    assert_allclose([result.mode[0], result.covariance[0, 0]], [10, 10], rtol=1e-5)


@pytest.mark.parametrize(
    "density",
    [
        lambda x: -np.abs(x).sum(),
        lambda x: -(x[0] ** 2),
        lambda x: -(x**4).sum(),
        lambda x: x[0] - x[1] ** 2,
        lambda x: -x.sum() if x.min() > 0 else -np.inf,
    ],
    ids=["kink", "flat", "flat top", "slope", "edge"],
)
def test_laplace_refuses_what_has_no_smooth_peak(density):
    with pytest.raises(ValueError, match="No smooth peak"):
        evidence.laplace(density, [1.0, 2.0])


def test_threads_change_no_bit_and_a_result_can_be_saved(tmp_path):
    target = GLM(np.eye(2), [0, 1], prior_variance=1)
    for method in (evidence.smc, evidence.annealed, evidence.importance):
        one, three = (method(target, random_state=0, n_jobs=n) for n in (1, 3))
        bayescore.save(three, tmp_path / "evidence")
        assert one.log_evidence == bayescore.load(tmp_path / "evidence").log_evidence


def test_uneven_weights_and_poor_traces_warn():
    target, _ = small_line()
    with pytest.warns(mcmc.SamplingWarning, match="weights count as only"):
        evidence.annealed(target, n_particles=40, n_moves=1, random_state=0)
    draws = np.random.default_rng(0).normal(size=(4, 300)) + np.arange(4)[:, None]
    with pytest.warns(mcmc.SamplingWarning, match="no sounder than the trace"):
        evidence.bridge(lambda x: -x * x / 2, mcmc.Trace(draws), random_state=0)


def test_a_mismatch_is_refused():
    trace = mcmc.metropolis(lambda x: -x @ x, [0.0], random_state=0)
    with pytest.raises(ValueError, match="not drawn from this log density"):
        evidence.bridge(lambda x: -2 * x @ x, trace)
    with pytest.raises(ValueError, match="must come from parallel_tempering"):
        evidence.tempered(trace)
    with pytest.raises(ValueError, match=r"Target\(log_prior, log_likelihood, sample_prior\)"):
        evidence.smc(lambda x: -x @ x)
    with pytest.raises(ValueError, match=r"must return shape \(2, size\)"):
        evidence.annealed(mcmc.Target(np.sum, np.sum, lambda generator, n: np.ones(3)))
    with pytest.raises(ValueError, match="does not draw from the density"):
        evidence.smc(mcmc.Target(lambda x: -x @ x / 18, np.sum, lambda g, n: g.normal(0, 9, n)))
    with pytest.raises(ValueError, match="gradient does not match"):
        evidence.laplace(lambda x: -x @ x / 2, [1.0, 1.0], gradient=lambda x: -2 * x)
    with pytest.raises(ValueError, match="needs continuous values"):
        evidence.bridge(lambda x: -x * x, mcmc.Trace(trace.draws.round()))


@each_method
def test_a_vague_gamma_whose_draws_round_to_zero(method):
    a = 0.001
    target = mcmc.Target(
        lambda x: a * np.log(a) - special.gammaln(a) + (a - 1) * np.log(x) - a * x,
        lambda x: np.log(x) - x,
        lambda generator, n: generator.gamma(a, 1 / a, n),
        vectorized=True,
        bounds=(0, None),
    )
    assert_near(method(target, random_state=0), (a + 1) * np.log(a / (a + 1)))


@each_method
def test_bounds_that_cut_the_prior_give_the_integral_inside_them(method):
    target = GLM([[1.0]], [1.0], likelihood="gaussian", prior_variance=1, noise_variance=1)
    target.bounds = 0, None
    exact = stats.norm.logpdf(1, 0, 2**0.5) + stats.norm.logcdf(0.5 / 0.5**0.5)
    assert_near(method(target, random_state=0), exact, most=0.03)


def test_bridge_takes_the_function_that_made_the_trace():
    def both(X):
        return -np.vecdot(X, X, axis=1) / 2, -X

    trace = mcmc.nuts(both, [0, 0], gradient=True, vectorized=True, random_state=0)
    assert_near(evidence.bridge(both, trace.thinned(2), random_state=0), np.log(2 * np.pi))
