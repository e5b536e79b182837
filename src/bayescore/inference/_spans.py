"""A fit's passes over a chain, which a cluster can share out and a checkpoint can keep.

A long sequence is cut into spans that need nothing of each other. Filter a margin of rows once from
each state. The true filter is a mixture of those, so if they all end alike, it ends so too,
whatever came before. The margin's likelihoods from each state are then, up to a factor, the
backward message at its start. This is checked at every cut, to rounding. Where the chain remembers
more than the widest margin, as across a long gap, a second pass takes those spans together.
"""

import math
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Lookup, Matrix, Vector
from bayescore._core.checkpoint import checkpointing, kind_of
from bayescore._core.workers import Workers
from bayescore._native import chain as native
from bayescore.distributions._family import Deferred, Immutable
from bayescore.inference._passes import Expectations, merger
from bayescore.inference._sequences import (
    Deferring,
    Evidence,
    ImpossibleSequenceError,
    Run,
    Sequences,
    exact_sum,
)

_SUNK = 1e-60  # below which a carry has a probability as its logarithm
_ALIKE = 1e-12  # in logs, so that the least probable state is as exact as the rest
_DEEPEST = -1e5  # a log likelihood below this has lost the digits that tell states apart
_SIGNED_ROWS = 1024

Statistics = Callable[[Any, Matrix], Any]
_Cut = tuple[Matrix | None, Vector | None]


