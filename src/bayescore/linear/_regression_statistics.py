"""All that a linear regression needs of its rows: ``statistics(block)`` and an ordered ``merge``.

A table has the columns of X and then those of y. Its statistics are its weight, its mean and a
root of its scatter about that mean, which has no more rows than the table has rows or columns.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.source import Values
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense
from bayescore.linalg._pivoted import pivoted_root
from bayescore.linear._regression_design import (
    BLOCK_CELLS,
    EPS,
    Packed,
    RegressionDesign,
    densified,
    pack,
    triangle,
    unpack,
)
from bayescore.linear._regression_inputs import check_values, read_outputs

# Below these sizes the most accurate method costs too little to matter.
_FEW_SPARSE_COLUMNS = 256
_FEW_CELLS = 2**16
# Cholesky's error is rounding times the squared norm of the inverse factor of unit columns.
_SAFE_CONDITION = 300.0


@dataclass(frozen=True)
class RegressionScatter:
    """The mean is origin + shift, in two parts so that a large offset costs it no digits."""

    weight: float
    origin: Vector
    shift: Vector
    root: Matrix


@dataclass(frozen=True)
class RegressionRows:
    """Sparse rows, kept as they are while they are fewer than the columns."""

    table: Packed
    weights: Vector

    @property
    def weight(self) -> float:
        return float(self.weights.sum())


Statistics = RegressionScatter | RegressionRows


def _stays_sparse(X: Any) -> bool:
    return sparse.issparse(X) and X.shape[1] > max(_FEW_SPARSE_COLUMNS, 5 * X.nnz / X.shape[0])


def row_blocks(X: Any, n_outputs: int) -> list[slice]:
    """Blocks so long that merging them, which is cubic in the columns, is a small cost."""
    n_rows, width = X.shape[0], X.shape[1] + n_outputs
    side = min(n_rows, width)
    require_memory(
        8.0 * side * (side if _stays_sparse(X) else width),
        f"A linear regression on {n_rows:,} rows of {X.shape[1]:,} columns",
        "Use fewer columns, or scikit-learn's Ridge, which keeps no covariance.",
    )
    if _stays_sparse(X):
        return blocks(n_rows, max(2**18, 64 * width))
    return blocks(n_rows, max(BLOCK_CELLS // width, 4 * width))


def _cholesky(rows: Matrix) -> Matrix | None:
    """The upper Cholesky factor of rowsᵀ rows, unless it would lose digits that QR keeps."""
    factor = np.zeros((rows.shape[1],) * 2)
    dense.gram(rows, factor, transpose=True)
    sizes = np.sqrt(factor.diagonal())
    empty = np.flatnonzero(sizes < 1e-100)  # constant columns, unless their squares underflowed
    factor[empty, empty] = sizes[empty] = 1.0
    if rows[:, empty].any() or not sizes.max() < 1e150 or not dense.factorize(factor):
        return None
    inverse = factor / sizes[:, None]
    dense.invert_triangle(inverse)
    factor[empty, empty] = 0.0
    return factor.T if np.linalg.norm(inverse) < _SAFE_CONDITION else None


def _root(rows: Matrix) -> Matrix:
    """A root of rowsᵀ rows, by the fastest method that is accurate."""
    if len(rows) <= rows.shape[1]:
        return rows
    factor = _cholesky(rows) if rows.size > _FEW_CELLS else None
    return triangle(rows) if factor is None else factor


def _dense_statistics(X: np.ndarray, Y: Matrix, weights: Vector) -> RegressionScatter:
    n_features, first, weight = X.shape[1], np.argmax(weights), float(weights.sum())
    origin = np.concatenate([X[first], Y[first]], dtype=np.float64)
    rows = np.empty((len(X), len(origin)))
    np.subtract(X, origin[:n_features], out=rows[:, :n_features])
    np.subtract(Y, origin[n_features:], out=rows[:, n_features:])
    shift = weights / weight @ rows
    rows -= shift
    if (weights != 1).any():
        rows *= np.sqrt(weights)[:, None]
    return RegressionScatter(weight, origin, shift, _root(rows))


def centred(total: Statistics) -> tuple[Vector, Vector, RegressionDesign]:
    """The two parts of the mean, and a root of the scatter about it."""
    if isinstance(total, RegressionScatter):
        return total.origin, total.shift, RegressionDesign.of(total.root)
    table, shares, roots = unpack(total.table), total.weights / total.weight, total.weights**0.5
    # A column that is mostly zero has a mean below its sd, and can be centred after squaring.
    full = (table != 0).T @ shares > 0.5
    values, origin, shift = table[:, full].toarray(), np.zeros(len(full)), table.T @ shares
    origin[full] = values[np.argmax(shares)]
    values -= origin[full]
    shift[full] = shares @ values
    places = sparse.eye_array(len(full), format="csr")[full]
    table = table @ sparse.diags_array(1.0 - full) + sparse.csr_array(values - shift[full]) @ places
    weighted = pack(sparse.diags_array(roots) @ table)
    return origin, shift, RegressionDesign(weighted, roots, np.where(full, 0.0, shift))


def uncentred(total: Statistics) -> RegressionDesign:
    """A root of the scatter about zero."""
    if isinstance(total, RegressionScatter):
        mean = np.sqrt(total.weight) * (total.origin + total.shift)
        return RegressionDesign.of(np.vstack([mean, total.root]))
    table = sparse.diags_array(np.sqrt(total.weights)) @ unpack(total.table)
    return RegressionDesign(pack(table), np.zeros(table.shape[0]), np.zeros(table.shape[1]))


def _as_scatter(total: Statistics) -> RegressionScatter:
    if isinstance(total, RegressionScatter):
        return total
    origin, shift, design = centred(total)
    if design.shape[0] <= design.shape[1]:
        return RegressionScatter(total.weight, origin, shift, design.columns(slice(None)))
    # Indicator columns make the scatter singular, so its Cholesky factor needs pivots.
    norms = design.norms()
    scatter = design.scaled(1 / np.where(norms > 0, norms, 1.0)).scatter()
    rounding = 4 * EPS * max(len(scatter), np.sqrt(design.shape[0]))
    root = pivoted_root(scatter.T, rounding, lower=False, overwrite=True) * norms
    return RegressionScatter(total.weight, origin, shift, root)


def _smaller(table: Any, weights: Vector) -> Statistics:
    rows = RegressionRows(pack(table), weights.copy())
    return rows if table.shape[0] <= table.shape[1] else _as_scatter(rows)


def statistics(X: Any, Y: Matrix, weights: Vector) -> Statistics | None:
    """Of one block, or None if it has no weight. A value that is not finite spreads to the mean."""
    if not weights.all():
        kept = np.flatnonzero(weights)
        return statistics(X[kept], Y[kept], weights[kept]) if len(kept) else None
    with np.errstate(invalid="ignore", over="ignore"):
        if _stays_sparse(X):
            return _smaller(sparse.hstack([X, sparse.csr_array(Y)], "csr", np.float64), weights)
        return _dense_statistics(densified(X), Y, weights)


def merge(first: Statistics | None, second: Statistics | None) -> Statistics | None:
    """The statistics of two blocks together."""
    if first is None or second is None:
        return first or second
    if isinstance(first, RegressionRows) and isinstance(second, RegressionRows):
        table = sparse.vstack([unpack(first.table), unpack(second.table)], "csr")
        return _smaller(table, np.concatenate([first.weights, second.weights]))
    first, second = _as_scatter(first), _as_scatter(second)
    weight = first.weight + second.weight
    share = second.weight / weight
    with np.errstate(invalid="ignore", over="ignore"):
        gap = (second.origin - first.origin) + (second.shift - first.shift)
        root = np.vstack([first.root, second.root, np.sqrt(first.weight * share) * gap])
        shift = first.shift + share * gap
    root = triangle(root) if len(root) > len(gap) else root
    return RegressionScatter(weight, first.origin, shift, root)


def gather(X: Any, Y: Values, weights: Values, names: Any, workers: Workers) -> Statistics | None:
    """The one pass over the rows, which checks them too. ``names`` are those of the columns."""

    def of_block(rows: slice) -> Statistics | None:
        block, (targets, counts) = X[rows], read_outputs(Y, weights, rows)
        # A dense X is gone through only once: a value that is not finite shows in the mean.
        if sparse.issparse(block) or not counts.all():
            check_values(block, names, rows.start)
        found = statistics(block, targets, counts)
        if isinstance(found, RegressionScatter) and not np.isfinite(found.shift).all():
            check_values(block, names, rows.start)
        return found

    return workers.scan(of_block, merge, row_blocks(X, Y.size // len(Y)), over=X)
