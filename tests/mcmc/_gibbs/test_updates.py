"""Every kind of update against the joint distribution, which NumPy simulates.

Each model takes the options of its variable "y", and says which updates it must get.
"""

import re
from functools import cache

import numpy as np
import pytest
from scipy.special import expit, ndtr, softmax

from bayescore import mcmc
from shadow import Shadow

pytestmark = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")

GROUP, OTHER = np.array([0, 0, 1, 2, 2]), np.array([1, 0, 1, 0, 1])
x = np.array([-1.0, 0.4, 1.3, 0.2, -0.6])
X, S = np.c_[x, x**2 - 0.3], np.array([[1.0, 0.5], [0.5, 2.0]])
MODELS = {}


def model(shape, **methods):
    def register(function):
        MODELS[function.__name__] = function, shape, methods

    return register


@model(
    5,
    a="jointly for 'mu', 'a', 'c', 'b'",
    t="conjugate inverse gamma; then a slice that rescales 'a'",
    p="conjugate gamma",
)
def crossed_levels(m, **y):
    a = m.normal("a", m.normal("mu", 1, sd=0.6), variance=m.inverse_gamma("t", 7, 3), shape=3)
    c, b = m.normal("c", 0, sd=0.5, shape=2), m.normal("b", [0.5, -1], sd=[0.7, 0.5])
    m.normal("y", a[GROUP] - c[OTHER] / 2 + X @ b, precision=m.gamma("p", 6, 8) * (1 + x**2), **y)


@model(5, w="conjugate normal", f="conjugate normal")
def products_of_unknowns(m, **y):
    w, f = m.normal("w", 1, sd=0.5, shape=2), m.normal("f", 0.5, sd=0.8, shape=3)
    m.normal("y", w[OTHER] * f[GROUP], sd=1, **y)


@model(5, b="conjugate normal", v="conjugate inverse gamma")
def shared_variance(m, **y):
    v = m.inverse_gamma("v", 7, 6)
    m.log_normal("y", X @ m.normal("b", 0, sd=np.sqrt(v) / 2, shape=2), variance=v / 2, **y)


@model(5, b="Pólya-gamma")
def logit(m, **y):
    b, a = m.normal("b", 0.5, sd=1.5, shape=2), m.normal("a", -0.5, sd=1, shape=3)
    m.binomial("y", [1, 3, 4, 2, 1], expit(a[GROUP] + X @ b), **y)


@model(5, b="truncated normal")
def probit(m, **y):
    m.bernoulli("y", ndtr(m.normal("a", 0.5, sd=1) + m.normal("b", -0.3, sd=1.5) * x), **y)


@model(5, b="gamma auxiliaries", w="gamma auxiliaries", s="slice")
def heavy_tails(m, **y):
    b, w = m.student_t("b", 12, 0.5, sd=0.7), m.normal("w", 1, sd=0.5)
    m.student_t("y", 3, b * w * x + b, sd=m.log_normal("s", 0, sd=0.3), **y)


@model(5, z="enumeration", w="conjugate Dirichlet", mu="conjugate normal", v="conjugate inverse")
def mixture(m, **y):
    z = m.categorical("z", m.dirichlet("w", [2.0, 1.0, 3.0]), shape=5)
    mu, v = m.normal("mu", [-1, 0, 1], sd=0.7), m.inverse_gamma("v", 7, 5, shape=3)
    m.normal("y", mu[z], variance=v[z], **y)


@model(5, z="enumeration", b="conjugate normal")
def mixture_of_regressions(m, **y):
    z, b = m.bernoulli("z", 0.3, shape=5), m.normal("b", [[1, 0], [0, -1]], sd=0.6)
    m.normal("y", (X * b[z]).sum(axis=1) + m.normal("a", 0, sd=0.4, shape=3)[GROUP], sd=1, **y)


@model(5, g="enumeration, one element at a time", p="conjugate beta")
def spike_and_slab(m, **y):
    g = m.bernoulli("g", m.beta("p", 2, 3), shape=2)
    m.normal("y", X @ (g * m.normal("b", 1, sd=1, shape=2)), sd=0.9, **y)


@model(5, k="enumeration", early="conjugate gamma", late="conjugate gamma")
def change_point(m, **y):
    early, late = m.gamma("early", 4, 1), m.exponential("late", 1)
    k = m.categorical("k", np.full(5, 0.2))
    m.poisson("y", np.where(np.arange(5) < k, early, late) * (1 + x**2) / 2, **y)


