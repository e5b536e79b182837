"""A GLM's ceiling is above its density, and spares evaluations without changing a draw."""

import os
import pickle
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

from bayescore import mcmc
from bayescore._native import density, glm
from bayescore.mcmc._ceiling import NARROWING
from bayescore.mcmc._density import PLAIN
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc.targets import GLM

pytestmark = pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")


def values(function, points):
    size = points.shape[1]
    return Posterior(function, size).density().evaluate(points, False)[:, PLAIN]


def regression(link, size=5, n_rows=400, change=lambda X: X, variance=9.0, strength=0.4):
    generator = np.random.default_rng(0)
    X = np.c_[np.ones(n_rows), generator.normal(size=(n_rows, size - 1))]
    offset = 0.3 * generator.normal(size=n_rows)
    u = X @ np.linspace(-strength, strength, size) + offset
    y = generator.random(n_rows) < special.expit(u)
    if link in ("poisson", "gaussian"):
        y = generator.poisson(np.exp(u.clip(max=9)))
    noise = {"noise_variance": 2.0} if link == "gaussian" else {}
    prior = {"prior_mean": 0.01, "prior_variance": variance}
    return GLM(change(X), y, likelihood=link, offset=offset, **prior, **noise)


def about_the_mode(target, spreads):
    mode, root = target._peak()
    white = np.random.default_rng(1).normal(size=(len(spreads), len(mode))) * spreads[:, None]
    return mode + white @ np.linalg.inv(root).T


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 9, glm.WIDEST])
def test_the_polynomial_matches_its_formula(size):
    generator = np.random.default_rng(0)
    centre, slope, weights, *points = generator.normal(size=(8, size))
    root, rows = generator.normal(size=(2, size, size))
    cubic = np.einsum("ij,ik,il->jkl", rows, rows, rows)
    ceiling = glm.Ceiling(centre, root, 0.7, slope, cubic, weights)
    V = (points - centre) @ root.T
    expected = 0.7 + V @ slope + ((V @ rows.T) ** 3).sum(1) + (V**2).sum(1) * (V**2 @ weights - 0.5)
    function = density.Function("f", ceiling.capsule, size, False, False)
    native = density.Density(None, function, None, *np.outer([-np.inf, np.inf], [1] * size), False)
    assert_allclose(native.evaluate(np.array(points))[:, PLAIN], expected, rtol=1e-10)


def test_no_curvature_narrows_faster_than_is_assumed():
    u, step = np.linspace(-12, 35, 941), 0.05
    hazard = np.exp(-(u**2) / 2 - special.log_ndtr(u)) / np.sqrt(2 * np.pi)
    logs = {
        "logit": special.log_expit(u) + special.log_expit(-u),
        "probit": np.log(hazard * (hazard + u)),
    }
    for link, each in logs.items():
        assert 0.95 * NARROWING[link] < -np.diff(each, 2).min() / step**2 <= NARROWING[link]


DATA = {
    "plain": {},
    "one column": {"size": 1},
    "several blocks": {"size": 13, "n_rows": 3000},
    "raw units": {
        "change": lambda X: X * [1, 1e6, 1e-6, 1, 1] + [0, 0, 0, 1e3, 0],
        "variance": 1e8,
    },
    "copied column": {"change": lambda X: X[:, [0, 1, 2, 3, 3]]},
    "zero column": {"change": lambda X: X * [1, 1, 0, 1, 1]},
    "time stamps": {
        "change": lambda X: X * [1, 1e6, 1e-8, 1, 1] + [0, 1.7e9, 0, 0, 0],
        "variance": 1e8,
    },
    "many rows": {"n_rows": 14_000},
    "strong": {"strength": 2.5, "n_rows": 2000},
    "tight prior": {"variance": 1e-12},
}


