"""A better centre than the mode for the Gaussian that predictions average over.

Where classes almost separate, the posterior is a wide wedge with its mode near the tip. Laplace's
covariance is about right, but around the mode it spills over to the wrong side, and probabilities
come out flat. Rates that rest on counts of zero do the same. The mean that gives the best
variational bound, with that covariance, lies inside the wedge.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_softmax, roots_hermitenorm

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.inference._laplace import Laplace, newton
from bayescore.inference._latent import Approximation
from bayescore.likelihoods._binary import Binary
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._regression import Poisson
from bayescore.likelihoods._softmax import Softmax, contrast_roots, fixed_normals

_POINTS, _HERMITE = 128, roots_hermitenorm(32)


class _Blurred(Softmax):
    """The mean of a softmax's log likelihood over Gaussian noise on each row's values."""

    reach = np.inf

    def __init__(self, covariances: np.ndarray) -> None:
        n, size, _ = covariances.shape
        self._roots, self._normals = contrast_roots(covariances), fixed_normals(size, _POINTS)
        self._blocks = blocks(n, 2**17 // self._normals.size + 1)

    def _logs(self, u: Matrix, rows: slice) -> np.ndarray:
        return log_softmax(u[rows, :, None] + self._roots[rows] @ self._normals, axis=1)

    def log_factor(self, y: Vector, u: Matrix) -> Vector:
        means = np.vstack([self._logs(u, rows).mean(axis=2) for rows in self._blocks])
        return means[np.arange(len(y)), y.astype(np.intp)]

    def derivatives(self, y: Vector, u: Matrix) -> tuple[Matrix, Matrix]:
        """The curvature is that of the mean probabilities, scaled to the right trace."""
        means, traces = np.empty_like(u), np.empty(len(u))
        for rows in self._blocks:
            p = np.exp(self._logs(u, rows))
            means[rows], traces[rows] = p.mean(axis=2), (p * (1 - p)).sum(axis=1).mean(axis=1)
        shares = np.maximum(traces / np.maximum(np.vecdot(means, 1 - means), 1e-12), 1e-3)
        return (y[:, None] == np.arange(u.shape[1])) - means, means * shares[:, None]


class _BlurredBinary(Likelihood):
    reach = np.inf

    def __init__(self, likelihood: Binary, variances: Vector) -> None:
        self._likelihood, self._sds = likelihood, np.sqrt(variances)

    def _mean(self, function: Callable[..., Any], y: Vector, u: Vector) -> Any:
        parts = (
            w * np.array(function(y, u + z * self._sds)) for z, w in zip(*_HERMITE, strict=True)
        )
        return sum(parts) / _HERMITE[1].sum()

    def log_factor(self, y: Vector, u: Vector) -> Vector:
        return self._mean(self._likelihood.log_factor, y, u)

    def log_constant(self, y: Vector) -> Vector:
        return self._likelihood.log_constant(y)

    def derivatives(self, y: Vector, u: Vector) -> tuple[Vector, Vector]:
        slope, curvature = self._mean(self._likelihood.derivatives, y, u)
        # Far-apart nodes can all miss the bend, which is then spread over their spacing.
        return slope, np.maximum(curvature, np.minimum(np.abs(slope), 0.5) / (1 + self._sds) / 4)

    def bend(self, y: Vector, u: Vector, variances: Vector) -> Vector:
        return self._mean(partial(self._likelihood.bend, variances=variances), y, u)


def corrected_mean(fit: Approximation) -> np.ndarray:
    """The mode, if to first order the bound can gain under a nat. From two nats, the best mean."""
    targets, likelihood = fit.targets, fit.targets.likelihood
    if not (isinstance(fit, Laplace) and isinstance(likelihood, Softmax | Binary | Poisson)):
        return fit.point
    change = fit.prior.moved(fit.gaussian.step(fit.prior.zero(), fit.pull()))
    need = float(np.vdot(fit.pull(), change)) / 2
    if isinstance(likelihood, Poisson):
        need = max(need, fit.gaussian.variances().max())  # a mean rate has exp(variance / 2) in it
    if (share := min(need - 1, 1)) <= 0:
        return fit.point
    variances = fit.gaussian.variances()
    if isinstance(likelihood, Poisson):
        targets = targets._replace(offset=targets.offset + variances / 2)
        # From where no rate has grown: Newton's method comes down an exponential a unit a step.
        curvature = targets.weighted(np.exp(fit.latent))
        start = fit.point + fit.gaussian.step(fit.prior.zero(), -curvature * variances / 2)
        if (targets.offset + fit.prior.moved(start)).max() > fit.latent.max() + 50:
            return fit.point
    else:
        blurred = (
            _BlurredBinary(likelihood, variances)
            if isinstance(likelihood, Binary)
            else _Blurred(variances)
        )
        targets, start = targets._replace(likelihood=blurred), fit.point
    best = newton(fit.prior, targets, start, tolerance=0.02, max_iter=60).point
    return fit.point + share * (best - fit.point)
