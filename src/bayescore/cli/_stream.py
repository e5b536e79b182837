"""A table as a saved model takes it: a block of rows, or of whole sequences, at a time."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayescore._core.memory import require_memory
from bayescore._core.workers import blocks
from bayescore.cli import _traits as traits
from bayescore.cli._encoding import as_inputs, as_matrix
from bayescore.cli._fit_columns import kernel_strings
from bayescore.cli._saved import PER_ROW, inner
from bayescore.cli._schema import Column, Schema, features, reads_items
from bayescore.cli._tables import counting, warn_of_dropped_rows
from bayescore.cli._wording import InputError, Wording
from bayescore.io._tables import Source, Table, read_blocks, spool

BLOCK_ROWS = 2**16
_BLOCK_CELLS = 2**21
_NEW_CATEGORY = re.compile(r"(.* is not among the known categories.*) Mend it", re.DOTALL)


@dataclass
class Part:
    """Some rows. ``kept`` gives their id columns, in pieces, and must be read in turn."""

    values: np.ndarray
    lengths: np.ndarray | None
    kept: Iterator[tuple[slice, dict[str, Any]]]
    place: Callable[[int], str]

    def __len__(self) -> int:
        return len(self.values)


def _shifted(place: Callable[[int], str], first: int) -> Callable[[int], str]:
    return lambda row: place(first + row)


def _cut(kept: dict[str, Any], rows: slice) -> dict[str, Any]:
    return {name: cells[rows] for name, cells in kept.items()}


def _require_distinct(source: Source, names: list[str]) -> None:
    """Names match loosely, so "x" and "X" would both find a column that has only one of them."""
    found: dict[str, str] = {}
    for name in names:
        if (other := found.setdefault(source.find(name), name)) != name:
            raise InputError(
                f"The model has both {other!r} and {name!r}, and {source.label} has only "
                f"{source.find(name)!r}. Add the other."
            )


def _whole_sequences(lengths: np.ndarray, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    ends, first = np.cumsum(lengths), 0
    while first < len(ends):
        start = int(ends[first] - lengths[first])
        last = max(int(ends.searchsorted(start + size, "right")), first + 1)
        yield slice(start, int(ends[last - 1])), lengths[first:last]
        first = last


class _Kept:
    """A table's kept columns, whose blocks end at other rows than the parts do."""

    def __init__(self, table: Table) -> None:
        self._blocks = table.kept_blocks()
        self._rows, self._cells = slice(0, 0), dict[str, Any]()

    def within(self, rows: slice) -> Iterator[tuple[slice, dict[str, Any]]]:
        start = rows.start
        while start < rows.stop:
            while self._rows.stop <= start:
                self._rows, self._cells = next(self._blocks)
            stop, first = min(self._rows.stop, rows.stop), self._rows.start
            cells = _cut(self._cells, slice(start - first, stop - first))
            yield slice(start - rows.start, stop - rows.start), cells
            start = stop


