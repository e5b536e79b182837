"""Rows of zeros and ones, checked and packed eight to a byte."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import validated
from bayescore._core.memory import require_memory
from bayescore._core.validation import place
from bayescore._core.workers import blocks
from bayescore.inference._digests import canonical

Packed = NDArray[np.uint8]


def pieces(n_rows: int, width: int) -> list[slice]:
    return blocks(n_rows, max(2**17 // width, 64))


def unpacked(packed: Packed, n_columns: int) -> Matrix:
    return np.unpackbits(packed, axis=1, count=n_columns).astype(np.float64)


def packed_rows(estimator: Any, X: ArrayLike, *, reset: bool) -> Packed:
    """Check X against the estimator's columns, and cut it at its ``binarize``."""
    cut = estimator.binarize
    if cut is not None and (isinstance(cut, bool) or not isinstance(cut, Real) or cut != cut):
        raise ValueError(f"binarize must be None or a number; got {cut!r}.")
    table = validated(estimator, X, reset=reset, accept_sparse="csr")
    n_rows, n_columns = table.shape
    require_memory(n_rows * n_columns / 64, f"Packing {n_rows:,} rows", "Give them in parts.")
    packed = np.empty((n_rows, (n_columns + 7) // 8), np.uint8)
    for rows in pieces(n_rows, n_columns):
        block = np.asarray(table[rows].toarray() if sparse.issparse(table) else table[rows], float)
        bad = (block != 0) & (block != 1) if cut is None else ~np.isfinite(block)
        if bad.any():
            row, column = np.argwhere(bad)[0]
            value, remedy = block[row, column], "Drop that row or fill in the value."
            if np.isfinite(value):
                remedy = "Give only 0 and 1, or set binarize to a threshold."
            where = place(rows.start + row, column, getattr(estimator, "feature_names_in_", None))
            raise ValueError(f"X has {'NaN' if np.isnan(value) else value} at {where}. {remedy}")
        packed[rows] = np.packbits(block > (0 if cut is None else cut), axis=1)
    return packed


def fingerprint(packed: Packed, weights: Vector, width: int) -> str:
    """The digest that a mixture has for the same rows, so that their evidences compare."""
    digest, kept = hashlib.sha256(), weights > 0
    for rows in pieces(len(packed), width):
        digest.update(canonical(unpacked(packed[rows][kept[rows]], width), False).data)
    if (weights != 1).any():
        digest.update(canonical(weights[kept], False).data)
    return digest.hexdigest()


@dataclass(frozen=True)
class Patterns:
    """The distinct rows, sorted, so that neither their order nor how they are counted matters."""

    packed: Packed
    cumulative: Vector  # of their weights
    means: Vector
    n_rows: int  # as given

    @classmethod
    def of(cls, packed: Packed, weights: Vector, width: int) -> Self:
        keys = packed[weights > 0].view(f"V{packed.shape[1]}").ravel()
        distinct, which = np.unique(keys, return_inverse=True)
        weights = np.bincount(which, weights[weights > 0]).astype(float)
        packed = distinct.view(np.uint8).reshape(len(distinct), -1)
        ones = sum(
            weights[rows] @ unpacked(packed[rows], width) for rows in pieces(len(packed), width)
        )
        return cls(packed, np.cumsum(weights), np.clip(ones / weights.sum(), 0, 1), len(keys))

    @property
    def total(self) -> float:
        return float(self.cumulative[-1])

    def mean_of(self, function: Callable[[Matrix], Vector], width: int) -> float:
        """Over the rows, by weight, for a function that needs ``width`` values a row."""
        shares = np.diff(self.cumulative, prepend=0) / self.total
        parts = pieces(len(shares), width)
        return float(sum(shares[part] @ function(self.rows(part)) for part in parts))

    def pick(self, count: int, generator: np.random.Generator) -> Indices:
        """Rows in proportion to their weights: one from each of ``count`` equal strata."""
        marks = (np.arange(count) + generator.random(count)) * (self.total / count)
        return np.searchsorted(self.cumulative[:-1], marks, side="right")

    def rows(self, picks: Indices | slice) -> Matrix:
        return unpacked(self.packed[picks], len(self.means))
