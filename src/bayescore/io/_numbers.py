"""Columns of text as numbers. What could be read two ways is refused, never guessed."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayescore._core.arrays import Vector
from bayescore._core.extras import import_extra
from bayescore.io._table import TextTable

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".", "?"}
_OTHER_MARK = {".": ",", ",": "."}


def _matches(cells: Any, pattern: str) -> Any:
    pc = import_extra("pyarrow.compute", "batch")
    return pc.match_substring_regex(cells, f"^(?:{pattern})$").to_numpy()


def _is_number(cells: Any, mark: str) -> Any:
    group = f"[{_OTHER_MARK[mark]} '\u00a0\u202f]"
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    return _matches(cells, rf"[+−-]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][+-]?\d+)?")


def _decimal_mark(table: TextTable, positions: Sequence[int]) -> str:
    """The mark of the first number that only one mark explains, such as 0,5 or 1.25."""
    doubtful = None
    for position in positions:
        cells = table.cells[position]
        point, comma = _is_number(cells, "."), _is_number(cells, ",")
        if (point != comma).any():
            return "." if point[np.argmax(point != comma)] else ","
        # In a file that commas delimit, a point is beyond doubt.
        either = point & _matches(cells, ".*,.*" if table.delimiter == "," else ".*[.,].*")
        if doubtful is None and either.any():
            doubtful = int(np.argmax(either)), position
    if doubtful is None:
        return "."
    row, position = doubtful
    raise ValueError(
        f"{table.place(row, position)}: the mark in {table.cells[position][row].as_py()!r} could "
        "set off decimals or thousands. Give --decimal . or --decimal ,"
    )


def _convert(table: TextTable, position: int, mark: str) -> Vector:
    pc = import_extra("pyarrow.compute", "batch")
    cells = table.cells[position]
    usable = _is_number(cells, mark)
    if usable.all():
        plain = pc.replace_substring_regex(cells, rf"[^\deE+−{mark}-]", "")
        plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
        values = pc.cast(plain, "float64").to_numpy()
        if (usable := np.isfinite(values)).all():
            return values
    row = int(np.argmin(usable))
    text = cells[row].as_py()
    if text.lower() in _MISSING:
        problem = f"the value is missing ({text!r}). Fill it in or remove the row"
    elif _is_number(cells[row : row + 1], _OTHER_MARK[mark]).all() and _OTHER_MARK[mark] in text:
        problem = f"{text!r} does not have the decimal mark {mark!r}. Mend it, or give --decimal"
    else:
        problem = f"{text!r} is not a finite number. Mend it, or leave the column out"
    raise ValueError(f"{table.place(row, position)}: {problem}.")


def read_numbers(table: TextTable, positions: Sequence[int], decimal: str | None) -> list[Vector]:
    """These columns as finite floats. One decimal mark holds for the whole file."""
    mark = decimal or _decimal_mark(table, positions)
    return [_convert(table, position, mark) for position in positions]
