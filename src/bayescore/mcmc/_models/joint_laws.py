"""Distributions of vectors and matrices, as formulas."""

import math
from dataclasses import replace

import numpy as np

from bayescore.mcmc._arrays.algebra import (
    Squares,
    Stack,
    apply,
    repeat,
    row_sum,
    softmax,
)
from bayescore.mcmc._arrays.nodes import ONE, ZERO, Node, each, log, random, take
from bayescore.mcmc._models.laws import (
    LOG_ROOT_TWO_PI,
    Form,
    Law,
    Quadratic,
    clipped,
    log_gamma,
    log_of_gamma_draw,
)
from bayescore.mcmc._models.supports import Definite, Interval, Simplex


def _squares(matrices: Stack) -> Squares:
    return Squares(matrices.table, matrices.count, math.isqrt(matrices.width))


class MultivariateNormal(Law):
    """(means, matrices), which are precisions or else covariances."""

    title, n_axes = "multivariate normal", 1

    def __init__(self, n: int, means: Stack, matrices: Stack, by_precision: bool) -> None:
        super().__init__(n, means, matrices)
        self.k, self.by_precision = means.width, by_precision

    @property
    def support(self) -> Interval:
        return Interval(None, None, self.k, self.k)

    def _whitener(self) -> Squares:
        """U, where the precision is U'U."""
        root = _squares(self.parameters[1]).cholesky()
        return root.T if self.by_precision else root.inverse_triangle()

    def _times(self, matrices: Squares, x: Node) -> Node:
        return apply(matrices.stack(self.parameters[1].which), x, self.n, self.k)

    def _root(self) -> Squares:
        root = _squares(self.parameters[1]).cholesky()
        return root.inverse_triangle().T if self.by_precision else root

    def covariances(self) -> Stack:
        return (self._root() @ self._root().T).stack(self.parameters[1].which)

    def gap(self, x: Node) -> Node:
        return x - self.mean()

    def log_parts(self, x: Node) -> list[Node]:
        whitener = self._whitener()
        volume = whitener.log_diagonal_sum() - self.k * LOG_ROOT_TWO_PI
        squares = row_sum(self._times(whitener, self.gap(x)) ** 2, self.n, self.k)
        return [take(volume, self.parameters[1].which), squares * -0.5]

    def draw(self) -> Node:
        return self.mean() + self._times(self._root(), random("normal", self.size))

    def mean(self) -> Node:
        return self.parameters[0].flat(self.n)

    def typical(self) -> tuple[Node, Node]:
        whitener, which = self._whitener(), self.parameters[1].which
        precisions = Stack((whitener.T @ whitener).diagonal(), whitener.n, self.k, which)
        return self.mean(), each("maximum", precisions.flat(self.n), 1.0) ** -0.5

    def quadratic(self, x: Node) -> Quadratic:
        whitener, gap, matrices = self._whitener(), self.gap(x), self.parameters[1]
        force = -self._times(whitener.T, self._times(whitener, gap))
        weights = (whitener.T @ whitener).stack(matrices.which)
        return Quadratic(gap, force, weights, (matrices.table, matrices.which))

    def marginal(self, x: Node, missing: np.ndarray) -> Node:
        """Each event's log density in the cells that are not missing."""
        kept = ~(missing[:, :, None] | missing[:, None, :])
        filled = each(
            "where", kept, self.covariances().flat(self.n), np.tile(np.eye(self.k), (self.n, 1))
        )
        stacks = Stack(ZERO, 1, self.k, ZERO), Stack.of(filled, self.n, self.k**2)
        first, second = MultivariateNormal(self.n, *stacks, False).log_parts(
            each("where", missing, 0.0, self.gap(x))
        )
        return first + second + missing.sum(axis=1) * LOG_ROOT_TWO_PI


class Dirichlet(Law):
    """(rows of alphas)"""

    title, n_axes = "Dirichlet", 1

    @property
    def support(self) -> Simplex:
        return Simplex(self.parameters[0].width)

    def log_normalizer(self) -> Node:
        (rows,) = self.parameters
        n, k, alphas = rows.count, rows.width, rows.table
        return take(row_sum(log_gamma(alphas), n, k) - log_gamma(row_sum(alphas, n, k)), rows.which)

    def log_parts(self, x: Node) -> list[Node]:
        (rows,) = self.parameters
        terms = each("weigh", rows.flat(self.n) - 1, log(x))
        return [-self.log_normalizer(), row_sum(terms, self.n, rows.width)]

    def draw(self) -> Node:
        logs = log_of_gamma_draw(self.parameters[0].flat(self.n), self.size)
        return clipped(softmax(logs, self.n, self.parameters[0].width))

    def mean(self) -> Node:
        alphas, k = self.parameters[0].flat(self.n), self.parameters[0].width
        return alphas / repeat(row_sum(alphas, self.n, k), self.n, k)

    def forms(self, x: Node) -> list[Form]:
        return [Form("dirichlet", x, self.parameters[0].flat(self.n) - 1, ZERO)]


class Wishart(Law):
    """(df, the inverses of the scale matrices)"""

    title, n_axes = "Wishart", 2

    @property
    def k(self) -> int:
        return math.isqrt(self.parameters[1].width)

    @property
    def support(self) -> Definite:
        return Definite(self.k)

    def _halves(self) -> Node:
        """(df - j) / 2, for j from 0 to k - 1."""
        df = repeat(self.parameters[0], self.n, self.k)
        return (df - np.tile(np.arange(self.k), self.n)) / 2

    def _each(self, change: Squares) -> Squares:
        return Squares(replace(self.parameters[1], table=change.node).flat(self.n), self.n, self.k)

    def log_parts(self, x: Node) -> list[Node]:
        (df, rates), n, k = self.parameters, self.n, self.k
        volume = take(_squares(rates).cholesky().log_diagonal_sum(), rates.which)
        gammas = row_sum(log_gamma(self._halves()), n, k) + k * (k - 1) / 4 * math.log(math.pi)
        return [
            df * (volume - k / 2 * math.log(2)) - gammas,
            (df - (k + 1)) * Squares(x, n, k).cholesky().log_diagonal_sum(),
            row_sum(rates.flat(n) * x, n, k * k) * -0.5,
        ]

    def draw(self) -> Node:
        """Bartlett's decomposition."""
        n, k = self.n, self.k
        pivots = clipped(2 * random("gamma", n * k, self._halves())) ** 0.5
        diagonal = np.tile(np.eye(k).ravel(), n)
        cells = each("where", diagonal, repeat(pivots, n * k, k), random("normal", self.size))
        scale = self._each(_squares(self.parameters[1]).cholesky().inverse_triangle().T)
        root = scale @ Squares(cells, n, k).masked(np.tri(k))
        return (root @ root.T).node

    def mean(self) -> Node:
        df = repeat(self.parameters[0], self.n, self.k**2)
        return df * self._each(_squares(self.parameters[1]).inverse()).node

    def typical(self) -> tuple[Node, Node]:
        return self.mean(), ONE / 2
