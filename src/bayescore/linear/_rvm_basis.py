"""The basis functions that a relevance vector machine chooses from, at the training rows."""

from collections.abc import Callable

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import memory_limit
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense
from bayescore.kernels import Kernel

_MOST_STORED = 2**27  # values, which is 1 GB; learning a kernel holds up to four bases


class Basis:
    """Function 0 is the constant, and function j is (kernel(points[j - 1], x) - offset) / scale.

    Each has a mean square of 1 over the rows, and a mean of 0 if there is an intercept. One that
    would be all rounding is 0 instead, and so is the constant if there is no intercept. Values that
    would take too much memory are computed again when they are needed.
    """

    def __init__(
        self, kernel: Kernel, points: Matrix, rows: Rows, intercept: bool, workers: Workers
    ) -> None:
        self.kernel, self.points, self.rows = kernel, points, rows
        self.intercept, self.workers = intercept, workers
        self.offsets, self.inverse_scales = np.zeros((2, len(self)))
        self.inverse_scales[0] = intercept
        self._shares = rows.weight / rows.weight.sum()
        fits = len(self) * len(rows) <= min(_MOST_STORED, memory_limit() / 64)
        self._stored = np.empty((len(self), len(rows))) if fits else None
        if self._stored is not None:
            self._stored[0] = intercept
        workers.each(self._measure, blocks(len(self), max(2**16 // len(rows), 16), 1))

    def __len__(self) -> int:
        return len(self.points) + 1

    def _measure(self, part: slice) -> None:
        shape = part.stop - part.start, len(self.rows)
        values = np.empty(shape) if self._stored is None else self._stored[part]
        self.kernel._fill(self.points[part.start - 1 : part.stop - 1], self.rows.X, values)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.intercept:
                self.offsets[part] = values @ self._shares
                values -= self.offsets[part, None]
            scales = np.sqrt(np.square(values) @ self._shares)
        if not np.isfinite(scales).all():
            raise OverflowError
        usable = scales > np.maximum(1e-10 * np.abs(self.offsets[part]), 1e-140)
        np.divide(1, scales, out=self.inverse_scales[part], where=usable)
        values *= self.inverse_scales[part, None]

    def __getitem__(self, which: slice | Indices) -> Matrix:
        """Some functions, one a row."""
        if self._stored is not None:
            return self._stored[which]
        which = np.arange(len(self))[which]
        values = self.kernel._block(self.points[which - 1], self.rows.X)
        values[which == 0] = 1.0
        values -= self.offsets[which, None]
        values *= self.inverse_scales[which, None]
        return values

    def each(self, function: Callable[[slice, Matrix], None]) -> None:
        """Call a function on every block of the basis."""
        size = int(np.clip(2**20 // len(self.rows), 16, 512))
        self.workers.each(lambda part: function(part, self[part]), blocks(len(self), size))

    def products(self, vectors: Matrix) -> Matrix:
        """Each vector's sum of products with each function."""
        result = np.empty((len(vectors), len(self)))
        self.each(
            lambda part, values: dense.multiply(vectors, values, result[:, part], transpose_b=True)
        )
        return result

    def kernel_gradient(self, which: Indices, slopes: Matrix) -> Vector:
        """From a gradient for the values of some functions to one for the kernel's logarithms."""
        slopes, which = slopes[which > 0], which[which > 0]
        if not len(which):
            return np.zeros(sum(self.kernel._sizes().values()))
        values = self[which]
        slopes = slopes - np.vecdot(slopes, values)[:, None] * values * self._shares
        if self.intercept:
            slopes -= slopes.sum(axis=1, keepdims=True) * self._shares
        slopes *= self.inverse_scales[which, None]
        return self.kernel._contract(self.points[which - 1], self.rows.X, slopes)[0]
