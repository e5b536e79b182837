"""The rows of a linear model, as passes over blocks: nothing is kept for each row."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.source import add_some
from bayescore._core.workers import Workers, blocks
from bayescore.inference._design import Design, Weights, block_rows, factorize, stacked_rows
from bayescore.inference._latent import Targets
from bayescore.likelihoods._likelihood import Likelihood

#: From a block's design and targets, some sums or maxima over its rows.
Statistics = Callable[[Matrix, Targets], tuple]


def largest_of_each(first: tuple, second: tuple) -> tuple:
    return tuple(np.maximum(a, b) for a, b in zip(first, second, strict=True))


def _stack(first: tuple, second: tuple) -> tuple[Matrix]:
    return (np.asarray(np.linalg.qr(np.vstack([*first, *second]), "r")),)


@dataclass(frozen=True)
class LinearRows:
    """``read`` gives the design and the targets of those of some rows that have a weight.

    ``likelihood`` is that of no row in particular. No entry of the design is further from zero
    than its column's ``extents``.
    """

    read: Callable[[slice], tuple[Matrix, Targets]]
    likelihood: Likelihood
    n_rows: int
    extents: Vector
    n_classes: int
    over: object
    workers: Workers

    def total(self, statistics: Statistics, merge: Callable = add_some) -> tuple:
        """One pass. A value out of range comes back as one that is not finite."""
        read = self.read

        def of_block(rows: slice) -> tuple | None:
            X, targets = read(rows)
            with np.errstate(over="ignore", invalid="ignore"):
                return statistics(X, targets) if len(X) else None

        def merged(first: tuple | None, second: tuple | None) -> tuple | None:
            with np.errstate(over="ignore", invalid="ignore"):
                return merge(first, second) if first and second else first or second

        parts = blocks(self.n_rows, block_rows(len(self.extents), self.n_classes))
        total = self.workers.scan(of_block, merged, parts, over=self.over)
        assert total is not None
        return total

    def with_targets(self, change: Callable[[Matrix, Targets], Targets]) -> Self:
        read = self.read

        def changed(rows: slice) -> tuple[Matrix, Targets]:
            X, targets = read(rows)
            return X, change(X, targets) if len(X) else targets

        return replace(self, read=changed)

    def with_variance(self, variance: float | None) -> Self:
        """With this noise, if the likelihood has one."""
        if variance is None:
            return self
        noisy = self.likelihood.with_variance(variance)
        rows = self.with_targets(lambda _, targets: targets._replace(likelihood=noisy))
        return replace(rows, likelihood=noisy)

    def prior(self, precision: Vector) -> Design:
        """Independent Gaussian weights. It has no rows of its own."""
        return Design(np.empty((0, len(precision))), precision, self.n_classes)

    def gaussian(
        self, prior: Design, scatter: Matrix, curvature: Callable[[Matrix, Targets], np.ndarray]
    ) -> Weights:
        """Given X'WX. If that has lost too much by squaring, a pass gets W from ``curvature``."""

        def stacked_root() -> Matrix:
            def root(X: Matrix, targets: Targets) -> tuple[Matrix]:
                return _stack((stacked_rows(X, curvature(X, targets)),), ())

            return _stack((np.diag(np.sqrt(prior.diagonal)),), self.total(root, _stack))[0]

        return Weights(prior, factorize(scatter + np.diag(prior.diagonal), stacked_root))

    def variance_bound(self, factor: Matrix) -> float:
        """No row's latent value has a larger variance, under the covariance factor factor'."""
        sds = np.linalg.norm(factor, axis=1).reshape(len(self.extents), -1)
        return float((self.extents @ sds).max() ** 2)
