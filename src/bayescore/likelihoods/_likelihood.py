"""The contract of a likelihood."""

import copy
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from bayescore._core.arrays import Vector


class Typical(NamedTuple):
    """What the targets say of the latent values before any fit. Priors are relative to it."""

    centre: float
    variance: float  # a natural unit for their scatter
    noise: float | None = None  # the noise variance, if the inputs explained nothing


class Likelihood(ABC):
    """log p(y | u) = log_factor(y, u) + log_constant(y), element by element."""

    #: The targets that it takes, in words.
    support = "real numbers"
    #: How far in u a quadratic model of it can be trusted.
    reach = 30.0
    #: The size of the noise, for those that have one to learn.
    variance: float | None = None

    def supports(self, y: Vector) -> np.ndarray:
        return np.ones(len(y), bool)

    def with_variance(self, variance: float) -> Self:
        result = copy.copy(self)
        result.variance = variance
        return result

    def typical(self, y: Vector, weights: Vector, offset: Vector | float = 0.0) -> Typical:
        return Typical(0.0, 1.0)

    @abstractmethod
    def log_factor(self, y: Vector, u: Vector) -> Vector:
        """The part that depends on u. It is -inf, with no warning, where u is out of range."""

    @abstractmethod
    def log_constant(self, y: Vector) -> Vector:
        """The rest, which a search over u need not compute."""

    @abstractmethod
    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        """The slope and the curvature: the first derivative in u, and minus the second."""

    @abstractmethod
    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        """The derivative in u of the curvature times these fixed variances."""

    def bounding_curvature(self, y: Vector, u: Vector) -> Vector | None:
        """If it is not log-concave: the curvature of a parabola that touches it from below."""
        return None

    def variance_slopes(self, y: Vector, u: Vector) -> tuple[Vector, Vector, Vector]:
        """The derivatives in log(variance) of log p, of the slope and of the curvature."""
        raise NotImplementedError(f"{type(self).__name__} has no noise variance.")
