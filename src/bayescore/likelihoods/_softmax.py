"""The likelihood of several classes."""

from functools import cache

import numpy as np
from scipy.special import log_softmax, logsumexp, ndtri, softmax
from scipy.stats import qmc

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.likelihoods._binary import Logit
from bayescore.likelihoods._likelihood import Likelihood

_POINTS = 1024
_LEAST_SUM = 1e-280  # under it, terms may have underflowed


@cache
def fixed_normals(size: int, n_points: int) -> Matrix:
    """Fixed points that stand for a standard normal, and have exactly its first three moments."""
    half = ndtri(
        qmc.Sobol(size, seed=0).random(n_points // 2 * 2 ** (4 * size // n_points).bit_length())
    )
    half = np.linalg.solve(np.linalg.cholesky(half.T @ half / len(half)), half.T)
    return np.hstack([half, -half])


def contrast_roots(covariance: np.ndarray) -> np.ndarray:
    """Symmetric roots, which rounding cannot turn or reflect, less what all the classes share.

    That part cancels, and would only add error.
    """
    centring = np.eye(size := covariance.shape[-1]) - 1 / size
    values, vectors = np.linalg.eigh(centring @ covariance @ centring)
    sds = np.sqrt(np.where(values > 1e-13 * values[:, -1:], values, 0))
    return (vectors * sds[:, None]) @ vectors.swapaxes(1, 2)


def _log_averages(mean: Matrix, roots: np.ndarray) -> Matrix:
    """The log of the softmax's average over the fixed points, at one exponential a cell."""
    result, normals = np.empty_like(mean), fixed_normals(mean.shape[1], _POINTS)
    for rows in blocks(len(mean), 2**16 // normals.size + 1):
        u = roots[rows] @ normals
        u += mean[rows, :, None]
        u -= u.max(axis=1, keepdims=True)
        odds = np.exp(u)
        totals = odds.sum(axis=1, keepdims=True)
        sums = np.vecdot(odds, 1 / totals)
        result[rows] = np.log(np.maximum(sums, _LEAST_SUM))
        if (lost := np.nonzero(sums < _LEAST_SUM))[0].size:
            result[rows][lost] = logsumexp(u[lost] - np.log(totals[lost[0], 0]), axis=1)
    return result - np.log(normals.shape[1])


def _one_against_each(
    mean: Matrix, covariance: np.ndarray, rows: Indices, classes: Indices
) -> Vector:
    """The log chance of beating each other class in turn. It sees tails that no point reaches."""
    size, row, own = mean.shape[1], rows[:, None], classes[:, None]
    other = (own + np.arange(1, size)) % size
    variances = covariance[row, own, own] + covariance[row, other, other]
    variances = np.maximum(variances - 2 * covariance[row, own, other], 0)
    gaps = (mean[row, own] - mean[row, other]).ravel()
    logs = Logit().tilted(np.ones(len(gaps)), gaps, variances.ravel())[0]
    return logs.reshape(other.shape).sum(axis=1)


class Softmax(Likelihood):
    """P(y = c) ∝ exp(u[c]), where u has a row of values for each target.

    A row's curvature is the matrix diag(q) - q q' / Σq, and is given as q: the probabilities, which
    a weight then scales. A row's variances are a covariance matrix.
    """

    def log_factor(self, y: Vector, u: Matrix) -> Vector:
        return log_softmax(u, axis=1)[np.arange(len(y)), y.astype(np.intp)]

    def log_constant(self, y: Vector) -> Vector:
        return np.zeros(len(y))

    def derivatives(self, y: Vector, u: Matrix) -> tuple[Matrix, Matrix]:
        p = softmax(u, axis=1)
        return (y[:, None] == np.arange(u.shape[1])) - p, p

    def bend(self, y: Vector, u: Matrix, variances: np.ndarray) -> Matrix:
        """The derivative of the trace of their product."""
        p = softmax(u, axis=1)
        own = variances.diagonal(axis1=1, axis2=2) - 2 * np.vecdot(variances, p[:, None])
        return p * (own - np.vecdot(p, own)[:, None])

    def log_probabilities(self, mean: Matrix, covariance: np.ndarray) -> Matrix:
        """A column for each class, with u integrated out by quasi-Monte Carlo, to about 0.003."""
        result, (n, size) = np.empty_like(mean), mean.shape
        least = -np.log(_POINTS)
        for rows in blocks(n, 2**15 // size**2 + 1):
            logs = _log_averages(mean[rows], contrast_roots(covariance[rows]))
            rare = np.nonzero(logs < least)
            floor = np.minimum(_one_against_each(mean[rows], covariance[rows], *rare), least)
            logs[rare] = np.maximum(logs[rare], floor)
            result[rows] = log_softmax(logs, axis=1)
        return result
