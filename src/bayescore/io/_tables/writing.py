"""Write CSV or Parquet a block at a time, whole or not at all."""

import bz2
import gzip
import lzma
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from bayescore._core.files import FilePath, atomic_write
from bayescore.io._tables.arrow import Cells, characters, decoded, matches, pa, pc, pq, to_numpy

_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".tsv": "tsv", ".tab": "tsv"}
_ROW_GROUP_BYTES = 2**24
_FORMULA = r"(?s)(\s*[=+@-]|[\t\r]).*"
_NEGATIVE_NUMBER = r"\s*-(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*"


class _Zstd:
    """Each block is a frame. Arrow's own stream would close the file under it."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, data: Any) -> None:
        self._stream.write(pa.compress(data, "zstd"))

    def close(self) -> None:
        pass


_COMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": lambda stream: gzip.GzipFile("", "wb", 6, stream, mtime=0),
    ".bz2": lambda stream: bz2.open(stream, "wb"),  # noqa: SIM115
    ".xz": lambda stream: lzma.open(stream, "wb", preset=1),  # noqa: SIM115
    ".zst": _Zstd,
}


def _array(values: Any) -> Cells:
    if isinstance(values, pa.ChunkedArray):
        return values.combine_chunks()
    return values if isinstance(values, pa.Array) else pa.array(values)


def _as_python_writes(cells: Cells, texts: Cells) -> Cells:
    """Arrow writes 1.0 as 1, which reads back as an integer, and has its own bounds for 1e-05."""
    values = to_numpy(cells)
    size = np.abs(values)
    if (whole := (values == np.trunc(values)) & (size < 1e9)).any():
        texts = pc.if_else(whole, pc.binary_join_element_wise(texts, ".0", ""), texts)
    if (odd := ((size >= 1e-9) & (size < 1e-4)) | ((size >= 1e9) & (size < 1e16))).any():
        texts = pc.replace_with_mask(texts, odd, pa.array(map(repr, values[odd].tolist())))
    return texts


def _texts(name: str, cells: Cells, delimiter: str) -> Cells:
    """Cells as they are written. A float has the fewest digits that read back to the same bits."""
    cells = decoded(cells)
    try:
        texts = cells.cast(pa.string()).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        raise ValueError(
            f"Column {name!r} is of the type {cells.type}, which CSV cannot hold. Write Parquet."
        ) from None
    if pa.types.is_float64(cells.type):
        return _as_python_writes(cells, texts)
    if pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type):
        return texts
    if (formula := matches(texts, _FORMULA)).any():
        # A spreadsheet would run these. After an apostrophe it shows them.
        formula &= ~matches(texts, _NEGATIVE_NUMBER)
        texts = pc.if_else(formula, pc.binary_join_element_wise("'", texts, ""), texts)
    # A spreadsheet may split at any of these, whichever is meant.
    if (special := matches(texts, f'(?s).*[{delimiter},;\t"\r\n].*')).any():
        inner = pc.replace_substring(texts, '"', '""')
        texts = pc.if_else(special, pc.binary_join_element_wise('"', inner, '"', ""), texts)
    return texts


class _TextWriter:
    def __init__(self, stream: Any, delimiter: str) -> None:
        self._stream, self._delimiter, self._started = stream, delimiter, False

    def write(self, batch: Any) -> None:
        names = batch.schema.names
        if not self._started:
            self._started = True
            self._write_rows(names, [pa.array([name]) for name in names])
        for start in range(0, len(batch), 2**16):
            self._write_rows(names, batch.slice(start, 2**16).columns)

    def _write_rows(self, names: list[str], columns: list[Cells]) -> None:
        texts = [_texts(*pair, self._delimiter) for pair in zip(names, columns, strict=True)]
        rows = pc.binary_join_element_wise(*texts, self._delimiter)
        if len(texts) == 1:
            # Readers skip an empty line.
            rows = pc.if_else(pc.equal(rows, ""), '""', rows)
        self._stream.write(characters(pc.binary_join_element_wise(rows, "", "\n")).data)

    def finish(self) -> None:
        pass


class _Gate:
    """A stream that can be shut, so that a failed Parquet file never gets its footer."""

    closed = False

    def __init__(self, stream: Any) -> None:
        self.stream = stream

    def write(self, data: Any) -> None:
        if self.stream is not None:
            self.stream.write(data)


class _ParquetWriter:
    def __init__(self, stream: Any) -> None:
        self._gate = _Gate(stream)
        self._writer: Any = None
        self._held: list[Any] = []
        self._bytes = 0

    def write(self, batch: Any) -> None:
        if self._writer is None:
            # A dictionary of floats that all differ is work for nothing.
            repeating = [f.name for f in batch.schema if not pa.types.is_floating(f.type)]
            self._writer = pq.ParquetWriter(self._gate, batch.schema, use_dictionary=repeating)
        self._held.append(batch.cast(self._writer.schema))
        self._bytes += batch.nbytes
        if self._bytes >= _ROW_GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._held:
            self._writer.write_table(pa.Table.from_batches(self._held))
        self._held, self._bytes = [], 0

    def finish(self) -> None:
        if self._writer is not None:
            self._flush()
            self._writer.close()

    def abandon(self) -> None:
        self._gate.stream = None
        if self._writer is not None:
            with suppress(OSError, pa.ArrowException):
                self._writer.close()


@contextmanager
def write_blocks(
    path: FilePath | None, format: str | None = None
) -> Iterator[Callable[[Mapping[str, Any]], None]]:
    """Give a function that writes a block: a dict of NumPy or Arrow arrays, by column name.

    ``path`` is replaced only if the ``with`` block ends well. None or ``"-"`` is standard output.
    ``format`` is "csv", "tsv" or "parquet"; by default the suffix tells it, and the compression.
    """
    piped = path is None or os.fspath(path) == "-"
    name = Path("-" if path is None else os.fspath(path).lower())
    compressor = _COMPRESSORS.get(name.suffix)
    if format is None and name.suffix in (".xlsx", ".xls", ".npy", ".zip"):
        raise ValueError(f"Cannot write {path} in that format. End its name in .csv or .parquet.")
    format = format or _FORMATS.get((Path(name.stem) if compressor else name).suffix, "csv")
    if format not in ("csv", "tsv", "parquet"):
        raise ValueError(f"The output format must be csv, tsv or parquet; got {format!r}.")
    if piped and format == "parquet" and sys.stdout.isatty():
        raise ValueError("Parquet is not text. Write it to a file or a pipe.")
    with ExitStack() as stack:
        stream = (
            sys.stdout.buffer if path is None or piped else stack.enter_context(atomic_write(path))
        )
        if compressor:
            stream = compressor(stream)
            stack.callback(stream.close)
        writer: _ParquetWriter | _TextWriter
        if format == "parquet":
            writer = _ParquetWriter(stream)
            stack.callback(writer.abandon)
        else:
            writer = _TextWriter(stream, "\t" if format == "tsv" else ",")

        def write(block: Mapping[str, Any]) -> None:
            writer.write(pa.record_batch(list(map(_array, block.values())), names=list(block)))

        yield write
        writer.finish()
