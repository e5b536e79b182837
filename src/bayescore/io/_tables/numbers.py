"""Text as numbers. What could be read two ways is refused, never guessed."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from bayescore.io._tables.arrow import Cells, characters, has, matches, pa, pc, to_numpy
from bayescore.io._tables.options import GROUP_MARKS, OTHER_MARK, ReadOptions
from bayescore.io._tables.source import Batch, quoted


def _pattern(mark: str, thousands: str | None = None) -> str:
    marks = GROUP_MARKS if thousands is None or thousands in GROUP_MARKS else ""
    group = f"[{marks}{OTHER_MARK[mark] if thousands in (None, OTHER_MARK[mark]) else ''}]"
    # The last form is India's: 12,34,567.
    whole = rf"\d+|[1-9]\d{{0,2}}({group}\d{{3}})+|[1-9]\d?({group}\d\d)+{group}\d{{3}}"
    return rf"\s*[+−-]?(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE][+−-]?\d+)?\s*"


ANY_NUMBER = rf"{_pattern('.')}|{_pattern(',')}|(?i:[+−-]?(inf|infinity|∞))"


def _cast(cells: Cells) -> np.ndarray | None:
    with suppress(pa.ArrowInvalid):
        # A failure costs more than a success, so a few cells are tried first.
        if len(cells) > 2048:
            cells[:64].cast(pa.float64())
        return to_numpy(cells.cast(pa.float64()))
    return None


@lru_cache(maxsize=256)
def _spelled(text: str, likelier_mark: str) -> float | None:
    for mark in (likelier_mark, OTHER_MARK[likelier_mark]):
        reader = NumberFormat(ReadOptions(decimal=mark), trusts_points=False)
        if np.isfinite(value := reader.parse(pa.array([text]))[0]):
            return float(value)
    return None


class NumberFormat:
    """The decimal mark of a file: that of the first number that only one mark explains."""

    def __init__(self, options: ReadOptions, trusts_points: bool) -> None:
        self._options, self._trusts_points = options, trusts_points
        self.mark = options.decimal or OTHER_MARK.get(options.thousands or "")
        self._doubt: str | None = None

    @property
    def doubt(self) -> str | None:
        """The error to raise if no later row shows the mark."""
        return None if self.mark else self._doubt

    def learn(self, batch: Batch, columns: Iterable[tuple[str, Cells]]) -> None:
        """Look for the mark in these columns of numbers, whose missing cells are null."""
        shown, either = [], []
        for name, cells in columns:
            if has(cells, ".") or has(cells, ","):
                point, comma = (matches(cells, _pattern(m, self._options.thousands)) for m in ".,")
                if (telling := point != comma).any():
                    shown.append((telling.argmax(), "." if point[telling.argmax()] else ","))
                    if telling[0]:
                        break  # No other column can show it sooner.
                elif (both := point & matches(cells, ".*[.,].*")).any():
                    commas = both & matches(cells, ".*,.*")
                    either.append((name, cells, int(both.argmax()), commas))
        if shown:
            self.mark = min(shown, key=lambda pair: pair[0])[1]
        for name, cells, row, commas in either:
            if self._trusts_points and commas.any():
                self._trusts_points, self._doubt, row = False, None, int(commas.argmax())
            spell = self._options.spell
            self._doubt = self._doubt or (
                f"{batch.place(row, name)}: the mark in {quoted(cells[row])} could set "
                f"off decimals or thousands. Give {spell('decimal', '.')} or "
                f"{spell('decimal', ',')}"
            )

    def finish(self) -> None:
        """There are no more rows to learn from."""
        if self.mark is None and self._trusts_points:
            self.mark = "."

    def parse_plain(self, cells: Cells) -> np.ndarray | None:
        """The numbers, if every cell is null or has nothing but a sign, digits and the mark."""
        if self.mark == ",":
            if has(cells, "."):
                return None
            if not cells.offset and len(text := characters(cells)):
                text = text + (text == ord(",")) * np.uint8(ord(".") - ord(","))
                buffers = [*cells.buffers()[:2], pa.py_buffer(text)]
                cells = pa.Array.from_buffers(pa.string(), len(cells), buffers)
        values = _cast(cells)
        # The cast also takes words, such as inf and nan(1).
        if values is None or np.isfinite(values).sum() + cells.null_count < len(cells):
            return None
        return values

    def parse(self, cells: Cells) -> np.ndarray:
        """The numbers: NaN for a null, and infinity for a cell that is no finite number."""
        if (values := self.parse_plain(cells)) is not None:
            return values
        mark = self.mark or "."
        usable = matches(cells, _pattern(mark, self._options.thousands))
        plain = pc.if_else(usable, cells, None)
        text = characters(plain).tobytes()
        changes = dict.fromkeys(OTHER_MARK[mark] + GROUP_MARKS, "") | {mark: ".", "−": "-"}
        for old, new in changes.items():
            if old != new and old.encode() in text:
                plain = pc.replace_substring(plain, old, new)
        values = to_numpy(plain.cast(pa.float64()))
        return np.where(usable | to_numpy(cells.is_null()), values, np.inf)

    def value(self, text: str) -> float | None:
        """The number that an option names, in Python's spelling or else in the file's."""
        with suppress(ValueError):
            return float(text)
        return _spelled(text, self.mark or ".")

    def other_reading(self, text: str) -> str | None:
        """Why a cell is no number in this file, if it would be one in another."""
        cell, spell, mark = pa.array([text]), self._options.spell, self.mark or "."
        if matches(cell, _pattern(mark, self._options.thousands))[0]:
            return None
        if matches(cell, _pattern(mark))[0]:
            return f"has another thousands mark than {spell('thousands', self._options.thousands)}"
        if matches(cell, _pattern(OTHER_MARK[mark]))[0]:
            return f"does not have the decimal mark {mark!r}. Mend it, or give {spell('decimal')}"
        return None
