"""Markov chains on a grid, by Gibbs sweeps or Swendsen-Wang, and the marginals that they give."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import fdtri

from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.workers import Workers, blocks
from bayescore._native import spins
from bayescore.graphical._lattice import Floats, Labels, Lattice
from bayescore.mcmc._chains import chain_generators

BAND = 2**19  # Pixels that one thread sweeps at a time.
N_BATCHES = 5
# The variance between chains that have mixed, over that within them, is about 1. At worst, when
# all pixels move as one, it is an F variable, and passes the limit this often.
FALSE_ALARMS = 6e-4


def check_method(lattice: Lattice, method: str) -> None:
    if method == "swendsen_wang":
        lattice.require_attractive(method, instead="gibbs")
        size = lattice.shape[0] * lattice.shape[1]
        depth = 1 if lattice.n_labels == 2 else lattice.n_labels
        require_memory(size * (1 + depth), "Swendsen-Wang on this grid", "Use method='gibbs'.")


def bands(lattice: Lattice) -> list[slice]:
    return blocks(lattice.shape[0], max(1, BAND // lattice.shape[1]))


class Chain:
    """One image and its random streams. With no ``start``, pixels are drawn from their fields."""

    def __init__(
        self,
        lattice: Lattice,
        method: str,
        start: Labels | int | None,
        generator: np.random.Generator,
        team: Workers,
    ) -> None:
        self._method, self._team, self._bands = method, team, bands(lattice)
        self._streams = chain_generators(generator).spawn(len(self._bands))
        self._sweeper = spins.Sweeper(lattice, team.check)
        self._size = lattice.shape[0] * lattice.shape[1]
        # Bands that are swept together must not touch, not even across a periodic boundary.
        count = len(self._bands)
        paired = count - count % 2
        self._turns = [range(0, paired, 2), range(1, paired, 2), range(paired, count)]
        self.labels = np.zeros(lattice.shape, np.uint8)
        if start is None:
            apart = replace(
                lattice,
                vertical=np.broadcast_to(0.0, lattice.vertical.shape),
                horizontal=np.broadcast_to(0.0, lattice.horizontal.shape),
            )
            self._gibbs(spins.Sweeper(apart, team.check), 1)
        else:
            self.labels[...] = start
            if method == "swendsen_wang":
                self._gibbs(self._sweeper, 1)  # Clusters need labels that the fields allow.

    def _gibbs(self, sweeper: spins.Sweeper, n_sweeps: int) -> None:
        def sweep(band: int, times: int = 1) -> None:
            rows = self._bands[band]
            sweeper.gibbs(self.labels, self._streams[band], times, rows.start, rows.stop)

        if len(self._bands) == 1:
            sweep(0, n_sweeps)
            return
        # A cluster chain may itself be on one of the team's threads, and must not wait for others.
        team = self._team if self._method == "gibbs" else Workers()
        for _ in range(n_sweeps):
            for turn in self._turns:
                team.each(sweep, list(turn))

    def advance(self, n_sweeps: int, progress: Progress) -> None:
        while n_sweeps:
            self._team.check()
            step = min(n_sweeps, max(1, 2**24 // self._size))
            if self._method == "gibbs":
                self._gibbs(self._sweeper, step)
            else:
                self._sweeper.swendsen_wang(self.labels, self._streams[0], step)
            progress.advance(step)
            n_sweeps -= step


class Estimate(NamedTuple):
    probabilities: Floats
    standard_errors: Floats
    mixed: bool


class _Batches(NamedTuple):
    """The mean of one chain's batch means, and their sum of squares about it."""

    mean: Floats
    scatter: Floats


def _run_batches(chain: Chain, n_labels: int, length: int, progress: Progress) -> _Batches:
    counts = np.empty((chain.labels.size, n_labels), np.uint32)
    mean, scatter = np.zeros(counts.shape), np.zeros(counts.shape)
    for batch in range(1, N_BATCHES + 1):
        counts.fill(0)
        for _ in range(length):
            chain.advance(1, progress)
            spins.tally(chain.labels.reshape(-1), counts)
        for part in blocks(len(counts), 2**16 // n_labels):
            gap = counts[part] / length - mean[part]
            mean[part] += gap / batch
            scatter[part] += gap**2 * (1 - 1 / batch)
    return _Batches(mean, scatter)


def marginals(
    lattice: Lattice,
    method: str,
    n_draws: int,
    n_warmup: int,
    n_chains: int,
    generator: np.random.Generator,
    team: Workers,
    verbose: bool,
) -> Estimate:
    """Label frequencies in chains that start far apart, with errors from batch means."""
    check_method(lattice, method)
    shape = (*lattice.shape, lattice.n_labels)
    # Chains take turns if their bands keep the threads busy.
    spread = Workers() if method == "gibbs" and len(bands(lattice)) > 1 else team
    cells = np.prod(shape, dtype=float) * (6 + 2.5 * min(spread.count, n_chains))
    require_memory(cells, "Sampling the marginals of this grid", "Average draws from sample().")
    length = -(-n_draws // N_BATCHES)
    starts = (0, lattice.n_labels - 1, *[None] * (n_chains - 2))

    def run(job: tuple[int | None, np.random.Generator]) -> _Batches:
        chain = Chain(lattice, method, *job, team)
        chain.advance(n_warmup, progress)
        return _run_batches(chain, lattice.n_labels, length, progress)

    mean, between, within = (np.zeros(shape) for _ in range(3))
    with Progress(verbose, n_chains * (n_warmup + N_BATCHES * length)) as progress:
        jobs = zip(starts, chain_generators(generator).spawn(n_chains), strict=True)
        for count, batches in enumerate(spread.map(run, jobs), 1):
            gap = batches.mean.reshape(shape) - mean
            mean += gap / count
            between += np.square(gap, out=gap) * (N_BATCHES * (1 - 1 / count))
            within += batches.scatter.reshape(shape)
    total = n_chains * N_BATCHES
    limit = fdtri(n_chains - 1, total - n_chains, 1 - FALSE_ALARMS)
    mixed = between.sum() / (n_chains - 1) <= limit * within.sum() / (total - n_chains)
    # All the batches as one sample, unless the chains differ by more than that explains.
    within += between
    within /= total * (total - 1)
    between /= total * (n_chains - 1)
    return Estimate(mean, np.sqrt(np.maximum(within, between, out=within), out=within), bool(mixed))
