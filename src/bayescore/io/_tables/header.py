"""Find the header and the delimiter of a text table, below any titles."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import name_key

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

    @property
    def extent(self) -> int:
        """The number of cells, without the empty ones at the end."""
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)

    @property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)


def _rows(text: str, delimiter: str, first: int, count: int) -> list[Row]:
    """The rows with any text, of those that start within ``count`` lines from line ``first``."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], first
    try:
        for cells in reader:
            row = Row(line, first - 1 + reader.line_num, delimiter, [c.strip() for c in cells])
            if any(cell.strip(_DELIMITERS) for cell in row.cells):
                rows.append(row)
            if (line := row.last_line + 1) >= first + count and rows:
                break
    except csv.Error:
        pass  # A cell too long for this reader is no name, and the rows above it are enough.
    return rows


def _agreement(rows: list[Row]) -> float:
    """How many rows split into the same number of cells, if that is more than one."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    count = max(widths.values(), default=0)
    return count if 2 * count >= min(len(rows), 6) or count == len(rows) else 0


def _by_shape(splits: list[list[Row]]) -> Row:
    """The first row that is as wide as most. Narrower ones above it are titles."""
    rows = max(splits, key=_agreement)
    if _agreement(rows):
        extents = Counter(row.extent for row in rows if len(row.cells) > 1)
        usual = max(extents, key=lambda extent: (extents[extent], extent))
        header = next(row for row in rows if row.extent >= usual)
        if header is rows[0] or 2 * header.numbers < header.extent - 1 or not header.numbers:
            # With numbers in it, a row is a header only above rows of the same shape with more.
            below = [row.numbers for row in rows if row.first_line > header.first_line]
            if header is rows[0] or not header.numbers or header.numbers < min(below, default=0):
                return header
    return max((rows[0] for rows in splits), key=lambda row: len(row.cells))


def find_header(text: str, label: str, options: ReadOptions, expected: Sequence[str]) -> Row:
    """The header among the opening lines. If there is to be none, names are made up."""
    first = options.header_line or 1
    text = "".join(text.split("\n", first - 1)[first - 1 :])
    marks = options.delimiter or _DELIMITERS
    splits = [rows for mark in marks if (rows := _rows(text, mark, first, 2 * SEARCH_LINES))]
    if options.header_line and not any(rows[0].first_line == first for rows in splits):
        raise ValueError(f"{label} has no names on line {first}, which is given as its header.")
    if not splits:
        if text.strip(_DELIMITERS + ' "\n'):
            raise ValueError(f"{label} has no header: its first line is too long to be one.")
        raise ValueError(f"{label} is empty.")
    if options.header_line is not None:
        row = max(splits, key=lambda rows: (len(rows[0].cells) > 1, _agreement(rows)))[0]
        made_up = [f"x{i}" for i in range(len(row.cells))]
        return row if options.header_line else Row(0, 0, row.delimiter, made_up)

    header = _by_shape(splits)
    if keys := set(map(name_key, expected)) - {""}:
        near = [row for rows in splits for row in rows if row.first_line <= SEARCH_LINES]
        near.sort(key=lambda row: (row.first_line, -len(row.cells)))
        named = max([header, *near], key=lambda row: len(keys & set(map(name_key, row.cells))))
        if keys & set(map(name_key, named.cells)):
            return named
    if header.numbers == sum(map(bool, header.cells)):
        raise ValueError(
            f"{label} starts with numbers. Add a first line that names the columns, or give "
            f"{options.spell('header_line', 0)} if there is none, or "
            f"{options.spell('header_line', header.first_line)} if these are the names."
        )
    return header
