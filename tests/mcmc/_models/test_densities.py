"""Each distribution's density and draws against SciPy, and a model as a target."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayescore
from bayescore import evidence, mcmc
from shadow import Shadow

S = np.array([[2.0, 0.6, 0.1], [0.6, 1.0, -0.3], [0.1, -0.3, 0.5]])
# Each takes a number between 0 and 1, which enters every parameter.
LAWS = {
    "normal": lambda m, u, **y: m.normal("y", u, sd=2 * u, **y),
    "by variance": lambda m, u, **y: m.normal("y", u, variance=2 * u, **y),
    "by precision": lambda m, u, **y: m.normal("y", u, precision=2 * u, **y),
    "half_normal": lambda m, u, **y: m.half_normal("y", variance=u, **y),
    "log_normal": lambda m, u, **y: m.log_normal("y", -u, sd=u, **y),
    "student_t": lambda m, u, **y: m.student_t("y", 5 * u, u, sd=u, **y),
    "half_cauchy": lambda m, u, **y: m.half_cauchy("y", u, **y),
    "gamma": lambda m, u, **y: m.gamma("y", u, 3 * u, **y),
    "inverse_gamma": lambda m, u, **y: m.inverse_gamma("y", 4 * u, u, **y),
    "exponential": lambda m, u, **y: m.exponential("y", u, **y),
    "beta": lambda m, u, **y: m.beta("y", u, 4 * u, **y),
    "uniform": lambda m, u, **y: m.uniform("y", -u, 3 * u, **y),
    "bernoulli": lambda m, u, **y: m.bernoulli("y", u, **y),
    "logit": lambda m, u, **y: m.bernoulli("y", special.expit(u), **y),
    "probit": lambda m, u, **y: m.bernoulli("y", special.ndtr(u), **y),
    "binomial": lambda m, u, **y: m.binomial("y", 70, special.expit(-u), **y),
    "poisson": lambda m, u, **y: m.poisson("y", 30 * u, **y),
    "categorical": lambda m, u, **y: m.categorical("y", np.stack([u, 0, 1, u * u]), **y),
    "dirichlet": lambda m, u, **y: m.dirichlet("y", u * np.array([1, 2, 5]), **y),
    "covariance": lambda m, u, **y: m.multivariate_normal("y", u * S[0], covariance=u * S, **y),
    "precision": lambda m, u, **y: m.multivariate_normal("y", u, precision=S + u, **y),
    "wishart": lambda m, u, **y: m.wishart("y", 5, u * S, **y),
}
EVENTS = {"dirichlet": (3,), "covariance": (3,), "precision": (3,), "wishart": (3, 3)}


def simulated(name, n):
    LAWS[name](shadow := Shadow(np.random.default_rng(0)), 0.6, shape=(n, *EVENTS.get(name, ())))
    return shadow


@pytest.mark.parametrize("name", LAWS)
def test_densities_and_gradients_match_scipy(name):
    m, shadow = mcmc.Model(), simulated(name, 7)
    LAWS[name](m, m.beta("u", 2, 3), observed=shadow.values["y"])
    assert_allclose(m.log_likelihood([0.6]), shadow.log_density("y"), rtol=1e-12)
    assert_allclose(m.log_prior([0.6]), stats.beta.logpdf(0.6, 2, 3), rtol=1e-12)
    function, parameters = shadow.laws["y"]
    pointwise = m.pointwise_log_likelihood(mcmc.Trace(np.full((1, 2, 1), 0.6), ["u"]))["y"]
    assert_allclose(pointwise, [[function(shadow.values["y"], *parameters)] * 2], rtol=1e-11)
    density = mcmc._posterior.Posterior(m, 1, transform=False).density()
    slope = (m([0.6 + 1e-6]) - m([0.6 - 1e-6])) / 2e-6
    assert_allclose(density.differentiate(np.array([0.6]))[1], slope, rtol=1e-6)


@pytest.mark.parametrize("name", LAWS)
def test_draws_match_numpy(name):
    m, theirs = mcmc.Model(), simulated(name, 20_000).values["y"]
    LAWS[name](m, m.uniform("u", 0.6, 0.6 + 1e-12), shape=(2, *theirs.shape[1:]))
    ours = m.prior_predictive(10_000, random_state=1)["y"]
    both = [x.reshape(20_000, -1) for x in (ours, theirs)]
    both = [np.c_[x, x[:, 0] * x[:, -1]] for x in both]
    assert stats.ks_2samp(*both, method="asymp").pvalue.min() > 1e-4


def test_tiny_shapes_give_usable_draws():
    m = mcmc.Model()
    m.dirichlet("d", [1e-3, 3e-3]), m.beta("b", 1e-3, 3e-3), m.inverse_gamma("v", 1e-3, 1e-3)
    draws = m.prior_predictive(20_000, random_state=0)
    assert_allclose([draws["d"][:, 0].mean(), draws["b"].mean()], 0.25, atol=0.013)
    assert all((x > 0).all() and np.isfinite(x).all() for x in draws.values())


def test_far_tails_of_the_links_keep_their_digits():
    for link, expected in [(mcmc.logistic, -900.0), (mcmc.probit, special.log_ndtr(-900.0))]:
        m = mcmc.Model()
        m.binomial("y", [1, 2], link(m.flat("a")), observed=[0, 0])
        assert_allclose(m.log_likelihood([900.0]), 3 * expected, rtol=1e-13)


def test_a_parameter_out_of_its_range_gives_a_density_of_zero():
    m = mcmc.Model()
    m.normal("y", 0, sd=1 + m.normal("a", 0, sd=1), observed=0.5)
    assert np.isfinite(m([-0.5]))
    assert m([-1.5]) == -np.inf


def test_missing_cells_are_integrated_out_of_the_pointwise_likelihood():
    m, y = mcmc.Model(), np.array([[1, 2, 0], [np.nan, 1, 2], [np.nan] * 3, [np.nan, np.nan, 1]])
    m.multivariate_normal("y", m.normal("mu", 0, sd=1), covariance=S, observed=y)
    found = m.pointwise_log_likelihood(mcmc.Trace(np.full((1, 2, 1), 0.3), ["mu"]))["y"][0, 0]
    logpdf = stats.multivariate_normal.logpdf
    expected = [
        logpdf(y[0] - 0.3, cov=S),
        logpdf([0.7, 1.7], cov=S[1:, 1:]),
        0,
        logpdf(0.7, cov=0.5),
    ]
    assert_allclose(found, expected, rtol=1e-12)


def counts_and_vectors():
    """A model with a simplex and a matrix, whose evidence is known."""
    m, y = mcmc.Model(), np.random.default_rng(0).normal(size=(6, 2))
    p = m.dirichlet("p", alpha := np.array([1.0, 2.0, 0.5]))
    m.categorical("k", p, observed=[0, 2, 2, np.nan, 1, 2])
    W = m.wishart("W", 4, S[:2, :2])
    m.multivariate_normal("y", 0, precision=W, observed=y)
    m.deterministic("odds", p[0] / p[1])
    after, rate = np.add(alpha, [1, 1, 3]), np.linalg.inv(S[:2, :2])
    exact = (special.gammaln(after) - special.gammaln(alpha)).sum() - np.log(special.poch(3.5, 5))
    exact += special.multigammaln(5, 2) - special.multigammaln(2, 2) - 6 * np.log(np.pi)
    exact += 2 * np.log(np.linalg.det(rate)) - 5 * np.log(np.linalg.det(rate + y.T @ y))
    return m, exact, np.r_[after / 8.5, 10 * np.linalg.inv(rate + y.T @ y).ravel(), 2 / 2]


@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
@pytest.mark.parametrize("sampler", [mcmc.gibbs, mcmc.metropolis, mcmc.slice_sampling, mcmc.nuts])
def test_every_sampler_takes_a_model_and_bridge_takes_its_trace(sampler, tmp_path):
    m, exact, means = counts_and_vectors()
    trace = sampler(m, x0={"p": [0.2, 0.3, 0.5]}, random_state=0)
    own = trace.select("p", "W", "odds")
    assert (np.abs(own.mean() - means) < 4.5 * own.mcse()).all()
    found = evidence.bridge(m, trace.thinned(2), random_state=0)
    assert abs(found.log_evidence - exact) < 4 * found.standard_error < 0.2

    options = {"n_warmup": 40, "random_state": 0}
    bayescore.save(sampler(m, n_draws=10, n_jobs=1, **options), tmp_path / "run")
    longer = mcmc.resume(
        bayescore.load(tmp_path / "run"), pickle.loads(pickle.dumps(m)), n_draws=15
    )
    assert_array_equal(longer.draws, sampler(m, n_draws=25, n_jobs=2, **options).draws)


@pytest.mark.parametrize(
    "method", [evidence.importance, evidence.annealed, evidence.smc, evidence.tempered]
)
def test_the_other_estimators_take_a_model(method):
    m, exact, _ = counts_and_vectors()
    assert m.names == {"p (free)": (2,), "W (free)": (3,)}
    found = method(m, random_state=0)
    assert abs(found.log_evidence - exact) < 4 * found.standard_error < 0.3


def test_a_model_that_grows_is_compiled_again():
    m = mcmc.Model()
    a = m.normal("a", 0, sd=1)
    before = m([0.5])
    m.normal("y", a, sd=1, observed=1.0)
    assert_allclose(m([0.5]), before + stats.norm.logpdf(0.5))
    assert_allclose(evidence.laplace(m).log_evidence, stats.norm.logpdf(1, 0, np.sqrt(2)))


@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
def test_a_flat_prior_has_no_evidence():
    m = mcmc.Model()
    m.normal("y", m.flat("a"), sd=1, observed=[1.0, 2.0])
    ladder = mcmc.parallel_tempering(m, n_draws=20, n_warmup=20, random_state=0)
    methods = (
        evidence.laplace,
        evidence.importance,
        evidence.annealed,
        evidence.smc,
        evidence.tempered,
    )
    for method in (
        *methods,
        lambda m: evidence.bridge(m, ladder),
        lambda m: evidence.tempered(ladder),
    ):
        with pytest.raises(ValueError, match="flat prior"):
            method(m)


def test_what_a_log_density_cannot_be_is_refused():
    m = mcmc.Model()
    a = m.normal("a", 0, sd=1)
    with pytest.raises(ValueError, match="its own names and bounds"):
        mcmc.nuts(m, bounds=(0, 1))
    m.normal("y", a * m.bernoulli("z", 0.5), sd=1, observed=1.0)
    with pytest.raises(ValueError, match=r"'z' is discrete.*gibbs"):
        mcmc.nuts(m)


def test_predictions_follow_each_draw_and_may_be_for_new_rows_or_groups():
    def write(x, y):
        m = mcmc.Model()
        a = m.normal("a", m.normal("mu", 0, sd=1), sd=3)
        m.normal("y", a * m.normal("x", 0, sd=1, observed=x), sd=2, observed=y)
        return m

    draws = np.random.default_rng(0).normal(size=(2, 5000, 2)) * 10
    trace, m = mcmc.Trace(draws, ["mu", "a"]), write([1.0, -2.0, 0.0], np.full(3, np.nan))
    found = m.posterior_predictive(trace, random_state=0)
    assert found["y"].shape == found["x"].shape == (2, 5000, 3)
    white = [(found["y"] - draws[..., 1:] * [1, -2, 0]) / 2]
    found = m.posterior_predictive(trace.select("mu"), redraw=["a", "x"], random_state=0)
    white += [
        (found["a"] - draws[..., 0]) / 3,
        (found["y"] - found["a"][..., None] * found["x"]) / 2,
    ]
    prior = m.prior_predictive(5000, random_state=0)
    white += [(prior["y"] - prior["a"][:, None] * prior["x"]) / 2]
    assert all(stats.kstest(x.ravel(), "norm").pvalue > 1e-4 for x in white)
    with pytest.raises(ValueError, match="lacks 'a'"):
        m.posterior_predictive(trace.select("mu"))


def test_a_redrawn_variable_takes_those_below_it_along():
    m = mcmc.Model()
    m.normal("y", m.normal("drum", m.normal("batch", 0, sd=3), sd=0.1), sd=0.1, observed=0.0)
    trace = mcmc.Trace(np.zeros((1, 4000, 2)), ["batch", "drum"])
    assert_allclose(
        m.posterior_predictive(trace, redraw="batch", random_state=0)["y"].std(), 3, rtol=0.05
    )


def test_part_of_a_variable_may_fit_where_the_whole_would_not():
    m = mcmc.Model()
    m.normal("y", 0, sd=m.uniform("t", [-5, 0], [5, 10])[1], observed=1.0)
    assert_allclose(m.log_likelihood([-1, 2]), stats.norm.logpdf(1, 0, 2))