@model(5, topics="conjugate Dirichlet", words="conjugate Dirichlet", z="enumeration")
def topic_model(m, **y):
    topics = m.dirichlet("topics", [0.7, 1.5], shape=(3, 2))
    words = m.dirichlet("words", [[2.0, 1.0, 0.5], [0.5, 1.0, 2.0]])
    m.categorical("y", words[m.categorical("z", topics[GROUP])], **y)


@model((3, 2), W="conjugate Wishart", mu="conjugate normal", z="enumeration")
def mixture_of_vectors(m, **y):
    W, z = m.wishart("W", 7, S / 9, shape=(2, 2, 2)), m.bernoulli("z", 0.4, shape=3)
    mu = m.multivariate_normal("mu", [[0, 1], [1, 0]], precision=2 * W)
    m.multivariate_normal("y", mu[z], precision=W[z], **y)


@model(5, b="jointly for 'mu', 'b'", W="conjugate Wishart")
def random_slopes(m, **y):
    mu, W = m.multivariate_normal("mu", [0, 1], covariance=S / 4), m.wishart("W", 9, S / 4)
    b = m.multivariate_normal("b", mu, precision=W, shape=(3, 2))
    m.normal("y", b[GROUP, 0] + b[GROUP, 1] * x, sd=1, **y)


@model((3, 2), B="conjugate normal", C="slice sampling along learned")
def several_outputs(m, **y):
    B = m.normal("B", 0.3, sd=0.6, shape=(2, 2))
    m.multivariate_normal("y", X[:3] @ B, covariance=m.wishart("C", 8, S / 8), **y)


@model(5, a="learned directions, jointly for 'a', 'b'")
def poisson_regression(m, **y):
    m.poisson("y", np.exp(m.normal("a", 0, sd=0.5) + m.normal("b", 0.2, sd=0.3) * (x + 1)), **y)


@model(5, a="slice sampling$", mu="conjugate normal")
def poisson_groups(m, **y):
    m.poisson("y", np.exp(m.normal("a", m.normal("mu", 0, sd=0.5), sd=0.6, shape=3))[GROUP], **y)


@model(5, t="rescales 'a'")
def weakly_informed_levels(m, **y):
    a = m.normal("a", 0.5, sd=m.exponential("t", 0.7), shape=3)
    m.normal("y", a[GROUP] * (1 + x / 2), sd=2, **y)


@model(5, t="rescales 'a', 'c'", s="rescales 'mu'")
def nested_spreads(m, **y):
    t, mu = m.half_normal("t", sd=0.6), m.normal("mu", 0.5, precision=m.gamma("s", 5, 2))
    a, c = m.normal("a", mu, sd=t, shape=3), m.normal("c", 0, variance=t + 0.1, shape=2)
    m.bernoulli("y", expit(2 * a[GROUP] + c[OTHER]), **y)


@model(5, q="rescales 'x0', 'x1', 'x2'")
def steps_in_a_loop(m, **y):
    q, steps = m.exponential("q", 1), [0.5]
    for t in range(3):
        steps.append(m.normal(f"x{t}", steps[-1], sd=q))
    m.normal("y", np.stack(steps[1:])[GROUP], sd=1.5, **y)


@model(5, mu="shifts 'a'", b="shifts 'a'")
def levels_beside_an_intercept(m, **y):
    a, b = m.normal("a", 0, sd=0.4, shape=17), m.normal("b", 0.2, sd=0.3, shape=2)
    m.poisson("y", np.exp(m.normal("mu", 0.5, sd=0.5) + a[GROUP] * (1 + x / 3) + X @ b), **y)


@model(3, a="with 'p' integrated out", alpha="with 'rate' integrated out")
def collapsed_children(m, **y):
    p = m.beta("p", m.gamma("a", 3, 2), m.gamma("b", 3, 1), shape=3)
    rate = m.gamma("rate", m.gamma("alpha", 4, 2), 1, shape=3)
    m.binomial("y", m.poisson("n", 2 * rate), p, **y)


@model(5, top="slice", u="slice")
def moving_bounds(m, **y):
    top = m.half_normal("top", sd=1) + 0.5
    m.normal("y", m.uniform("u", -1, top) * x, sd=top, **y)


