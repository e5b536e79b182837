"""Inference in a hidden Markov chain, from start, transitions and log likelihoods alone.

See docs/markov-chains.md.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import Seed, as_distributions, as_floats, as_generator, check_count
from bayescore._core.workers import add_each, workers
from bayescore._native import chain as native
from bayescore.inference._sequences import (
    ImpossibleSequenceError,
    Run,
    exact_sum,
    groups,
    sequence_ends,
)

__all__ = [
    "BestPath",
    "Filtered",
    "ImpossibleSequenceError",
    "Smoothed",
    "forward_backward",
    "forward_filter",
    "log_likelihood",
    "sample_paths",
    "viterbi",
]


@dataclass(frozen=True)
class Filtered:
    """The total log likelihood, and P(state at row t | the sequence up to row t)."""

    log_likelihood: float
    probabilities: Matrix


@dataclass(frozen=True)
class Smoothed:
    """The total log likelihood, and P(state at row t | the whole sequence).

    ``start_counts[i]`` is the expected number of sequences that start in state i, and
    ``transition_counts[i, j]`` the expected number of steps from i to j.
    """

    log_likelihood: float
    probabilities: Matrix
    start_counts: Vector
    transition_counts: Matrix


class BestPath(NamedTuple):
    """The log of the joint probability of the data and the most probable path, and that path."""

    log_probability: float
    states: Indices


class _Job:
    """The checked arguments of a pass."""

    def __init__(
        self,
        startprob: ArrayLike,
        transmat: ArrayLike,
        log_emissions: ArrayLike,
        lengths: ArrayLike | None,
    ) -> None:
        start = as_distributions("startprob", startprob, 1)
        matrix = as_distributions("transmat", transmat, 2)
        self._table = as_floats("log_emissions", log_emissions, 2)
        self.shape = self.n_rows, self.n_states = len(self._table), len(start)
        if (
            matrix.shape != (self.n_states,) * 2
            or self._table.shape != self.shape
            or not self.n_rows
        ):
            raise ValueError(
                f"startprob has {self.n_states} states, so transmat needs that many rows and "
                f"columns, and log_emissions that many columns and at least one row; got shapes "
                f"{matrix.shape} and {self._table.shape}."
            )
        self.ends = sequence_ends(lengths, self.n_rows)
        self.groups = groups(self.ends, self.n_states)
        self._tables = native.Chain(start, matrix)

    def emissions(self, rows: slice) -> Matrix:
        block = self._table[rows]
        if not block.max() < np.inf:
            row, state = np.argwhere(~(block < np.inf))[0]
            raise ValueError(
                f"log_emissions has {block[row, state]} at row {rows.start + row}, column "
                f"{state}. Use -inf for an impossible state, and a row of 0 for a missing step."
            )
        return block

    def total(
        self, function: Callable[[Run, int], tuple], n_jobs: int | None, *, best: bool = False
    ) -> tuple:
        """Sum the log probability, and what ``function`` makes of each group's run and number."""

        def statistics(number: int) -> tuple:
            rows = self.groups[number]
            run = Run(self._tables, self.n_states, self.emissions, self.ends, rows, best=best)
            return *function(run, number), [run.log_probability]

        with workers(n_jobs) as pool:
            *sums, shares = pool.total(statistics, add_each, range(len(self.groups)))
        return exact_sum(shares), *sums


