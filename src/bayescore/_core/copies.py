"""Exact copies of rows, which must not be mistaken for noiseless repeats of an experiment.

Two independent readings that agree to the last bit say that there is no noise, and the evidence
grows without limit as the noise shrinks. Bootstrap samples, joins and weights all make such rows.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayescore._core.arrays import Vector
from bayescore._core.rows import Rows


def _mixed(keys: NDArray[np.uint64], column: Vector) -> NDArray[np.uint64]:
    """Fold a column into a hash of each row: sorting hashes is far faster than sorting rows."""
    keys = keys ^ (column + 0.0).view(np.uint64)
    for _ in range(2):
        keys = (keys ^ (keys >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return keys


def without_copies(rows: Rows, harmless: float = 0.01) -> Rows:
    """Each distinct row counted at most once, or ``rows`` itself if its copies do no harm.

    They do none if they are at most the ``harmless`` share of the rows, or if repeated inputs have
    differing targets too, which shows them to be real repeats: most of them, or a few where the
    targets are counts or rounded.
    """
    inputs = np.zeros(len(rows), np.uint64)
    for column in rows.X.T:
        inputs = _mixed(inputs, column)
    _, first, group = np.unique(_mixed(inputs, rows.y), return_index=True, return_inverse=True)
    counts = np.bincount(group, rows.weight)
    if np.maximum(counts - 1, 0).sum() <= harmless * len(counts):
        return rows
    _, site, n_targets = np.unique(inputs[first], return_inverse=True, return_counts=True)
    repeated = np.bincount(site, counts) > 1
    differing = np.mean(n_targets[repeated] > 1)
    discrete = len(np.unique(rows.y)) < len(counts) / 2
    if differing > (0.02 if discrete else 0.5):
        return rows
    order = np.argsort(first)
    return replace(rows[first[order]], weight=np.minimum(counts[order], 1.0))
