"""Where sequences begin and end, from a column of ids."""

from collections.abc import Callable

import numpy as np

from bayescore.io._tables.arrow import Cells, decoded, is_text, pa, pc, to_numpy
from bayescore.io._tables.source import Batch, quoted


class Sequences:
    """Each run of one id is a sequence. Memory grows with the sequences, not with the rows."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._ids: list[Cells] = []
        self._starts: list[np.ndarray] = []
        self._rows = 0

    def add(self, batch: Batch) -> None:
        cells = batch.cells[self._name]
        if pa.types.is_nested(cells.type):
            raise ValueError(f"{batch.place(0, self._name)}: a {cells.type} cannot be an id.")
        # Most rows repeat the one before, so only the others are looked at closely.
        rows = self._changes(cells.indices if pa.types.is_dictionary(cells.type) else cells)
        ids = (
            decoded(cells.take(rows))
            if not is_text(cells.type)
            else cells.cast("string").take(rows)
        )
        absent = to_numpy(ids.is_null(nan_is_null=True))
        if is_text(ids.type):
            ids = pc.utf8_trim_whitespace(ids)
            absent = to_numpy(pc.equal(ids, "").fill_null(True))
        if absent.any():
            raise ValueError(
                f"{batch.place(rows[absent.argmax()], self._name)}: the id is missing. Every row "
                "needs the id of its sequence."
            )
        new = self._changes(ids)
        if self._ids and self._ids[-1][-1] == ids[0]:
            new = new[1:]
        if len(new):
            self._ids.append(ids.take(new))
            self._starts.append(self._rows + rows[new])
        self._rows += len(batch)

    @staticmethod
    def _changes(cells: Cells) -> np.ndarray:
        if pa.types.is_null(cells.type):
            return np.zeros(1, np.intp)
        differs = to_numpy(pc.not_equal(cells[1:], cells[:-1]).fill_null(True))
        return np.flatnonzero(np.append(True, differs))

    def finish(self, place: Callable[[int], str]) -> tuple[np.ndarray, Cells]:
        """The length and the id of each sequence so far."""
        ids, starts = pa.concat_arrays(self._ids), np.concatenate(self._starts)
        firsts = to_numpy(ids.dictionary_encode().indices)
        if (again := firsts != np.arange(len(ids))).any():
            run = int(again.argmax())
            raise ValueError(
                f"{place(starts[run])}, column {quoted(self._name)}: the id {quoted(ids[run])} "
                f"comes back after other ids; it began at {place(starts[firsts[run]])}. Sort the "
                "rows by id, or give each sequence an id of its own."
            )
        return np.diff(starts, append=self._rows), ids
