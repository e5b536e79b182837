"""Likelihoods of two classes, and of successes in several trials."""

from abc import abstractmethod
from functools import cache

import numpy as np
from scipy.special import erfcx, expit, gammaln, log_expit, log_ndtr, ndtri

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.likelihoods._likelihood import Likelihood

_PANEL = np.polynomial.legendre.leggauss(8)


def _hazard(z: Vector) -> tuple[Vector, Vector]:
    """The slope and the curvature of log Φ."""
    slope = np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))
    far = 1 / np.minimum(z, -100) ** 2  # where slope + z cancels
    return slope, np.where(z < -100, 1 - far * (1 - 6 * far), slope * (slope + z))


def probit_of_share(yes: Vector, no: Vector) -> Vector:
    """Φ⁻¹(yes / (yes + no)), from the rarer side, where the share keeps its digits."""
    return np.copysign(ndtri(np.minimum(yes, no) / (yes + no)), yes - no)


class Binary(Likelihood):
    """P(y = 1) = F(u), for a distribution function F that is symmetric about zero."""

    support = "0 or 1"

    def supports(self, y: Vector) -> np.ndarray:
        return (y == 0) | (y == 1)

    def log_constant(self, y: Vector) -> Vector:
        return np.zeros(len(y))

    @abstractmethod
    def _smoothed(self, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        """``tilted`` for y = 1."""

    def tilted(self, y: Vector, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        """log ∫ p(y | u) N(u | mean, variance) du, with its slope and curvature in the mean."""
        sign = 2 * y - 1
        logs, slope, curvature = self._smoothed(sign * mean, variance)
        return logs, sign * slope, curvature

    def tilted_power(
        self, y: Vector, mean: Vector, variance: Vector, power: Vector
    ) -> tuple[Vector, Vector, Vector]:
        """``tilted`` for p(y | u) to a power. Panels widen from the peak and from the bend at 0."""
        result = np.empty((3, len(y)))
        for rows in blocks(len(y), 256):
            t, m, w = y[rows, None], mean[rows, None], power[rows, None]
            sd = np.sqrt(np.maximum(variance[rows, None], 1e-24))
            low, high = np.full(m.shape, -20.0), np.full(m.shape, 20.0)
            for _ in range(24):  # bisection on asinh z, where u = mean + sd z
                peak = np.sinh(middle := (low + high) / 2)
                slope, curvature = self.derivatives(t, m + sd * peak)
                rising = w * slope * sd > peak
                low, high = np.where(rising, middle, low), np.where(rising, high, middle)
            reach = np.array([-8.0, -4.5, -2, 0, 2, 4.5, 8])
            bend = (np.outer([-1, 1], 2.5 ** np.arange(7)).ravel() - m) / sd - peak
            ends = [reach + 0 * m, reach / np.sqrt(1 + w * curvature * sd**2), bend.clip(-8, 8)]
            edges = np.sort(np.hstack(ends))[:, :, None]
            halves = np.diff(edges, axis=1) / 2
            z = peak + (edges[:, :-1] + halves * (_PANEL[0] + 1)).reshape(len(m), -1)
            logs = w * self.log_factor(t, u := m + sd * z) - z * z / 2
            top = logs.max(axis=1, keepdims=True)
            mass = np.exp(logs - top) * (halves * _PANEL[1]).reshape(z.shape)
            mass /= (total := mass.sum(axis=1, keepdims=True))
            slopes, curvatures = self.derivatives(t, u)
            slope = np.vecdot(mass, w * slopes)
            curvature = np.vecdot(mass, w * curvatures - (w * slopes - slope[:, None]) ** 2)
            result[:, rows] = (top + np.log(total / np.sqrt(2 * np.pi)))[:, 0], slope, curvature
        return result[0], result[1], result[2].clip(0)

    def log_probabilities(self, mean: Vector, variance: Vector) -> Matrix:
        """A column for each class, with u integrated out."""
        rare = np.minimum(self._smoothed(-np.abs(mean), variance)[0], np.log(0.5))
        both = np.column_stack([rare, np.log1p(-np.exp(rare))])
        return np.where(mean[:, None] > 0, both, both[:, ::-1])


class Probit(Binary):
    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return log_ndtr((2 * y - 1) * u)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        slope, curvature = _hazard((sign := 2 * y - 1) * u)
        return sign * slope, curvature

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        slope, curvature = _hazard(z := (sign := 2 * y - 1) * u)
        near = slope - curvature * (2 * slope + z)
        return variances * sign * np.where(z < -100, 2 / np.minimum(z, -100) ** 3, near)

    def _smoothed(self, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        scale = np.sqrt(1 + variance)
        slope, curvature = _hazard(mean / scale)
        return log_ndtr(mean / scale), slope / scale, curvature / scale**2


@cache
def _probit_mixture(size: int = 12) -> tuple[Vector, Vector]:
    """Variances and log weights of probits that add up to the logistic function.

    A logistic variable is a normal whose sd is twice a Kolmogorov variable (Andrews and Mallows
    1974). This is Gauss's rule for the log of that sd.
    """
    logs, k = np.linspace(-1.2, 2.5, 400), np.arange(1.0, 60)[:, None]
    squares = np.exp(2 * logs)
    mass = ((-1) ** (k + 1) * k**2 * squares * np.exp(-(k**2) * squares / 2)).sum(axis=0)
    basis = np.linalg.qr(np.sqrt(mass.clip(0))[:, None] * np.vander(logs - 0.5, size, True))[0]
    nodes, vectors = np.linalg.eigh((basis.T * logs) @ basis)
    return np.exp(2 * nodes), np.log(vectors[0] ** 2)


class Logit(Binary):
    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return log_expit((2 * y - 1) * u)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        sign = 2 * y - 1
        miss = expit(-sign * u)
        return sign * miss, miss * expit(sign * u)

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        return -variances * expit(u) * expit(-u) * np.tanh(u / 2)

    def _smoothed(self, mean: Vector, variance: Vector) -> tuple[Vector, Vector, Vector]:
        # σ(u) = eᵘ σ(-u) turns the far tail, which no finite mixture has, into the near side.
        far = mean < -variance / 2
        squares, weights = _probit_mixture()
        scales = np.sqrt(variance + squares[:, None])
        z = np.where(far, -mean - variance, mean) / scales
        top = (parts := log_ndtr(z) + weights[:, None]).max(axis=0)
        total = (shares := np.exp(parts - top)).sum(axis=0)
        logs, shares, (slopes, curvatures) = top + np.log(total), shares / total, _hazard(z)
        slope = (shares * slopes / scales).sum(axis=0)
        curvature = (shares * (curvatures / scales**2 - (slopes / scales - slope) ** 2)).sum(axis=0)
        logs += np.where(far, mean + variance / 2, 0)
        return logs, np.where(far, 1 - slope, slope), curvature.clip(0)


class Binomial(Likelihood):
    """Successes in each row's ``trials``, with probability logistic(u)."""

    support = "whole numbers from 0 to the row's trials"

    def __init__(self, trials: Vector) -> None:
        self.trials = trials

    def supports(self, y: Vector) -> np.ndarray:
        return (y >= 0) & (y <= self.trials) & (y == np.floor(y))

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return y * log_expit(u) + (self.trials - y) * log_expit(-u)

    def log_constant(self, y: Vector) -> Vector:
        return gammaln(self.trials + 1) - gammaln(y + 1) - gammaln(self.trials - y + 1)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        hit, miss = expit(u), expit(-u)
        return y * miss - (self.trials - y) * hit, self.trials * hit * miss

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        return Logit().bend(y, u, variances * self.trials)
