"""Rows of counts that are mostly zero. A pass over them costs only what is stored."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import validated
from bayescore._core.sparse import canonical_csr, entry_row
from bayescore._core.validation import place
from bayescore.distributions._family import Block, Columns
from bayescore.inference._cells import not_counts
from bayescore.inference._digests import canonical
from bayescore.inference._table import Table, frequencies


class SparseTable(Table):
    """Its values are a canonical float64 CSR array. If a NaN is stored, its blocks are dense."""

    values: Any
    weight: Vector | None

    def _first(self, stored: np.ndarray) -> tuple[float, str]:
        """The value and the place of the first stored cell that is marked."""
        values, cell = self.values, int(stored.argmax())
        row = entry_row(values, cell)
        return values.data[cell], place(self.row_number(row), values.indices[cell], self.names)

    def _find_gaps(self) -> bool:
        if (infinite := np.isinf(self.values.data)).any():
            value, where = self._first(infinite)
            raise ValueError(f"X has {value} at {where}. Make it NaN if it is missing.")
        return bool(np.isnan(self.values.data).any())

    @property
    def width(self) -> int:
        return self.n_columns if self.has_gaps else self.values.nnz // self.n_rows + 1

    @cached_property
    def largest_count(self) -> float:
        data = self.values.data
        return np.inf if not_counts(data).any() else float(np.fmax.reduce(data, initial=0))

    def _first_not_count(self, most: float) -> tuple[float, str] | None:
        bad = not_counts(self.values.data) | (self.values.data > most)
        return self._first(bad) if bad.any() else None

    def _row_totals(self, rows: slice) -> tuple[Indices, Vector]:
        if self.has_gaps:
            return super()._row_totals(rows)
        totals = self.values[rows].sum(axis=1)
        return np.zeros(len(totals), np.intp), totals

    def dense(self, rows: slice | Indices) -> Matrix:
        return self.values[rows].toarray()

    def block(self, rows: slice | Indices) -> Block:
        return Block(self.dense(rows) if self.has_gaps else self.values[rows])

    def columns(self) -> Columns:
        if self.has_gaps:
            return super().columns()
        weight = np.ones(self.n_rows) if self.weight is None else self.weight
        mean = weight @ self.values / self.total_weight
        columns, masses = self.values.indices, weight.repeat(np.diff(self.values.indptr))
        stored = np.bincount(columns, masses * (self.values.data - mean[columns]) ** 2, len(mean))
        zeros = np.maximum(self.total_weight - np.bincount(columns, masses, len(mean)), 0)
        return Columns(mean, (stored + zeros * mean**2) / self.total_weight)

    def _contents(self) -> Iterator[np.ndarray]:
        yield np.array(self.values.shape, "<i8")
        yield from (self.values.indptr.astype("<i8"), self.values.indices.astype("<i8"))
        yield canonical(self.values.data, self.has_gaps)


def check_sparse_table(
    estimator: Any, X: Any, n_components: int, sample_weight: ArrayLike | None, *, reset: bool
) -> Table:
    """As ``check_table``, for any of SciPy's sparse formats."""
    values = canonical_csr("X", validated(estimator, X, reset=reset, accept_sparse="csr"))
    weight = frequencies(sample_weight, values.shape[0])
    names = getattr(estimator, "feature_names_in_", None)
    return SparseTable(values, n_components, weight, names=names)
