"""Chains over partitions, one partition to stand for them, and their evidence."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import count_workers
from bayescore._native import partitions
from bayescore.inference._resampling import resample
from bayescore.inference._starts import cluster, standardised
from bayescore.mcmc._chains import Chain
from bayescore.mcmc._checkpoints import Job
from bayescore.mcmc._names import Arrays, Layout, as_bounds
from bayescore.mcmc._pace import Pace
from bayescore.mcmc._run import run_chains

_REFRESH = 64  # sweeps between fresh factorizations, which keep rounding from adding up


class State(NamedTuple):
    clusters: Matrix  # as in _native/partitions_clusters.pxd
    labels: np.ndarray
    cells: Vector
    concentration: float


@dataclass
class Problem:
    """Rows in random order, less the prior mean. A ``shape`` of 0 fixes the concentration."""

    x: Matrix
    factor: Matrix
    weight: float
    dof: float
    concentration: float
    shape: float
    rate: float
    check: Callable[[], None]

    @cached_property
    def gammas(self) -> Vector:
        n, d = self.x.shape
        return gammaln((np.arange(1 - d, n + 2) + self.dof) / 2)

    def empty(self, generator: np.random.Generator, alpha: float) -> partitions.Partition:
        prior = self.factor, self.weight, self.dof, self.gammas
        return partitions.Partition(
            self.x, *prior, alpha, self.shape, self.rate, generator, self.check
        )


def count_moves(chain: partitions.Partition) -> float:
    """So many splits and merges deal out a quarter of the rows, or a few hundred."""
    shares = chain.sizes() / chain.n_seated
    return min(0.25 / (shares**3).sum() + 200 / chain.n_seated, chain.n_seated / 2)


def first_rows(x: Matrix) -> int:
    """How many rows are enough to start from."""
    return min(len(x), max(2000, 200 * x.shape[1]))


def overclustered(x: Matrix, generator: np.random.Generator) -> Indices:
    """Labels of too many clusters, as merging is easier than splitting."""
    count = min(int(np.sqrt(len(x))), len(x) // (2 * x.shape[1]) + 2, 64)
    return cluster(standardised(x), count, generator)


def _started(problem: Problem, generator: np.random.Generator) -> partitions.Partition:
    """A chain that has settled on the first rows, and then on twice as many until it has all."""
    n, chain = len(problem.x), problem.empty(generator, problem.concentration)
    size, labels = first_rows(problem.x), np.full(n, -1)
    labels[:size] = overclustered(problem.x[:size], generator)
    chain.assign(labels)
    while True:
        chain.seat(size)
        for _ in range(10):
            chain.sweep(2 * count_moves(chain), np.empty((1, 3)))
        chain.assign(chain.state()[1])
        if size == n:
            return chain
        size = min(2 * size, n)


class _Shared:
    def __init__(self, problem: Problem) -> None:
        shapes: dict[str, tuple[int, ...]] = {"record": (3,)}
        self.layout = Layout(shapes, as_bounds(None, shapes), [])
        self.problem = replace(problem, check=lambda: None)  # each chain puts in its own

    def threads(self, n_jobs: int | None) -> int:
        return count_workers(n_jobs)


class _Chain(Chain):
    """Every sweep is a draw, the warm-up's too. Only just after a refresh do labels tell all."""

    stride = _REFRESH

    def __init__(
        self, shared: _Shared, options: dict[str, Any], state: dict[str, Any], pace: Pace
    ) -> None:
        self._problem, self._state, self._pace = (
            replace(shared.problem, check=pace.check),
            state,
            pace,
        )
        self._n_warmup, n_draws, n_kept = options["lengths"]
        self._kept = set(
            (self._n_warmup + np.arange(1, n_kept + 1) * n_draws // n_kept - 1).tolist()
        )
        if "labels" in state:
            self._chain = self._problem.empty(state["generators"][0], state["concentration"])
            self._chain.assign(state["labels"], state["cells"])

    @classmethod
    def records(cls, options: dict[str, Any]) -> dict[str, tuple[tuple[int, ...], type]]:
        return {}

    def begin(self, starts: Any, n_warmup: int, /) -> None:
        self._chain = _started(self._problem, self._state["generators"][0])
        self._state.update(step=0, kept=[])

    def record(self, thin: int, draws: Matrix, stats: Arrays) -> None:
        chain, state = self._chain, self._state
        for step, record in enumerate(draws[0], state["step"]):
            if step <= self._n_warmup:  # later, the rate must not depend on the state
                state["n_moves"] = count_moves(chain)
            chain.sweep(state["n_moves"], record[None])
            if step in self._kept:
                state["kept"].append((*chain.state(), chain.concentration))
            if step % _REFRESH == _REFRESH - 1:
                chain.assign(chain.state()[1])
            self._pace.skip(1)
        state["step"] += draws.shape[1]

    def save(self) -> None:
        _, labels, cells = self._chain.state()
        self._state.update(labels=labels, cells=cells, concentration=self._chain.concentration)


def sample(
    problem: Problem,
    generators: list[np.random.Generator],
    n_warmup: int,
    n_draws: int,
    n_kept: int,
    n_jobs: int | None,
    verbose: bool,
) -> tuple[Matrix, list[State]]:
    """Each chain's records of every sweep, and evenly spaced states from after the warm-ups."""
    run = {"thin": 1, "options": {"lengths": (n_warmup, n_draws, n_kept)}, "vectorized": False}
    trace = run_chains(
        _Chain,
        _Shared(problem),
        run | {"states": [{"generators": [each]} for each in generators]},
        Job(),
        n_draws=n_warmup + n_draws,
        n_jobs=n_jobs,
        verbose=verbose,
        starts=[None] * len(generators),
    )
    assert trace._run is not None
    return trace.draws, [State(*kept) for state in trace._run["states"] for kept in state["kept"]]


def _table(first: np.ndarray, second: np.ndarray) -> Matrix:
    width = int(second.max()) + 1
    pairs = first.astype(np.intp) * width + second
    counts = np.bincount(pairs, minlength=(int(first.max()) + 1) * width)
    return counts.reshape(-1, width).astype(np.float64)


def central_clusters(
    problem: Problem, states: list[State], generator: np.random.Generator
) -> Matrix:
    """Those of the draw nearest the rest in variation of information, less its passing clusters.

    A cluster stays if half of the draws have one whose Dice overlap with it is over a half.
    """

    def distance(first: State, second: State) -> float:
        table = _table(first.labels[:5000], second.labels[:5000])
        i, j = np.nonzero(table)
        return float(table[i, j] @ np.log(table.sum(1)[i] * table.sum(0)[j] / table[i, j] ** 2))

    states = states[:: -(-len(states) // 32)]
    best = min(states, key=lambda own: sum(distance(own, other) for other in states))
    votes = np.zeros(len(best.clusters))
    for other in states:
        table = _table(best.labels, other.labels)
        votes += (4 * table > table.sum(axis=1)[:, None] + table.sum(axis=0)).any(axis=1)
    lasting = votes >= min(len(states) / 2, votes.max())
    chain = problem.empty(generator, 0.0)
    chain.assign(np.where(lasting[best.labels], best.labels, -1), best.cells)
    chain.seat(len(problem.x))
    clusters = chain.state()[0]
    return clusters[np.argsort(-clusters[:, 0], kind="stable")]


def log_evidence(problem: Problem, generator: np.random.Generator, n_particles: int) -> float:
    """The log of an unbiased estimate, by sequential Monte Carlo over a growing share of rows."""
    alphas = np.full(n_particles, problem.concentration)
    if problem.shape:
        alphas = generator.gamma(problem.shape, 1 / problem.rate, n_particles)
    particles = [problem.empty(generator, alpha) for alpha in alphas]
    n, size, logs, record = len(problem.x), 0, np.zeros(n_particles), np.empty((1, 3))
    while True:
        size = min(size + size // 16 + 1, n)
        logs += [each.seat(size) for each in particles]
        level = float(logsumexp(logs) - np.log(n_particles))
        if size == n:
            return level
        if np.exp(2 * (logs - level)).mean() > 1.5:
            counts = np.bincount(resample(logs[None], generator), minlength=n_particles)
            parents = np.repeat(np.arange(n_particles), np.maximum(counts - 1, 0))
            for lost, parent in zip(np.flatnonzero(counts == 0), parents, strict=True):
                particles[lost].become(particles[parent])
            logs[:] = level
        for each in particles:
            each.sweep(min(size / 2, 4), record)
