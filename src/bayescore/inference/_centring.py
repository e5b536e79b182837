"""A better centre than the mode for a softmax's Gaussian.

Where classes almost separate, the posterior is a wide wedge with its mode near the tip. Laplace's
covariance is about right, but around the mode it spills over to the wrong side, and probabilities
come out flat. The mean that gives the best variational bound, with that covariance, lies inside.
"""

import numpy as np
from scipy.special import log_softmax

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.inference._laplace import newton
from bayescore.inference._latent import Approximation
from bayescore.likelihoods._softmax import Softmax, contrast_roots, fixed_normals

_POINTS = 128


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


def corrected_mean(fit: Approximation) -> np.ndarray:
    targets = fit.targets._replace(likelihood=_Blurred(fit.gaussian.variances()))
    return newton(fit.prior, targets, fit.point, tolerance=0.02, max_iter=40).point
