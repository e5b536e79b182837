"""Whole runs: closed forms, gaps, raw data, starts and options."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

from bayescore import mcmc
from bayescore.mcmc._gibbs import gaussian
from bayescore.mcmc._gibbs.sampler import Sweeps

pytestmark = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
NAN = np.nan


def assert_moments(trace, means, sds):
    """Errors are in Monte Carlo standard errors, of the mean and of the variance."""
    white = (trace.draws - means) / sds
    found = mcmc.Trace(np.dstack([white, white**2 - 1]))
    assert (np.abs(found.mean()) < 4.5 * found.mcse()).all()
    assert found.ess().min() > 300


def closed_forms():
    y, k = np.array([0.5, 2.5, 1.0]), np.array([0, 3, 1])
    return [
        (lambda m: m.poisson("y", 2 * m.gamma("x", 2, 1), observed=k), stats.gamma(6, 0, 1 / 7)),
        (lambda m: m.exponential("y", m.exponential("x", 1), observed=y), stats.gamma(4, 0, 1 / 5)),
        (lambda m: m.poisson("y", m.flat("x", low=0), observed=k), stats.gamma(5, 0, 1 / 3)),
        (lambda m: m.binomial("y", 4, m.beta("x", 2, 1), observed=k), stats.beta(6, 9)),
        (lambda m: m.bernoulli("y", m.uniform("x", 0, 1), observed=[1, 1]), stats.beta(3, 1)),
        (lambda m: m.normal("y", m.normal("x", 2, sd=1), sd=1, observed=y), stats.norm(1.5, 0.5)),
        (lambda m: m.normal("y", m.flat("x"), variance=3, observed=y), stats.norm(4 / 3, 1)),
        (
            lambda m: m.normal("y", 0.5, variance=m.inverse_gamma("x", 7, 1), observed=y),
            stats.invgamma(8.5, 0, 3.125),
        ),
        (
            lambda m: m.half_normal("y", precision=m.gamma("x", 1, 1), observed=y),
            stats.gamma(2.5, 0, 1 / 4.75),
        ),
        (
            lambda m: m.normal("y", m.bernoulli("x", 0.5), sd=1, observed=1.5),
            stats.bernoulli(special.expit(1)),
        ),
    ]


@pytest.mark.parametrize(("write", "truth"), closed_forms())
def test_conjugate_posteriors_and_their_slices_match_closed_forms(write, truth):
    write(m := mcmc.Model())
    assert "slice" not in m.updates()["x"]
    trace = mcmc.gibbs(m, random_state=0)
    assert_moments(trace, truth.mean(), truth.std())
    assert_allclose(m.rao_blackwell(trace, "x"), truth.mean(), rtol=1e-12)
    assert "slice" in m.updates({"x": "slice"})["x"]
    assert_moments(mcmc.gibbs(m, updates={"x": "slice"}, random_state=0), truth.mean(), truth.std())


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1.7e9, 1), (1.7e9, 1e-40), (-50, 1e40)])
def test_regression_on_raw_columns_matches_the_exact_t(offset, unit):
    generator = np.random.default_rng(0)
    x = np.arange(30.0)
    X, y = np.c_[np.ones(30), x, x % 4], 3 + x / 2 + generator.normal(size=30)
    m = mcmc.Model()
    b, c = m.flat("b", shape=2), m.flat("c")
    v = m.inverse_gamma("v", 2, unit**2)
    m.normal("y", np.c_[x + offset, x % 4 / unit] @ b + c, variance=v, observed=y * unit)
    m.deterministic("plain", np.stack([c + offset * b[0], b[0], b[1] / unit]) / unit)
    best, (squares,), *_ = np.linalg.lstsq(X, y)
    sds = np.sqrt(np.diag(np.linalg.inv(X.T @ X)) * (2 + squares) / (4 + 27 - 2))
    assert_moments(mcmc.gibbs(m, keep=["plain"], random_state=0), best, sds)


def test_a_timestamp_beside_group_levels_changes_nothing():
    generator = np.random.default_rng(0)
    group, x, y = np.arange(200) % 8, generator.random(200) * 50, generator.random(200) < 0.4
    traces = []
    for offset in (0, 1.7e9):
        m = mcmc.Model()
        a = m.normal("a", m.flat("mu"), sd=m.half_normal("t", sd=1), shape=8)
        m.bernoulli("y", mcmc.logistic(a[group] + m.flat("b") * (x + offset)), observed=y)
        traces.append(mcmc.gibbs(m, keep=["b", "t"], random_state=0))
    errors = np.hypot(*(trace.mcse() for trace in traces))
    assert (np.abs(traces[0].mean() - traces[1].mean()) < 4.5 * errors).all()
    assert_allclose(traces[0].std(), traces[1].std(), rtol=0.15)


def test_slices_learn_the_direction_of_a_ridge():
    years, m = np.arange(1990.0, 2020.0), mcmc.Model()
    y = np.random.default_rng(0).poisson(np.exp(6 + (years - 2005) / 20))
    a, b = m.flat("a"), m.flat("b")
    m.poisson("y", mcmc.exp(a + b * years), observed=y)
    trace = mcmc.gibbs(m, random_state=0)
    X = np.c_[np.ones(30), years]
    rates = np.exp(X @ trace.mean())
    covariance = np.linalg.inv((X.T * rates) @ X)
    assert_moments(
        trace, trace.mean() + covariance @ X.T @ (y - rates), np.sqrt(np.diag(covariance))
    )


@pytest.mark.parametrize("most", [None, 60, 8])
def test_a_block_that_is_too_dense_is_split_and_stays_right(most, monkeypatch):
    class Limited(gaussian.System):
        def __init__(self, *args):
            super().__init__(*args)
            if most and self.size > most:
                raise gaussian.TooDense

    monkeypatch.setattr(gaussian, "System", Limited)
    monkeypatch.setattr(gaussian, "_FEWEST", 1)
    generator = np.random.default_rng(0)
    (i, j), y, m = generator.integers(40, size=(2, 100)), generator.normal(size=100), mcmc.Model()
    a, b = m.normal("a", 0, sd=1, shape=40), m.normal("b", 0, sd=1, shape=40)
    m.normal("y", a[i] - b[j] + m.normal("c", 0, sd=1), sd=2, observed=y)
    assert ("'a', 'b', 'c'" in m.updates()["a"]) == (most is None)
    assert ("in parts" in m.updates()["a"]) == (most == 8)
    X = np.c_[np.eye(40)[i], -np.eye(40)[j], np.ones(100)] / 2
    covariance = np.linalg.inv(X.T @ X + np.eye(81))
    assert_moments(
        mcmc.gibbs(m, random_state=0), covariance @ X.T @ y / 2, np.sqrt(np.diag(covariance))
    )


def test_gaps_in_a_response_and_in_a_covariate_are_imputed():
    m = mcmc.Model()
    x = m.normal("x", m.normal("mu", 0, sd=1), sd=1, observed=pd.array([1, None, None], "Float64"))
    m.normal("y", 2 * x, sd=1, observed=np.ma.masked_equal([-9, 3, -9], -9))
    # (mu, x0, x1, x2, y0, y1, y2) from independent normals, given x0 and y1.
    root = np.eye(7)
    root[1:4, 0] = 1
    root[4:] += 2 * root[1:4]
    C, seen, unseen = root @ root.T, [1, 5], [0, 2, 3, 4, 6]
    gain = np.linalg.solve(C[seen][:, seen], C[seen][:, unseen]).T
    trace = mcmc.gibbs(m, random_state=0)
    assert trace.names == ["mu", "x_missing[0]", "x_missing[1]", "y_missing[0]", "y_missing[1]"]
    assert_moments(
        trace, gain @ [1, 3], np.sqrt(np.diag(C[unseen][:, unseen] - gain @ C[seen][:, unseen]))
    )
    assert_allclose(m.rao_blackwell(trace, "y_missing")[0], 2, rtol=1e-12)


def test_gaps_in_part_of_a_vector_are_drawn_given_the_rest():
    m = mcmc.Model()
    m.multivariate_normal(
        "y", [0, 1], covariance=[[1, 0.8], [0.8, 4]], observed=[[NAN, 3], [NAN, NAN], [1, 1]]
    )
    assert_moments(mcmc.gibbs(m, random_state=0), [0.4, 0, 1], np.sqrt([0.84, 1, 4]))


def test_partly_known_labels_and_their_probabilities():
    m, y = mcmc.Model(), np.array([0.2, 1.0, -0.5])
    z = m.categorical("z", [0.3, 0.7], observed=[NAN, 0, NAN])
    mu = m.normal("mu", [0, 1], sd=1e-9)
    m.normal("y", mu[z], sd=1, observed=y)
    trace = mcmc.gibbs(m, keep="mu", n_draws=10, random_state=0)
    chances = special.expit(np.log(7 / 3) + y[[0, 2]] - 0.5)
    assert_allclose(m.rao_blackwell(trace, "z_missing"), np.c_[1 - chances, chances], rtol=1e-7)


def test_rao_blackwell_has_less_error_than_the_draws():
    m, errors = mcmc.Model(), []
    m.bernoulli("y", mcmc.logistic(m.normal("a", 0, sd=2)), observed=[1, 1, 1, 0])
    grid = np.linspace(-12, 12, 2001)
    weights = stats.norm.pdf(grid, 0, 2) * special.expit(grid) ** 3 * special.expit(-grid)
    for seed in range(30):
        trace = mcmc.gibbs(m, n_draws=200, n_warmup=20, n_chains=1, random_state=seed)
        errors.append([m.rao_blackwell(trace, "a", random_state=seed + 100), trace["a"].mean()])
    ours, plain = np.sqrt(np.mean((errors - weights @ grid / weights.sum()) ** 2, axis=0))
    assert ours < plain / 2


def test_starts_are_found_where_the_prior_centre_is_impossible():
    m, y = mcmc.Model(), np.random.default_rng(0).integers(300, 400, 200)
    m.binomial("y", m.poisson("n", m.gamma("rate", 1e-3, 1e-3), shape=200), 0.9, observed=y)
    m.uniform("u", 0, m.flat("top", low=0), observed=1e9 * np.linspace(0.5, 1, 12))
    trace = mcmc.gibbs(m, keep=["rate", "top"], n_chains=2, random_state=0)
    rate, top = stats.gamma(y.sum() + 1e-3, 0, 1 / (180 + 1e-3)), stats.pareto(11, 0, 1e9)
    assert_moments(trace, [rate.mean(), top.mean()], [rate.std(), top.std()])


def test_starts_are_found_for_rare_labels():
    m, y = mcmc.Model(), np.arange(600) % 2 * 3
    z = m.bernoulli("z", m.beta("p", 1, 999), shape=600)
    m.poisson("y", z * m.gamma("rate", 3, 1), observed=y)
    assert mcmc.gibbs(m, n_draws=5, n_warmup=0, random_state=0)["z"][..., 1::2].all()


def test_shapes_are_right_when_probabilities_round_to_one():
    m, y = mcmc.Model(), np.array([10] * 30 + [0] * 8 + [5, 9])
    p = m.beta("p", m.exponential("a", 1), m.exponential("b", 1), shape=40)
    m.binomial("y", 10, p, observed=y)
    a, b = grid = np.reshape(np.meshgrid(*[np.geomspace(1e-4, 3, 80)] * 2), (2, -1))
    logs = stats.betabinom.logpmf(y[:, None], 10, a, b).sum(axis=0) - a - b + np.log(a * b)
    means = grid @ (weights := special.softmax(logs))
    trace = mcmc.gibbs(m, keep=["a", "b"], random_state=0)
    assert_moments(trace, means, np.sqrt(grid**2 @ weights - means**2))


def test_a_concentration_is_right_when_probabilities_round_to_zero():
    m, row = mcmc.Model(), np.arange(400) // 20
    p = m.dirichlet("p", m.exponential("alpha", 1) * np.ones(50), shape=(20, 50))
    m.categorical("y", p[row], observed=row)
    alpha = np.geomspace(1e-8, 1, 2000)
    logs = 20 * np.log(special.poch(alpha, 20) / special.poch(50 * alpha, 20)) - alpha
    mean = alpha @ (weights := special.softmax(logs + np.log(alpha)))
    trace = mcmc.gibbs(m, keep="alpha", n_draws=500, random_state=0)
    assert_moments(trace, mean, np.sqrt(alpha**2 @ weights - mean**2))


def test_a_spread_may_wander_to_almost_zero():
    m, y, sds = mcmc.Model(), np.array([28.0, 8, -3, 7]), np.array([15.0, 10, 16, 11])
    tau = m.log_normal("tau", 0, sd=6)
    m.normal("y", m.normal("a", m.flat("mu"), sd=tau, shape=4), sd=sds, observed=y)
    m.deterministic("log", mcmc.log(tau))
    grid = np.linspace(-40, 20, 2000)
    weights = 1 / (sds**2 + np.exp(2 * grid)[:, None])
    gaps = y - (weights @ y / weights.sum(axis=1))[:, None]
    logs = (np.log(weights) - weights * gaps**2).sum(axis=1) - np.log(weights.sum(axis=1))
    mean = grid @ (shares := special.softmax(logs / 2 - grid**2 / 72))
    trace = mcmc.gibbs(m, keep="log", n_draws=5000, random_state=0)
    assert trace.draws.min() < -18
    assert_moments(trace, mean, np.sqrt(grid**2 @ shares - mean**2))


@pytest.mark.parametrize("centred", [True, False])
def test_a_poisson_mixed_model_mixes(centred):
    generator, m, group = np.random.default_rng(0), mcmc.Model(), np.arange(600) % 30
    x, t = generator.normal(size=30)[group], m.half_normal("t", sd=1)
    a = m.normal("a", 0, sd=t, shape=30) if centred else t * m.normal("a", 0, sd=1, shape=30)
    rates = mcmc.exp(m.normal("mu", 0, sd=5) + a[group] + m.normal("b", 0, sd=5) * x)
    m.poisson(
        "y", rates, observed=generator.poisson(np.exp(generator.normal(3, 0.5, 30)[group] + x))
    )
    trace = mcmc.gibbs(m, keep=["mu", "b"], n_draws=500, n_warmup=300, random_state=0)
    assert trace.ess().min() > 400


def test_another_chains_failure_stops_a_long_sweep():
    class Stop(Exception):
        pass

    def stop():
        raise Stop

    m = mcmc.Model()
    x = m.flat("x", shape=3000)
    m.poisson("y", mcmc.exp(x[1:] - x[:-1]), observed=np.ones(2999))
    sweeps = Sweeps(m._network, None, None)
    run = sweeps.program.start(values := {})
    sweeps.plan.slices[0].begin(values)
    with pytest.raises(Stop):
        run(np.random.default_rng(0), poll=stop)


def test_a_wishart_may_be_used_in_a_mean():
    m = mcmc.Model()
    W = m.wishart("W", 3, np.eye(2))
    m.multivariate_normal("y", W[0], precision=np.eye(2), observed=[1, 2])
    assert "slice" in m.updates()["W"]


def mixture():
    m, y = mcmc.Model(), np.random.default_rng(0).normal(np.repeat([-4e3, 5e3], [60, 140]), 900)
    z = m.categorical("z", m.dirichlet("w", [1, 1]), shape=200)
    m.normal("y", m.normal("mu", 0, sd=1e4, shape=2)[z], sd=m.half_cauchy("s", 1e3), observed=y)
    return m


def test_x0_settles_the_labels_of_each_chain():
    x0 = [{"mu": [-3e3, 3e3]}, {"mu": [3e3, -3e3]}, {"z": np.arange(200) >= 60}]
    with pytest.warns(mcmc.SamplingWarning, match="have not mixed"):
        trace = mcmc.gibbs(mixture(), x0=x0, n_draws=100, n_warmup=50, random_state=0)
    assert_allclose(trace["w"][:, :, 0].mean(axis=1), [0.3, 0.7, 0.3], atol=0.02)


@pytest.mark.filterwarnings("error")
def test_labels_that_never_move_are_no_warning():
    trace = mcmc.gibbs(mixture(), x0={"mu": [-3e3, 3e3]}, n_draws=500, random_state=0)
    assert (trace["z"] == (np.arange(200) >= 60)).all()


def test_thinning_keep_and_threads_change_no_draw():
    m, options = mixture(), {"n_warmup": 30, "random_state": 0}
    whole = mcmc.gibbs(m, n_draws=900, n_jobs=1, **options)
    part = mcmc.gibbs(m, n_draws=300, thin=3, keep=["s", "mu"], n_jobs=2, **options)
    assert_array_equal(part.draws, whole.thinned(3).select("s", "mu").draws)


def test_a_run_with_the_users_update_resumes_and_passes_its_errors_on():
    m, options = mixture(), {"n_warmup": 9, "random_state": 0}
    updates = {"w": lambda v, g: g.dirichlet(1 + np.bincount(v["z"].astype(int), minlength=2))}
    first = mcmc.gibbs(m, n_draws=5, updates=updates, **options)
    longer = mcmc.resume(first, m, n_draws=5, updates=updates)
    assert_array_equal(longer.draws, mcmc.gibbs(m, n_draws=10, updates=updates, **options).draws)
    with pytest.raises(ValueError, match="same model and updates"):
        mcmc.resume(first, m, n_draws=5)
    m.normal("more", 0, sd=1, observed=1.0)
    with pytest.raises(ValueError, match="not the run's log density"):
        mcmc.resume(first, m, n_draws=5, updates=updates)
    with pytest.raises(ZeroDivisionError):
        mcmc.gibbs(m, updates={"s": lambda v, g: 1 / 0})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": ["y"]}, "keep takes names among"),
        ({"x0": {"y": 1}}, "x0 has 'y'"),
        ({"x0": {"s": -1}}, r"x0\['s'\] must be above 0"),
        ({"x0": {"mu": [1, 2, 3]}}, r"x0\['mu'\] must have shape \(2,\)"),
        ({"x0": {"w": [0.5, 0.6]}}, "must sum to 1"),
        ({"x0": [1.0, 2.0]}, "x0 must be a dict"),
        ({"x0": [{}, {}], "n_chains": 3}, "one for each of 3 chains"),
        ({"updates": {"nu": "slice"}}, "updates has 'nu'"),
        ({"updates": {"s": "nuts"}}, "update of 's' must be 'slice'"),
        ({"updates": {"s": lambda v, g: -1.0}}, "update of 's' must be above 0"),
        ({"updates": {"s": lambda v, g: None}}, "update of 's' must have shape"),
        ({"updates": {"mu": lambda v, g: 1.0}}, "update of 'mu' must have shape"),
        ({"n_draws": 10**12}, "keep="),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        mcmc.gibbs(mixture(), **options)


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda m: m.flat("a"), "'a' has a flat prior"),
        (lambda m: m.normal("y", 0, sd=1, observed=1), "no unknowns"),
        (
            lambda m: m.normal("y", m.flat("a") + m.flat("b"), sd=1, observed=[1, 2]),
            "not determine 'a', 'b'",
        ),
        (
            lambda m: m.normal(
                "y", np.vander([0.1, 0.7], 3) @ m.flat("b", shape=3), sd=1, observed=[1, 2]
            ),
            "not determine 'b'",
        ),
        (lambda m: m.normal("y", m.flat("a", shape=2)[0], sd=1, observed=1), "not determine 'a'"),
        (
            lambda m: m.poisson("y", m.bernoulli("z", 0), observed=1),
            "'[yz]' has a positive density",
        ),
        (lambda m: m.poisson("k", mcmc.exp(m.normal("a", 0, sd=1e3))), "draw of 'k' is not finite"),
    ],
)
def test_a_model_with_no_posterior_says_why(write, message):
    write(m := mcmc.Model())
    with pytest.raises(ValueError, match=message):
        mcmc.gibbs(m, random_state=0)


def test_rows_cost_no_python_objects_and_a_few_arrays():
    def usage(n):
        generator = np.random.default_rng(0)
        group, (x, y) = generator.integers(n // 10, size=n), generator.normal(size=(2, n))
        y[::7] = NAN
        tracemalloc.start()
        m = mcmc.Model()
        a = m.normal("a", 0, sd=m.half_normal("t", sd=1), shape=n // 10)
        z = m.bernoulli("z", 0.5, shape=n)
        m.normal("y", a[group] + m.normal("b", 0, sd=1, shape=2)[z] * x, sd=1, observed=y)
        mcmc.gibbs(m, n_draws=4, n_warmup=0, n_chains=1, random_state=0)
        objects, peak = len(tracemalloc.take_snapshot().traces), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return objects, peak / n

    (_, small), (objects, large) = usage(20_000), usage(200_000)
    assert objects < 5000
    assert large < min(1.1 * small, 100 * 8)
