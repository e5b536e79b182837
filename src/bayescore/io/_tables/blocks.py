"""The rows of a source as blocks of numbers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayescore.io._tables.arrow import Cells
from bayescore.io._tables.columns import Column
from bayescore.io._tables.fasta import Fasta
from bayescore.io._tables.numbers import NumberFormat
from bayescore.io._tables.schema import Schema, check_entry
from bayescore.io._tables.scratch import Shelf
from bayescore.io._tables.source import Batch, Source, name_key


@dataclass(frozen=True)
class Block:
    """Some rows: the columns asked for as numbers, and the kept ones as the file has them."""

    values: np.ndarray
    kept: dict[str, Cells]
    batch: Batch

    def __len__(self) -> int:
        return len(self.values)

    def place(self, row: int) -> str:
        """The file and line of one of these rows."""
        return self.batch.place(row)


class Converter:
    """Reads the columns that the caller names, under the caller's spelling of each name."""

    def __init__(
        self, source: Source, names: Sequence[str], schema: Schema | None, drop: Sequence[str] = ()
    ) -> None:
        if not names:
            raise ValueError(f"No columns of {source.label} are left to read.")
        self._source, options = source, source.options
        self._numbers = NumberFormat(options, source.trusts_points)
        declared = set(map(source.find, options.categorical))
        schema = schema or {}
        alike = {name_key(name): entry for name, entry in schema.items()}
        self.columns: dict[str, Column] = {}
        # Gaps are found by readers of their own, so that a dropped row adds no category.
        self._probes: list[Column] = []
        for name in names:
            if (entry := schema.get(name, alike.get(name_key(name)))) is not None:
                check_entry(name, entry)
            own, options = source.find(name), source.options
            if isinstance(source, Fasta) and own == "symbol":
                known = () if entry is None else entry.get("categories", ())
                source.knows_n |= bool({*known} & {*"NEFILPQ"})
                if "N" not in (*map(str.upper, options.not_missing), *known):
                    options = replace(options, missing=(*options.missing, "N"))
            reading = own, entry, own in declared, self._numbers, options
            self.columns[name] = Column(*reading)
            if name in drop:
                self._probes.append(Column(*reading, gaps_only=True))
        self._names = list(names)

    def _learn(self, batch: Batch) -> bool:
        """Whether the rows so far can be read in one way only."""
        columns = self.columns.values()
        for column in (*columns, *self._probes):
            column.learn(batch)
        if self._numbers.mark is None:
            texts = ((column.name, column.number_texts(batch)) for column in columns)
            self._numbers.learn(batch, (pair for pair in texts if pair[1] is not None))
        return self._numbers.doubt is None and not any(column.waiting for column in columns)

    def _settled(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """The same batches. Those in doubt wait on disk for the row that explains them."""
        for batch in batches:
            if self._learn(batch):
                yield batch
                continue
            shelf = Shelf(self._source.options)
            try:
                shelf.add(batch)
                for later in batches:
                    shelf.add(later)
                    if self._learn(later):
                        break
                else:
                    self._numbers.finish()
                    for doubt in (self._numbers.doubt, *(c.doubt for c in self.columns.values())):
                        if doubt:
                            raise ValueError(doubt)
                yield from shelf
            finally:
                shelf.close()

    def _complete(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Without the rows that have a gap where none is allowed. The source counts those."""
        source, any_left = self._source, False
        for batch in batches:
            gaps = np.zeros(len(batch), bool)
            for probe in self._probes:
                gaps |= np.isnan(probe.convert(batch))
            if gaps.any():
                source.first_dropped = source.first_dropped or batch.place(int(gaps.argmax()))
                source.n_dropped += int(gaps.sum())
            if not gaps.all():
                any_left = True
                yield batch.chosen(np.flatnonzero(~gaps)) if gaps.any() else batch
        if source.n_dropped and not any_left:
            raise ValueError(f"Every row of {source.label} has a missing value, so none is left.")

    def blocks(self, keep: Sequence[str]) -> Iterator[Block]:
        kept = {name: self._source.find(name) for name in keep}
        wanted = dict.fromkeys([*(c.name for c in self.columns.values()), *kept.values()])
        for batch in self._complete(self._settled(self._source.batches(list(wanted)))):
            columns = [self.columns[name].convert(batch) for name in self._names]
            values = np.empty((len(batch), len(columns)))
            # In pieces that stay in the cache while their columns are filled.
            step = max(2**15 // len(columns), 1024)
            for start in range(0, len(batch), step):
                piece = values[start : start + step]
                for position, column in enumerate(columns):
                    piece[:, position] = column[start : start + step]
            yield Block(values, {name: batch.cells[own] for name, own in kept.items()}, batch)


def read_blocks(
    source: Source,
    columns: Sequence[str],
    *,
    schema: Schema | None = None,
    keep: Sequence[str] = (),
    complete: Sequence[str] = (),
    drop: Sequence[str] = (),
) -> Iterator[Block]:
    """Read the rows once, and store nothing.

    Parameters
    ----------
    columns : sequence of str
        The columns of each block's ``values``.
    schema : dict, optional
        From an earlier table. Text needs it, as codes are not known until the last row.
    keep : sequence of str
        Columns to pass on unchanged in each block's ``kept``, such as ids.
    complete : sequence of str
        Those of ``columns`` in which a missing value is an error.
    drop : sequence of str
        Those of ``columns`` in which a missing value leaves its row out.
    """
    converter = Converter(source, columns, schema, drop)
    for column in converter.columns.values():
        column.forbid_new_categories()
    for block in converter.blocks(keep):
        for name in complete:
            if message := converter.columns[name].first_missing:
                raise ValueError(message)
        yield block
