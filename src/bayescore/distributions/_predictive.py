"""Predictive distributions: one for each row, with SciPy's method names."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr, ndtri

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import (
    Seed,
    as_finite,
    as_floats,
    as_generator,
    check_count,
    per_row,
)


def as_probabilities(name: str, values: ArrayLike) -> Vector:
    array = as_floats(name, values)
    outside = ~((array >= 0) & (array <= 1))
    if outside.any():
        raise ValueError(f"{name} must lie between 0 and 1; got {array[outside].flat[0]}.")
    return array


def as_points(x: ArrayLike) -> Vector:
    values = as_floats("x", x)
    if np.isnan(values).any():
        raise ValueError("x has NaN; a density or probability needs a value.")
    return values


def standardised(x: ArrayLike, mean: Vector, scale: Vector) -> Vector:
    """(x - mean) / scale. A scale of 0 is a point mass, all of which is at or below the mean."""
    gap = as_points(x) - mean
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return np.where(scale > 0, gap / scale, np.where(gap < 0, -np.inf, np.inf))


class Predictive(ABC):
    """A distribution for each of n rows.

    Arguments broadcast against the rows, which are the last axis: a number serves every row, an
    array of shape (n,) gives each its own, and one of shape (k, 1) gives results of shape (k, n).
    """

    @abstractmethod
    def mean(self) -> Vector:
        """The mean of each row."""

    @abstractmethod
    def std(self) -> Vector:
        """The standard deviation of each row."""

    @abstractmethod
    def logpdf(self, x: ArrayLike) -> Vector:
        """The log density at ``x``."""

    @abstractmethod
    def cdf(self, x: ArrayLike) -> Vector:
        """The probability of a value at most ``x``."""

    @abstractmethod
    def ppf(self, q: ArrayLike) -> Vector:
        """The quantile ``q``."""

    @abstractmethod
    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        """Independent draws, of shape (n,), or (size, n)."""

    def __len__(self) -> int:
        return len(self.mean())

    def _draw_shape(self, size: int | None) -> tuple[int, ...]:
        return (len(self),) if size is None else (check_count("size", size, 0), len(self))

    def _bisected(
        self, q: Vector, low: Vector, high: Vector, steps: int, *, discrete: bool
    ) -> Vector:
        """The least value above ``low``, and at most ``high``, at which the cdf reaches q."""
        for _ in range(steps):
            middle = np.floor(low / 2 + high / 2) if discrete else low / 2 + high / 2
            if not (open_ := (low < middle) & (middle < high)).any():
                break
            short = self.cdf(middle) < q
            low, high = np.where(open_ & short, middle, low), np.where(open_ & ~short, middle, high)
        return high

    def var(self) -> Vector:
        """The variance of each row."""
        return self.std() ** 2

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Vector, Vector]:
        """The lower and upper ends of the equal-tailed interval."""
        tail = (1 - as_probabilities("confidence", confidence)) / 2
        return self.ppf(tail), self.ppf(1 - tail)


class NormalPredictive(Predictive):
    """N(mean[i], std[i]²) for row i. A standard deviation of 0 is a point mass."""

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        self._mean = as_finite("mean", mean, 1).copy()
        self._std = per_row("std", std, len(self._mean), np.nan).copy()

    def __repr__(self) -> str:
        return f"NormalPredictive({len(self)} rows)"

    def _taken(self, rows: slice) -> "NormalPredictive":
        return NormalPredictive(self._mean[rows], self._std[rows])

    def mean(self) -> Vector:
        return self._mean.copy()

    def std(self) -> Vector:
        return self._std.copy()

    def logpdf(self, x: ArrayLike) -> Vector:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            z = standardised(x, self._mean, self._std)
            density = -0.5 * (z**2 + np.log(2 * np.pi)) - np.log(self._std)
        return np.where(self._std > 0, density, np.where(self._mean == x, np.inf, -np.inf))

    def cdf(self, x: ArrayLike) -> Vector:
        return ndtr(standardised(x, self._mean, self._std))

    def ppf(self, q: ArrayLike) -> Vector:
        return self._mean + self._std * np.where(self._std > 0, ndtri(as_probabilities("q", q)), 0)

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        shape = self._draw_shape(size)
        return self._mean + self._std * as_generator(random_state).standard_normal(shape)
