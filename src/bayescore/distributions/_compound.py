"""Posterior predictive distributions: each family with its parameters integrated out.

A function takes a family's ``posterior()``. It returns one that gives the log density of each row
of a block under each component, with missing cells integrated out too.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from scipy.special import gammaln

from bayescore._core.arrays import Matrix
from bayescore._native import dense, families
from bayescore._native import student as native
from bayescore.distributions._counts import log_factorial_sums, log_rising, without_gaps
from bayescore.distributions._covariance import Covariances
from bayescore.distributions._family import Block, Setting
from bayescore.distributions._gaps import Gaps

LogDensity = Callable[[Any], Matrix]

_SMALL = 16


def _rising_sums(counts: Any, starts: Matrix) -> Matrix:
    """Σ_d log_rising(starts[k, d], counts[i, d]), once for each distinct column and count."""
    counts = csr_array(counts)
    columns, steps = counts.indices.astype(np.intp), counts.data
    # Small counts find their like without a sort; each large one is a pair of its own.
    keys = columns * _SMALL + steps.astype(np.intp) - 1
    large, room = steps > _SMALL, starts.shape[1] * _SMALL
    keys[large] = np.arange(room, room + np.count_nonzero(large))
    holders = np.full(room + np.count_nonzero(large), -1)
    holders[keys] = np.arange(len(keys))
    which, holders = np.cumsum(holders >= 0)[keys] - 1, holders[holders >= 0]
    bases, several = starts.T[columns[holders]], steps[holders] > 1
    table = np.log(bases)
    table[several] = log_rising(bases[several], steps[holders[several], None])
    shape = counts.shape[0], len(holders)
    return csr_array((np.ones(len(keys)), which, counts.indptr), shape) @ table


def independent_student(means: Matrix, covars: Matrix, weight: Matrix, dof: Matrix) -> LogDensity:
    """Gaussian columns: each is a t with squared scale covars × (1 + 1 / weight)."""
    spreads = covars * (1 + 1 / weight) * dof
    peaks = log_rising(dof / 2, 0.5) - np.log(np.pi * spreads) / 2
    parameters = [np.ascontiguousarray(each) for each in (means, spreads**-0.5, (dof + 1) / 2)]

    def log_density(values: Matrix) -> Matrix:
        seen = ~np.isnan(values)
        tops = peaks.sum(axis=1) if seen.all() else seen @ peaks.T
        return tops - native.tails(Block(values).floats(), *parameters)

    return log_density


def student(means: Matrix, covars: Matrix, weight: Matrix, dof: Matrix) -> LogDensity:
    """A Gaussian with a full or tied covariance: a multivariate t of dof - D + 1 degrees."""
    (n_components, n_columns), tied = means.shape, covars.ndim == 2
    shapes = Covariances("tied" if tied else "full", (n_components,), n_columns, covars, Setting())
    whiteners, peaks = np.ascontiguousarray(shapes.whiteners), shapes.constants.sum(axis=1)
    stretch, degrees = (dof * (1 + 1 / weight))[:, 0], dof[:, 0] - n_columns + 1
    sizes = np.arange(n_columns + 1)[:, None]
    # What turns the Gaussian's peak into the t's, for each number of seen cells.
    lifts = log_rising(degrees / 2, sizes / 2) - sizes / 2 * np.log(stretch / 2)

    def whitened(values: Matrix, k: int) -> Matrix:
        gaps = np.subtract(values, means[k], order="C")
        dense.apply_triangle(whiteners[k], gaps, transpose=True, right=True)
        return gaps

    def distances(values: Matrix) -> Matrix:
        """Squared Mahalanobis distances, for the rows without a gap."""
        squares = np.empty((len(values), n_components))
        if tied:
            # Whitened once, the components are spheres.
            ones, zeros = np.ones_like(means), np.zeros((n_components, n_columns + 1))
            spheres = families.Quadratic(
                np.hstack([whitened(means, 0), ones, zeros]), n_columns, False
            )
            spheres.fill(whitened(values, 0), squares)
            return np.negative(squares, out=squares)
        for k in range(n_components):
            white = whitened(values, k)
            squares[:, k] = np.einsum("ij,ij->i", white, white)
        return squares

    def log_density(values: Matrix) -> Matrix:
        missing = np.isnan(values)
        n_seen = n_columns - missing.sum(axis=1)
        tops, squares = lifts[n_seen] + peaks, distances(values)
        if len(partial := np.flatnonzero((n_seen > 0) & (n_seen < n_columns))):
            gaps = Gaps(missing[partial], shapes)
            for k, mean in enumerate(means):
                own, squares[partial, k] = gaps.terms(k, values[partial] - mean)
                tops[partial, k] += own - peaks[k]
        tops[n_seen == 0] = squares[n_seen == 0] = 0.0
        return tops - (degrees + n_seen[:, None]) / 2 * np.log1p(squares / stretch)

    return log_density


def negative_binomial(shape: Matrix, rate: Matrix) -> LogDensity:
    """Poisson columns."""
    zeros, steps = -shape * np.log1p(1 / rate), np.ascontiguousarray(np.log1p(rate).T)

    def log_density(values: Any) -> Matrix:
        counts, seen = without_gaps(values)
        bases = zeros.sum(axis=1) if seen is None else seen @ zeros.T
        return bases + _rising_sums(counts, shape) - counts @ steps - log_factorial_sums(counts)

    return log_density


def dirichlet_multinomial(concentration: Matrix) -> LogDensity:
    """A multinomial, given its total. The seen cells of a row are one too, given theirs."""

    def log_density(values: Any) -> Matrix:
        counts, seen = without_gaps(values)
        totals = counts.sum(axis=1)[:, None]
        masses = concentration.sum(axis=1) if seen is None else seen @ concentration.T
        orders = gammaln(totals + 1) - log_factorial_sums(counts)
        return orders + _rising_sums(counts, concentration) - log_rising(masses, totals)

    return log_density


def _log_means(concentration: Matrix) -> Matrix:
    return np.log(concentration) - np.log(concentration.sum(axis=-1, keepdims=True))


def beta_bernoulli(concentration: Matrix) -> LogDensity:
    """Bernoulli columns."""
    zeros, ones = _log_means(concentration).T
    odds = np.ascontiguousarray(ones - zeros)

    def log_density(values: Any) -> Matrix:
        if issparse(values) or not np.isnan(values).any():
            return values @ odds + zeros.sum(axis=0)
        return (values == 0) @ zeros + (values == 1) @ ones

    return log_density


def dirichlet_categorical(concentration: Matrix) -> LogDensity:
    """One column of symbols."""
    table = np.vstack([_log_means(concentration).T, np.zeros(len(concentration))])
    return lambda values: table[np.fmin(values[:, 0], len(table) - 1).astype(np.intp)]
