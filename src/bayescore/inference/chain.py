"""Inference in a hidden Markov chain, from start, transitions and log likelihoods alone.

See docs/markov-chains.md.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.validation import Seed, as_distributions, as_floats
from bayescore._core.workers import blocks, workers
from bayescore.inference._passes import BestPath, Filtered, Passes, Smoothed
from bayescore.inference._sequences import ImpossibleSequenceError, Sequences, sequence_ends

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


@contextmanager
def _passes(
    startprob: ArrayLike,
    transmat: ArrayLike,
    log_emissions: ArrayLike,
    lengths: ArrayLike | None,
    n_jobs: int | None,
) -> Iterator[Passes]:
    start = as_distributions("startprob", startprob, 1)
    matrix = as_distributions("transmat", transmat, 2)
    table, n_states = as_floats("log_emissions", log_emissions, 2), len(start)
    if matrix.shape != (n_states, n_states) or table.shape[1] != n_states or not len(table):
        raise ValueError(
            f"startprob has {n_states} states, so transmat needs that many rows and "
            f"columns, and log_emissions that many columns and at least one row; got shapes "
            f"{matrix.shape} and {table.shape}."
        )

    def emissions(rows: slice, room: Matrix | None = None) -> Matrix:
        block = table[rows]
        if not block.max() < np.inf:
            row, state = np.argwhere(~(block < np.inf))[0]
            raise ValueError(
                f"log_emissions has {block[row, state]} at row {rows.start + row}, column "
                f"{state}. Use -inf for an impossible state, and a row of 0 for a missing step."
            )
        return block

    sequences = Sequences(sequence_ends(lengths, len(table)), n_states)
    try:
        with workers(n_jobs) as pool:
            yield Passes(start, matrix, emissions, sequences, pool)
    except ImpossibleSequenceError:
        for rows in blocks(len(table), 65536):
            emissions(rows)  # a NaN further on is the graver error
        raise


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
    try:
        with _passes(startprob, transmat, log_emissions, lengths, n_jobs) as passes:
            return passes.log_likelihood()
    except ImpossibleSequenceError:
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
    with _passes(startprob, transmat, log_emissions, lengths, n_jobs) as passes:
        return passes.filter()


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
    with _passes(startprob, transmat, log_emissions, lengths, n_jobs) as passes:
        return passes.smooth()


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
    with _passes(startprob, transmat, log_emissions, lengths, n_jobs) as passes:
        return passes.viterbi()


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
    with _passes(startprob, transmat, log_emissions, lengths, n_jobs) as passes:
        return passes.sample_paths(n_draws, random_state)
