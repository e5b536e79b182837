"""The contract of a likelihood, and those of the generalised linear models."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import erfcx, expit, gammaln, log_expit, log_ndtr

from bayescore._core.arrays import Vector


class Likelihood(ABC):
    """log p(y | u) = log_factor(y, u) + log_constant(y), element by element."""

    #: The targets that it takes, in words.
    support = "real numbers"

    def supports(self, y: Vector) -> np.ndarray:
        return np.ones(len(y), bool)

    @abstractmethod
    def log_factor(self, y: Vector, u: Vector) -> Vector:
        """The part that depends on u. It is -inf, with no warning, where u is out of range."""

    @abstractmethod
    def log_constant(self, y: Vector) -> Vector:
        """The rest, which a search over u need not compute."""

    @abstractmethod
    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        """The first derivative in u, and minus the second."""


class Poisson(Likelihood):
    """Counts of rate exp(u)."""

    support = "whole numbers from 0 up"

    def supports(self, y: Vector) -> np.ndarray:
        return (y >= 0) & (y == np.floor(y))

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return y * u - np.exp(u)

    def log_constant(self, y: Vector) -> Vector:
        return -gammaln(y + 1)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        rate = np.exp(u)
        return y - rate, rate


class Gaussian(Likelihood):
    """N(y | u, variance)."""

    def __init__(self, variance: float) -> None:
        self.variance = variance

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return -((y - u) ** 2) / (2 * self.variance)

    def log_constant(self, y: Vector) -> Vector:
        return np.full(len(y), -np.log(2 * np.pi * self.variance) / 2)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        return (y - u) / self.variance, np.full(len(y), 1 / self.variance)


class Binary(Likelihood):
    """P(y = 1) = F(u), for a distribution function F that is symmetric about zero."""

    support = "0 or 1"

    def supports(self, y: Vector) -> np.ndarray:
        return (y == 0) | (y == 1)

    def log_constant(self, y: Vector) -> Vector:
        return np.zeros(len(y))


class Logit(Binary):
    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return log_expit((2 * y - 1) * u)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        sign = 2 * y - 1
        return sign * expit(-sign * u), expit(u) * expit(-u)


class Probit(Binary):
    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return log_ndtr((2 * y - 1) * u)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        sign = 2 * y - 1
        hazard = np.sqrt(2 / np.pi) / erfcx(-sign * u / np.sqrt(2))
        return sign * hazard, np.clip(hazard * (hazard + sign * u), 0, 1)
