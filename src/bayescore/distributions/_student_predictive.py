"""The predictive distribution of a normal model whose variance is integrated out."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, stdtr, stdtrit

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import Seed, as_finite, as_generator, per_row
from bayescore.distributions._predictive import (
    Predictive,
    as_probabilities,
    standardised,
)


class StudentPredictive(Predictive):
    """mean[i] + scale[i] T for row i, where T is Student's t with df[i] degrees of freedom.

    ``df`` and ``scale`` may be numbers, and a scale of 0 is a point mass. ``std`` is infinite
    where df ≤ 2. Where df ≤ 1 there is no mean, and ``mean`` gives the centre of symmetry.
    """

    def __init__(self, df: ArrayLike, mean: ArrayLike, scale: ArrayLike) -> None:
        self._mean = as_finite("mean", mean, 1).copy()
        self._df = per_row("df", df, len(self._mean), np.nan).copy()
        self._scale = per_row("scale", scale, len(self._mean), np.nan).copy()
        if not self._df.all():
            raise ValueError(f"df must be positive; got 0 at row {np.argmin(self._df)}.")

    def __repr__(self) -> str:
        return f"StudentPredictive({len(self)} rows)"

    def _taken(self, rows: slice) -> "StudentPredictive":
        return StudentPredictive(self._df[rows], self._mean[rows], self._scale[rows])

    def mean(self) -> Vector:
        return self._mean.copy()

    def std(self) -> Vector:
        with np.errstate(divide="ignore"):
            return self._scaled(np.sqrt(self._df / np.maximum(self._df - 2, 0)))

    def _scaled(self, standard: Matrix) -> Matrix:
        return self._scale * np.where(self._scale > 0, standard, 0)

    def logpdf(self, x: ArrayLike) -> Vector:
        df, t = self._df, standardised(x, self._mean, self._scale)
        with np.errstate(divide="ignore", invalid="ignore"):
            # log(1 + t²/df), without squaring: the far tail has a finite log density.
            tail = np.logaddexp(0, 2 * np.log(np.abs(t)) - np.log(df))
            constant = betaln(df / 2, 0.5) + np.log(df) / 2 + np.log(self._scale)
            density = -(df + 1) / 2 * tail - constant
        return np.where(self._scale > 0, density, np.where(self._mean == x, np.inf, -np.inf))

    def cdf(self, x: ArrayLike) -> Vector:
        return stdtr(self._df, standardised(x, self._mean, self._scale))

    def ppf(self, q: ArrayLike) -> Vector:
        q = as_probabilities("q", q)
        # SciPy's versions differ in what stdtrit gives at the ends.
        ends = np.where(q == 0, -np.inf, np.inf)
        return self._mean + self._scaled(np.where((q > 0) & (q < 1), stdtrit(self._df, q), ends))

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        shape = self._draw_shape(size)
        return self._mean + self._scaled(as_generator(random_state).standard_t(self._df, shape))