class Tally(NamedTuple):
    """A log probability, what rounding left out of it, any expectations, and the rows left over."""

    log_probability: float = 0.0
    remainder: float = 0.0
    expectations: Any = None
    left: tuple[tuple[int, int], ...] = ()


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
        evaluate: Callable[[Any, Matrix], Evidence],
        over: object,
        pool: Workers,
    ) -> None:
        self._start, self._matrix, self._sequences = start, matrix, sequences
        self._read, self._evaluate, self._over, self._pool = read, evaluate, over, pool

    @cached_property
    def _tables(self) -> native.Chain:
        return native.Chain(self._start, self._matrix)

    @cached_property
    def _cut(self) -> Callable[[int, bool], _Cut | None]:
        """Neighbouring spans ask about the same cut."""
        return lru_cache(16)(partial(Spans._settle, weakref.proxy(self)))

    def _may_forget(self) -> bool:
        """Whether in the end every state leads to the same states."""
        reach = self._matrix > 0
        for _ in range(2 * len(reach).bit_length()):
            if (reach == reach[0]).all():
                return True
            reach = reach.astype(float) @ reach > 0
        return False

    def _logs(self, rows: slice) -> Matrix | Lookup:
        room = np.empty((rows.stop - rows.start, len(self._start)))
        evidence = self._evaluate(self._read(rows), room)
        return evidence.written(room) if isinstance(evidence, Deferred) else evidence

    def _margin(self, rows: slice) -> _Margin | None:
        """None unless the filter forgets over these rows where it began."""
        n, size = len(self._start), rows.stop - rows.start
        evidence = self._logs(rows)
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
        if logs.max() > _DEEPEST and (ends.max(axis=0) <= ends.min(axis=0) + _ALIKE).all():
            return _Margin(logs, carries[0])
        return None

    def _beside(self, row: int, *, after: bool) -> _Margin | None:
        for size in self._sequences.margins():
            start, stop = (row, row + size) if after else (row - size, row)
            if found := self._margin(slice(max(start, 0), min(stop, self._sequences.n_rows))):
                return found
        return None

    def _settle(self, row: int, smooths: bool) -> _Cut | None:
        """The carry into this row and the backward message at it, or None if they are unsettled.

        The spans on both sides ask, so that both are left over or neither.
        """
        if not self._sequences.is_cut(row):
            return None, None
        if not (before := self._beside(row, after=False)):
            return None
        if not smooths:
            return before.carry, None
        return (before.carry, after.logs) if (after := self._beside(row, after=True)) else None

    def _tally(self, rows: slice, statistics: Statistics | None, both: Callable) -> Tally:
        sequences, smooths, held = self._sequences, statistics is not None, None
        carry = after = None
        if sequences.any_long:
            if not (
                (head := self._cut(rows.start, smooths)) and (tail := self._cut(rows.stop, smooths))
            ):
                return Tally(left=((rows.start, rows.stop),))
            carry, after = None if head[0] is None else head[0].copy(), tail[1]  # a run changes it

        def emissions(segment: slice, room: Matrix) -> Evidence:
            nonlocal held
            held = self._read(segment)  # the statistics are of the segment that was read last
            return self._evaluate(held, room)

        def later() -> Vector | None:
            if after is None:
                return None
            logs = _log_prediction(run.carries[-1], sequences.n_states) + after
            if logs.max() == -np.inf:
                raise sequences.impossible(rows.stop)
            return (weights := np.exp(logs - logs.max())) / weights.sum()

        def segments(statistics: Statistics) -> Iterator[Expectations]:
            for _, weights, starts, counts in run.smoothed(later):
                yield Expectations(starts, counts, statistics(held, weights))

        run = Run(self._tables, emissions, sequences, rows, carry=carry, pool=self._pool)
        found = reduce(both, segments(statistics)) if statistics else list(run.forward())
        return Tally(run.log_probability, 0.0, found if statistics else None)

    def _signature(self) -> tuple:
        """What tells a checkpoint one set of parameters from another, for less than a span."""
        logs = self._logs(slice(0, min(self._sequences.n_rows, _SIGNED_ROWS)))
        return self._start, self._matrix, logs

    def _merge(self, both: Callable, first: Tally, second: Tally) -> Tally:
        total = exact_sum(terms := [*first[:2], *second[:2]])
        remainder = exact_sum([*terms, -total]) if math.isfinite(total) else 0.0
        found = [part for part in (first.expectations, second.expectations) if part is not None]
        left = *first.left, *second.left
        return Tally(total, remainder, reduce(both, found) if found else None, left)

    def _joined(self, left: tuple[tuple[int, int], ...]) -> list[slice]:
        """Those spans, with no cut between neighbours."""
        joined: list[slice] = []
        for start, stop in left:
            follows = joined and joined[-1].stop == start and self._sequences.is_cut(start)
            joined.append(slice(joined.pop().start if follows else start, stop))
        return joined

    def _scan(
        self, merge: Callable, kind: Any, part: Callable[[slice], Tally], items: list[slice]
    ) -> Tally:
        """``kind`` tells a checkpoint which statistics are gathered."""
        inputs = (self._signature(), kind) if checkpointing() else None
        # Sequences differ widely in length, and their results are small.
        return self._pool.scan(part, merge, items, over=self._over, inputs=inputs, backlog=64)

    def _total(self, statistics: Statistics | None, both: Callable) -> Tally:
        def tally(rows: slice) -> Tally:
            return self._tally(rows, statistics, both)

        def attempt(rows: slice) -> Tally:
            try:
                return tally(rows)
            except ImpossibleSequenceError:
                return Tally(left=((rows.start, rows.stop),))  # its first such row is found later

        sequences, merge = self._sequences, partial(self._merge, both)
        scan = partial(self._scan, merge, statistics and kind_of(statistics))
        if sequences.any_long and self._may_forget():
            total = scan(attempt, sequences.spans)
            if total.left:
                total = merge(total._replace(left=()), scan(tally, self._joined(total.left)))
            if not total.left:  # or else two machines' rounding disagreed about a cut
                return total
        return scan(tally, sequences.groups)

    def sums(self, deferring: Deferring, smooths: bool) -> tuple[float, Expectations]:
        """The log likelihood and, if it ``smooths``, expectations with the native pass's own sums.

        Every sequence must fit a sweep. Python then does next to nothing, so threads seldom wait.
        """
        sequences = self._sequences

        def tally(rows: slice) -> Tally:
            method = native.Sweep.gather
            value, found = sequences.run_batch(method, self._tables, deferring, rows, smooths)
            return Tally(value, 0.0, found and Expectations(*found))

        total = self._scan(partial(self._merge, merger(add)), smooths, tally, sequences.batches)
        return total.log_probability, total.expectations

    def log_likelihood(self) -> float:
        return self._total(None, lambda *_: None).log_probability

    def expectations(
        self, statistics: Statistics, merge: Callable[[Any, Any], Any]
    ) -> tuple[float, Expectations]:
        """Smooth, and lend what was read of each segment, with its weights, to ``statistics``."""
        total = self._total(statistics, merger(merge))
        return total.log_probability, total.expectations
