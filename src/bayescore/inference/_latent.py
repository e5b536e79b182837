"""What Laplace's method and EP ask of a model: a Gaussian prior on a latent value for each row.

The prior has coordinates of its own, the ``point``, which is zero at its mean: weights for a linear
model, and K⁻¹(u - offset) for a Gaussian process. K is the prior covariance of the latent values u,
and W is the rows' curvature.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from bayescore._core.arrays import Vector
from bayescore.likelihoods._likelihood import Likelihood


class Conditional(Protocol):
    """The Gaussian in which u has the covariance Σ = (K⁻¹ + W)⁻¹."""

    def step(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """Newton's step from a point where the log likelihood has this gradient in u.

        From zero, it moves u by Σ slope.
        """

    def log_determinant(self) -> float:
        """log |I + K W|."""

    def variances(self) -> np.ndarray:
        """Each row's own part of Σ."""


class Prior(Protocol):
    def zero(self) -> np.ndarray:
        """The point at the prior's mean."""

    def moved(self, point: np.ndarray) -> np.ndarray:
        """u - offset, which is linear in the point."""

    def product(self, first: np.ndarray, second: np.ndarray, moved: np.ndarray) -> float:
        """The inner product of two points under K⁻¹, given how far the second moves u."""

    def given(self, curvature: np.ndarray) -> Conditional:
        """For W ≥ 0. It raises LinAlgError if float64 cannot factorize it."""


def spread(prior: Prior, gaussian: Conditional, force: np.ndarray) -> np.ndarray:
    """Σ force."""
    return prior.moved(gaussian.step(prior.zero(), force))


class Targets(NamedTuple):
    """The rows' side of a model. ``offset`` is the prior mean of u, and weights are frequencies."""

    likelihood: Likelihood
    y: Vector
    weights: Vector
    offset: np.ndarray | float = 0.0

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return (values.T * self.weights).T


@dataclass
class Approximation:
    """A Gaussian for the posterior, with its mean at ``point``.

    The evidence's derivative in a hyperparameter of K is that of a Gaussian model with the same
    posterior, plus ``pull()`` times the change that this model's mean makes in u.
    """

    prior: Prior
    targets: Targets
    point: np.ndarray
    latent: np.ndarray
    gaussian: Conditional
    log_evidence: float
    history: list[float]
    converged: bool
    #: Where the same method should begin at nearby hyperparameters.
    restart: np.ndarray

    def pull(self) -> np.ndarray:
        return np.zeros_like(self.latent)
