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
from bayescore.inference import _linear_laplace as linear
from bayescore.inference._design import latent_variances
from bayescore.inference._laplace import Laplace, newton
from bayescore.inference._latent import Approximation, Targets
from bayescore.inference._linear_rows import largest_of_each
from bayescore.likelihoods._binary import Binary
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._regression import Poisson
from bayescore.likelihoods._softmax import Softmax, contrast_roots, fixed_normals

_NARROW = 0.5  # a variance below which the mode is centre enough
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


def _blurred(targets: Targets, variances: np.ndarray) -> Targets:
    """Targets whose log likelihood is the mean of these ones' over each row's Gaussian."""
    if isinstance(likelihood := targets.likelihood, Poisson):
        return targets._replace(offset=targets.offset + variances / 2)
    if isinstance(likelihood, Binary):
        return targets._replace(likelihood=_BlurredBinary(likelihood, variances))
    return targets._replace(likelihood=_Blurred(variances))


def _losses(
    targets: Targets, blurred: Targets, latent: np.ndarray, variances: np.ndarray
) -> tuple[float, Vector]:
    """How much more the blur costs than Laplace's quadratic expects, and that for each row."""
    likelihood, y, weights, _ = targets
    curvature = likelihood.derivatives(y, latent)[1]
    if variances.ndim == 1:
        expected = curvature * variances / 2
    else:
        own = variances.diagonal(0, 1, 2) - np.vecdot(variances, curvature[:, None])
        expected = np.vecdot(curvature, own) / 2
    if isinstance(likelihood, Poisson):
        with np.errstate(over="ignore"):
            losses = np.exp(latent + variances / 2) - curvature
    else:
        losses = likelihood.log_factor(y, latent) - blurred.likelihood.log_factor(y, latent)
    return float(weights @ (losses - expected)), weights * expected


def corrected_mean(fit: Approximation) -> np.ndarray:
    """The mode, if its Gaussian fits the rows within a nat of what Laplace's quadratic expects.

    From two nats, it is the best mean.
    """
    likelihood = fit.targets.likelihood
    if not (isinstance(fit, Laplace) and isinstance(likelihood, Softmax | Binary | Poisson)):
        return fit.point
    if not fit.point.size or (variances := fit.gaussian.variances()).max() < _NARROW:
        return fit.point
    targets, start = _blurred(fit.targets, variances), fit.point
    excess, expected = _losses(fit.targets, targets, fit.latent, variances)
    if isinstance(likelihood, Poisson):
        # From where no rate has grown: Newton's method comes down an exponential a unit a step.
        start = fit.point + fit.gaussian.step(fit.prior.zero(), -expected)
        if (targets.offset + fit.prior.moved(start)).max() > fit.latent.max() + 50:
            return fit.point
    if (share := min(excess - 1, 1)) <= 0:
        return fit.point
    best = newton(fit.prior, targets, start, tolerance=0.02, max_iter=60).point
    return fit.point + share * (best - fit.point)


def corrected_weights(fit: linear.LinearLaplace) -> np.ndarray:
    """:func:`corrected_mean` by passes over the rows."""
    rows, point, factor = fit.rows, fit.point, fit.gaussian.factor
    likelihood = rows.likelihood
    if (
        not isinstance(likelihood, Softmax | Binary | Poisson)
        or rows.variance_bound(factor) < _NARROW
        or rows.total(lambda X, _: (latent_variances(X, factor).max(),), largest_of_each)[0]
        < _NARROW
    ):
        return point

    def losses(X: Matrix, targets: Targets) -> tuple[float, Vector]:
        variances, latent = latent_variances(X, factor), targets.offset + X @ point
        excess, expected = _losses(targets, _blurred(targets, variances), latent, variances)
        return excess, X.T @ expected

    def highest(X: Matrix, targets: Targets) -> tuple[float, float]:
        moved = X @ start + latent_variances(X, factor) / 2
        return (targets.offset + moved).max(), (targets.offset + X @ point).max()

    (excess, expected), start, reach = rows.total(losses), point, np.inf
    if (share := min(excess - 1, 1)) <= 0:
        return point
    if isinstance(likelihood, Poisson):
        start, reach = point - fit.gaussian.solve(expected), likelihood.reach
        after, before = rows.total(highest, largest_of_each)
        if after > before + 50:
            return point
    blurred = rows.with_targets(lambda X, targets: _blurred(targets, latent_variances(X, factor)))
    best = linear.newton(
        blurred, fit.gaussian.design, start, reach=reach, tolerance=0.02, max_iter=60
    )
    return point + share * (best.point - point)
