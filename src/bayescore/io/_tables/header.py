"""Find the header and the delimiter of a text table, below any titles."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import name_key
from bayescore.io._tables.text import MAX_LINE_BYTES

SEARCH_LINES = 50
# Commas come last, as they also turn up in numbers and in prose.
_DELIMITERS = "\t;|,"
_NUMBER = re.compile(r"[+−-]?[\d.,]*\d[\d.,]*([eE][+-]?\d+)?")


@dataclass(frozen=True)
class Row:
    first_line: int
    last_line: int
    delimiter: str
    cells: list[str]

    @cached_property
    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1]), 0)

    @cached_property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)


def _rows(text: str, delimiter: str, first: int, quotes: bool) -> list[Row]:
    """The first rows with any text in them. The text begins at line ``first``."""
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, quoting=quoting
    )
    rows, line = [], first
    try:
        for cells in reader:
            row = Row(line, first - 1 + reader.line_num, delimiter, [c.strip() for c in cells])
            if any(cell.strip(_DELIMITERS) for cell in row.cells):
                rows.append(row)
            if (line := row.last_line + 1) >= first + 2 * SEARCH_LINES and rows:
                break
    except csv.Error:
        pass  # A cell too long for this reader is no name, and the rows above it are enough.
    return rows


def _agreement(rows: list[Row]) -> float:
    """How many rows split into the same number of cells, if that is more than one."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count = max(widths.values(), default=0)
    return count if 2 * count >= min(len(rows), 6) or count == len(rows) else 0


def _refuse_doubt(header: Row, rows: list[Row], label: str, options: ReadOptions) -> None:
    """A header that was found by its shape alone must not look like the rows below it."""
    at, spell = rows.index(header), options.spell
    below = rows[at + 1 :]
    if (numbers := header.numbers) and (
        2 * numbers > header.extent or numbers in (row.numbers for row in below)
    ):
        raise ValueError(
            f"{label} starts with numbers. Add a first line that names the columns, or give "
            f"{spell('header_line', 0)} if there is none, or "
            f"{spell('header_line', header.first_line)} if these are the names."
        )
    if (
        at
        and (above := rows[at - 1]).last_line + 1 == header.first_line
        and above.extent + 1 == header.extent
        and not any(_NUMBER.match(cell) for row in below for cell in row.cells)
    ):
        raise ValueError(
            f"{label}, line {header.first_line}: these could be the names, under a title, or a "
            f"row with a cell too many. Give {spell('header_line', header.first_line)} or "
            f"{spell('header_line', rows[0].first_line)}."
        )


def _by_shape(splits: list[list[Row]]) -> Row:
    """The first row that is as wide as most. Narrower ones above it are titles."""
    rows = max(splits, key=_agreement)
    if _agreement(rows):
        extents = Counter(row.extent for row in rows if len(row.cells) > 1)
        usual = max(extents, key=lambda extent: (extents[extent], extent))
        header = next(row for row in rows if row.extent >= usual)
        below = (row.numbers for row in rows if row.first_line > header.first_line)
        # A row with numbers may be data under a header that is too short, which is an error.
        if header is rows[0] or not header.numbers or 2 * header.numbers < min(below, default=0):
            return header
    return max((rows[0] for rows in splits), key=lambda row: len(row.cells))


def _named(splits: list[list[Row]], likeliest: Row, expected: Sequence[str]) -> Row | None:
    """The row that has most of the expected names, if one has any."""
    keys = set(map(name_key, expected)) - {""}
    near = [row for rows in splits for row in rows if keys and row.first_line <= SEARCH_LINES]
    near.sort(key=lambda row: (row.first_line, -len(row.cells)))
    best = max([likeliest, *near], key=lambda row: len(keys & set(map(name_key, row.cells))))
    return best if keys & set(map(name_key, best.cells)) else None


def find_header(
    text: str, label: str, options: ReadOptions, expected: Sequence[str]
) -> tuple[Row, list[Row]]:
    """The header among the opening lines, made up if there is to be none, and some rows below."""
    first = options.header_line or 1
    text = "".join(text.split("\n", first - 1)[first - 1 :])
    marks, quotes = options.delimiter or _DELIMITERS, options.quote != "none"
    splits = [rows for mark in marks if (rows := _rows(text, mark, first, quotes))]
    if options.header_line and not any(rows[0].first_line == first for rows in splits):
        raise ValueError(f"{label} has no names on line {first}, which is given as its header.")
    if not splits:
        if text.strip(_DELIMITERS + ' "\n'):
            raise ValueError(f"{label} has no header: its first line is too long to be one.")
        raise ValueError(f"{label} is empty.")
    sure = True
    if options.header_line is None:
        likeliest = _by_shape(splits)
        named = _named(splits, likeliest, expected)
        header, sure = named or likeliest, named is not None
    else:
        header = max(splits, key=lambda rows: (len(rows[0].cells) > 1, _agreement(rows)))[0]
        if not options.header_line:
            names = [f"x{i}" for i in range(len(header.cells))]
            header = Row(0, 0, header.delimiter, names)
    if len(" ".join(header.cells).encode()) > MAX_LINE_BYTES:
        raise ValueError(f"{label}: the header is over the limit of {MAX_LINE_BYTES:,} bytes.")
    rows = next(rows for rows in splits if rows[0].delimiter == header.delimiter)
    if not sure:
        _refuse_doubt(header, rows, label, options)
    return header, [row for row in rows if row.first_line > header.last_line]
