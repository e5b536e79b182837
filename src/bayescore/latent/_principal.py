"""Principal axes, and the few rows that can stand for many, from blocks of a standardised table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh, qr

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.scale import check_scale
from bayescore._core.workers import Workers, add_each, blocks
from bayescore._native import dense
from bayescore.distributions._family import Columns
from bayescore.inference._views import Result
from bayescore.latent._table import Table
from bayescore.linalg._pivoted import pivoted_root

SMALL = 1024  # the largest side of a table whose square is formed
_SLAB = 512  # rows or columns in a product that adds to such a square
_SPARE_AXES, _POWER_STEPS = 8, 4


def _weighted(values: Matrix, weights: Vector, has_gaps: bool) -> Matrix:
    """A block times the roots of its weights, with the column's mean, zero, in its gaps."""
    if has_gaps:
        values = np.where(np.isnan(values), 0.0, values)
    return values if (weights == 1).all() else values * np.sqrt(weights)[:, None]


def _scan(
    table: Table, pool: Workers, function: Callable[[Matrix], Result], merge: Callable = add_each
) -> Result:
    """The total of a function of the ``_weighted`` blocks."""
    return table.scan(
        pool, lambda x, weights: function(_weighted(x, weights, table.has_gaps)), merge
    )


def _scatter(table: Table, pool: Workers) -> tuple[Matrix, Vector]:
    """The lower triangle of the scatter about the table's centre, and the sum of the rows."""

    def part(values: Matrix, weights: Vector) -> tuple:
        values, square = (
            _weighted(values, weights, table.has_gaps),
            np.zeros((values.shape[1],) * 2),
        )
        dense.gram(values, square, transpose=True)
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the column
            return square, np.sqrt(weights) @ values

    return table.scan(pool, part, add_each, _SLAB)


