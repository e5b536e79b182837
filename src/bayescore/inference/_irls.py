"""Weighted iteratively reweighted least squares, with a line search."""

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore.likelihoods._likelihood import Likelihood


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

    def terms(point: Vector) -> Vector:
        prior = -prior_precision * (point - prior_mean) ** 2 / 2
        return np.append(weights * likelihood.log_factor(y, design @ point + offset), prior)

    point, current = start, terms(start)
    for _ in range(max_iter):
        slope, curvature = likelihood.derivatives(y, design @ point + offset)
        gradient = (weights * slope) @ design - prior_precision * (point - prior_mean)
        hessian = (design.T * (weights * curvature)) @ design + prior_precision * np.eye(len(point))
        # On a unit diagonal, the rank does not depend on the columns' units.
        units = np.sqrt(np.diag(hessian))
        units[units == 0] = 1.0
        cut = max(resolution**2, 1e-15 * len(point))
        step = np.linalg.lstsq(hessian / units / units[:, None], gradient / units, cut)[0] / units
        # What a step gains cannot be told from rounding once it is this small.
        settled = step @ gradient / 2 < max(tolerance, 1e-16 * np.linalg.norm(current))
        # The quadratic model means little over more than a few units of the predictor.
        step *= 30 / max(np.abs(design @ step).max(initial=0), 30)
        for length in [1.0] if settled else 0.5 ** np.arange(40):
            trial = terms(point + length * step)
            with np.errstate(over="ignore"):
                gain = (trial - current).sum()
            if gain > 1e-4 * length * (step @ gradient):
                point, current = point + length * step, trial
                break
        else:
            return point, bool(settled)
        if settled:
            return point, True
    return point, False
