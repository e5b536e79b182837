"""Kernels on things that are not vectors: strings, and items with a given matrix."""

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import as_finite, check_choice, check_count
from bayescore._core.workers import blocks
from bayescore._native import spectrum
from bayescore.kernels._single import Bounds, Columns, Fixed, SingleKernel
from bayescore.kernels._start import Start

_TILE = 1024  # rows at a time, which bounds the memory for their words
_ROUNDING = 1e-5  # that a matrix computed in float32 may have, relative to its entries


class _Scaled(SingleKernel):
    """variance × a fixed similarity of the things in one column, which have no gradient."""

    _hyperparameters = ("variance",)
    variance: Any

    @abstractmethod
    def _similarity(self, a: Matrix, b: Matrix, out: Matrix) -> None: ...

    @abstractmethod
    def _own_similarity(self, a: Matrix) -> Vector: ...

    def _indices(self, n_columns: int, names: list[str] | None = None) -> Indices:
        indices = super()._indices(n_columns, names)
        if len(indices) > 1:
            raise ValueError(
                f"{type(self).__name__} reads one column, of {self._reads}, but was given "
                f"{len(indices)}. Name that one with columns=."
            )
        return indices

    def _column(self) -> int:
        return 0 if self.columns is None else int(np.ravel(self.columns)[0])

    def _chosen(self, points: Matrix) -> Matrix:
        return points

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        size = np.average(self._own_similarity(start.rows.X), weights=start.rows.weight)
        return {"variance": np.array([start.variance / (size or 1.0)])}

    def _fill_chosen(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        self._similarity(a, b, out)
        out *= self.variance

    def _diagonal(self, a: Matrix) -> Vector:
        return self.variance * self._own_similarity(a)

    def _contract_chosen(
        self, a: Matrix, b: Matrix, weights: Matrix
    ) -> tuple[dict[str, Vector], Matrix]:
        slopes = np.einsum("ij,ij->i", weights, self._block(a, b))
        return {"variance": slopes}, np.zeros((len(a), 1))

    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        return np.array([weights @ self._diagonal(a)])


class Spectrum(_Scaled):
    """k(a, b) = variance × Σ_w count(w, a) count(w, b), over all words w of one length.

    X is then a sequence of strings, or a table with a column of them. Words overlap, and a string
    that is shorter than ``word_length`` counts as one word. The other parameters are as for
    :class:`RBF`.

    Parameters
    ----------
    word_length : int
        The characters in a word. It is not learned.
    variance : float, optional
        None starts from the data.
    normalize : bool
        Scale each string's counts to unit length, so that k(a, a) = variance.
    columns : int or str, optional
        The column of strings, if X has several columns.
    """

    _reads = "strings"

    def __init__(
        self,
        word_length: int = 3,
        variance: float | None = None,
        *,
        normalize: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.word_length = word_length
        self.variance = variance
        self.normalize = normalize
        self.columns = columns
        self.fixed = fixed
        self.bounds = bounds
        self._check()

    def _check(self) -> None:
        super()._check()
        check_count("word_length", self.word_length)
        check_choice("normalize", self.normalize, (True, False))

    def _words(self, a: Matrix, b: Matrix) -> spectrum.Words:
        a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
        return spectrum.Words(a, b, self._column(), self.word_length)

    def _similarity(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        for rows in blocks(len(a), _TILE):
            for columns in blocks(len(b), _TILE):
                words, tile = self._words(a[rows], b[columns]), out[rows, columns]
                words.products(tile)
                if self.normalize:
                    left, right = words.squares()
                    tile *= np.outer(left**-0.5, right**-0.5)

    def _own_similarity(self, a: Matrix) -> Vector:
        squares = np.ones(len(a))
        for rows in () if self.normalize else blocks(len(a), _TILE):
            squares[rows] = self._words(a[rows], a[:0]).squares()[0]
        return squares


class Precomputed(_Scaled):
    """k(a, b) = variance × matrix[a, b], where X holds row numbers of the matrix.

    The other parameters are as for :class:`RBF`.

    Parameters
    ----------
    matrix : array of shape (n_items, n_items)
        Symmetric and positive semi-definite, for the items to learn from and those to predict.
    variance : float, optional
        None starts from the data.
    columns : int or str, optional
        The column of row numbers, if X has several columns.
    """

    _reads = "row numbers"

    def __init__(
        self,
        matrix: ArrayLike,
        variance: float | None = None,
        *,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.matrix: Any = matrix
        self.variance = variance
        self.columns = columns
        self.fixed = fixed
        self.bounds = bounds
        self._check()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """A fit copies its kernel many times. They share one matrix, which nobody can change."""
        new, matrix = copy.copy(self), self.matrix
        frozen = isinstance(matrix, np.ndarray) and matrix.base is None
        if not (frozen and not matrix.flags.writeable and matrix.dtype == np.float64):
            new.matrix = np.array(matrix, dtype=np.float64, order="C")
            new.matrix.flags.writeable = False
        for name in vars(self).keys() - {"matrix"}:
            setattr(new, name, copy.deepcopy(getattr(self, name), memo))
        return new

    def _check(self) -> None:
        super()._check()
        matrix = as_finite("Precomputed's matrix", self.matrix, 2)
        if not 0 < len(matrix) == matrix.shape[1]:
            raise ValueError(
                "Precomputed's matrix must be square, with a row and a column for each item to "
                f"learn from or to predict; got shape {matrix.shape}."
            )
        if (least := matrix.diagonal().min()) < 0:
            raise ValueError(f"Precomputed's matrix has {least} on its diagonal; give covariances.")
        sizes = np.sqrt(matrix.diagonal())
        for rows in blocks(len(matrix), 64):
            band, mirror = matrix[rows, : rows.stop], matrix[: rows.stop, rows].T
            limit = np.outer(sizes[rows], sizes[: rows.stop])
            for fault, bad in [
                ("symmetric", np.abs(band - mirror) > _ROUNDING * limit),
                ("positive semi-definite", np.abs(band) > (1 + _ROUNDING) * limit),
            ]:
                if bad.any():
                    i, j = np.argwhere(bad)[0] + (rows.start, 0)
                    raise ValueError(
                        f"Precomputed's matrix must be {fault}, but its rows and columns {j} and "
                        f"{i} hold {matrix[np.ix_([j, i], [j, i])].tolist()}. Give covariances."
                    )

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        # A test of the whole matrix would cost more than a sparse fit.
        items = np.unique(self._items(start.rows.X))
        items = items[:: len(items) // _TILE + 1]
        some = self.matrix[np.ix_(items, items)]
        np.fill_diagonal(some, some.diagonal() * (1 + _ROUNDING) + (some.diagonal() == 0))
        try:
            np.linalg.cholesky(some)
        except np.linalg.LinAlgError:
            raise ValueError(
                "Precomputed's matrix must be positive semi-definite, but has an eigenvalue of "
                f"{np.linalg.eigvalsh(some)[0]:.3g} or less. Set the negative ones to zero."
            ) from None
        return super()._typical(start, columns)

    def _items(self, points: Matrix) -> Indices:
        numbers, size = points[:, self._column()], len(self.matrix)
        if (bad := (numbers < 0) | (numbers >= size) | (numbers != np.floor(numbers))).any():
            raise ValueError(
                f"X must hold row numbers of Precomputed's matrix, from 0 to {size - 1}; got "
                f"{numbers[bad][0]:g}. The matrix must cover the items to predict too."
            )
        return numbers.astype(np.intp)

    def _similarity(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        out[:] = np.asarray(self.matrix)[np.ix_(self._items(a), self._items(b))]

    def _own_similarity(self, a: Matrix) -> Vector:
        return np.asarray(self.matrix).diagonal()[self._items(a)].astype(np.float64)
