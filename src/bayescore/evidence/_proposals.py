"""Simple densities that stand in for a posterior, and its evaluation at many points."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import gammaln

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore.mcmc._density import PARTS
from bayescore.mcmc._posterior import Posterior


class Batches:
    """Evaluates unconstrained points in blocks, over threads."""

    def __init__(self, posterior: Posterior, pool: Workers) -> None:
        self._pool, self._spare = pool, [posterior.density() for _ in range(pool.count)]
        self._block = 4096 if posterior.vectorized else 512

    def __call__(self, points: Matrix) -> Matrix:
        parts, points = np.empty((len(points), PARTS)), np.ascontiguousarray(points)

        def fill(rows: slice) -> None:
            density = self._spare.pop()
            try:
                parts[rows] = density.evaluate(points[rows])
            finally:
                self._spare.append(density)

        self._pool.total(fill, lambda a, b: None, blocks(len(points), self._block))
        return parts


@dataclass(frozen=True)
class Student:
    """A multivariate t with scale matrix root.T @ root, for an upper triangular root."""

    mean: Vector
    root: Matrix
    dof: float

    @classmethod
    def fitted(cls, points: Matrix, dof: float, weights: Vector | None = None) -> Self:
        """With the points' mean, and their covariance as its scale."""
        weights = np.full(len(points), 1 / len(points)) if weights is None else weights
        mean = points[0] + weights @ (points - points[0])
        gaps = (points - mean) * np.sqrt(weights)[:, None]
        # A ridge keeps it proper when there are few distinct points.
        ridge = np.maximum(1e-9 * np.abs(gaps).max(axis=0), np.spacing(np.abs(mean)) + 1e-150)
        return cls(mean, np.asarray(np.linalg.qr(np.vstack([gaps, np.diag(ridge)]), mode="r")), dof)

    def whiten(self, points: Matrix) -> Matrix:
        return solve_triangular(self.root, (points - self.mean).T, trans="T", check_finite=False).T

    def log_density(self, white: Matrix) -> Vector:
        """At whitened points."""
        size, half = len(self.mean), (self.dof + len(self.mean)) / 2
        constant = gammaln(half) - gammaln(self.dof / 2) - size / 2 * np.log(np.pi * self.dof)
        constant -= np.log(np.abs(np.diag(self.root))).sum()
        return constant - half * np.log1p(np.einsum("ij,ij->i", white, white) / self.dof)

    def sample(self, n: int, generator: np.random.Generator) -> tuple[Matrix, Vector]:
        """Points, and their log densities."""
        white = generator.standard_normal((n, len(self.mean)))
        white *= np.sqrt(self.dof / generator.chisquare(self.dof, (n, 1)))
        return self.mean + white @ self.root, self.log_density(white)