class Stream:
    """Reads the columns of ``schema``, and copies those of ``keep``."""

    def __init__(
        self,
        model: Any,
        source: Source,
        schema: Schema,
        keep: list[str],
        ignore_unknown: bool,
        drop: bool,
    ) -> None:
        self.schema, self._model, self._source, self._keep = schema, inner(model), source, keep
        kernel = getattr(self._model, "kernel_", None)
        self._strings = kernel_strings(kernel, None, self._model.n_features_in_)
        # Words that the fit never saw are routine for these models.
        self._lenient = ignore_unknown or reads_items(self._model)
        self._mix = self._lenient and not traits.takes_gaps(self._model)
        self._names = [each.name for each in schema.columns]
        _require_distinct(source, self._names)
        self._drop = [*self._complete(), *(each.name for each in schema.targets)] if drop else []
        self._size = min(max(_BLOCK_CELLS // len(schema.input_names), 256), BLOCK_ROWS)
        self.gap_remedy = source.options.gap_remedy
        self.wording = Wording(
            ["covariates", "sample_weight", *PER_ROW, *self._model.get_params(deep=False)],
            source.label,
            inputs=schema.input_names,
            targets=[each.name for each in schema.targets],
            covariates=features(schema.covariates),
        )

    def _is_open(self, column: Column) -> bool:
        """Whether a kernel reads the column's strings, of which any may come."""
        return bool(self._strings) and column.encoding == "text" and column in self.schema.inputs

    def _readings(self) -> dict[str, Any]:
        found = {c.name: c.reading for c in self.schema.columns if not self._is_open(c)}
        for column in self.schema.inputs + self.schema.covariates if self._lenient else ():
            if column.kind == "category" and column.name in found:
                found[column.name] = column.reading | {"unknown": "missing"}
        return found

    def _complete(self) -> list[str]:
        schema = self.schema
        needed = schema.covariates + ([] if traits.takes_gaps(self._model) else schema.inputs)
        names = [each.name for each in needed if not (self._lenient and each.is_spread)]
        return names + [name for name in schema.per_row.values() if isinstance(name, str)]

    @contextmanager
    def _own_remedy(self) -> Iterator[None]:
        """The reader would have a new category called missing, which few models allow."""
        try:
            yield
        except ValueError as error:
            if not (found := _NEW_CATEGORY.match(str(error))):
                raise
            is_input = all(f"column {c.name!r}:" not in found[1] for c in self.schema.targets)
            remedy = "Mend it, or give --ignore-unknown." if is_input else "Mend it."
            raise InputError(f"{found[1]} {remedy}") from None

    @contextmanager
    def spooled(self) -> Iterator[Table]:
        source = self._source
        strings = [each.name for each in self.schema.inputs if self._is_open(each)]
        source.options = replace(
            source.options, categorical=(*source.options.categorical, *strings)
        )
        with self._own_remedy(), counting("reading") as count:
            table = spool(
                source,
                self._names,
                schema=self._readings(),
                sequence=self.schema.sequence,
                keep=self._keep,
                drop=self._drop,
                progress=count,
            )
        with table:
            if complete := self._complete():
                table.require_complete(complete)
            self.schema.inputs = [
                replace(each, reading=table.schema[each.name]) if each.name in strings else each
                for each in self.schema.inputs
            ]
            yield table

    def _from_table(self, table: Table) -> Iterator[Part]:
        pieces: Any = ((rows, None) for rows in blocks(len(table), self._size))
        if traits.is_sequential(self._model):
            lengths = np.array([len(table)]) if table.lengths is None else table.lengths
            pieces = _whole_sequences(lengths, self._size)
        values, kept = table.codes(self._names), _Kept(table)
        for rows, lengths in pieces:
            require_memory(
                (rows.stop - rows.start) * (len(self._names) + len(self.schema.input_names)),
                f"The sequence that starts at {table.place(rows.start)}",
                "Divide it with --sequence.",
            )
            yield Part(values[rows], lengths, kept.within(rows), _shifted(table.place, rows.start))

    def _from_source(self) -> Iterator[Part]:
        for block in read_blocks(
            self._source,
            self._names,
            schema=self._readings(),
            keep=self._keep,
            complete=self._complete(),
            drop=self._drop,
        ):
            for rows in blocks(len(block), self._size):
                kept = iter([(slice(None), _cut(block.kept, rows))])
                yield Part(block.values[rows], None, kept, _shifted(block.place, rows.start))

    def each(self, action: str, use: Callable[[Part], None], *, shown: bool = True) -> None:
        """Only sequences, and strings for a kernel, wait in a scratch file for their last row."""

        def run(parts: Iterator[Part], total: int | None) -> None:
            with counting(action, total, shown=shown) as count:
                for part in parts:
                    self.wording.place = part.place
                    use(part)
                    count(len(part))

        if traits.is_sequential(self._model) or self._strings:
            with self.spooled() as table:
                run(self._from_table(table), len(table))
        else:
            with self._own_remedy():
                run(self._from_source(), None)
        warn_of_dropped_rows(self._source)

    def values(self, part: Part, columns: list[Column]) -> np.ndarray:
        places = {name: j for j, name in enumerate(self._names)}
        return part.values.take([places[each.name] for each in columns], axis=1)

    def per_row(self, part: Part, name: str, default: float | None = None) -> np.ndarray:
        value: Any = self.schema.per_row.get(name, default)
        if isinstance(value, str):
            return self.values(part, [Column(value)])[:, 0]
        return np.full(len(part), value)

    def question(self, part: Part) -> tuple[Any, dict[str, Any]]:
        """X, and the other arguments of the model's methods."""
        schema, items = self.schema, reads_items(self._model)
        values = self.values(part, schema.inputs)
        X = as_inputs(self._model, values, schema.inputs, part.lengths, items=items, mix=self._mix)
        given = {name: self.per_row(part, name) for name in PER_ROW if name in schema.per_row}
        if schema.covariates:
            values = self.values(part, schema.covariates)
            given["covariates"] = as_matrix(values, schema.covariates, mix=self._lenient)
        if part.lengths is not None and not items:
            given["lengths"] = part.lengths
        return X, given
