"""Weighted means and scatter, gathered and merged without raw sums of squares."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.scale import check_scale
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
    about = Moments(sums[:, 0], share(sums[:, 1], sums[:, 0]), sums[:, 2:] if dense else sums[:, 2])
    return about._replace(scatter=about.scatter - about.squares(about.weight, about.shift))


def moments(values: Matrix, weights: Matrix, centres: Matrix, dense: bool = False) -> Moments:
    """The moments about ``centres``. Cells may be NaN unless ``dense``."""
    result = _one_pass(values, weights, centres, dense)
    scatter = np.diagonal(result.scatter, axis1=1, axis2=2) if dense else result.scatter
    if ((result.weight * result.shift**2 > 1e3 * scatter) & (result.weight > EMPTY)).any():
        # A centre was far from its mean, and the scatter lost digits. Now the mean is known.
        nearer = centres + result.shift
        result = _one_pass(values, weights, nearer, dense)
        return result._replace(shift=result.shift + (nearer - centres))
    return result


def summarise(
    blocks: Iterable[Matrix], label: Callable[[int], str], *, borrow: bool = True
) -> Columns:
    """Each column's mean and variance.

    A constant column may ``borrow`` the least variance of the rest, or else takes its own size.
    """
    origin = total = None
    with np.errstate(over="ignore", invalid="ignore"):
        for values in blocks:
            if origin is None:
                origin = np.full((1, values.shape[1]), np.nan)
            for j in np.flatnonzero(np.isnan(origin)).tolist():
                origin[0, j] = values[np.argmin(np.isnan(values[:, j])), j]
            part = moments(values, np.ones((len(values), 1)), np.nan_to_num(origin))
            total = part if total is None else total.merged(part)
    assert origin is not None and total is not None  # noqa: PT018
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
    return Columns(mean, np.where(constant, spare if borrow else mean**2 + (mean == 0), variance))