@model(5, p="slice sampling along", alpha="slice")
def tilted_simplex(m, **y):
    p = m.dirichlet("p", m.gamma("alpha", 8, 4) * np.array([1, 2, 1]))
    m.categorical("y", p * np.array([3.0, 1.0, 0.5]), **y)


@model(3, n="slice sampling$", p="conjugate beta", rate="conjugate gamma")
def unknown_counts(m, **y):
    n = m.poisson("n", m.gamma("rate", 6, 2), shape=3)
    m.binomial("y", n, m.uniform("p", 0, 1), **y)


@model(2, n="enumeration", s="conjugate gamma", r="conjugate gamma")
def gamma_parameters(m, **y):
    rate = m.inverse_gamma("q", 8, m.gamma("s", 9, 1)) ** 2
    m.gamma("y", 1 + m.binomial("n", 4, 0.4, shape=2), rate * m.gamma("r", 5, 5), **y)


@model(5, xs="jointly for 'mu', 'xs'", b="conjugate normal")
def stacked_unknowns(m, **y):
    xs = m.normal("xs", m.normal("mu", 0, sd=0.5), sd=0.7, shape=2)
    m.normal("y", m.normal("b", 1, sd=0.5) * np.concatenate([x[:2], xs, [1.0]]), sd=1, **y)


def summaries(values):
    """Bounded functions of each value, and of each with the next, on (..., values)."""
    squashed = np.tanh(values / 2)
    return np.concatenate([squashed, squashed**2, squashed * np.roll(squashed, 1, -1)], axis=-1)


@cache
def simulated(name):
    write, shape, _ = MODELS[name]
    generator = np.random.default_rng(0)
    shadows = [Shadow(generator) for _ in range(12_000)]
    for shadow in shadows:
        write(shadow, shape=shape)
    return shadows


def table(shadows, names):
    return np.hstack(
        [np.reshape([s.values[k] for s in shadows], (len(shadows), -1)) for k in names]
    )


def assert_agree(trace, expected, errors):
    found = mcmc.Trace(summaries(trace.draws))
    assert np.abs((found.mean() - expected) / np.hypot(found.mcse(), errors)).max() < 4.5


@pytest.mark.parametrize("name", MODELS)
def test_sweeps_and_new_data_in_turn_keep_the_joint_distribution(name):
    """Geweke (2004), "Getting it right"."""
    (write, shape, _), m = MODELS[name], mcmc.Model()
    write(m, shape=shape)

    def new_data(values, generator):
        write(
            shadow := Shadow(generator, {k: v for k, v in values.items() if k != "y"}), shape=shape
        )
        return shadow.values["y"]

    trace = mcmc.gibbs(
        m, updates={"y": new_data}, n_draws=6000, n_warmup=300, n_chains=1, random_state=1
    )
    truth = summaries(table(simulated(name), trace))
    assert_agree(trace, truth.mean(axis=0), truth.std(axis=0) / np.sqrt(len(truth)))


@pytest.mark.parametrize("name", MODELS)
def test_the_posterior_is_the_weighted_prior(name):
    """With known data, much of a sweep is worked out beforehand."""
    (write, _, methods), m, shadows = MODELS[name], mcmc.Model(), simulated(name)
    # Lower and upper quartiles in turn: far enough out to inform, and near enough to weight.
    low, high = np.quantile([s.values["y"] for s in shadows], [0.25, 0.75], 0, method="lower")
    write(m, observed=(y := np.where(np.arange(low.size).reshape(low.shape) % 3, high, low)))
    for unknown, method in methods.items():
        assert re.search(method, m.updates()[unknown])
    function = shadows[0].laws["y"][0]
    parameters = map(np.array, zip(*(s.laws["y"][1] for s in shadows), strict=True))
    depth = y.ndim + (function.__name__ == "_label_logs")
    aligned = [p.reshape(len(p), *[1] * (depth + 1 - p.ndim), *p.shape[1:]) for p in parameters]
    if y.ndim == 2 and aligned[1].ndim == 3:
        aligned[1] = aligned[1][:, None]  # one covariance for all the rows
    weights = softmax(function(y, *aligned).reshape(len(shadows), -1).sum(axis=1))
    trace = mcmc.gibbs(m, n_chains=2, n_draws=4000, random_state=1)
    truth = summaries(table(shadows, trace))
    expected = weights @ truth
    assert 1 / (weights @ weights) > 100
    assert_agree(trace, expected, np.sqrt(weights**2 @ (truth - expected) ** 2))
