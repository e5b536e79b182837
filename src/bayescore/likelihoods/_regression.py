"""Likelihoods of real values, of positive ones and of counts."""

import numpy as np
from scipy.special import digamma, gammaln, logsumexp

from bayescore._core.arrays import Vector
from bayescore._core.scale import centre, spread
from bayescore.likelihoods._likelihood import Likelihood, Typical


class Gaussian(Likelihood):
    """N(y | u, variance)."""

    reach = np.inf
    variance: float

    def __init__(self, variance: float) -> None:
        self.variance = variance

    def typical(self, y: Vector, weights: Vector, offset: Vector | float = 0.0) -> Typical:
        middle = centre(y - offset, weights)
        variance = (spread("y", y - offset, weights, middle) or 1e-6 * abs(middle) or 1.0) ** 2
        return Typical(middle, variance, variance)

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return -((y - u) ** 2) / (2 * self.variance)

    def log_constant(self, y: Vector) -> Vector:
        return np.full(len(y), -np.log(2 * np.pi * self.variance) / 2)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        return (y - u) / self.variance, np.full(len(y), 1 / self.variance)

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        return np.zeros(len(y))

    def variance_slopes(self, y: Vector, u: Vector) -> tuple[Vector, Vector, Vector]:
        slope, curvature = self.derivatives(y, u)
        return -self.log_factor(y, u) - 0.5, -slope, -curvature


def _median(values: Vector, weights: Vector) -> float:
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


class StudentT(Likelihood):
    """u + √variance × t(df). Its curvature is negative at an outlier."""

    reach = np.inf
    variance: float

    def __init__(self, variance: float, df: float) -> None:
        self.variance, self.df = variance, df

    def typical(self, y: Vector, weights: Vector, offset: Vector | float = 0.0) -> Typical:
        middle = _median(y - offset, weights)
        variance = (1.5 * _median(np.abs(y - offset - middle), weights)) ** 2
        if variance < 1e-200:  # most of the targets are equal
            variance = Gaussian(1.0).typical(y, weights, offset).variance
        return Typical(middle, variance, variance)

    def _ratio(self, y: Vector, u: Vector) -> tuple[Vector, Vector, float]:
        """z = (y - u) / c, with 1 / (1 + z²) and c, where c² = df × variance."""
        c = np.sqrt(self.df * self.variance)
        return (y - u) / c, np.hypot(1, (y - u) / c) ** -2.0, c

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return -(self.df + 1) / 2 * np.log1p((y - u) ** 2 / (self.df * self.variance))

    def log_constant(self, y: Vector) -> Vector:
        ratio = gammaln((self.df + 1) / 2) - gammaln(self.df / 2)
        return np.full(len(y), ratio - np.log(np.pi * self.df * self.variance) / 2)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        z, share, c = self._ratio(y, u)
        return (self.df + 1) / c * z * share, (self.df + 1) / c**2 * share * (2 * share - 1)

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        z, share, c = self._ratio(y, u)
        return variances / c**2 * (self.df + 1) * 2 * z / c * share**2 * (4 * share - 1)

    def bounding_curvature(self, y: Vector, u: Vector) -> Vector:
        _, share, c = self._ratio(y, u)
        return (self.df + 1) / c**2 * share

    def variance_slopes(self, y: Vector, u: Vector) -> tuple[Vector, Vector, Vector]:
        (z, share, c), n = self._ratio(y, u), self.df + 1
        return (
            (n * (1 - share) - 1) / 2,
            -n / c * z * share**2,
            n / c**2 * share**2 * (3 - 4 * share),
        )


class Gamma(Likelihood):
    """Positive values of mean exp(u), and of variance ``variance`` × mean²."""

    support = "positive numbers"
    variance: float

    def __init__(self, variance: float) -> None:
        self.variance = variance

    def supports(self, y: Vector) -> np.ndarray:
        return y > 0

    def typical(self, y: Vector, weights: Vector, offset: Vector | float = 0.0) -> Typical:
        logs = np.log(y) - offset
        middle = float(logsumexp(logs, b=weights / weights.sum()))
        return Typical(middle, 1.0, max(2 * (middle - np.average(logs, weights=weights)), 1e-12))

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return ((gap := np.log(y) - u) - np.expm1(gap)) / self.variance

    def log_constant(self, y: Vector) -> Vector:
        shape = 1 / self.variance
        if shape > 1e4:  # Stirling's series, as the terms below cancel
            return np.log(shape / (2 * np.pi)) / 2 - self.variance / 12 - np.log(y)
        return shape * (np.log(shape) - 1) - gammaln(shape) - np.log(y)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        gap = np.log(y) - u
        return np.expm1(gap) / self.variance, np.exp(gap) / self.variance

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        return -variances * self.derivatives(y, u)[1]

    def variance_slopes(self, y: Vector, u: Vector) -> tuple[Vector, Vector, Vector]:
        (slope, curvature), shape = self.derivatives(y, u), 1 / self.variance
        rest = 0.5 + self.variance / 12 if shape > 1e4 else shape * (np.log(shape) - digamma(shape))
        return -self.log_factor(y, u) - rest, -slope, -curvature


class Poisson(Likelihood):
    """Counts of rate exp(u). The log of an exposure is an offset to u."""

    support = "whole numbers from 0 up"

    def supports(self, y: Vector) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y))

    def typical(self, y: Vector, weights: Vector, offset: Vector | float = 0.0) -> Typical:
        exposure = logsumexp(np.broadcast_to(offset, len(y)), b=weights)
        return Typical(float(np.log(weights @ y + 0.5) - exposure), 1.0)

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return y * u - np.exp(u)

    def log_constant(self, y: Vector) -> Vector:
        return -gammaln(y + 1)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        rate = np.exp(u)
        return y - rate, rate

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        return variances * np.exp(u)
