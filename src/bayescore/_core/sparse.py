"""Checks on SciPy's sparse matrices, whose own loops trust their indices."""

import copy
from typing import Any

import numpy as np
from scipy import sparse

from bayescore._core.arrays import Indices, Vector
from bayescore._core.validation import as_floats, place

Sparse = Any  # a scipy.sparse.csr_array of float64

_ASYMMETRY = 1e-10  # what rounding in a product such as A' D A may leave


def check_indices(name: str, given: Any) -> None:
    """Refuse a sparse matrix with an index out of range, which even a conversion would follow."""
    if sparse.issparse(given) and hasattr(given, "check_format"):
        try:
            copy.copy(given).check_format()  # it replaces the arrays of the one that it checks
        except ValueError as error:
            raise ValueError(
                f"{name} is not a valid sparse matrix of shape {given.shape}: {error}. "
                "Check its shape, and that its indices count from 0."
            ) from None


def canonical_csr(name: str, given: Any, dtype: type | None = np.float64) -> Sparse:
    """A copy with sorted indices, and without repeated entries or stored zeros."""
    check_indices(name, given)
    matrix = sparse.csr_array(given.astype(dtype or given.dtype))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def real_csr(name: str, given: Any) -> Sparse:
    """The same of a matrix of real numbers, sparse or dense."""
    if not sparse.issparse(given):
        return sparse.csr_array(as_floats(name, given, 2))
    if given.dtype.kind not in "biuf" or given.ndim != 2:
        raise ValueError(f"{name} must be a real matrix; got {given.dtype}, shape {given.shape}.")
    return canonical_csr(name, given)


def entry_rows(matrix: Sparse) -> Indices:
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def entry_row(matrix: Sparse, entry: int) -> int:
    return int(matrix.indptr.searchsorted(entry, "right")) - 1


def entry_place(matrix: Sparse, entry: int) -> str:
    return place(entry_row(matrix, entry), matrix.indices[entry])


def as_sparse(name: str, given: Any) -> Sparse:
    """A ``real_csr`` that is finite."""
    matrix = real_csr(name, given)
    for entry in np.flatnonzero(~np.isfinite(matrix.data))[:1]:
        value = "NaN" if np.isnan(matrix.data[entry]) else matrix.data[entry]
        raise ValueError(f"{name} has {value} at {entry_place(matrix, entry)}. Fill in the value.")
    return matrix


def symmetric(name: str, matrix: Sparse, sizes: Vector | None = None) -> Sparse:
    """Remove an asymmetry that is rounding beside the entry, or beside sizes[i] * sizes[j]."""
    if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise ValueError(f"{name} must be square, and not empty; got shape {matrix.shape}.")
    gaps = sparse.coo_array(matrix - matrix.T)
    if not gaps.nnz:
        return matrix
    scale = np.abs(matrix[gaps.row, gaps.col])
    if sizes is not None:
        scale = np.maximum(scale, sizes[gaps.row] * sizes[gaps.col])
    for entry in np.flatnonzero(np.abs(gaps.data) > _ASYMMETRY * scale)[:1]:
        i, j = gaps.row[entry], gaps.col[entry]
        raise ValueError(
            f"{name} must be symmetric; got {matrix[i, j]} at {place(i, j)} and {matrix[j, i]} at "
            f"{place(j, i)}. Give both triangles, or average it with its transpose."
        )
    return sparse.csr_array(matrix / 2 + matrix.T / 2)
