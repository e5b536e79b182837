"""The exact moments of an RBF model's prediction at a Gaussian input.

A GP's and an RVM's mean is linear in k = kernel(points, x), and their variance is quadratic in it.
So both follow from the mean and the covariance of k, which are Gaussian integrals (Quiñonero-
Candela, Girard, Larsen and Rasmussen, 2003). The covariance is computed directly, never as
E[k k'] - E[k] E[k]', and so stays accurate as the input's uncertainty vanishes.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF
from bayescore.linalg import _tiled
from bayescore.linear import RVMRegressor

Model = GPRegressor | SparseGPRegressor | RVMRegressor


@dataclass(frozen=True)
class Expansion:
    """The latent mean and variance as functions of k, with their slope and half their Hessian."""

    kernel: RBF
    points: Matrix
    at: Callable[[Vector], tuple[float, float]]
    slope: Vector
    curvature: Matrix

    def propagate(
        self, mean: Vector, covariance: Matrix, workers: Workers
    ) -> tuple[float, float, Vector]:
        """At x ~ N(mean, covariance), return f's mean, its variance, and E[df/dx].

        By Stein's lemma, the last gives f's covariance with whatever is jointly Gaussian with x.
        """
        seen = self.kernel._indices(len(mean))
        lengths = self.kernel._by_column("length_scale", len(seen))
        # In these axes the kernel is round, and the input has independent variances s.
        s, axes = np.linalg.eigh(covariance[np.ix_(seen, seen)] / lengths / lengths[:, None])
        s = np.maximum(s, 0)
        z = np.clip((self.points[:, seen] - mean[seen]) / lengths, -1e100, 1e100) @ axes
        log_k = np.log(self.kernel._by_column("variance", 1)) - np.log1p(s).sum() / 2
        log_k = log_k - z**2 @ (0.5 / (1 + s))
        # log(E[k_i k_j] / (E[k_i] E[k_j])) = own_i + own_j + shared_i' z_j
        own = (np.log1p(s**2 / (1 + 2 * s)).sum() / 2 - z**2 @ (s**2 / (1 + s) / (1 + 2 * s))) / 2
        shared = z * (s / (1 + 2 * s))

        def spread(rows: slice) -> float:
            ratio = own[rows, None] + own + shared[rows] @ z.T
            # Far from the points, E[k] underflows while the ratio overflows.
            between = np.exp(log_k[rows, None] + log_k + np.maximum(ratio, 0))
            between *= np.copysign(np.expm1(-np.abs(ratio)), ratio)
            return self.slope[rows] @ between @ self.slope + np.vdot(self.curvature[rows], between)

        k = np.exp(log_k)
        value, variance = self.at(k)
        variance += sum(workers.map(spread, blocks(len(k), 2**16 // (len(k) + 1) + 1)))
        gradient = np.zeros(len(mean))
        gradient[seen] = axes @ ((self.slope * k) @ z / (1 + s)) / lengths
        return value, max(variance, 0.0), gradient


def _of_machine(model: RVMRegressor) -> Expansion:
    root = model._root[:, 0]

    def at(k: Vector) -> tuple[float, float]:
        design = np.append(1.0, k - model._offsets)
        return float(model._level + design[1:] @ model.dual_coef_), np.sum((root @ design) ** 2)

    curvature = root[:, 1:].T @ root[:, 1:]
    return Expansion(model.kernel_, model.relevance_vectors_, at, model.dual_coef_, curvature)


def _of_process(model: GPRegressor | SparseGPRegressor, workers: Workers) -> Expansion:
    posterior = model._posterior
    require_memory(
        3.0 * len(posterior.points) ** 2,
        f"Exact moments for a model of {len(posterior.points):,} points",
        'Use method="sampling".',
    )
    prior = posterior.kernel._diagonal(posterior.points[:1])[0]

    def at(k: Vector) -> tuple[float, float]:
        whitened = _tiled.solve(posterior.factor, k, workers)
        variance = prior - whitened @ whitened
        if posterior.inner_factor is not None:
            variance += np.sum(_tiled.solve(posterior.inner_factor, whitened, workers) ** 2)
        return float(model.intercept_ + k @ posterior.coefficients), variance

    inverse = _tiled.invert(posterior.factor, workers)
    curvature = _tiled.precision(inverse, workers)
    curvature *= -1
    if posterior.inner_factor is not None:
        inner = _tiled.solve(posterior.inner_factor, inverse, workers)
        dense.multiply(inner, inner, curvature, transpose_a=True, beta=1)
    return Expansion(model.kernel_, posterior.points, at, posterior.coefficients, curvature)


def obstacle(model: Model) -> str | None:
    """Why the model has no exact moments, if it has none."""
    if type(model.kernel_) is not RBF:
        return f"its kernel is a {type(model.kernel_).__name__}, not an RBF"
    if getattr(model, "_draws", None) is not None:
        return "it has integrate=True"
    return "it has augment=True" if getattr(model, "augment", False) else None


def expand(model: Model, workers: Workers) -> Expansion:
    return _of_machine(model) if isinstance(model, RVMRegressor) else _of_process(model, workers)
