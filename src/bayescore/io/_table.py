"""A delimited text file as named columns of text, each cell with its line number."""

import codecs
import csv
import io
import re
import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from bayescore._core.extras import import_extra

_DELIMITERS = ",;\t|"
_HEADER_SEARCH_LINES = 50
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")


def _key(name: str) -> str:
    return " ".join(name.split()).casefold()


def _read_utf8(path: str) -> bytes:
    if path == "-":
        data = sys.stdin.buffer.read()
    else:
        with open(path, "rb") as stream:
            data = stream.read()
    pa = import_extra("pyarrow", "batch")
    for magic, codec in ((b"\x1f\x8b", "gzip"), (b"BZh91AY", "bz2"), (b"\x28\xb5\x2f\xfd", "zstd")):
        if data.startswith(magic):
            try:
                data = pa.input_stream(pa.py_buffer(data), compression=codec).read()
            except OSError as error:
                raise ValueError(f"{path} is a damaged {codec} file: {error}.") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace").encode()
    if b"\0" in data:
        raise ValueError(f"{path} is not a text table. Save it as CSV, in UTF-8.")
    try:
        data.decode("utf-8")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace").encode()
    return data.removeprefix(codecs.BOM_UTF8)


def _find_header(path: str, data: bytes, landmark: str | None) -> tuple[int, str, list[str]]:
    """The line, delimiter and names of the header: the first line that has ``landmark``."""
    text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")
    candidates = []
    for number, line in enumerate(islice(text, _HEADER_SEARCH_LINES), start=1):
        try:
            splits = {
                d: next(csv.reader([line], delimiter=d, skipinitialspace=True), [])
                for d in _DELIMITERS
            }
        except csv.Error as error:
            raise ValueError(f"{path}, line {number}: {error}.") from None
        for delimiter in sorted(splits, key=lambda d: -len(splits[d])):
            names = [name.strip() for name in splits[delimiter]]
            if any(names):
                candidates.append((number, delimiter, names))
    if not candidates:
        raise ValueError(f"{path} is empty.")
    for candidate in candidates:
        if landmark is not None and _key(landmark) in map(_key, candidate[2]):
            return candidate
    if all(_NUMBER.fullmatch(name) for name in candidates[0][2] if name):
        raise ValueError(f"{path} starts with numbers. Add a first line that names the columns.")
    return candidates[0]


class TextTable:
    """Lines above the header are titles, and lines with no text in any cell are not rows."""

    def __init__(self, path: str, landmark: str | None = None) -> None:
        pa, pc, arrow_csv = (
            import_extra(f"pyarrow{part}", "batch") for part in ("", ".compute", ".csv")
        )
        data = _read_utf8(path)
        self.path = "standard input" if path == "-" else path
        header_line, delimiter, self.names = _find_header(self.path, data, landmark)
        # A lone column has no delimiter, and its commas can only be part of numbers.
        self.delimiter = delimiter if len(self.names) > 1 else ";"
        labels = [str(position) for position in range(len(self.names))]
        ragged: list[Any] = []

        def note_ragged(row: Any) -> str:
            ragged.append(row)
            return "error" if row.text.strip(_DELIMITERS + " ") else "skip"

        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(data + b"\n"),
                # Only the serial reader knows line numbers.
                arrow_csv.ReadOptions(
                    column_names=labels, skip_rows=header_line, use_threads=False
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=note_ragged,
                ),
                arrow_csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.large_string())),
            )
        except pa.ArrowInvalid as error:
            if not ragged:
                raise ValueError(f"{self.path} cannot be read as a table: {error}") from None
            raise ValueError(
                f"{self.path}, line {ragged[-1].number}: {ragged[-1].actual_columns} cells, but "
                f"the header on line {header_line} has {len(self.names)}."
            ) from None
        lines = header_line + 1 + np.arange(len(table) + len(ragged))
        lines = np.setdiff1d(lines, [row.number for row in ragged])
        cells = [pc.utf8_trim_whitespace(column) for column in table.columns]
        filled = np.array([pc.not_equal(column, "").to_numpy() for column in cells])
        is_row = filled.any(axis=0)
        if not is_row.any():
            raise ValueError(f"{self.path} has a header but no rows.")
        self.lines = lines[is_row]
        self.cells = [column.filter(is_row) for column in cells]
        # A delimiter at the end of each line leaves a column with no name and no text.
        self.positions = [i for i, name in enumerate(self.names) if name or filled[i].any()]

    def position(self, name: str) -> int:
        """Find a column by its exact name, or else without regard to case and spacing."""
        found = [i for i in self.positions if self.names[i] == name] or [
            i for i in self.positions if _key(self.names[i]) == _key(name)
        ]
        if len(found) != 1:
            listed = ", ".join(repr(self.names[i]) for i in self.positions)
            count = len(found) or "no"
            raise ValueError(f"{self.path} has {count} columns named {name!r}; it has {listed}.")
        return found[0]

    def others(self, positions: Sequence[int]) -> list[int]:
        """The columns that are not among these. Each must have a name of its own."""
        rest = [i for i in self.positions if i not in positions]
        for i in rest:
            if not self.names[i]:
                raise ValueError(
                    f"{self.path}: column {i + 1} has no name. Name it, or if it is a row index, "
                    'leave it out with --exclude "".'
                )
        return [self.position(self.names[i]) for i in rest]

    def place(self, row: int, position: int) -> str:
        return f"{self.path}, line {self.lines[row]}, column {self.names[position]!r}"
