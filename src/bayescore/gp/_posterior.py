"""The one shape of a Gaussian process posterior, and predictions from it."""

from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.scoring import each_block
from bayescore._core.source import Values
from bayescore._core.workers import Workers
from bayescore._native import dense
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


def column_squares(block: Matrix) -> Vector:
    return np.einsum("ij,ij->j", block, block)


@dataclass(frozen=True)
class Posterior:
    """With k = kernel(points, x) and v = L⁻¹ k, the latent function at x has

    mean k' coefficients, and variance kernel(x, x) - |v|² + |M⁻¹ v|².

    L is ``factor``. M is ``inner_factor``, and an exact posterior has no such term.
    """

    kernel: Kernel
    points: Matrix
    coefficients: Vector
    factor: Matrix
    inner_factor: Matrix | None = None

    def _block_rows(self, solves: bool) -> int:
        size = len(self.points)
        return max(2**17 // size, _tiled.solve_width(size) if solves else 64)

    def mean(self, X: Values, workers: Workers) -> Vector:
        mean = np.empty(len(X))

        def predict(rows: slice, inputs: Matrix) -> None:
            mean[rows] = self.coefficients @ self.kernel._block(self.points, inputs)

        each_block(predict, X, self._block_rows(solves=False), workers)
        return mean

    def marginals(self, X: Values, workers: Workers) -> tuple[Vector, Vector]:
        """Means and variances."""
        mean, variance = np.empty(len(X)), np.empty(len(X))

        def predict(rows: slice, inputs: Matrix) -> None:
            block = self.kernel._block(self.points, inputs)
            mean[rows] = self.coefficients @ block
            _tiled.substitute(self.factor, block)
            # Rounding can take the difference below zero. Callers report an overflow.
            with np.errstate(over="ignore", invalid="ignore"):
                left = self.kernel._diagonal(inputs) - column_squares(block)
            variance[rows] = np.maximum(left, 0)
            if self.inner_factor is not None:
                _tiled.substitute(self.inner_factor, block)
                variance[rows] += column_squares(block)

        each_block(predict, X, self._block_rows(solves=True), workers)
        return mean, variance

    def covariance(self, X: Matrix, workers: Workers) -> Matrix:
        outer = _tiled.solve(self.factor, self.kernel._block(self.points, X), workers)
        terms = [(-1.0, outer)]
        variance = np.maximum(self.kernel._diagonal(X) - column_squares(outer), 0)
        if self.inner_factor is not None:
            terms.append((1.0, _tiled.solve(self.inner_factor, outer, workers)))
            variance += column_squares(terms[1][1])
        result = np.empty((len(X), len(X)))

        def fill_rows(rows: slice) -> None:
            band = result[rows, : rows.stop]
            self.kernel._fill(X[rows], X[: rows.stop], band)
            for sign, v in terms:
                dense.multiply(
                    v[:, rows], v[:, : rows.stop], band, transpose_a=True, alpha=sign, beta=1
                )

        workers.each(fill_rows, _tiled.tiles(len(X)))
        dense.mirror(result)
        _tiled.diagonal(result)[:] = variance
        return result
