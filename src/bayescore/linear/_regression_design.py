"""A matrix F that stands in for the rows of a regression: FᵀF is their scatter."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, sparse

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import blocks

EPS = np.finfo(float).eps
BLOCK_CELLS = 2**20

#: A sparse matrix as a model file can hold it: values, columns, row starts and shape.
Packed = tuple[Vector, Indices, Indices, tuple[int, int]]


def pack(matrix: Any) -> Packed:
    matrix = sparse.csr_array(matrix)
    return matrix.data, matrix.indices, matrix.indptr, matrix.shape


def unpack(parts: Packed) -> Any:
    return sparse.csr_array(parts[:3], shape=parts[3])


def densified(matrix: Any) -> np.ndarray:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def triangle(rows: Matrix) -> Matrix:
    """The R of a Householder QR. ``rows`` may be overwritten."""
    size = min(rows.shape)
    if size == 0:
        return rows[:0]
    # Unlike geqrf, geqrt works in blocks even when there are few columns.
    return np.triu(linalg.lapack.dgeqrt(min(size, 32), rows, overwrite_a=True)[0][:size])


@dataclass(frozen=True)
class RegressionDesign:
    """F = values − outer(left, right). The second term centres sparse rows, and leaves them so."""

    values: Matrix | Packed
    left: Vector
    right: Vector

    @classmethod
    def of(cls, values: Matrix) -> Self:
        return cls(values, np.zeros(len(values)), np.zeros(values.shape[1]))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), len(self.right)

    @property
    def _matrix(self) -> Any:
        return unpack(self.values) if isinstance(self.values, tuple) else self.values

    def scaled(self, factors: Vector) -> Self:
        """The first ``len(factors)`` columns, each times its factor."""
        matrix, right = self._matrix[:, : len(factors)], self.right[: len(factors)] * factors
        if sparse.issparse(matrix):
            return type(self)(pack(matrix @ sparse.diags_array(factors)), self.left, right)
        return type(self)(matrix * factors, self.left, right)

    def columns(self, which: Indices | slice) -> Matrix:
        return densified(self._matrix[:, which]) - np.outer(self.left, self.right[which])

    def times(self, other: Matrix) -> Matrix:
        """F @ other."""
        return self._matrix @ other - np.multiply.outer(self.left, self.right @ other)

    def transpose_times(self, other: Matrix) -> Matrix:
        """Fᵀ @ other."""
        return self._matrix.T @ other - np.multiply.outer(self.right, self.left @ other)

    def norms(self) -> Vector:
        """The length of each column."""
        matrix = self._matrix
        largest = densified(abs(matrix).max(axis=0)).ravel() if len(self.left) else self.right
        unit = self.scaled(1 / np.where(largest > 1e-300, largest, 1.0))
        squares = (unit._matrix * unit._matrix).sum(axis=0) - self.left @ self.left * unit.right**2
        return largest * np.sqrt(np.maximum(squares, 0))

    def projected_squares(self, basis: Matrix) -> Vector:
        """|basisᵀ f|² for each column f."""
        squares = np.zeros(self.shape[1])
        for part in blocks(basis.shape[1], max(BLOCK_CELLS // self.shape[1], 16)):
            squares += (self.transpose_times(basis[:, part]) ** 2).sum(axis=1)
        return squares

    def scatter(self) -> Matrix:
        """FᵀF."""
        gram = densified(self._matrix.T @ self._matrix)
        gram -= np.outer(self.left @ self.left * self.right, self.right)
        return gram

    def spectrum(self) -> tuple[Matrix, Vector]:
        """The eigenvectors and eigenvalues of FFᵀ, without those that are only rounding."""
        matrix = self._matrix
        if sparse.issparse(matrix):
            cross = np.outer(
                matrix @ self.right - self.right @ self.right / 2 * self.left, self.left
            )
            values, vectors = np.linalg.eigh((matrix @ matrix.T).toarray() - cross - cross.T)
            kept = values > 8 * len(values) * EPS * values[-1]
            return vectors[:, kept], values[kept]
        if matrix.shape[1] > 2 * len(matrix):
            matrix = triangle(matrix.T.copy(order="F")).T
        vectors, values, _ = np.linalg.svd(matrix, full_matrices=False)
        kept = values > 8 * EPS * np.sqrt(len(values)) * values.max(initial=0)
        return vectors[:, kept], values[kept] ** 2
