"""The location and size of data, which starting values and limits are relative to."""

from typing import NamedTuple

import numpy as np

from bayescore._core.arrays import Matrix, Vector

# Squares, their reciprocals and sums of them must stay inside float64.
_USABLE_SCALES = (1e-100, 1e100)


def centre(values: Vector, weight: Vector) -> float:
    """The weighted mean, exact for a constant."""
    return float(values[0] + np.average(values - values[0], weights=weight))


def spread(name: str, values: Vector, weight: Vector, origin: float) -> float | None:
    """The root mean square about ``origin``, or None if that is no more than rounding."""
    gaps = np.abs(values - origin)
    largest = gaps.max()
    if largest <= 4 * np.finfo(float).eps * abs(origin):
        return None
    return check_scale(name, largest * np.sqrt(np.average((gaps / largest) ** 2, weights=weight)))


class Moments(NamedTuple):
    """What :func:`centre` and :func:`spread` need of each column, in a form that merges.

    The mean is origin + shift, in two parts so that a large offset costs it no digits.
    """

    weight: float
    origin: Vector
    shift: Vector
    sd: Vector
    low: Vector
    high: Vector

    @classmethod
    def of(cls, table: Matrix, weight: Vector) -> "Moments":
        """Of rows of positive weight, if there are any. A vector is one column."""
        if not len(table):
            return cls(0.0, *np.zeros((5, 0)))
        gaps, total = np.array(table.T, order="C", ndmin=2), float(weight.sum())
        origin, low, high = gaps[:, 0].copy(), gaps.min(axis=1), gaps.max(axis=1)
        with np.errstate(over="ignore", invalid="ignore"):  # check_scale tells of it
            gaps -= origin[:, None]
            shift = np.vecdot(gaps, shares := weight / total)
            gaps -= shift[:, None]
            gaps /= (unit := np.where(high > low, high - low, 1.0))[:, None]
            sd = unit * np.sqrt(np.vecdot(np.square(gaps, out=gaps), shares))
        return cls(total, origin, shift, sd, low, high)

    def merged(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        total = self.weight + other.weight
        mine, theirs = np.sqrt([self.weight / total, other.weight / total])
        with np.errstate(over="ignore", invalid="ignore"):
            gap = (other.origin - self.origin) + (other.shift - self.shift)
            sd = np.hypot(np.hypot(mine * self.sd, theirs * other.sd), mine * theirs * gap)
            shift = self.shift + other.weight / total * gap
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return Moments(total, self.origin, shift, sd, low, high)

    def centre(self, column: int = 0) -> float:
        return float(self.origin[column] + self.shift[column])

    def spread(self, name: str, origin: float, column: int = 0) -> float | None:
        largest = max(self.high[column] - origin, origin - self.low[column])
        if largest <= 4 * np.finfo(float).eps * abs(origin):
            return None
        gap = (self.origin[column] - origin) + self.shift[column]
        return check_scale(name, np.hypot(self.sd[column], gap))


def check_scale(name: str, size: float) -> float:
    low, high = _USABLE_SCALES
    if not low <= size <= high:
        raise ValueError(
            f"{name} varies on a scale of {size:.3g}, outside {low:g} to {high:g}. Rescale it."
        )
    return float(size)
