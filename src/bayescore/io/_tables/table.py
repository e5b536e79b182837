"""A table of numbers that stays on disk."""

import zlib
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayescore._core.stored import Mapped, Stored
from bayescore.io._tables.arrow import Cells
from bayescore.io._tables.options import as_texts
from bayescore.io._tables.schema import Schema, indicator_names, indicators
from bayescore.io._tables.scratch import Scratch, Shelf
from bayescore.io._tables.source import Batch, Names


class Places:
    """The file and line of every row, in a few bytes a batch."""

    def __init__(self) -> None:
        self._starts = [0]
        self._batches: list[tuple[str, int, bytes]] = []

    def add(self, batch: Batch) -> None:
        steps = np.diff(batch.numbers)
        packed = b"" if (steps == 1).all() else zlib.compress(steps.astype(np.uint32).tobytes(), 1)
        self._batches.append((batch.origin, int(batch.numbers[0]), packed))
        self._starts.append(self._starts[-1] + len(batch))

    def __len__(self) -> int:
        return self._starts[-1]

    def __call__(self, row: int) -> str:
        row = range(len(self))[row]
        index = bisect_right(self._starts, row) - 1
        origin, first, steps = self._batches[index]
        below = row - self._starts[index]
        if steps:
            below = int(np.frombuffer(zlib.decompress(steps), np.uint32)[:below].sum())
        return f"{origin} {first + below}"


@dataclass(eq=False, repr=False)
class Columns(Stored):
    """Columns of a table that are no plain view of its file."""

    _rows: Stored
    _positions: list[int]
    _names: list[str]
    _recodes: dict[int, np.ndarray]
    _vector: bool
    _spread: Schema  # Of the columns that become indicators.
    _drop_first: bool

    def __post_init__(self) -> None:
        self.columns = tuple(indicator_names(self._names, self._spread, self._drop_first))
        self.shape = (len(self._rows),) if self._vector else (len(self._rows), len(self.columns))
        self.dtype = np.dtype(np.float64)

    @property
    def _rows_a_read(self) -> int:
        return min(super()._rows_a_read, self._rows._rows_a_read)

    def _read(self, start: int, stop: int) -> np.ndarray:
        if stop - start <= (step := self._rows_a_read):
            return self._chosen(self._rows[start:stop])
        # A long read of one column must not hold all the others.
        out = np.empty((stop - start, *self.shape[1:]))
        for first in range(start, stop, step):
            out[first - start :][:step] = self._chosen(self._rows[first : min(first + step, stop)])
        return out

    def _pick(self, rows: np.ndarray) -> np.ndarray:
        return self._chosen(self._rows._pick(rows))

    def _chosen(self, rows: np.ndarray) -> np.ndarray:
        values = rows.take(self._positions, axis=1).astype(np.float64, copy=False)
        for i, position in enumerate(self._positions if self._recodes else ()):
            if (recode := self._recodes.get(position)) is not None:
                codes = np.nan_to_num(values[:, i], nan=len(recode)).astype(np.intp)
                values[:, i] = np.append(recode, np.nan)[codes]
        if self._spread:
            return indicators(values, self._names, self._spread, self._drop_first)
        return values[:, 0] if self._vector else values

    def __repr__(self) -> str:
        return f"<{len(self):,} stored rows of {', '.join(self.columns)}>"


class Labels(Stored):
    """A column of categories as text. If any is missing they are objects, with NaN there."""

    def __init__(self, codes: Stored, categories: Sequence[str], complete: bool) -> None:
        self._codes = codes
        self._texts = np.array(categories) if complete else np.array([*categories, np.nan], object)
        self.shape, self.dtype, self.columns = codes.shape, self._texts.dtype, codes.columns

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._decoded(self._codes[start:stop])

    def _gather(self, rows: np.ndarray) -> np.ndarray:
        return self._decoded(self._codes[rows])

    def _decoded(self, codes: np.ndarray) -> np.ndarray:
        return self._texts[np.nan_to_num(codes, nan=-1).astype(np.intp)]

    def __repr__(self) -> str:
        return f"<{len(self):,} stored labels of {self.columns[0]}>"


