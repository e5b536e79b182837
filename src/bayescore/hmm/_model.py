"""One set of parameters of an HMM, and the same bound to data for the EM loop."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayescore._core.arrays import Indices, Lookup, Matrix, Vector
from bayescore._core.workers import Workers
from bayescore._native import chain as native
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Block, Family
from bayescore.hmm._data import Data
from bayescore.inference._passes import Expectations, Passes
from bayescore.inference._sequences import Deferring, Emissions, Evidence
from bayescore.inference._spans import Spans

PROBABILITIES = ("startprob", "transmat", "emissionprob", "weights")


@dataclass(frozen=True)
class Model:
    start: Probabilities
    transitions: Probabilities
    family: Family

    def parameters(self) -> dict[str, Matrix]:
        chain = {"startprob": self.start.values, "transmat": self.transitions.values}
        return chain | self.family.parameters()

    def posterior_std(self) -> dict[str, Matrix]:
        chain = {"startprob": self.start.std(), "transmat": self.transitions.std()}
        return chain | self.family.posterior_std()

    def penalty(self) -> float:
        return float(self.start.penalty() + self.transitions.penalty() + self.family.penalty())

    def n_free(self) -> int:
        return self.start.n_free() + self.transitions.n_free() + self.family.n_free()

    def drawn(self, counts: Expectations, generator: np.random.Generator) -> "Model":
        """Parameters from their posterior, given what was counted along a path."""
        return Model(
            self.start.drawn(counts.start_counts, generator),
            self.transitions.drawn(counts.transition_counts, generator),
            self.family.drawn(counts.statistics, generator),
        )

    def _evaluate(self, rows: tuple[Block, np.ndarray | None], room: Matrix) -> Evidence:
        block, known = rows
        if known is None and self.family.defers:
            return self.family.deferred(block)
        table = self.family.log_density(block, room)
        if known is None:
            return table
        if isinstance(table, Lookup):
            table = table.table.take(table.picks, axis=0, out=room)
        labelled = np.flatnonzero(known >= 0)
        cells = labelled, known[labelled]
        kept = table[cells]
        table[labelled] = -np.inf
        table[cells] = kept
        return table

    def emissions(self, data: Data) -> Emissions:
        return lambda rows, room: self._evaluate(data.read(rows), room)

    def deferring(self, data: Data) -> Deferring | None:
        """The emissions, if one native call can take a batch of sequences from rows to results."""
        if self.family.defers and data.known is None and data.sequences.all_fit:
            return lambda rows: self.family.deferred(data.block(rows))
        return None

    def log_likelihood(self, data: Data, pool: Workers) -> float:
        spans, deferring = self.spans(data, pool), self.deferring(data)
        return spans.sums(deferring, False)[0] if deferring else spans.log_likelihood()

    def passes(self, data: Data, pool: Workers) -> Passes:
        """For answers with a value for each row."""
        chain = self.start.effective(), self.transitions.effective()
        return Passes(*chain, self.emissions(data), data.sequences, pool, self.deferring(data))

    def spans(self, data: Data, pool: Workers) -> Spans:
        """For totals."""
        return Spans(
            self.start.effective(),
            self.transitions.effective(),
            data.sequences,
            data.read,
            self._evaluate,
            data.values,
            pool,
        )

    def walk(self, first: Vector, last: np.ndarray, generator: np.random.Generator) -> Indices:
        """Simulate states. A sequence starts from ``first`` and ends at a row marked ``last``."""
        states = np.empty(len(last), np.intp)
        sums = np.cumsum(np.vstack([self.transitions.values, first]), axis=1)
        native.walk(sums, generator.random(len(last)), last, states)
        return states

    def long_run(self) -> Vector:
        """The limit of the average state probabilities, from the start probabilities."""
        # Waiting half the time removes cycles. Squaring subtracts nothing, so the rarest
        # transitions keep their digits, and 2^1100 steps outlast any that a float can hold.
        power = (self.transitions.values + np.eye(len(self.start.values))) / 2
        for _ in range(1100):
            before, power = power, power @ power
            power /= power.sum(axis=1, keepdims=True)
            if np.allclose(power, before, rtol=1e-13, atol=0):
                break
        return self.start.values @ power


@dataclass(frozen=True)
class BaumWelch:
    model: Model
    data: Data
    pool: Workers

    def gather(self, family: Family | None = None) -> tuple[float, Expectations]:
        """The E step, with the log likelihood alone. Another ``family`` may take the statistics."""
        taker, spans = family or self.model.family, self.model.spans(self.data, self.pool)
        if family is None and (deferring := self.model.deferring(self.data)):
            value, found = spans.sums(deferring, True)
            if (statistics := taker.from_sums(found.statistics)) is not None:
                return value, found._replace(statistics=statistics)
        return spans.expectations(
            lambda rows, weights: taker.statistics(rows[0], weights), taker.merge
        )

    def expect(self) -> tuple[float, Expectations]:
        value, expectations = self.gather()
        return value + self.model.penalty(), expectations

    def objective(self) -> float:
        return self.model.log_likelihood(self.data, self.pool) + self.model.penalty()

    def updated(self, statistics: Expectations) -> Self:
        model = Model(
            self.model.start.updated(statistics.start_counts),
            self.model.transitions.updated(statistics.transition_counts),
            self.model.family.refined(
                statistics.statistics, lambda f: self.gather(f)[1].statistics
            ),
        )
        return replace(self, model=model)
