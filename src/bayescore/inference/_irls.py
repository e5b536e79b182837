"""Weighted iteratively reweighted least squares, with a line search."""

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.inference._design import Design, Weights
from bayescore.inference._laplace import newton
from bayescore.inference._latent import Targets
from bayescore.likelihoods._likelihood import Likelihood


def open_step(hessian: Matrix, gradient: Vector, resolution: float = 0.0) -> Vector:
    """Newton's step, only in the directions that a design of this relative resolution settles."""
    # On a unit diagonal, the rank does not depend on the columns' units.
    units, cut = np.sqrt(np.diag(hessian)), max(resolution**2, 1e-15 * len(hessian))
    units[units == 0] = 1.0
    return np.linalg.lstsq(hessian / units / units[:, None], gradient / units, cut)[0] / units


class _OpenWeights(Weights):
    def __init__(self, design: Design, hessian: Matrix) -> None:
        self.design, self._hessian = design, hessian

    def step(self, point: Vector, slope: Vector) -> Vector:
        return open_step(self._hessian, self.design.gradient(point, slope))


class _OpenDesign(Design):
    def given(self, curvature: Vector) -> Weights:
        return _OpenWeights(self, self.hessian(curvature))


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
    tolerance: float = 1e-10,
    max_iter: int = 100,
) -> tuple[Vector, bool]:
    """Maximise Σ weights log p(y | design @ b + offset) - Σ prior_precision (b - prior_mean)² / 2.

    Return b, which is never worse than ``start``, and whether the gain left is under
    ``tolerance``. Weights must be positive, and the likelihood log-concave. Along a direction that
    the data leave open, b stays where it is.
    """
    prior, mean = _OpenDesign(design, prior_precision * np.ones(len(start))), prior_mean + 0 * start
    targets = Targets(likelihood, y, weights, offset + design @ mean)
    point, _, converged = newton(
        prior, targets, start - mean, tolerance=tolerance, max_iter=max_iter
    )
    return point + mean, converged
