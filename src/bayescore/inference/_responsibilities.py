"""A mixture of any family, and its E step, a block of rows at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from operator import add
from typing import Any, NamedTuple, Self

import numpy as np

from bayescore._core.arrays import Indices, Lookup, Matrix, Vector
from bayescore._core.scoring import weighted_sum
from bayescore._core.workers import Workers
from bayescore._native import responsibilities as native
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Block, Family
from bayescore.distributions._labels import interchangeable
from bayescore.inference._table import Table


class Assigned(NamedTuple):
    """Each row's log density, its weight shared among the components, and those shares' sums."""

    log_densities: Vector
    shares: Matrix
    counts: Vector


class Totals(NamedTuple):
    """What an M step needs of some rows. ``gatherer`` is the family that took the statistics."""

    log_likelihood: float
    counts: Vector
    statistics: Any
    gatherer: Family

    def merged(self, other: "Totals") -> "Totals":
        return Totals(
            self.log_likelihood + other.log_likelihood,
            self.counts + other.counts,
            self.gatherer.merge(self.statistics, other.statistics),
            self.gatherer,
        )


def require_possible(log_densities: Vector, table: Table, rows: slice) -> None:
    if (impossible := log_densities == -np.inf).any():
        raise ValueError(
            f"Row {table.row_number(rows.start + int(impossible.argmax()))} of X has probability "
            "zero under every component. Check its values and any zeros in the parameters. For an "
            "outcome that the fit never saw, use a prior (inference='map'), and for symbols give "
            "n_symbols too."
        )


@dataclass(frozen=True)
class Mixture:
    """p(x) = Σ_k weights[k] p(x | k). Under a variational posterior, logs are expected logs."""

    weights: Probabilities
    family: Family

    def parameters(self) -> dict[str, Matrix]:
        return {"weights": self.weights.values} | self.family.parameters()

    def posterior_std(self) -> dict[str, Matrix]:
        return {"weights": self.weights.std()} | self.family.posterior_std()

    def penalty(self) -> float:
        return float(self.weights.penalty() + self.family.penalty())

    def n_free(self) -> int:
        return self.weights.n_free() + self.family.n_free()

    def alike(self) -> list[Indices]:
        """The sets of components that no prior, fixed value or structural zero tells apart."""
        arrays = [self.weights.assumption(), *self.family.assumptions()]
        return interchangeable(np.hstack([each.reshape(len(arrays[0]), -1) for each in arrays]))

    def assign(self, block: Block, weight: Vector | None = None) -> Assigned:
        """Bayes' rule. An impossible row has a log density of -inf, and no shares."""
        room = np.empty((block.values.shape[0], len(self.weights.values)))
        logs = self.family.log_density(block, room)
        if isinstance(logs, Lookup):
            logs = logs.table.take(logs.picks, axis=0, out=room)
        log_densities, counts = native.normalise(logs, self.weights.logs(), weight)
        return Assigned(log_densities, logs, counts)

    def totals(self, table: Table, pool: Workers) -> Totals:
        """The E step."""

        def part(rows: slice) -> tuple:
            block, weight = table.block(rows), table.weights(rows)
            log_densities, shares, counts = self.assign(block, weight)
            require_possible(log_densities, table, rows)
            return weighted_sum(log_densities, weight), counts, family.statistics(block, shares)

        def merge(first: tuple, second: tuple) -> tuple:
            return first[0] + second[0], first[1] + second[1], family.merge(first[2], second[2])

        family = self.family
        return Totals._make((*pool.scan(part, merge, table.pieces, over=table.values), family))

    def log_likelihood(self, table: Table, pool: Workers) -> float:
        def part(rows: slice) -> float:
            return weighted_sum(self.assign(table.block(rows)).log_densities, table.weights(rows))

        return pool.scan(part, add, table.pieces, over=table.values)

    def updated(self, totals: Totals) -> Self:
        weights = self.weights.updated(totals.counts)
        return replace(self, weights=weights, family=self.family.updated(totals.statistics))

    def drawn(self, totals: Totals, generator: np.random.Generator) -> Self:
        weights = self.weights.drawn(totals.counts, generator)
        return replace(
            self, weights=weights, family=self.family.drawn(totals.statistics, generator)
        )


@dataclass(frozen=True)
class MixtureLearner:
    """A mixture bound to the ``informative`` rows of a table, for the EM loop."""

    model: Mixture
    table: Table
    pool: Workers

    def gather(self) -> Totals:
        return self.model.totals(self.table, self.pool)

    def expect(self) -> tuple[float, Totals]:
        totals = self.gather()
        return totals.log_likelihood + self.model.penalty(), totals

    def objective(self) -> float:
        return self.model.log_likelihood(self.table, self.pool) + self.model.penalty()

    def updated(self, statistics: Totals) -> Self:
        return replace(self, model=self.model.updated(statistics))

    def relabelling_gain(self, sets: list[Indices] | None = None) -> float:
        """What a variational bound gains, at least, when q is averaged over its relabellings.

        For K alike components that is log K! - log Σ_σ B(q, q_σ), where B is the Bhattacharyya
        coefficient (Kolchinsky and Tracey's bound on a mixture's entropy). The labels alone give
        B ≤ Π_k A[k, σ(k)], with A[k, l] = exp(-Σ_rows (√r_k - √r_l)² / 2), so the sum is at most
        A's permanent. The gain is log K! for distinct components, and nothing for equal ones.
        """

        def products(rows: slice) -> Matrix:
            roots = np.sqrt(self.model.assign(table.block(rows), table.weights(rows)).shares)
            return roots.T @ roots

        table, sets = self.table, self.model.alike() if sets is None else sets
        if not sets:
            return 0.0
        gram = self.pool.scan(products, add, table.pieces, over=table.values)
        halves = np.diag(gram) / 2
        overlaps = np.exp(np.minimum(gram - halves - halves[:, None], 0))
        return float(sum(_gains(overlaps, sets)))


def _gains(overlaps: Matrix, sets: list[Indices]) -> Iterator[float]:
    """log K! less Soules' upper bound on the log permanent, which is exact for blocks of ones."""
    for members in sets:
        sizes = np.arange(1, len(members) + 1)
        log_factorials = np.log(sizes).cumsum()
        steps = np.diff(np.exp(log_factorials / sizes), prepend=0.0)
        ordered = -np.sort(-overlaps[np.ix_(members, members)], axis=1)
        yield log_factorials[-1] - np.log(ordered @ steps).sum()
