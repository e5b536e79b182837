"""Sequences as work for the block driver: short ones in groups, and long ones in segments."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayescore._core.arrays import Indices, Lookup, Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore._native import chain
from bayescore.distributions._family import Deferred

Evidence = Matrix | Lookup | Deferred

#: Gives the log likelihood of each state for a slice of rows, and may write them in the room
#: that it is lent. It may be asked twice for one slice.
Emissions = Callable[[slice, Matrix], Evidence]

#: The same for emissions that need no room, and whose statistics a native pass can add up.
Deferring = Callable[[slice], Lookup | Deferred]

# In rows × states. A group's arrays stay in cache; a segment's take at most 16 MB each.
_GROUP_CELLS = 2**17
_SEGMENT_CELLS = 2**21
_FIRST_MARGIN, _SPAN_ROWS_A_STATE = 128, 2048

# Small sweeps, of up to 6 MB, outlast their call for the next one.
_SPARE: deque[chain.Sweep] = deque(maxlen=2)


class ImpossibleSequenceError(ValueError):
    """No path of states can produce the data."""


def exact_sum(terms: list[float]) -> float:
    try:
        return math.fsum(terms)
    except OverflowError:
        return sum(terms)


def unpacked(evidence: Evidence) -> tuple[Matrix, Indices | None, Matrix | None]:
    """The table, the index and the Gaussians that a ``Sweep`` takes."""
    if isinstance(evidence, Deferred):
        return evidence.values, None, evidence.quadratic.lanes
    return (*evidence, None) if isinstance(evidence, Lookup) else (evidence, None, None)


def sequence_ends(lengths: ArrayLike | None, n_rows: int) -> Indices:
    """Where each sequence stops, from their lengths. None is one sequence."""
    if lengths is None and n_rows:
        return np.array([n_rows], np.intp)
    array = np.asarray([n_rows] if lengths is None else lengths)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"lengths must be a list of integers, one a sequence; got {lengths!r}.")
    if len(bad := np.flatnonzero(~((array >= 1) & (array <= n_rows) & (array == array.round())))):
        raise ValueError(
            f"lengths must be whole numbers from 1 to the {n_rows} rows; "
            f"got {array[bad[0]]} at position {bad[0]}."
        )
    ends = array.cumsum(dtype=np.intp)
    if (total := ends[-1] if len(ends) else 0) != n_rows:
        raise ValueError(f"lengths add up to {total}, but there are {n_rows} rows.")
    return ends


class Sequences:
    """Rows cut between sequences into groups, and each thread's room to work on them.

    ``width`` is how many values are read for a row. Wide rows come fewer at a time.
    """

    def __init__(self, ends: Indices, n_states: int, width: int = 1) -> None:
        self.ends, self.n_states = ends, n_states
        self.starts = np.concatenate([[0], ends[:-1]])
        self.n_rows = int(ends[-1])
        self.longest = int((ends - self.starts).max())
        self._width, cells = width, max(n_states, width // 8)
        self._size = size = max(_GROUP_CELLS // cells, 1)
        # The second limit returns to Python, and so to Ctrl-C, several times a second.
        self._whole = max(min(_SEGMENT_CELLS // cells, 2**28 // n_states**2), 1)
        self._piece = min(size // 4 + 1, self._whole)
        self._span = max(2 * size, _SPAN_ROWS_A_STATE * n_states)
        #: Whether a sweep may hold any one of the sequences.
        self.all_fit = self.longest <= self._whole
        self._rooms = threading.local()

    def __reduce__(self) -> tuple[type, tuple]:
        return Sequences, (self.ends, self.n_states, self._width)

    @cached_property
    def groups(self) -> list[slice]:
        ends, size, stops = self.ends, self._size, [self.n_rows]
        if self.n_rows >= size:
            long = ends - self.starts >= size
            closes = long[:-1] | long[1:] | (ends[1:] // size > ends[:-1] // size)
            stops = ends[:-1][closes].tolist() + stops
        return list(map(slice, [0, *stops[:-1]], stops))

    @cached_property
    def any_long(self) -> bool:
        return any(map(self._long, self.groups))

    @cached_property
    def batches(self) -> list[slice]:
        """Whole sequences for one native call each. Threads share a power of two most evenly."""
        count = 1 << ((self.n_rows - 1) // (2 * self._size)).bit_length()
        marks = [self.n_rows * (k + 1) // count for k in range(count)]
        stops = sorted(set(self.ends[self.ends.searchsorted(marks)].tolist()))
        return list(map(slice, [0, *stops[:-1]], stops))

    def run_batch(
        self, method: Callable, tables: chain.Chain, deferring: Deferring, rows: slice, option: Any
    ) -> tuple:
        """``Sweep.gather`` or ``Sweep.decode``, less the row at which it failed."""
        sweep, ends = self.sweep(self.longest), self.within(self.ends, rows, 1) + 1
        value, failed, *rest = method(sweep, tables, *unpacked(deferring(rows)), ends, option)
        if failed >= 0:
            raise self.impossible(rows.start + failed)
        return value, *rest

    @cached_property
    def spans(self) -> list[slice]:
        """The groups, with each that is too long to hold cut evenly."""
        spans = []
        for rows in self.groups:
            length = rows.stop - rows.start
            count = math.ceil(length / self._span) if self._long(rows) else 1
            spans += blocks(rows.stop, math.ceil(length / count), rows.start)
        return spans

    def margins(self) -> Iterator[int]:
        """Ever more rows to read beside a cut, while a pass from each state is still cheap."""
        size = _FIRST_MARGIN
        while size <= min(self._span // (2 * self.n_states), self._whole):
            yield size
            size *= 4

    def is_cut(self, row: int) -> bool:
        """Whether a sequence has rows on both sides of the boundary before this row."""
        return row > 0 and self.ends[self.ends.searchsorted(row)] != row

    def _long(self, rows: slice) -> bool:
        return bool(rows.stop - rows.start > self._whole)

    def segments(self, rows: slice) -> list[slice]:
        """A group too long to hold is run twice anyway, so its pieces may as well fit in cache."""
        return blocks(rows.stop, self._piece, rows.start) if self._long(rows) else [rows]

    def sweep(self, n_rows: int) -> chain.Sweep:
        """Kept from group to group, as fresh pages would cost as much as the passes."""
        room = self._rooms
        if hasattr(room, "sweep") and len(room.sweep.spare) >= n_rows:
            return room.sweep
        sweep = None
        with suppress(IndexError):
            sweep = _SPARE.pop()
        if sweep is None or sweep.spare.shape[1] != self.n_states or len(sweep.spare) < n_rows:
            capacity = min(max(n_rows + n_rows // 4, 6 * self._piece), self._whole, self.n_rows)
            if self.any_long and n_rows <= self._span <= self._whole:
                capacity = self._span  # or a margin would take one room, and its span another
            sweep = chain.Sweep(self.n_states, capacity)
        if sweep.spare.size <= 2 * _GROUP_CELLS:
            weakref.finalize(self, _SPARE.append, sweep)
        room.sweep = sweep
        return sweep

    def within(self, marks: Indices, rows: slice, offset: int = 0) -> Indices:
        """The starts, or the ends less an ``offset`` of 1, in ``rows``, counted from its start."""
        first = rows.start + offset
        if rows.stop - rows.start == self.n_rows:  # small fits ask thousands of times
            return marks - first
        return marks[marks.searchsorted(first) : marks.searchsorted(rows.stop + offset)] - first

    def last_rows(self, rows: slice) -> NDArray[np.uint8]:
        flags = np.zeros(rows.stop - rows.start, np.uint8)
        flags[self.within(self.ends, rows, 1)] = 1
        return flags

    def impossible(self, row: int) -> ImpossibleSequenceError:
        sequence = int(self.ends.searchsorted(row, side="right"))
        step = row - self.starts[sequence]
        where = f" (index {step} of sequence {sequence})" if len(self.ends) > 1 else ""
        return ImpossibleSequenceError(
            f"The data have probability zero at index {row}{where}: no state that can be "
            "reached there can produce it. Check the zeros among the probabilities."
        )


class Run:
    """The forward pass over one group of rows, a segment at a time.

    Only one segment's results are held. A backward pass gets the earlier ones again from the
    carries that were saved between them, so memory does not grow as rows × states.
    Given a ``carry``, the rows begin in the middle of a sequence. If ``ongoing``, the last row does
    not end it, and the last carry leads on.
    """

    def __init__(
        self,
        tables: chain.Chain,
        emissions: Emissions,
        sequences: Sequences,
        rows: slice,
        *,
        best: bool = False,
        carry: Matrix | None = None,
        ongoing: bool = False,
        pool: Workers | None = None,
    ) -> None:
        self._tables, self._emissions, self._sequences = tables, emissions, sequences
        self._best, self._pool = best, pool or Workers()
        self._segments = sequences.segments(rows)
        self._shares: list[float] = []
        self._ongoing = ongoing
        self.carries = [tables.first_carry() if carry is None else carry]
        self.sweep = sequences.sweep(self._segments[0].stop - rows.start)

    def room(self, segment: slice) -> Matrix:
        """A matrix of rows × states, which is free while the segment is yielded."""
        return self.sweep.spare[: segment.stop - segment.start]

    def _advance(self, segment: slice, carry: Matrix) -> float:
        table, index, gaussians = unpacked(self._emissions(segment, self.room(segment)))
        last = self._sequences.last_rows(segment)
        if self._ongoing:
            last[-1] = 0
        share, failed = self.sweep.forward(
            self._tables, table, index, last, carry, self._best, gaussians
        )
        if failed >= 0:
            raise self._sequences.impossible(segment.start + failed)
        return share

    def forward(self) -> Iterator[slice]:
        """Yield each segment while the sweep holds its results."""
        for segment in self._pool.while_wanted(self._segments):
            self.carries.append(self.carries[-1].copy())
            self._shares.append(self._advance(segment, self.carries[-1]))
            yield segment

    def backward(self) -> Iterator[slice]:
        """Run forward, and then yield the segments in that way from last to first."""
        *earlier, final = self.forward()
        yield final
        for segment, carry in self._pool.while_wanted(
            zip(earlier[::-1], self.carries[-3::-1], strict=True)
        ):
            self._advance(segment, carry)
            yield segment

    def smoothed(
        self, beyond: Callable[[], Vector | None] = lambda: None, out: Matrix | None = None
    ) -> Iterator[tuple[slice, Matrix, Vector, Matrix]]:
        """Yield each segment from the last, its probabilities, and its start and transition counts.

        After the forward pass, ``beyond`` gives the next row's probabilities, if it is in the same
        sequence.
        """
        sequences, later = self._sequences, None
        for segment in self.backward():
            if later is None and (later := beyond()) is None:
                later = np.zeros(sequences.n_states)
            weights = self.sweep.spent() if out is None else out[segment]
            counts = self.sweep.smooth(later, weights)
            later = weights[0].copy()
            starts = weights.take(sequences.within(sequences.starts, segment), axis=0)
            yield segment, weights, np.add.reduce(starts), counts

    @property
    def log_probability(self) -> float:
        return exact_sum(self._shares)
