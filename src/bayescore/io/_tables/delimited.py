"""CSV and TSV. Blocks are cut here, so that each row knows its line; pyarrow parses them."""

import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from bayescore.io._tables.arrow import Cells, arrow_csv, matches, pa, pc, to_numpy
from bayescore.io._tables.header import find_header
from bayescore.io._tables.options import ReadOptions, as_texts
from bayescore.io._tables.source import Batch, Source, quoted
from bayescore.io._tables.text import MAX_LINE_BYTES, Text

_TOTAL = (
    r'[\s"{0}]*((?:grand |sub-?)?totals?|sum|summe|gesamt(?:summe)?|totale|totaal|somme|suma)'
    r'[:\s"]*{0}'
)


class Delimited(Source):
    """Lines above the header are titles, and lines with no text in any cell are not rows."""

    def __init__(self, text: Text, options: ReadOptions, expected: Sequence[str]) -> None:
        self._text = text
        header, below = find_header(text.opening, text.label, options, expected)
        self._header, self._width = header, len(header.cells)
        # A lone column has no delimiter, and its commas can only be part of its cells.
        self._delimiter = options.delimiter or (header.delimiter if self._width > 1 else "\x1f")
        self.trusts_points = self._delimiter == ","
        self._quotes = options.quote != "none"
        self._checks_unnamed = False
        widths = {len(row.cells) for row in below}
        if self._width > 1 and len(widths) == 1 and all(r.extent <= header.extent for r in below):
            # The rows may all end in a delimiter that the header lacks, or the other way about.
            self._width = max(*widths, header.extent)
            self._checks_unnamed = self._width > len(header.cells)
        self._gap: int | None = None
        self._last_line: int | None = None
        self._runs, self._after_empty = 0, True
        self._extent = header.extent
        self.sequence = "sequence" if options.split_at_empty_rows else None
        # A delimiter at the end of each line leaves a column with no name, which is not offered.
        super().__init__(
            text.label, [*header.cells[: self._extent], *as_texts(self.sequence)], options
        )

    def others(self, taken: Iterable[str]) -> list[str]:
        taken = list(taken)
        spare = max(self._width, len(self._header.cells)) > self._extent
        self._checks_unnamed |= spare and "" not in taken
        return super().others(name for name in taken if name or not spare or "" in self.names)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        positions = {name: self.position(name) for name in names if name != self.sequence}
        unnamed = range(self._extent, self._width) if self._checks_unnamed else ()
        for records, lines in self._records():
            empty = self._empty(records)
            runs = {self.sequence: self._number_runs(empty)} if self.sequence else {}
            records, lines = self._without_empty(records, lines, empty)
            if not len(lines):
                continue
            columns = self._parse(records, lines, [*positions.values(), *unnamed])
            self._refuse_header(records, lines)
            last = records[-1].as_py()
            for position in unnamed:
                if (filled := matches(columns[position], r"(?s).*\S.*")).any():
                    raise ValueError(
                        f"{self.label}, line {lines[filled.argmax()]}: column {position + 1} has "
                        "no name. Name it, or leave it out with "
                        f"{self.options.spell('exclude', '')}."
                    )
            cells = {name: columns[position] for name, position in positions.items()}
            yield Batch(cells | runs, f"{self.label}, line", lines)
        if self._last_line is None:
            raise ValueError(f"{self.label} has a header but no rows.")
        if total := re.match(_TOTAL.format(re.escape(self._delimiter)), last, re.IGNORECASE):
            warnings.warn(
                f"{self.label}, line {self._last_line}: the last row begins with "
                f"{quoted(total[1])}, and is read as data. If it sums the others, remove it.",
                stacklevel=1,
            )

    def _refuse_header(self, records: Cells, lines: np.ndarray) -> None:
        """Files that were joined repeat their header, which columns of words would take in."""
        header = self._header
        if self.options.header_line is not None or self._width == 1:
            return
        for quote in ("", '"'):
            names = self._delimiter.join(quote + name + quote for name in header.cells)
            if (again := to_numpy(pc.equal(records, names + "\n"))).any():
                raise ValueError(
                    f"{self.label}, line {lines[again.argmax()]}: the header comes again. Remove "
                    "the line, or if it is data, give "
                    f"{self.options.spell('header_line', header.first_line)}."
                )

    def _records(self) -> Iterator[tuple[Cells, np.ndarray]]:
        """The text of each row below the header, with its line feed, and the line it starts on."""
        line, rest = 1, b""
        # Each column of each block has a fixed cost, which more rows must share.
        while text := self._text.read(min(1 + self._width // 256, 8)):
            if (above := self._header.last_line + 1 - line) > 0:
                *titles, text = text.split("\n", above)
                line += len(titles)
                if len(titles) < above or not text:
                    continue
            data = self._unpadded(rest + text.encode() + b"\n" * (text[-1] != "\n"))
            ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
            last_lines = self._unquoted(data, ends, line)
            offsets = np.append(0, ends[last_lines] + 1).astype(np.int32)
            lines = line + np.append(0, last_lines + 1)
            rest, line = data[offsets[-1] :], int(lines[-1])
            if (long := np.diff(offsets, append=len(data) + 1) > MAX_LINE_BYTES + 1).any():
                raise ValueError(
                    f"{self.label}, line {lines[long.argmax()]}: the row is longer than the limit "
                    f"of {MAX_LINE_BYTES:,} bytes. Look for a quotation mark that is not closed."
                )
            buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
            yield pa.Array.from_buffers(pa.string(), len(last_lines), buffers), lines[:-1]
        if rest:
            raise self._open_quote(line, "is never closed")

    def _unpadded(self, data: bytes) -> bytes:
        """Without the spaces before quoted cells, which would make the quotation marks text."""
        if not self._quotes or self._delimiter == " " or b'"' not in data:
            return data
        mark = self._delimiter.encode()
        padded = rb' "(?:(?<=[ %b\n] ")|(?<=^ "))' % re.escape(mark)
        if not re.search(padded, data):
            return data
        cell = rb'(?<![^%b\n]) *+("(?:[^"]++|"")*+"?)' % re.escape(mark)
        return re.sub(cell, rb"\1", data)

    def _unquoted(self, data: bytes, ends: np.ndarray, line: int) -> np.ndarray:
        """Which line feeds end a row, and are not inside a quoted cell."""
        if not self._quotes or b'"' not in data:
            return np.arange(len(ends))
        quotes = np.flatnonzero(np.frombuffer(data, np.uint8) == ord('"'))
        outside, mark = np.ones(len(ends), bool), self._delimiter.encode()
        if (np.searchsorted(quotes, ends) % 2).any():
            # Only a quotation mark that opens a cell quotes it: 5" is five inches.
            edge = re.escape(mark) + rb"\n"
            cell = rb'"(?<![^%b]")(?:[^"]++|"")*+(" *+([^%b])?)?' % (edge, edge)
            for match in re.finditer(cell, data):
                if b"\n" not in match[0]:
                    continue
                first, last = np.searchsorted(ends, match.span())
                outside[first:last] = False
                if match[1] is None:
                    continue  # It goes on in the next block.
                problem = f"would take in the rows down to line {line + last}"
                if match[2]:
                    raise self._open_quote(line + first, problem)
                if self.options.quote is None and self._width > 1:
                    spanned = data[ends[first - 1] + 1 if first else 0 : ends[last]].split(b"\n")
                    if {text.count(mark) for text in spanned if text} == {self._width - 1}:
                        meant = self.options.spell("quote", '"')
                        raise self._open_quote(line + first, f"{problem} (if meant, give {meant})")
        return np.flatnonzero(outside)

    def _open_quote(self, line: int, problem: str) -> ValueError:
        return ValueError(
            f"{self.label}, line {line}: a quotation mark {problem}. Close it, or if it is an "
            f"ordinary character, give {self.options.spell('quote', 'none')}."
        )

    def _empty(self, records: Cells) -> np.ndarray:
        _, offsets, data = records.buffers()
        openings = np.frombuffer(data, np.uint8)[np.frombuffer(offsets, np.int32)[:-1]]
        blanks = " \t\u00a0\x1a" + self._delimiter
        # Few rows begin as an empty one does, and only those are looked at.
        empty = np.isin(openings, list(f'{blanks}"\n'.encode()))
        if empty.any():
            suspects = records.filter(pa.array(empty))
            cell = "[" + "".join(rf"\x{ord(blank):02x}" for blank in blanks) + "]"
            cell += '|" *"' * self._quotes
            blank = pc.match_substring_regex(suspects, rf"^({cell})*\n$")
            if self._width == 1:
                # This is how a lone column's missing value is told from an empty line.
                blank = pc.and_(blank, pc.not_equal(suspects, '""\n'))
            empty[empty] = to_numpy(blank)
        return empty

    def _number_runs(self, empty: np.ndarray) -> Cells:
        """For each row that is not empty, the number of its run of such rows."""
        before = np.append(self._after_empty, empty)
        runs = self._runs + np.cumsum(before[:-1][~empty])
        self._runs, self._after_empty = int(runs.max(initial=self._runs)), bool(before[-1])
        return pa.array(runs)

    def _without_empty(
        self, records: Cells, lines: np.ndarray, empty: np.ndarray
    ) -> tuple[Cells, np.ndarray]:
        if empty.any() and self.options.keep_empty_rows:
            records = pc.if_else(empty, self._delimiter * (self._width - 1) + "\n", records)
        elif empty.any():
            skipped, records, lines = lines[empty], records.filter(pa.array(~empty)), lines[~empty]
            if self._last_line is None:
                skipped = skipped[skipped > lines[0]] if len(lines) else skipped[:0]
            if self._gap is None and len(skipped) and not self.sequence:
                self._gap = int(skipped[0])
        if len(lines):
            self._last_line = int(lines[-1])
            if self._gap is not None and self._gap < self._last_line:
                self.first_gap = self._gap
        return records, lines

    def _parse(self, records: Cells, lines: np.ndarray, positions: list[int]) -> dict[int, Cells]:
        _, offsets, data = records.buffers()
        data = data[: int(np.frombuffer(offsets, np.int32)[len(records)])]
        wanted = [str(position) for position in positions]
        ragged = []

        def note(row: Any) -> str:
            ragged.append(row)
            return "error"

        try:
            table = arrow_csv.read_csv(
                data,
                # Only the serial reader knows the number of a bad row.
                arrow_csv.ReadOptions(
                    column_names=list(map(str, range(self._width))),
                    use_threads=False,
                    block_size=len(data) + 1,
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    quote_char=self._quotes and '"',
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=note,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid as error:
            if not ragged:
                raise ValueError(f"{self.label} cannot be read as a table: {error}") from None
            raise self._ragged(ragged[0], lines[ragged[0].number - 1]) from None
        if len(table) != len(lines):
            raise ValueError(
                f"{self.label}, lines {lines[0]} to {lines[-1]}: quotation marks do not pair up."
            )
        return {position: table[str(position)].combine_chunks() for position in positions}

    def _ragged(self, row: Any, line: int) -> ValueError:
        spell = self.options.spell
        cells = "1 cell" if row.actual_columns == 1 else f"{row.actual_columns} cells"
        header = f"the header on line {self._header.first_line}"
        return ValueError(
            f"{self.label}, line {line}: {cells}, but "
            f"{header if self._header.first_line else 'the first row'} has {self._width}: "
            f"{quoted(row.text)}. Mend the line, or if the table was misread, give "
            f"{spell('delimiter')} or {spell('header_line')}."
        )