@dataclass(eq=False, repr=False, kw_only=True)
class Table:
    """Columns of numbers on disk, from `read_table`.

    ``table["y"]`` is a vector and ``table[["a", "b"]]`` a matrix, which estimators take as they
    take arrays, and which ``numpy.asarray`` loads. Dates are days since 1970, and missing values
    are NaN. Categories are text, which `indicators` and `codes` turn into numbers. The scratch
    file is removed by `close`, at the end of a ``with`` block, or once neither the table nor any
    of its columns is in use.

    Attributes
    ----------
    columns : tuple of str
        The names.
    schema : dict
        How each column became numbers. Give it to `read_table` to read new rows in the same way.
    lengths : ndarray of int, or None
        The number of rows in each sequence.
    sequence_ids : pyarrow.Array or None
        The id of each sequence.
    """

    columns: tuple[str, ...]
    schema: dict[str, dict[str, Any]]
    lengths: np.ndarray | None
    sequence_ids: Cells | None
    _label: str
    _array: np.ndarray | None
    _positions: list[int]
    _recodes: dict[int, np.ndarray]
    _places: Places
    _first_missing: list[str | None]
    _scratch: Scratch | None
    _kept: Shelf | None

    def __post_init__(self) -> None:
        self._names = Names(f"The table from {self._label}", self.columns)

    def __len__(self) -> int:
        return len(self._places)

    def __iter__(self) -> Iterator[str]:
        return iter(self.columns)

    def __repr__(self) -> str:
        return f"<Table of {len(self):,} rows from {self._label}: {', '.join(self.columns)}>"

    def _find(self, names: str | Sequence[str]) -> list[int]:
        if isinstance(names, slice | int):
            raise TypeError(f"A table takes a column's name or a list of names; got {names!r}.")
        return [self._names.position(name) for name in as_texts(names)]

    def _select(
        self, names: str | Sequence[str], spread: bool = False, drop_first: bool = False
    ) -> Stored:
        if not (found := self._find(names)):
            raise ValueError("Name at least one column.")
        if self._array is None:
            raise ValueError(f"The table from {self._label} is closed.")
        vector = isinstance(names, str) and not spread
        names, positions = [self.columns[i] for i in found], [self._positions[i] for i in found]
        schema = {n: self.schema[n] for n in names if spread and "categories" in self.schema[n]}
        first, last = min(positions), max(positions)
        if (
            positions == list(range(first, last + 1))
            and self._array.dtype == np.float64
            and not (schema or self._recodes.keys() & positions)
        ):
            return Mapped(self._array[:, first if vector else slice(first, last + 1)], tuple(names))
        rows = Mapped(self._array)
        return Columns(rows, positions, names, self._recodes, vector, schema, drop_first)

    def __getitem__(self, names: str | Sequence[str]) -> Stored:
        for i in self._find(names):
            name = self.columns[i]
            if (categories := self.schema[name].get("categories")) is None:
                continue
            if isinstance(names, str):
                return Labels(self._select(name), categories, self._first_missing[i] is None)
            raise ValueError(
                f"Column {name!r} holds categories, and a matrix holds numbers. Use "
                "table.indicators([...]) for a column of 0 and 1 for each category, or "
                "table.codes([...]) for a model of symbols."
            )
        return self._select(names)

    def codes(self, names: str | Sequence[str]) -> Stored:
        """A vector or a matrix in which each category is its place in the schema, from 0."""
        return self._select(names)

    def indicators(self, names: Sequence[str], *, drop_first: bool = False) -> Stored:
        """These columns as a matrix in which each category has a column of 0 and 1.

        ``drop_first`` leaves out each column's first category, which an intercept stands for.
        """
        return self._select(names, spread=True, drop_first=bool(drop_first))

    def place(self, row: int) -> str:
        """Where a row, counted from 0, came from: ``"data.csv, line 7"``."""
        return self._places(row)

    def require_complete(self, names: Sequence[str]) -> None:
        """Raise ValueError, with the line and the column, if these columns miss a value."""
        for i in self._find(names):
            if message := self._first_missing[i]:
                raise ValueError(message)

    def kept_blocks(self) -> Iterator[tuple[slice, dict[str, Cells]]]:
        """The columns that were kept as the file has them, with the rows of each block."""
        if self._kept is not None:
            start = 0
            for batch in self._kept:
                yield slice(start, start := start + len(batch)), batch.cells
        else:
            for start in range(0, len(self), 2**16):
                yield slice(start, min(start + 2**16, len(self))), {}

    def close(self) -> None:
        """Remove the scratch files."""
        self._array = None
        for scratch in (self._scratch, self._kept):
            if scratch is not None:
                scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
