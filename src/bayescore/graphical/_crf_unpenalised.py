"""A change of variables for a CRF with no penalty: large offsets go, and so do redundant columns.

If some mix a = X u of the columns is nearly 1 on the rows that have x_j, and 0 elsewhere, then
x_j - m_j a can stand for a column of mean m_j, as the weights of the mix make up the difference.
A penalty would not allow that.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr
from scipy.sparse import csc_array, csr_array, diags_array
from scipy.sparse.linalg import lsqr, norm

from bayescore._core.arrays import Indices, Vector
from bayescore.graphical._crf_likelihood import Problem
from bayescore.graphical._crf_preconditioner import MOST_DENSE, Mask, block_features, block_root

_FAR = 10.0  # standard deviations from zero
_MOST_PATTERNS = 16  # sets of rows whose columns are shifted; each may cost a least-squares fit
_ROUNDING = 1e-14  # of a column's values


class Changed(NamedTuple):
    """A problem whose columns are (X + X @ shifts) × gains."""

    problem: Problem
    shifts: csr_array
    gains: Vector

    def restored(self, point: Vector) -> Vector:
        """Weights that are as likely, or more, on the columns as they were."""
        problem, point = self.problem, point.copy()
        weights = point[: problem.n_pairs]
        weights *= self.gains[problem.pair_features]
        shape = len(self.gains), problem.n_labels
        table = csr_array((weights, problem.pair_labels, problem.first), shape)
        used = np.flatnonzero(np.diff(self.shifts.indptr))
        owed = (self.shifts[used] @ table).toarray()
        for feature, row in zip(used, owed, strict=True):
            own = slice(*problem.first[feature : feature + 2])
            lacking = np.delete(row, labels := problem.pair_labels[own])
            # Only differences between labels count, and those with no weight must not gain.
            weights[own] += row[labels] - (lacking.min() if len(lacking) else 0)
        return point


def _complete(problem: Problem) -> Mask:
    """The columns that can give every difference between labels."""
    return np.diff(problem.first) >= max(problem.n_labels - 1, 1)


def _can_lower(problem: Problem) -> Mask:
    """The positive columns that have a weight for each label on their rows. Others may fall."""
    marks = np.ones(len(problem.labels)), problem.labels, np.arange(len(problem.labels) + 1)
    seen = (problem.X != 0).T @ csr_array(marks)
    held = seen[problem.pair_features, problem.pair_labels] > 0
    covered = np.bincount(problem.pair_features, held, len(problem.first) - 1)
    return (covered == (seen > 0).sum(axis=1)) & ((problem.X < 0).sum(axis=0) == 0)


def _nearest_mix(columns: csc_array, usable: Mask, target: Vector) -> Vector:
    mix, columns = np.zeros(len(usable)), columns[:, usable]
    if usable.any():
        norms = np.maximum(norm(columns, axis=0), 1.0)
        mix[usable] = lsqr(columns / norms, target, atol=0, btol=0, iter_lim=500)[0] / norms
    return mix


def _steady_groups(columns: csc_array) -> Iterator[tuple[Indices, Indices, Vector, Vector]]:
    """Rows, the columns that are far from zero on just those, their means and relative spreads."""
    counts = np.diff(columns.indptr)
    owners = np.arange(len(counts)).repeat(counts)

    def average(values: Vector) -> Vector:
        return np.bincount(owners, values, len(counts)) / np.maximum(counts, 1)

    steps = columns.data - columns.data[columns.indptr[owners]]  # exactly 0 in a constant column
    means = average(columns.data)
    spreads = np.sqrt(average(np.square(steps - average(steps)[owners])))
    steady = np.flatnonzero(np.abs(means) > _FAR * spreads)
    groups = defaultdict(list)
    for j in steady[np.isin(counts[steady], counts[steady[spreads[steady] > 0]])]:
        groups[columns.indices[columns.indptr[j] : columns.indptr[j + 1]].tobytes()].append(j)
    keys = [key for key, group in groups.items() if spreads[group].any()]
    for key in sorted(keys, key=len, reverse=True)[:_MOST_PATTERNS]:
        group = np.array(groups[key])
        rows = np.frombuffer(key, columns.indices.dtype)
        yield rows, group, means[group], spreads[group] / np.abs(means[group])


def _shifts(problem: Problem) -> csr_array:
    """Column j holds minus the mix that makes up for the offset of feature j."""
    columns, size = problem.columns.copy(), problem.X.shape[1]
    columns.eliminate_zeros()
    shifts = csr_array((size, size))
    if not (groups := list(_steady_groups(columns))):
        return shifts
    complete, plain = _complete(problem), np.ones(size, bool)
    able = complete | _can_lower(problem)
    for _, group, _, errors in groups:
        plain[group[errors > 0]] = False
    for rows, group, means, errors in groups:
        target, mix = np.zeros(columns.shape[0]), np.zeros(size)
        target[rows] = 1
        # The mix is the steadiest column, unless others do better, as a category's indicators do.
        best = np.argmin(doubts := np.where(able[group], errors, 1.0))
        error, far = doubts[best], (errors > 0) & (group != group[best])
        mix[group[best]] = able[group[best]] / means[best]
        for usable in (complete & plain, able & plain):
            if error > _ROUNDING:
                other = _nearest_mix(columns, usable, target)
                if (miss := np.linalg.norm(columns @ other - target) / len(rows) ** 0.5) < error:
                    mix, error, far = other, miss, errors > 0
        offsets = np.zeros(size)
        offsets[group[far]] = means[far]
        shifts -= csr_array(mix[:, None]) @ csr_array(offsets[None])
    return shifts


def _redundant(problem: Problem, sizes: Vector) -> Indices:
    """Columns that others give to within rounding. Huge weights would fit that rounding."""
    features = block_features(problem, MOST_DENSE)
    features = features[_complete(problem)[features]]
    if not 0 < len(features) < problem.X.shape[0]:
        return features[:0]
    root = block_root(problem.X[:, features], np.ones(problem.X.shape[0]), np.zeros(len(features)))
    triangle, order = qr(root / sizes[features], mode="r", pivoting=True)
    return features[order[np.abs(triangle.diagonal()) <= _ROUNDING]]


def well_conditioned(problem: Problem) -> Changed:
    """A problem with the same greatest likelihood, which descent can reach."""
    shifts, sizes = _shifts(problem), norm(problem.columns, axis=0)
    shifted = problem.with_rows(problem.X + problem.X @ shifts) if shifts.nnz else problem
    left = norm(shifted.columns, axis=0)
    gains = np.divide(sizes, left, out=np.zeros(len(sizes)), where=left > _ROUNDING * sizes)
    gains[_redundant(shifted, sizes)] = 0
    return Changed(problem.with_rows(shifted.X @ diags_array(gains)), shifts, gains)
