"""The weighted E and M steps of a factor model.

Each column is a regression on u = (z, 1), over the rows in which it is observed. The statistics
hold residuals from the present parameters, so they merge by addition and lose no digits.
"""

import operator
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore._native import loadings as native
from bayescore.latent._factors import Factors, Posterior
from bayescore.latent._packed import pack, quadratic, times, unpack, with_one
from bayescore.latent._table import Table


class Statistics(NamedTuple):
    """Weighted sums. ``outer`` and ``covariance`` are packed, with one row if there are no gaps."""

    log_density: float
    moments: Matrix  # of E[u u'], over all rows
    outer: Matrix  # for each column, of E[u] E[u]'
    covariance: Matrix  # for each column, of Cov[z]
    cross: Matrix  # for each column, of residual × E[u]
    squares: Vector  # for each column, of residual²

    @property
    def weight(self) -> float:
        return float(self.moments[-1, -1])

    @property
    def counts(self) -> Vector:
        """The weight of the rows in which each column is observed."""
        return np.broadcast_to(self.outer[:, len(self.moments) - 1], self.squares.shape)

    def merged(self, other: Self) -> Self:
        return type(self)(*map(operator.add, self, other))

    def by_columns(self) -> Iterator[tuple[slice, Matrix, Matrix]]:
        """Some columns at a time, with their unpacked ``outer`` and ``covariance``."""
        shared, n_columns = len(self.outer) == 1, len(self.squares)
        for part in blocks(n_columns, n_columns if shared else 2**18 // self.moments.size + 1):
            yield part, unpack(self.outer[part]), unpack(self.covariance[part])


def statistics(posterior: Posterior, weights: Vector) -> Statistics:
    """The E step's sums over one block."""
    log_density, means, covariances, residuals, observed = posterior
    weights = np.ascontiguousarray(weights)
    k, u, column = means.shape[1], with_one(means), weights[:, None]
    weighted = u * column
    moments = weighted.T @ u
    if observed is None:
        outer, covariance = pack(moments[None]), covariances * weights.sum()
        moments[:k, :k] += unpack(covariance[0])
    else:
        moments[:k, :k] += unpack(weights @ covariances)
        outer = native.observed_sums(observed.T, native.outer(u * np.sqrt(column)), k + 1)
        covariance = native.observed_sums(observed.T, covariances * column, k)
    cross, squares = residuals.T @ weighted, native.column_squares(residuals, weights)
    return Statistics(float(weights @ log_density), moments, outer, covariance, cross, squares)


def gather(factors: Factors, table: Table, pool: Workers) -> Statistics:
    """The E step over all rows."""
    return table.scan(
        pool,
        lambda values, weights: statistics(factors.posterior(values), weights),
        Statistics.merged,
    )


class Regression(NamedTuple):
    """Each column's new coefficients, and what they leave."""

    mean: Vector
    loadings: Matrix
    errors: Vector  # the expected sum of squared errors, which over ``counts`` is EM's noise
    spread: Matrix | None = None


def regress(
    factors: Factors,
    total: Statistics,
    precision: Vector | None = None,
    origin: Vector | float = 0.0,
) -> Regression:
    """The M step for μ and W, from statistics that were gathered under ``factors``.

    With the ``precision`` of a prior on (W[j], μ[j]) about (0, origin), it gives their posterior.
    """
    k, n_columns = factors.n_factors, len(factors.mean)
    both = np.column_stack([factors.loadings, factors.mean - origin])
    errors, spreads = np.empty(n_columns), []
    for part, outer, covariance in total.by_columns():
        noise, cross, present = factors.noise[part, None], total.cross[part], both[part]
        system, pull = outer.copy(), cross.copy()
        system[:, :k, :k] += covariance
        pull[:, :k] -= times(covariance, present[:, :k])
        system = pack(system)
        if precision is None:
            # A column that these rows all but lack stays where it is.
            system[:, : k + 1] += 1e-13 * system[:, : k + 1] + 1e-100
        else:
            system = system / (noise if len(system) > 1 or np.ptp(noise) else noise[:1])
            system[:, : k + 1] += precision
            pull = pull / noise - precision * present
        step, inverse, _ = native.solve(system, pull[: len(system)], 0.0)
        if len(system) < len(pull):
            step = pull @ unpack(inverse[0])
        present += step
        left = total.squares[part] + np.einsum("jk,jk->j", step, times(outer, step) - 2 * cross)
        errors[part] = np.maximum(left, 0) + np.maximum(quadratic(covariance, present[:, :k]), 0)
        if precision is not None:
            spreads.append(spread := unpack(inverse))
            errors[part] += np.einsum("...ab,...ab->...", spread, outer)
            errors[part] += np.einsum("...ab,...ab->...", spread[:, :k, :k], covariance)
    joined = np.concatenate(spreads) if spreads else None
    return Regression(both[:, k] + origin, both[:, :k].copy(), errors, joined)


def expanded(factors: Factors, total: Statistics) -> Factors:
    """Fit the mean and covariance of z too, and fold them into μ and W.

    This is parameter-expanded EM. It never lowers the likelihood, and without it the scale of W
    hardly moves when the noise is small.
    """
    if not total.weight > 1e-100:
        return factors
    moments = total.moments / total.weight
    shift = moments[:-1, -1]
    values, vectors = np.linalg.eigh(moments[:-1, :-1] - np.outer(shift, shift))
    matrix = np.eye(len(moments))
    # The symmetric root does not turn W, so that successive steps can be compared.
    matrix[:-1, :-1] = vectors * np.sqrt(np.maximum(values, 1e-12)) @ vectors.T
    matrix[:-1, -1] = shift
    return factors.transformed(matrix)
