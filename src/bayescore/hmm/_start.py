"""Guesses at the state of each row of a sample, from which a fit starts."""

from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import linear_sum_assignment, quadratic_assignment

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore.hmm._data import Data
from bayescore.inference._starts import cluster

# Rows averaged before clustering, by attempt. Averages find regimes that single rows hide.
_WINDOWS = (1, 9, 3, 27)


def tightness(data: Data, rows: Indices, values: Matrix, variances: Vector) -> Vector:
    """The share of each variance that lies within states, judged by the median step."""
    follows = (np.diff(rows) == 1) & (data.positions(rows[1:])[0] > 0)
    shares = np.ones(len(variances))
    for j, steps in enumerate(np.abs(np.diff(values, axis=0))[follows].T):
        if len(steps := steps[steps > 0]):
            # The median gap between two Gaussian draws is 0.954 standard deviations.
            shares[j] = (np.median(steps) / 0.954) ** 2 / variances[j]
    return np.clip(shares, 1e-10, 1.0)


def _pairs(first: np.ndarray, second: np.ndarray, n_states: int) -> Matrix:
    """How often each pair of states occurs. -1 is no state."""
    counts = np.zeros((n_states + 1, n_states + 1))
    np.add.at(counts, (first, second), 1.0)
    return counts[:-1, :-1]


def _suited(
    labels: Indices, first: np.ndarray, chain: Matrix, generator: np.random.Generator
) -> Indices:
    """The labels, renumbered so that their transitions are likely under ``chain``."""
    n = len(chain) - 1
    counts = _pairs(np.where(first, n, np.roll(labels, 1)), labels, n + 1)
    logs = np.log1p(1e3 * np.pad(chain, ((0, 0), (0, 1))))
    np.fill_diagonal(counts, 0)
    options = {"maximize": True, "partial_match": [[n, n]], "P0": "randomized", "rng": generator}
    tries = (quadratic_assignment(counts, logs, options=options) for _ in range(30))
    return max(tries, key=lambda result: result.fun).col_ind[labels]


def guess_states(
    data: Data,
    rows: Indices,
    views: Sequence[Matrix],
    chain: Matrix,
    attempt: int,
    generator: np.random.Generator,
) -> Indices:
    """A state for each of ``rows``, or -1.

    ``views`` are descriptions of the rows, which the attempts cluster in turn.
    ``chain`` has the starting transition matrix, and under it the start probabilities.
    """
    transmat, n_states = chain[:-1], len(chain) - 1
    given = data.states(rows)
    known = np.full(len(rows), -1) if given is None else given.astype(np.intp)
    if attempt == 0 and len(np.unique(known[known >= 0])) == n_states:
        return known
    steps, lengths = data.positions(rows)
    left_to_right = not np.tril(transmat, -1).any() and np.triu(transmat, 1).any()
    if left_to_right and attempt == 0:
        labels = steps * n_states // lengths
    else:
        points = views[attempt % len(views)]
        window = min(_WINDOWS[attempt % len(_WINDOWS)], len(rows) // (4 * n_states))
        points = uniform_filter1d(points, window, axis=0) if window > 1 else points
        labels = cluster(points, n_states, generator)
        if left_to_right:
            sizes = np.bincount(labels, minlength=n_states)
            times = np.bincount(labels, steps / lengths, n_states) / np.maximum(sizes, 1)
            labels = times.argsort().argsort()[labels]
        elif n_states > 1 and np.ptp(transmat[~np.eye(n_states, dtype=bool)]):
            labels = _suited(labels, steps == 0, chain, generator)
    if known.max() >= 0:
        labels = linear_sum_assignment(_pairs(labels, known, n_states), maximize=True)[1][labels]
    return np.where(known >= 0, known, labels)


def guess_transitions(labels: Indices, n_states: int) -> Matrix:
    """The labels' own, moved towards uniform: EM is slow to raise a tiny probability."""
    counts = _pairs(labels[:-1], labels[1:], n_states) + 1 / n_states
    return 0.9 * counts / counts.sum(axis=1, keepdims=True) + 0.1 / n_states
