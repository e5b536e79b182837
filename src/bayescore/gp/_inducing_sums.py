"""A block's share of the sums in ``_inducing.py``, whose symbols these are."""

from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._native import dense, inducing
from bayescore.gp._posterior import column_squares
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


@dataclass(frozen=True)
class BlockSums:
    """All that a pass takes to a worker. If ``late``, sums are of k, not of v, and need no L."""

    kernel: Kernel
    noise: float
    points: Matrix
    factor: Matrix
    approximation: str
    late: bool

    def _noise(self, rows: Rows) -> Vector:
        return self.noise + rows.noise

    def _fitc_noise(self, rows: Rows, whitened: Matrix) -> Vector:
        left_over = self.kernel._diagonal(rows.X) - column_squares(whitened)
        return self._noise(rows) + np.maximum(left_over, 0)

    def _whiten(self, block: Matrix) -> Matrix:
        _tiled.substitute(self.factor, block)
        return block

    def left_over(self, rows: Rows) -> Vector:
        """β_i d_i for each row, with no d_i in β_i. It needs L."""
        whitened = self._whiten(self.kernel._block(self.points, rows.X))
        variances = self.kernel._diagonal(rows.X) - column_squares(whitened)
        return rows.weight / self._noise(rows) * variances

    def statistics(self, rows: Rows) -> tuple[Matrix, Vector, float, float, float]:
        basis = self.kernel._block(self.points, rows.X)
        if not self.late:
            self._whiten(basis)
        noise = self._fitc_noise(rows, basis) if self.approximation == "fitc" else self._noise(rows)
        precision = rows.weight / noise
        projection = basis @ (precision * rows.y)
        uniform = precision.min() == precision.max()
        if not uniform:
            basis *= np.sqrt(precision)
        gram = np.zeros((len(basis), len(basis)))
        dense.gram(basis, gram, alpha=precision[0] if uniform else 1.0, beta=1)
        return (
            gram,
            projection,
            float(rows.weight @ np.log(2 * np.pi * noise)),
            float(precision @ rows.y**2),
            float(precision @ self.kernel._diagonal(rows.X)),
        )

    def gradient(
        self, mapping: Matrix, coefficients: Vector, rows: Rows
    ) -> tuple[Vector, Matrix, float]:
        """A block's share of the gradient of the bound or of DTC."""
        cross = self.kernel._block(self.points, rows.X)
        weights = np.empty_like(cross)
        dense.multiply(mapping, cross if self.late else self._whiten(cross.copy()), weights)
        noise = self._noise(rows)
        precision = rows.weight / noise
        residual = rows.y - coefficients @ cross
        parts = weights, cross, coefficients, residual, precision
        if shortcut := self.kernel._shortcut(self.points, rows.X):
            dots, moments = inducing.weigh(*parts, shortcut.powers)
            by_kernel, by_points = shortcut.finish(moments)
        else:
            dots, weights = inducing.weigh(*parts)
            by_kernel, by_points = self.kernel._contract(self.points, rows.X, weights)
        # This is h_i for DTC. For the bound it is h_i - |v_i|², and the prior makes it h_i + d_i.
        spread = -dots
        if self.approximation == "vfe":
            spread += self.kernel._diagonal(rows.X)
            by_kernel += self.kernel._contract_diagonal(rows.X, -0.5 * precision)
        by_log_noise = 0.5 * (precision * (residual**2 + spread) - rows.weight)
        return by_kernel, by_points, float(by_log_noise @ (self.noise / noise))

    def fitc_gradient(
        self, core: Matrix, mean: Vector, rows: Rows
    ) -> tuple[Vector, Matrix, float, Matrix]:
        """A block's share of FITC's gradient, and of Σ t_i v_i v_i'. ``core`` is -B⁻¹."""
        whitened = self._whiten(self.kernel._block(self.points, rows.X))
        weights = np.empty_like(whitened)
        dense.multiply(core, whitened, weights)
        noise = self._fitc_noise(rows, whitened)
        precision = rows.weight / noise
        residual = rows.y - mean @ whitened
        spread = -inducing.weigh(weights, whitened, mean, residual, precision)[0]
        by_noise = 0.5 * (precision * (residual**2 + spread) - rows.weight) / noise
        scaled = whitened * by_noise
        pulled = np.empty_like(core)
        dense.multiply(scaled, whitened, pulled, transpose_b=True)
        scaled *= 2
        weights -= scaled
        _tiled.substitute(self.factor, weights, transpose=True)
        by_kernel, by_points = self.kernel._contract(self.points, rows.X, weights)
        by_kernel += self.kernel._contract_diagonal(rows.X, by_noise)
        return by_kernel, by_points, self.noise * by_noise.sum(), pulled
