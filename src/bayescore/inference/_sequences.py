"""Sequences as work for the block driver: short ones in groups, and long ones in segments."""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.workers import blocks
from bayescore._native import chain

#: Gives the log likelihood of each state for a slice of rows. It may be asked twice for one.
Emissions = Callable[[slice], Matrix]

# In rows × states. A group's arrays stay in cache; a segment's take at most 32 MB.
_GROUP_CELLS = 2**16
_SEGMENT_CELLS = 2**21


class ImpossibleSequenceError(ValueError):
    """No path of states can produce the data."""


def exact_sum(terms: list[float]) -> float:
    try:
        return math.fsum(terms)
    except OverflowError:
        return sum(terms)


def sequence_ends(lengths: ArrayLike | None, n_rows: int) -> Indices:
    """Where each sequence stops, from their lengths. None is one sequence."""
    array = np.asarray([n_rows] if lengths is None else lengths)
    if array.ndim != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"lengths must be a list of integers, one a sequence; got {lengths!r}.")
    if len(bad := np.flatnonzero(~((array >= 1) & (array <= n_rows) & (array == array.round())))):
        raise ValueError(
            f"lengths must be whole numbers from 1 to the {n_rows} rows; "
            f"got {array[bad[0]]} at position {bad[0]}."
        )
    ends = np.cumsum(array, dtype=np.intp)
    if (total := ends[-1] if len(ends) else 0) != n_rows:
        raise ValueError(f"lengths add up to {total}, but there are {n_rows} rows.")
    return ends


def groups(ends: Indices, n_states: int) -> list[slice]:
    """Cut the rows between sequences. A long sequence is a group of its own."""
    size = max(_GROUP_CELLS // n_states, 1)
    lengths = np.diff(ends, prepend=0)
    long = lengths >= size
    closes = long | np.append(long[1:] | (np.diff(ends // size) > 0), True)
    stops = ends[closes].tolist()
    return list(map(slice, [0, *stops[:-1]], stops))


class Run:
    """The forward pass over one group of rows, a segment at a time.

    Only one segment's results are held. A backward pass gets the earlier ones again from the
    carries that were saved between them, so memory does not grow as rows × states.
    """

    def __init__(
        self,
        tables: chain.Chain,
        n_states: int,
        emissions: Emissions,
        ends: Indices,
        rows: slice,
        *,
        best: bool = False,
    ) -> None:
        self._emissions, self._ends, self._best = emissions, ends, best
        # The second limit returns to Python, and so to Ctrl-C, several times a second.
        size = max(min(_SEGMENT_CELLS // n_states, 2**28 // n_states**2), 1)
        self._segments = blocks(rows.stop, size, rows.start)
        self._carries = [tables.first_carry()]
        self._shares: list[float] = []
        self.sweep = chain.Sweep(tables, min(size, rows.stop - rows.start))

    def _advance(self, segment: slice, carry: Matrix) -> float:
        first, stop = np.searchsorted(self._ends, [segment.start, segment.stop], side="right")
        last = np.zeros(segment.stop - segment.start, np.uint8)
        last[self._ends[first:stop] - 1 - segment.start] = 1
        share, failed = self.sweep.forward(self._emissions(segment), last, carry, self._best)
        if failed >= 0:
            row = segment.start + failed
            sequence = int(np.searchsorted(self._ends, row, side="right"))
            step = row - (self._ends[sequence - 1] if sequence else 0)
            where = f" (index {step} of sequence {sequence})" if len(self._ends) > 1 else ""
            raise ImpossibleSequenceError(
                f"The data have probability zero at index {row}{where}: no state that can be "
                "reached there can produce it. Check the zeros among the probabilities."
            )
        return share

    def forward(self) -> Iterator[slice]:
        """Yield each segment while the sweep holds its results."""
        for segment in self._segments:
            self._carries.append(self._carries[-1].copy())
            self._shares.append(self._advance(segment, self._carries[-1]))
            yield segment

    def backward(self) -> Iterator[slice]:
        """Run forward, and then yield the segments in that way from last to first."""
        *earlier, final = self.forward()
        yield final
        for segment, carry in zip(earlier[::-1], self._carries[-3::-1], strict=True):
            self._advance(segment, carry)
            yield segment

    @property
    def log_probability(self) -> float:
        return exact_sum(self._shares)
