"""Weighted iteratively reweighted least squares, with a line search."""

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.inference._design import Design, Weights
from bayescore.inference._laplace import newton
from bayescore.inference._latent import Targets
from bayescore.likelihoods._likelihood import Likelihood


class _OpenWeights(Weights):
    """Steps only in the directions that the data determine."""

    def __init__(self, design: Design, hessian: Matrix, cut: float) -> None:
        # On a unit diagonal, the rank does not depend on the columns' units.
        self.design, self._cut, self._units = design, cut, np.sqrt(np.diag(hessian))
        self._units[self._units == 0] = 1.0
        self._scaled = hessian / self._units / self._units[:, None]

    def step(self, point: Vector, slope: Vector) -> Vector:
        gradient = self.design.gradient(point, slope) / self._units
        return np.linalg.lstsq(self._scaled, gradient, self._cut)[0] / self._units


class _OpenDesign(Design):
    resolution = 0.0

    def given(self, curvature: Vector) -> Weights:
        cut = max(self.resolution**2, 1e-15 * self.X.shape[1])
        return _OpenWeights(self, self.hessian(curvature), cut)


def irls(
    likelihood: Likelihood,
    design: Matrix,
    y: Vector,
    weights: Vector,
    start: Vector,
    *,
    offset: Vector | float = 0.0,
    prior_mean: Vector | float = 0.0,
    prior_precision: Vector | float = 0.0,
    resolution: float = 0.0,
    tolerance: float = 1e-10,
    max_iter: int = 100,
) -> tuple[Vector, bool]:
    """Maximise Σ weights log p(y | design @ b + offset) - Σ prior_precision (b - prior_mean)² / 2.

    Return b, which is never worse than ``start``, and whether the gain left is under
    ``tolerance``. Weights must be positive, and the likelihood log-concave. Along a direction that
    the data leave open, to the design's relative ``resolution``, b stays where it is.
    """
    prior, mean = _OpenDesign(design, prior_precision * np.ones(len(start))), prior_mean + 0 * start
    prior.resolution, targets = resolution, Targets(likelihood, y, weights, offset + design @ mean)
    point, _, converged = newton(
        prior, targets, start - mean, tolerance=tolerance, max_iter=max_iter
    )
    return point + mean, converged
