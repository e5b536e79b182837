"""A change of variables that takes large offsets out of a CRF that has no penalty.

If some mix a = X u of the columns is nearly constant, x_j - m_j a can stand for a column x_j of
mean m_j, as the weights of the mix make up the difference. A penalty would not allow that.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import lsqr

from bayescore._core.arrays import Indices, Vector
from bayescore.graphical._crf_likelihood import Problem

_FAR = 10.0  # standard deviations from zero
_ROUNDING = 1e-15  # of a column's values, which are near 1 in size


class Shifted(NamedTuple):
    """A problem in which each column ``far`` is (x - mean × a) / spread, for a = X @ mix."""

    problem: Problem
    far: Indices
    means: Vector
    spreads: Vector
    mix: Vector

    def _places(self, features: Indices) -> Indices:
        """Where the weights lie, with a row a feature. All of these have the same labels."""
        first = self.problem.first
        return first[features, None] + np.arange(np.diff(first).max())

    def ridge(self) -> Vector:
        """An L2 penalty that only stops weights large enough to fit the columns' rounding."""
        ridge, total = np.zeros(self.problem.size), self.problem.row_frequency.sum()
        ridge[self._places(self.far)] = total * np.square(_ROUNDING / self.spreads[:, None])
        return ridge

    def restored(self, point: Vector) -> Vector:
        """The weights that give the same scores on the columns as they were."""
        point, own, used = point.copy(), self._places(self.far), np.flatnonzero(self.mix)
        point[own] /= self.spreads[:, None]
        point[self._places(used)] -= np.outer(self.mix[used], self.means @ point[own])
        return point


def _constant_mix(problem: Problem, features: Indices) -> Vector:
    """The mix of these columns that is nearest to 1 in every row."""
    columns, mix = problem.columns[:, features], np.zeros(problem.X.shape[1])
    norms = np.maximum(np.sqrt(columns.power(2).sum(axis=0)), 1.0)
    ones = np.ones(columns.shape[0])
    mix[features] = lsqr(columns / norms, ones, atol=0, btol=0, iter_lim=500)[0] / norms
    return mix


def without_offsets(problem: Problem) -> Shifted | None:
    """None if no column is far from zero, or nothing can make up for its offset."""
    X = problem.X
    # One column can make up for another only in the labels for which it has a weight.
    usable = np.diff(problem.first) == len(np.unique(problem.pair_labels))
    full = np.flatnonzero(usable & (np.diff(problem.columns.indptr) == X.shape[0]))
    values = problem.columns[:, full].toarray()
    means, spreads = values.mean(axis=0), (values - values[0]).std(axis=0)
    steady = np.abs(means) > _FAR * spreads
    full, values, means, spreads = full[steady], values[:, steady], means[steady], spreads[steady]
    if not (far := spreads > 0).any():
        return None
    # The mix is the steadiest column, unless others do better, as a category's indicators do.
    steadiest, mix = np.argmin(errors := spreads / np.abs(means)), np.zeros(X.shape[1])
    usable[full] = False
    if errors[steadiest] and usable.any():
        mix = _constant_mix(problem, np.flatnonzero(usable))
    if np.sqrt(np.mean(np.square(X @ mix - 1))) >= errors[steadiest]:
        mix[:], far[steadiest] = 0, False
        mix[full[steadiest]] = 1 / means[steadiest]
    if not far.any():
        return None
    values = values[:, far] - np.outer(X @ mix, means[far])
    spreads = np.maximum(values.std(axis=0), _ROUNDING)
    shifted = problem.with_columns(full[far], values / spreads)
    return Shifted(shifted, full[far], means[far], spreads, mix)
