"""A short run of each sampler, and the means to stop one at many places."""

import itertools
import os
from functools import partial

import numpy as np
from numpy.testing import assert_equal

from bayescore import mcmc
from bayescore._core.checkpoint_file import Checkpoint
from bayescore.mcmc import _course, _pace

X = np.c_[np.ones(12), np.sin(np.arange(12.0)), np.cos(np.arange(12.0) ** 2)].round(3)
Y = np.arange(12) % 3 // 2 * 1.0


def glm(y=Y):
    return mcmc.targets.GLM(X, y, prior_variance=4.0)


def model(x=X, y=Y, gain=2.0):
    m = mcmc.Model()
    weights = m.normal("w", 0, sd=m.half_cauchy("s", 1), shape=3)
    m.deterministic("twice", gain * weights)
    m.normal("y", x @ weights, sd=m.half_cauchy("noise", 2), observed=np.r_[np.nan, y[1:]])
    return m


def bowl(width=1.0):
    """A closure, which is sent to workers whole."""
    return lambda x: -((x / width) ** 2).sum(axis=-1) / 2


def jump(size=1.0):
    return lambda x, generator: (x + size * generator.normal(size=len(x)), 0.0)


def redraw(scale=1.0):
    return {"s": lambda values, generator: generator.gamma(2.0, scale)}


SHORT = {"n_draws": 15, "n_warmup": 70, "n_chains": 2, "thin": 2}
RUNS = {
    "joint": partial(mcmc.metropolis, glm(), **SHORT | {"n_warmup": 150}),
    "componentwise": partial(mcmc.metropolis, bowl(), [1, 2], proposal="componentwise", **SHORT),
    "fitted": partial(mcmc.metropolis, model(), proposal="fitted", **SHORT),
    "own proposal": partial(mcmc.metropolis, bowl(), [0, 0], proposal=jump(), **SHORT),
    "vectorized": partial(mcmc.metropolis, bowl(), [1, 2], vectorized=True, **SHORT),
    "slice": partial(mcmc.slice_sampling, glm(), **SHORT),
    "nuts": partial(mcmc.nuts, model(), **SHORT),
    "nuts by differences": partial(mcmc.nuts, bowl(), [1], bounds=(0, None), **SHORT),
    "tempering": partial(mcmc.parallel_tempering, glm(), n_temperatures=4, **SHORT),
    "tempering about x0": partial(mcmc.parallel_tempering, bowl(), 0, n_temperatures=3, **SHORT),
    "gibbs": partial(mcmc.gibbs, model(), x0={"s": 1.0}, **SHORT),
    "own update": partial(mcmc.gibbs, model(), updates=redraw(), keep=["w"], **SHORT),
}


def assert_same_bits(trace, expected):
    assert trace.draws.tobytes() == expected.draws.tobytes()
    assert_equal((trace.stats, trace.info), (expected.stats, expected.info))


def files_at_kills(run, path, monkeypatch, every):
    """The run's result, and its checkpoint as a kill after each commit would leave it."""
    files, calls, commit = [], itertools.count(), Checkpoint.commit

    def copied(self, **options):
        commit(self, **options)
        files.append(path.read_bytes())

    with monkeypatch.context() as patch:
        patch.setattr(_pace, "CALL_SECONDS", 0.0)
        patch.setattr(_course, "PIECE_SECONDS", 0.0)
        patch.setattr(os, "fsync", lambda handle: None)
        patch.setattr(Checkpoint, "due", lambda *_, **__: next(calls) % every == every - 1)
        patch.setattr(Checkpoint, "commit", copied)
        return run(checkpoint=path), files


def assert_resumes(run, path, monkeypatch, every, same=assert_same_bits):
    """From every commit, a run must reach the result of one that had no checkpoint."""
    expected = run()
    result, files = files_at_kills(run, path, monkeypatch, every)
    same(result, expected)
    assert len(files) > 3
    monkeypatch.setattr(os, "fsync", lambda handle: None)
    for contents in files:
        path.write_bytes(contents)
        same(run(checkpoint=path), expected)