@pytest.mark.parametrize("link", NARROWING)
@pytest.mark.parametrize("data", DATA)
def test_a_ceiling_is_above_the_density_everywhere_and_touches_it(link, data):
    target = regression(link, **DATA[data])
    points = about_the_mode(target, spreads := np.geomspace(1e-9, 1e6, 600))
    heights = values(target, points)
    gaps = values(target._ceiling(), points) - heights
    assert (gaps > 0).all()
    assert gaps[spreads < 0.05].max() < 1e-3
    assert np.median(gaps[(spreads > 0.8) & (spreads < 1.4)]) < 1


@pytest.mark.parametrize(
    "options",
    [{}, {"proposal": "componentwise"}, {"proposal": "fitted"}, {"bounds": (-0.45, 2)}, None],
    ids=str,
)
@pytest.mark.parametrize("link", ["logit", "poisson"])
def test_draws_are_those_of_a_chain_without_it(link, options):
    sampler = mcmc.slice_sampling if options is None else mcmc.metropolis
    steps = {"n_warmup": 200, "n_draws": 1000, "n_chains": 1, "random_state": 0}
    target = regression(link)
    plain = mcmc.Target(**target._parts())
    ours, other = (sampler(each, np.zeros(5), **steps, **options or {}) for each in (target, plain))
    assert_array_equal(ours.draws, other.draws)
    assert_array_equal(ours.stats["log_density"], other.stats["log_density"])
    assert_array_equal(ours.info["acceptance_rate"], other.info["acceptance_rate"])


def test_the_callers_thread_builds_the_one_ceiling_and_cuts_change_no_draw(monkeypatch):
    built, build = [], GLM._new_ceiling
    monkeypatch.setattr(
        GLM, "_new_ceiling", lambda self: built.append(threading.current_thread()) or build(self)
    )
    steps, target = {"n_warmup": 100, "random_state": 0}, regression("logit", n_rows=5000)
    first = mcmc.metropolis(target, n_draws=77, n_jobs=4, **steps)
    copied = pickle.loads(pickle.dumps(target))
    whole = mcmc.metropolis(copied, n_draws=200, n_jobs=1, **steps)
    assert_array_equal(mcmc.resume(first, target, n_draws=123).draws, whole.draws)
    assert built == [threading.current_thread()]  # the only one that Ctrl-C reaches


def test_workers_are_sent_the_ceiling_and_do_not_build_it_for_every_task(client):
    home = os.getpid()

    class BuiltHere(GLM):
        def _new_ceiling(self):
            assert os.getpid() == home
            return super()._new_ceiling()

    source, steps = regression("logit"), {"n_warmup": 100, "n_draws": 100, "random_state": 0}
    target = BuiltHere(source._X, source._y, prior_variance=9.0)
    there = mcmc.metropolis(target, client=client, **steps)
    assert target._ceiling() is not None
    assert_array_equal(there.draws, mcmc.metropolis(target, **steps).draws)


def test_it_spares_most_refused_proposals_their_evaluation():
    target, calls = regression("logit"), []

    class Counted(mcmc.Target):
        _ceiling = staticmethod(target._ceiling)

    counted = Counted(target.log_prior, lambda x: calls.append(1) or target.log_likelihood(x))
    trace = mcmc.metropolis(target, n_warmup=1000, n_draws=1, n_chains=1, random_state=0)
    moves = np.diff(mcmc.resume(trace, counted, n_draws=1000).draws[0, :, 0]) != 0
    assert 150 < moves.sum() < len(calls) < 1.3 * moves.sum()


@pytest.mark.parametrize(
    "target",
    [
        lambda: regression("logit", n_rows=20),
        lambda: regression("logit", size=glm.WIDEST + 1),
        lambda: regression("logit", strength=1e4, variance=1e12),
        lambda: regression("logit", change=lambda X: X * 1e200),
        lambda: regression("poisson", change=lambda X: X * 1e200),
        lambda: regression("gaussian", change=lambda X: X * 1e200),
    ],
)
def test_there_is_none_where_it_would_be_slow_or_loose(target):
    assert target()._ceiling() is None
