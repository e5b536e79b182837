"""Weighted means and scatter, gathered and merged without raw sums of squares."""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.scale import check_scale
from bayescore._native import conditionals as native
from bayescore._native import families
from bayescore.distributions._family import EMPTY, Columns, share

_WIDE = 24  # columns from which rows that each have one component are worth sorting by it


class Moments(NamedTuple):
    """For each component and column: the weight, the mean less a centre, and the scatter.

    The scatter is about the mean, and is a matrix for each component or else its diagonal.
    """

    weight: Matrix
    shift: Matrix
    scatter: Matrix

    def squares(self, weight: Matrix, gap: Matrix) -> Matrix:
        """weight × gap², in the form of the scatter."""
        if self.scatter.ndim == 2:
            return weight * gap * gap
        return (weight * gap)[:, :, None] * gap[:, None, :]

    def merged(self, other: Self) -> Self:
        count, gap = self.weight + other.weight, other.shift - self.shift
        part = share(other.weight, count)
        between = self.squares(self.weight * part, gap)
        return type(self)(count, self.shift + part * gap, self.scatter + other.scatter + between)


def _sorted_sums(values: Matrix, weights: Matrix, centres: Matrix) -> Matrix:
    """The sums of ``families.moments``, by a matrix product over each component's own rows."""
    sums = np.empty((len(centres), 2 + values.shape[1], values.shape[1]))
    for own, column, centre in zip(sums, weights.T, centres, strict=True):
        rows = np.flatnonzero(column)
        roots = np.sqrt(column[rows])
        gaps = (values[rows] - centre) * roots[:, None]
        own[0], own[1], own[2:] = column.sum(), roots @ gaps, gaps.T @ gaps
    return sums


def _one_pass(values: Matrix, weights: Matrix, centres: Matrix, dense: bool) -> Moments:
    if dense and values.shape[1] >= _WIDE and np.count_nonzero(weights) <= len(weights):
        sums = _sorted_sums(values, weights, centres)
    else:
        sums = families.moments(values, weights, centres, dense)
    return _centred(sums, dense)


def _centred(sums: Matrix, dense: bool) -> Moments:
    about = Moments(sums[:, 0], share(sums[:, 1], sums[:, 0]), sums[:, 2:] if dense else sums[:, 2])
    return about._replace(scatter=about.scatter - about.squares(about.weight, about.shift))


def _lost_digits(result: Moments) -> bool:
    """Whether a centre was too far from its mean for the scatter to be accurate."""
    weight, shift, scatter = result
    scatter = np.diagonal(scatter, axis1=1, axis2=2) if scatter.ndim == 3 else scatter
    return bool(((weight * shift**2 > 1e3 * scatter) & (weight > EMPTY)).any())


def moments(values: Matrix, weights: Matrix, centres: Matrix, dense: bool = False) -> Moments:
    """The moments about ``centres``. Cells may be NaN unless ``dense``."""
    result = _one_pass(values, weights, centres, dense)
    if _lost_digits(result):
        nearer = centres + result.shift
        result = _one_pass(values, weights, nearer, dense)
        return result._replace(shift=result.shift + (nearer - centres))
    return result


def accurate_moments(sums: Matrix) -> Moments | None:
    """From the diagonal sums of ``families.moments``, unless the centres were too far off."""
    result = _centred(sums, False)
    return None if _lost_digits(result) else result


def expected_moments(
    gaussians: native.Conditionals, rows: native.Patterns, weights: Matrix
) -> Moments:
    """The dense moments about the Gaussians' means, with an expectation over each gap."""
    result = _centred(gaussians.moments(rows, weights), True)
    if _lost_digits(result):
        again = _centred(gaussians.moments(rows, weights, result.shift), True)
        return again._replace(shift=again.shift + result.shift)
    return result


class Summary(NamedTuple):
    """The moments of each column about one of its values, which is NaN if it has none."""

    origin: Matrix
    total: Moments

    @classmethod
    def of(cls, values: Matrix, weight: Vector | None = None) -> Self:
        if not len(values):
            values = np.full((1, values.shape[1]), np.nan)
        origin = values[:1].copy()
        for j in np.flatnonzero(np.isnan(origin)).tolist():
            origin[0, j] = values[np.argmin(np.isnan(values[:, j])), j]
        column = np.ones(len(values)) if weight is None else weight
        with np.errstate(over="ignore", invalid="ignore"):
            return cls(origin, moments(values, column[:, None], np.nan_to_num(origin)))

    def merged(self, other: Self) -> Self:
        origin = np.where(np.isnan(self.origin), other.origin, self.origin)
        with np.errstate(over="ignore", invalid="ignore"):
            shift = other.total.shift + np.where(np.isnan(other.origin), 0, other.origin - origin)
            return type(self)(origin, self.total.merged(other.total._replace(shift=shift)))

    def columns(self, label: Callable[[int], str], *, borrow: bool = True) -> Columns:
        """Each column's mean and variance.

        A constant column may ``borrow`` the least variance of the rest, or else takes its own size.
        """
        origin, total = self
        if len(empty := np.flatnonzero(total.weight == 0)):
            raise ValueError(f"{label(int(empty[0]))} has no value to learn from. Drop it.")
        mean, variance = (origin + total.shift)[0], np.maximum(total.scatter / total.weight, 0)[0]
        constant = np.sqrt(variance) <= np.finfo(float).eps * np.abs(mean)
        # Squares that underflow would pass for a constant, but the mean has still moved.
        constant &= np.abs(total.shift[0]) <= 4 * np.finfo(float).eps * np.abs(mean)
        for j in np.flatnonzero(~constant).tolist():
            size = np.sqrt(variance[j]) if 0 < variance[j] < np.inf else abs(total.shift[0, j])
            check_scale(label(j), size)
        spare = 1.0 if constant.all() else variance[~constant].min()
        fallback = spare if borrow else mean**2 + (mean == 0)
        return Columns(mean, np.where(constant, fallback, variance))


def summarise(
    blocks: Iterable[Matrix],
    label: Callable[[int], str],
    *,
    borrow: bool = True,
    weights: Iterable[Vector | None] = repeat(None),
) -> Columns:
    """The ``Summary.columns`` of blocks that are at hand."""
    return reduce(Summary.merged, map(Summary.of, blocks, weights)).columns(label, borrow=borrow)
