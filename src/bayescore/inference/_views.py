"""Stored rows seen another way, and the passes that check rows wherever they are."""

from collections.abc import Callable
from functools import reduce
from typing import Any, TypeVar

import numpy as np

from bayescore._core.arrays import Indices
from bayescore._core.inputs import as_table
from bayescore._core.stored import Stored, as_stored
from bayescore._core.workers import Workers, stints

Result = TypeVar("Result")

#: Rows in memory or not. Code that takes them reads a slice, or some row numbers, at a time.
AnyRows = np.ndarray | Stored


class Reshaped(Stored):
    """The same rows in another shape or type."""

    def __init__(self, source: Stored, shape: tuple[int, ...], dtype: type | None = None) -> None:
        self.source, self.shape, self.dtype = source, shape, np.dtype(dtype or source.dtype)

    def _converted(self, rows: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(rows, self.dtype).reshape(len(rows), *self.shape[1:])

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._converted(self.source[start:stop])

    def _gather(self, rows: Indices) -> np.ndarray:
        return self._converted(self.source[rows])


class Kept(Stored):
    """Some rows of ``source``, or without one their numbers.

    ``marks`` says which rows of a slice are kept. ``before`` counts those before each multiple of
    ``step``, which is all that is held: the marks are found again at each read.
    """

    def __init__(
        self,
        source: AnyRows | None,
        marks: Callable[[slice], np.ndarray],
        before: Indices,
        step: int,
    ) -> None:
        self.source, self._marks, self._before, self._step = source, marks, before, step
        self.shape = (int(before[-1]), *(() if source is None else source.shape[1:]))
        self.dtype = np.dtype(np.intp if source is None else source.dtype)

    def of(self, source: AnyRows) -> "Kept":
        """The same rows of another source."""
        return Kept(source, self._marks, self._before, self._step)

    def _runs(self, start: int, stop: int) -> tuple[int, int]:
        first = int(self._before.searchsorted(start, "right")) - 1
        return first, int(self._before.searchsorted(stop))

    def underlying(self, rows: slice) -> slice:
        """The rows of the source that are read for these, which a cluster must bring to hand."""
        first, last = self._runs(rows.start, rows.stop)
        return slice(first * self._step, last * self._step)

    def _read(self, start: int, stop: int) -> np.ndarray:
        (first, last), parts = self._runs(start, stop), []
        for run in range(first, last, 16):
            rows = slice(run * self._step, min(run + 16, last) * self._step)
            kept = np.flatnonzero(self._marks(rows))
            parts.append(kept + rows.start if self.source is None else self.source[rows][kept])
        skip = start - self._before[first]
        return np.concatenate(parts)[skip : skip + stop - start]


def stored_numbers(name: str, values: Any) -> Stored | None:
    """As ``as_stored``, but rows of text are refused."""
    if (stored := as_stored(values)) is not None and stored.dtype.kind not in "biuf":
        raise ValueError(
            f"{name} must hold real numbers: its type is {stored.dtype}. For the categories of a "
            "table's column, use table.codes(name)."
        )
    return stored


def as_matrix(table: Any, name: str) -> AnyRows:
    """As ``as_table``, but stored rows stay where they are."""
    if (stored := stored_numbers(name, table)) is None or not stored.size:
        return as_table(table if stored is None else np.empty(stored.shape), name)
    return stored if stored.ndim == 2 else Reshaped(stored, (len(stored), 1))


def survey(
    rows: Any,
    statistics: Callable[[slice], Result],
    merge: Callable[[Result, Result], Result],
    pieces: list[slice],
) -> Result:
    """A pass that only looks. In memory it costs less than to spread it or to keep its result."""
    if isinstance(rows, Stored):
        return Workers().scan(statistics, merge, pieces, over=rows)
    if len(pieces) == 1:
        return statistics(pieces[0])
    # Merged as a scan would merge them, for the same bits.
    return reduce(merge, (reduce(merge, map(statistics, run)) for run in stints(pieces)))
