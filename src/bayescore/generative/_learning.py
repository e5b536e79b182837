"""Variational Bayes for a class, and independent groups of columns given it.

The posterior is q(parameters) q(unknown classes). With nothing unknown it is the exact posterior
after one step, and the bound is the evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayescore._core.arrays import Lookup, Matrix, Vector
from bayescore._core.workers import Workers
from bayescore.distributions._compound import LogDensity
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Block, Family
from bayescore.distributions._gaussian import Gaussian
from bayescore.generative._data import Data, Group


def joint_logs(
    groups: list[Group], densities: list[LogDensity], classes: Vector, rows: slice
) -> Matrix:
    """log p(row, class), from the log probabilities of the classes."""
    logs = np.tile(classes, (rows.stop - rows.start, 1))
    for group, density in zip(groups, densities, strict=True):
        logs += density(group.block(rows))
    return logs


def normalised(logs: Matrix) -> tuple[Matrix, Vector]:
    """The probabilities in each row, and the log of the sum that they were divided by."""
    # The native softmax would round a probability under e^-600 to zero.
    # Classes go first, so that NumPy's inner loops are long.
    terms = logs.T.copy()
    shifts = terms.max(axis=0)
    terms -= shifts
    sums = np.exp(terms, out=terms).sum(axis=0)
    terms /= sums
    return np.ascontiguousarray(terms.T), np.log(sums) + shifts


def _expected_logs(family: Family, n_classes: int, values: Any) -> Matrix:
    logs = family.log_density(Block(values), np.empty((values.shape[0], n_classes)))
    return logs.table[logs.picks] if isinstance(logs, Lookup) else logs


@dataclass(frozen=True)
class Learner:
    """The class probabilities, and a family for each of the data's groups."""

    classes: Probabilities
    families: list[Family]
    data: Data
    pieces: list[slice]
    workers: Workers

    def _densities(self) -> list[LogDensity]:
        return [partial(_expected_logs, family, self.data.n_classes) for family in self.families]

    def _labelled(self, rows: slice) -> Matrix:
        """A one for each known class."""
        return (self.data.codes[rows, None] == np.arange(self.data.n_classes)).astype(float)

    def _shares(
        self, densities: list[LogDensity], classes: Vector, rows: slice
    ) -> tuple[float, Matrix]:
        """The rows' part of the bound, and the probability of each class."""
        logs, codes = joint_logs(self.data.groups, densities, classes, rows), self.data.codes[rows]
        shares, values = self._labelled(rows), logs[np.arange(len(logs)), codes]
        if (unknown := codes < 0).any():
            shares[unknown], values[unknown] = normalised(logs[unknown])
        return float(self.data.weight[rows] @ values), shares

    def _gather(self, shares_of: Callable[[slice], tuple[float, Matrix]]) -> tuple[float, Any]:
        def statistics(rows: slice) -> list[Any]:
            value, shares = shares_of(rows)
            shares *= self.data.weight[rows, None]
            pairs = zip(self.families, self.data.groups, strict=True)
            own = [family.statistics(Block(group.block(rows)), shares) for family, group in pairs]
            return [value, shares.sum(axis=0), *own]

        def merge(first: list[Any], second: list[Any]) -> list[Any]:
            merges: list[Any] = [np.add, np.add, *(family.merge for family in self.families)]
            return [each(a, b) for each, a, b in zip(merges, first, second, strict=True)]

        value, *totals = self.workers.scan(statistics, merge, self.pieces, over=None)
        return float(value), totals

    def _penalty(self) -> float:
        return float(self.classes.penalty() + sum(family.penalty() for family in self.families))

    def label_statistics(self) -> Any:
        """Those of the labelled rows alone."""
        return self._gather(lambda rows: (0.0, self._labelled(rows)))[1]

    def evidence(self, statistics: Any, gatherer: Self) -> float:
        """The objective if nothing is unknown. Gaussians then need no second pass over the rows."""
        counts, *own = statistics
        total = self._penalty() + counts @ self.classes.logs()
        for family, earlier, part, group, density in zip(
            self.families, gatherer.families, own, self.data.groups, self._densities(), strict=True
        ):
            if isinstance(family, Gaussian) and isinstance(earlier, Gaussian):
                total += family.total_log_density(part, earlier)
            else:
                total += sum(self.workers.map(partial(self._own, group, density), self.pieces))
        return float(total)

    def _own(self, group: Group, density: LogDensity, rows: slice) -> float:
        """The log density of the rows in their own classes."""
        logs = density(group.block(rows))
        return float(self.data.weight[rows] @ logs[np.arange(len(logs)), self.data.codes[rows]])

    def from_predictions(self, densities: list[LogDensity]) -> Self:
        """Updated by all rows, with the unknown classes as ``densities`` predict them."""
        shares_of = partial(self._shares, densities, np.log(self.classes.values))
        return self.updated(self._gather(shares_of)[1])

    def expect(self) -> tuple[float, Any]:
        value, totals = self._gather(partial(self._shares, self._densities(), self.classes.logs()))
        return value + self._penalty(), totals

    def objective(self) -> float:
        shares_of = partial(self._shares, self._densities(), self.classes.logs())
        return sum(self.workers.map(lambda rows: shares_of(rows)[0], self.pieces)) + self._penalty()

    def updated(self, statistics: Any) -> Self:
        counts, *own = statistics
        families = [family.updated(part) for family, part in zip(self.families, own, strict=True)]
        return replace(self, classes=self.classes.updated(counts), families=families)

    def distributions(self) -> Matrix:
        """The posterior of each row's class."""
        densities, classes = self._densities(), self.classes.logs()
        result = np.empty((len(self.data.codes), self.data.n_classes))

        def fill(rows: slice) -> None:
            known = self.data.codes[rows].min() >= 0
            result[rows] = (
                self._labelled(rows) if known else self._shares(densities, classes, rows)[1]
            )

        self.workers.each(fill, self.pieces)
        return result