def log_likelihood(
    startprob: ArrayLike,
    transmat: ArrayLike,
    log_emissions: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> float:
    """Return the log probability of the data, over all paths; -inf if they are impossible.

    The parameters are those of :func:`forward_backward`.
    """

    def advance(run: Run, number: int) -> tuple:
        for _ in run.forward():
            pass
        return ()

    job = _Job(startprob, transmat, log_emissions, lengths)
    try:
        return float(job.total(advance, n_jobs)[0])
    except ImpossibleSequenceError:
        for rows in job.groups:
            job.emissions(rows)  # a NaN further on is still an error
        return -np.inf


def forward_filter(
    startprob: ArrayLike,
    transmat: ArrayLike,
    log_emissions: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Filtered:
    """Return each row's state probabilities given that row and the earlier ones.

    The parameters are those of :func:`forward_backward`.
    """
    job = _Job(startprob, transmat, log_emissions, lengths)
    probabilities = np.empty(job.shape)

    def write(run: Run, number: int) -> tuple:
        for segment in run.forward():
            run.sweep.filtered(probabilities[segment])
        return ()

    return Filtered(job.total(write, n_jobs)[0], probabilities)


def forward_backward(
    startprob: ArrayLike,
    transmat: ArrayLike,
    log_emissions: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> Smoothed:
    """Return each row's state probabilities given its whole sequence, and the expected counts.

    Parameters
    ----------
    startprob : array of shape (n_states,)
        The probability of each state at the first row of a sequence.
    transmat : array of shape (n_states, n_states)
        Row i holds the probabilities of the state that follows i.
    log_emissions : array of shape (n_rows, n_states)
        log p(row t | state). -inf rules a state out, and a row of zeros is a missing step.
    lengths : array of int, optional
        The lengths of the sequences that are stacked in the rows. The default is one sequence.
    n_jobs : int, optional
        Threads, which share out whole sequences. The results do not depend on it.

    Raises
    ------
    ImpossibleSequenceError
        A ValueError, for data that no path can produce. It names the first such row.
    """
    job = _Job(startprob, transmat, log_emissions, lengths)
    probabilities = np.empty(job.shape)

    def smooth(run: Run, number: int) -> tuple:
        counts, later = np.zeros((job.n_states, job.n_states)), np.zeros(job.n_states)
        for segment in run.backward():
            counts += run.sweep.smooth(later, probabilities[segment])
            later = probabilities[segment.start]
        return (counts,)

    total, counts = job.total(smooth, n_jobs)
    starts = probabilities[np.append(0, job.ends[:-1])].sum(axis=0)
    return Smoothed(total, probabilities, starts, counts)


def viterbi(
    startprob: ArrayLike,
    transmat: ArrayLike,
    log_emissions: ArrayLike,
    *,
    lengths: ArrayLike | None = None,
    n_jobs: int | None = None,
) -> BestPath:
    """Return the most probable path of states. Ties go to the lower state, from the last row back.

    The parameters are those of :func:`forward_backward`.
    """
    job = _Job(startprob, transmat, log_emissions, lengths)
    states = np.empty(job.n_rows, np.intp)

    def trace(run: Run, number: int) -> tuple:
        later = 0
        for segment in run.backward():
            run.sweep.trace_back(later, states[segment])
            later = states[segment.start]
        return ()

    return BestPath(job.total(trace, n_jobs, best=True)[0], states)


def sample_paths(
    startprob: ArrayLike,
    transmat: ArrayLike,
    log_emissions: ArrayLike,
    *,
    n_draws: int = 1,
    lengths: ArrayLike | None = None,
    random_state: Seed = None,
    n_jobs: int | None = None,
) -> Indices:
    """Draw paths of states from their posterior, as an array of shape (n_draws, n_rows).

    The other parameters are those of :func:`forward_backward`.
    """
    job = _Job(startprob, transmat, log_emissions, lengths)
    shape = check_count("n_draws", n_draws), job.n_rows
    require_memory(math.prod(shape), f"{n_draws:,} paths", "Draw fewer at a time.")
    paths = np.empty(shape, np.intp)
    entropy = as_generator(random_state).integers(2**63, size=2).tolist()

    def draw(run: Run, number: int) -> tuple:
        generator, later = np.random.default_rng([*entropy, number]), np.zeros(n_draws, np.intp)
        for segment in run.backward():
            for path, state in zip(paths[:, segment], later, strict=True):
                run.sweep.sample(generator.random(len(path)), int(state), path)
            later = paths[:, segment.start]
        return ()

    job.total(draw, n_jobs)
    return paths
