"""The contract of a likelihood, and the Poisson one."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import gammaln

from bayescore._core.arrays import Vector


class Likelihood(ABC):
    """log p(y | u) = log_factor(y, u) + log_constant(y), element by element."""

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

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        with np.errstate(over="ignore"):
            return y * u - np.exp(u)

    def log_constant(self, y: Vector) -> Vector:
        return -gammaln(y + 1)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        rate = np.exp(u)
        return y - rate, rate
