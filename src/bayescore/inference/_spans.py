"""A fit's passes over a chain, which a cluster can share out and a checkpoint can keep.

A long sequence is cut into spans that need nothing of each other. Filter a margin of rows once from
each state. The true filter is a mixture of those, so if they all end alike, it ends so too,
whatever came before. The margin's likelihoods from each state are then, up to a factor, the
backward message at its start. This is checked at every cut, to rounding. If the chain remembers
more than the widest margin, as a left-to-right one does, the pass takes each sequence in order.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Lookup, Matrix, Vector
from bayescore._core.checkpoint import checkpointing, kind_of
from bayescore._core.workers import Workers
from bayescore._native import chain as native
from bayescore.distributions._family import Immutable
from bayescore.inference._passes import Expectations, merger
from bayescore.inference._sequences import ImpossibleSequenceError, Run, Sequences, exact_sum

_SUNK = 1e-60  # below which a carry has a probability as its logarithm
_ALIKE = 1e-12  # in logs, so that the least probable state is as exact as the rest
_SIGNED_ROWS = 1024

Statistics = Callable[[Any, Matrix], Any]


class Tally(NamedTuple):
    """A log probability, what rounding left out of it, and any expectations."""

    log_probability: float
    remainder: float
    expectations: Any


class _Margin(NamedTuple):
    """Some rows' log likelihood from each state, up to a constant, and the carry after them."""

    logs: Vector
    carry: Matrix


def _log_prediction(carries: Matrix, n_states: int) -> Matrix:
    plain, logs = carries[..., 0, :n_states], carries[..., 1, :n_states]
    return np.where(plain < _SUNK, logs, np.log(np.maximum(plain, _SUNK)))


class Spans(Immutable):
    """A chain whose ``evaluate`` gives the log likelihoods of what ``read`` gives for some rows.

    Both must pickle. ``over`` is the rows, as ``Workers.scan`` takes them.
    """

    def __init__(
        self,
        start: Vector,
        matrix: Matrix,
        sequences: Sequences,
        read: Callable[[slice], Any],
        evaluate: Callable[[Any, Matrix], Matrix | Lookup],
        over: object,
        pool: Workers,
    ) -> None:
        self._start, self._matrix, self._sequences = start, matrix, sequences
        self._read, self._evaluate, self._over, self._pool = read, evaluate, over, pool

    @cached_property
    def _tables(self) -> native.Chain:
        return native.Chain(self._start, self._matrix)

    def _may_forget(self) -> bool:
        """Whether in the end every state leads to the same states."""
        reach = self._matrix > 0
        for _ in range(2 * len(reach).bit_length()):
            if (reach == reach[0]).all():
                return True
            reach = reach.astype(float) @ reach > 0
        return False

    def _margin(self, rows: slice) -> _Margin | None:
        """None unless the filter forgets over these rows where it began."""
        n, size = len(self._start), rows.stop - rows.start
        evidence = self._evaluate(self._read(rows), np.empty((size, n)))
        table, index = evidence if isinstance(evidence, Lookup) else (evidence, None)
        # An outlier's huge log would take the digits in which the states' likelihoods differ.
        table = table - table.max(axis=1, keepdims=True, initial=-np.finfo(float).max)
        sweep, last = self._sequences.sweep(size), self._sequences.last_rows(rows)
        carries, logs = np.tile(self._tables.first_carry(), (n, 1, 1)), np.empty(n)
        carries[:, 0, :n], carries[:, 1, :n] = np.eye(n), np.where(np.eye(n), 0.0, -np.inf)
        for state, carry in enumerate(carries):
            share, failed = sweep.forward(self._tables, table, index, last, carry, False)
            logs[state] = share if failed < 0 else -np.inf
        ends = _log_prediction(carries := carries[logs > -np.inf], n)
        if len(ends) and (ends.max(axis=0) <= ends.min(axis=0) + _ALIKE).all():
            return _Margin(logs, carries[0])
        return None

    def _beside(self, row: int, *, after: bool) -> _Margin | None:
        for size in self._sequences.margins():
            start, stop = (row, row + size) if after else (row - size, row)
            if found := self._margin(slice(max(start, 0), min(stop, self._sequences.n_rows))):
                return found
        return None

    def _tally(self, rows: slice, statistics: Statistics | None, both: Callable) -> Tally | None:
        """None if a cut's margins do not settle what lies beyond it."""
        sequences, before, after, held = self._sequences, None, None, None
        if sequences.is_cut(rows.start) and not (before := self._beside(rows.start, after=False)):
            return None
        wanted = statistics and sequences.is_cut(rows.stop)
        if wanted and not (after := self._beside(rows.stop, after=True)):
            return None

        def emissions(segment: slice, room: Matrix) -> Matrix | Lookup:
            nonlocal held
            held = self._read(segment)  # the statistics are of the segment that was read last
            return self._evaluate(held, room)

        def later() -> Vector | None:
            if after is None:
                return None
            logs = _log_prediction(run.carries[-1], sequences.n_states) + after.logs
            if logs.max() == -np.inf:
                raise sequences.impossible(rows.stop)
            return (weights := np.exp(logs - logs.max())) / weights.sum()

        def segments(statistics: Statistics) -> Iterator[Expectations]:
            for _, weights, starts, counts in run.smoothed(later):
                yield Expectations(starts, counts, statistics(held, weights))

        carry = before.carry if before else None
        run = Run(self._tables, emissions, sequences, rows, carry=carry, pool=self._pool)
        found = reduce(both, segments(statistics)) if statistics else list(run.forward())
        return Tally(run.log_probability, 0.0, found if statistics else None)

    def _signature(self) -> tuple:
        """What tells a checkpoint one set of parameters from another, for less than a span."""
        size = min(self._sequences.n_rows, _SIGNED_ROWS)
        logs = self._evaluate(self._read(slice(0, size)), np.empty((size, len(self._start))))
        return self._start, self._matrix, logs

    def _total(self, statistics: Statistics | None, both: Callable) -> Tally:
        def whole(rows: slice) -> Tally | None:
            return self._tally(rows, statistics, both)

        def cut(rows: slice) -> Tally | None:
            try:
                return whole(rows)
            except ImpossibleSequenceError:
                return None  # the pass in order finds the first such row

        def merge(first: Tally | None, second: Tally | None) -> Tally | None:
            if first is None or second is None:
                return None
            total = exact_sum(terms := [*first[:2], *second[:2]])
            left = exact_sum([*terms, -total]) if math.isfinite(total) else 0.0
            return Tally(total, left, both(first[2], second[2]))

        def scan(part: Callable[[slice], Tally | None], items: list[slice]) -> Tally | None:
            # Sequences differ widely in length, and their results are small.
            return self._pool.scan(part, merge, items, over=self._over, inputs=inputs, backlog=64)

        inputs = (
            (self._signature(), statistics and kind_of(statistics)) if checkpointing() else None
        )
        groups, spans = self._sequences.groups, self._sequences.spans
        total = scan(cut, spans) if len(spans) > len(groups) and self._may_forget() else None
        total = total or scan(whole, groups)
        assert total is not None
        return total

    def log_likelihood(self) -> float:
        return self._total(None, lambda *_: None).log_probability

    def expectations(
        self, statistics: Statistics, merge: Callable[[Any, Any], Any]
    ) -> tuple[float, Expectations]:
        """Smooth, and lend what was read of each segment, with its weights, to ``statistics``."""
        total = self._total(statistics, merger(merge))
        return total.log_probability, total.expectations
