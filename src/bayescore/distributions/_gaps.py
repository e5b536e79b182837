"""Gaussian rows with missing cells, under a full covariance."""

from collections.abc import Callable, Iterator

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import blocks
from bayescore.distributions._covariance import LOG_TWO_PI, Covariances
from bayescore.distributions._family import Block


def _patterns(missing: np.ndarray) -> Iterator[tuple[Indices, Indices, Indices]]:
    """Rows with equally many gaps, the distinct sets of their columns, and which set each has."""
    sizes = missing.sum(axis=1)
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        for block in blocks(len(alike), 2**20 // size**2 + 1):
            rows = alike[block]
            packed = np.packbits(missing[rows], axis=1)
            keys = packed.view(f"V{packed.shape[1]}")[:, 0]
            _, first, which = np.unique(keys, return_index=True, return_inverse=True)
            yield rows, np.nonzero(missing[rows[first]])[1].reshape(-1, size), which


class Gaps:
    """Conditions on the cells that were seen, in rows that have at least one.

    With precision P and missing cells m, those cells have covariance C = inverse of P[m, m] and
    mean -C (P r)[m], where the residual r is zero in them. Only matrices the size of the gap are
    inverted, and all those of one size at once, so many patterns cost no more Python.
    """

    def __init__(self, missing: np.ndarray, covariances: Covariances) -> None:
        self._missing, self._covariances = missing, covariances
        self._groups = list(_patterns(missing)) if missing.any() else []

    def _fill(
        self, k: int, residuals: Matrix
    ) -> Iterator[tuple[Indices, Indices, Indices, Matrix]]:
        """Write each gap's mean into ``residuals``, and yield each group with its covariances."""
        if not self._groups:
            return
        # In units of each column's spread, as pivoting is misled by columns of unlike size.
        scales = np.sqrt(self._covariances.variances[k])
        whitener = self._covariances.whiteners[k] * scales
        precision = whitener.T @ whitener
        residuals[self._missing] = 0.0
        pulled = (residuals / scales) @ precision
        for rows, columns, which in self._groups:
            spreads = np.linalg.inv(precision[columns[:, :, None], columns[:, None, :]])
            cells, units = (rows[:, None], columns[which]), scales[columns]
            residuals[cells] = -np.vecdot(spreads[which], pulled[cells][:, None]) * units[which]
            yield rows, columns, which, spreads * units[:, :, None] * units[:, None, :]

    def log_density(self, k: int, residuals: Matrix) -> Vector:
        """The marginal log density of the seen cells. ``residuals`` is filled in."""
        peaks, squares = self.terms(k, residuals)
        return peaks - squares / 2

    def terms(self, k: int, residuals: Matrix) -> tuple[Vector, Vector]:
        """That log density at the mean, and the squared Mahalanobis distance from it."""
        total = np.full(len(residuals), self._covariances.constants[k].sum())
        for rows, columns, which, spreads in self._fill(k, residuals):
            volumes = np.linalg.slogdet(spreads).logabsdet + columns.shape[1] * LOG_TWO_PI
            total[rows] += volumes[which] / 2
        white = residuals @ self._covariances.whiteners[k].T
        return total, np.einsum("ij,ij->i", white, white)

    def complete(self, k: int, residuals: Matrix, weights: Vector) -> Matrix:
        """Fill ``residuals`` in, and return the weighted sum of the gaps' covariances."""
        total = np.zeros((residuals.shape[1],) * 2)
        for rows, columns, which, spreads in self._fill(k, residuals):
            sums = np.bincount(which, weights[rows])[:, None, None]
            np.add.at(total, (columns[:, :, None], columns[:, None, :]), sums * spreads)
        return total

    def draw(self, k: int, residuals: Matrix, generator: np.random.Generator) -> None:
        """Fill ``residuals`` in with a draw."""
        for rows, columns, which, spreads in self._fill(k, residuals):
            white = generator.standard_normal((len(rows), 1, columns.shape[1]))
            noise = np.vecdot(np.linalg.cholesky(spreads)[which], white)
            residuals[rows[:, None], columns[which]] += noise


def with_gaps_drawn(
    block: Block,
    components: Indices,
    means: Callable[[Indices], Matrix],
    covariances: Covariances,
    generator: np.random.Generator,
) -> Block:
    """Complete the rows that have a value. ``means`` gives those of the rows that it is asked."""
    if not (missing := np.isnan(block.values)).any():
        return block
    partial = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
    values, owners = block.floats().copy(), components[partial]
    for k in np.unique(owners):
        rows = partial[owners == k]
        centres = means(rows)
        residuals = values[rows] - centres
        Gaps(missing[rows], covariances).draw(k, residuals, generator)
        values[rows] = np.where(missing[rows], centres + residuals, values[rows])
    return block._replace(values=values)