def _heavy_rows(table: Table) -> Indices:
    """A slab's worth, evenly spaced among the rows whose weight is not slight."""
    if (source := table.source).weight is None:
        return np.arange(0, table.n_rows, table.n_rows // _SLAB + 1)
    least = source.survey(lambda rows: float(table.weights(rows).max()), max) / 1e3
    heavy = source.numbers(lambda rows: table.weights(rows) >= least)
    return heavy[:: len(heavy) // _SLAB + 1]


def _with_constants(mean: Vector, variance: Vector) -> Columns:
    """A column that varies by no more than rounding borrows the least variance of the rest."""
    varies = np.sqrt(np.maximum(variance, 0)) > np.finfo(float).eps * np.abs(mean)
    spare = variance[varies].min() if varies.any() else 1.0
    return Columns(mean, np.where(varies, variance, spare))


def condensed(table: Table, pool: Workers) -> tuple[Table, Columns] | None:
    """At most two rows a column with the same weight and scatter, about the mean that it returns.

    Without gaps, every likelihood and bound here reads the data through those alone. It takes one
    pass, and is None where it would not help.
    """
    if table.has_gaps or table.n_columns > min(SMALL, table.n_rows - 1):
        return None
    # The mean of some rows is near enough for the products to keep their digits.
    origin = Table.of(table.values[_heavy_rows(table)], names=table.source.names).columns().mean
    with np.errstate(over="ignore", invalid="ignore"):
        scatter, sums = _scatter(table.standardised(origin, np.ones(len(origin))), pool)
        shift = sums / (weight := table.useful_weight)
        covariance = np.tril(scatter / weight - np.outer(shift, shift))
    sd, mean = np.sqrt(np.maximum(np.diag(covariance), 0)), origin + shift
    for column in np.flatnonzero(sd).tolist():
        check_scale(table.source.label(column), sd[column])
    unit = np.where(sd > 0, sd, 1.0)
    root = pivoted_root(covariance / unit / unit[:, None], lower=True)
    root = np.ascontiguousarray(root) if len(root) else np.zeros((1, table.n_columns))
    root *= sd * np.sqrt(len(root))
    rows = np.vstack([root, -root]) + ((origin - mean) + shift)  # what rounding the mean left
    return Table.of(rows, np.full(len(rows), weight / len(rows))), _with_constants(mean, sd**2)


def _leading(square: Matrix, count: int) -> Matrix:
    order = len(square)
    return eigh(square, subset_by_index=(max(order - count, 0), order - 1))[1][:, ::-1]


def _first_basis(table: Table, count: int, pool: Workers) -> tuple[Matrix, int]:
    """Vectors that span the leading axes, and how many power steps they still need."""
    if table.n_columns <= min(SMALL, table.n_rows):
        return _leading(_scatter(table, pool)[0], count), 1
    if table.n_rows > SMALL:
        return np.random.default_rng(0).normal(size=(table.n_columns, count)), _POWER_STEPS

    table, weights = table.loaded(), table.weights()

    def slab(columns: slice) -> Matrix:
        return _weighted(table.block(slice(None), columns), weights, table.has_gaps)

    def part(columns: slice) -> tuple[Matrix]:
        square = np.zeros((table.n_rows,) * 2)
        dense.gram(slab(columns), square)
        return (square,)

    slabs = blocks(table.n_columns, _SLAB)
    scores = _leading(pool.total(part, add_each, slabs)[0], count)
    axes = pool.map(lambda columns: slab(columns).T @ scores, slabs)
    spare = np.eye(table.n_columns, count - scores.shape[1])  # if the rows are fewer than that
    return np.hstack([np.vstack(list(axes)), spare]), 0


class Principal(NamedTuple):
    axes: Matrix  # orthonormal columns
    variances: Vector  # along each axis
    left: Vector  # each column's variance off the axes


def _orthonormal(vectors: Matrix) -> Matrix:
    return qr(vectors, mode="economic")[0]


def implied(loadings: Matrix, noise: Vector, n_axes: int) -> Principal:
    """Nearly the leading axes of W W' + diag ψ."""
    noisiest = np.zeros((len(noise), n_axes))
    noisiest[np.argsort(-noise, kind="stable")[:n_axes], np.arange(n_axes)] = 1
    basis = _orthonormal(np.hstack([loadings, noisiest]))
    root = np.vstack([loadings.T @ basis, np.sqrt(noise)[:, None] * basis])
    _, sizes, turn = np.linalg.svd(root, full_matrices=False)
    axes = basis @ turn[:n_axes].T
    left = np.square(loadings - axes @ (axes.T @ loadings)).sum(axis=1)
    left += noise * np.maximum(1 - np.square(axes).sum(axis=1), 0)
    return Principal(axes, sizes[:n_axes] ** 2, left)


def principal(table: Table, n_axes: int, pool: Workers) -> Principal:
    """The leading axes: exact if the table has a small side, and otherwise near enough to start.

    A square serves only to find a subspace. The variances come from the rows, so that small ones
    keep their digits beside large ones.
    """

    def power(values: Matrix) -> tuple[Matrix]:
        return (values.T @ (values @ basis),)

    def root(*parts: Matrix) -> Matrix:
        return np.asarray(np.linalg.qr(np.vstack(parts), mode="r"), np.float64)

    def off_axes(values: Matrix) -> tuple[Vector]:
        return (np.square(values - values @ axes @ axes.T).sum(axis=0),)

    basis, n_steps = _first_basis(table, min(n_axes + _SPARE_AXES, table.n_columns), pool)
    basis, weight = _orthonormal(basis), table.useful_weight
    for _ in range(n_steps):
        basis = _orthonormal(_scan(table, pool, power)[0])
    scores = _scan(table, pool, lambda values: root(values @ basis), root)
    _, sizes, turn = np.linalg.svd(scores)
    axes, variances = basis @ turn[:n_axes].T, np.r_[sizes**2, np.zeros(n_axes)][:n_axes] / weight
    return Principal(axes, variances, _scan(table, pool, off_axes)[0] / weight)


def saturated(table: Table, pool: Workers) -> float | None:
    """The log likelihood of centred rows under their own covariance, if cheap and finite."""
    if table.has_gaps or table.n_columns > min(SMALL, table.n_rows - 1):
        return None
    weight = table.useful_weight
    variances = eigh(_scatter(table, pool)[0] / weight, eigvals_only=True)
    if variances[0] <= 1e-13 * variances[-1]:
        return None
    return -float(weight * np.log(2 * np.pi * np.e * variances).sum()) / 2


def likely_dimension(table: Table, n_rows: float, floor: float, pool: Workers) -> int:
    """The number of axes with PPCA's best BIC, or 0 if the columns are too many to tell."""
    if (d := table.n_columns) > SMALL or d >= n_rows:
        return 0
    variances = eigh(_scatter(table, pool)[0] / n_rows, eigvals_only=True)
    variances = np.maximum(variances, max(floor, 1e-15 * variances.max()))
    k = np.arange(d)
    noise = np.cumsum(variances)[::-1] / (d - k)
    logs = np.r_[0, np.cumsum(np.log(variances[:0:-1]))] + (d - k) * np.log(noise)
    return int(np.argmin(n_rows * logs + (d * k - k * (k - 1) / 2) * np.log(n_rows)))
