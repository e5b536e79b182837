"""A Parquet file, or a folder of them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from bayescore.io._tables.arrow import is_text, pa, pq
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import BATCH_CELLS, Batch, Source, quoted

_PANDAS_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")


def _natural_key(text: str) -> list[Any]:
    """Sorts part-2 before part-10."""
    parts = re.split(r"([0-9]{1,100})", text)
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], text]


def _files(folder: Path) -> Iterator[Path]:
    for name in sorted(os.listdir(folder), key=_natural_key):
        # Writers leave markers, checksums and drafts, such as _SUCCESS, beside the data.
        if not name.startswith(".") and (not name.startswith("_") or "=" in name):
            path = folder / name
            yield from _files(path) if path.is_dir() else [path]


def _plain(kind: Any) -> Any:
    """A type without the differences of storage that one writer makes from file to file."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.string() if is_text(kind) else kind


class Parquet(Source):
    """Folders named ``key=value`` give a column ``key``, whose cells are text."""

    def __init__(self, label: str, path: Path, options: ReadOptions) -> None:
        self._label, self._root = label, path
        self._paths = list(_files(path)) if path.is_dir() else [path]
        if not self._paths:
            raise ValueError(f"{label} is a folder with no Parquet files in it.")
        self._types: dict[str, Any] = {}
        first: dict[str, Any] = {}
        names: list[str] = []
        # Every file is checked now, so that a job does not fail at the last one.
        for file in self._paths:
            with self._open(file) as reader:
                fields = [(field.name, field.type) for field in reader.schema_arrow]
            fields += [(key, pa.string()) for key in self._keys(file) if key not in dict(fields)]
            types = {name: kind for name, kind in fields if not _PANDAS_INDEX.fullmatch(name)}
            if not names:
                names, first, self._types = [name for name, _ in fields], types, dict(fields)
            for name in {**first, **types}:
                self._agree(name, types.get(name), file)
        super().__init__(label, names, options)

    def _agree(self, name: str, kind: Any, file: Path) -> None:
        known = self._types.get(name)
        if known is not None and kind is not None:
            # A column with no values in one file has no type there.
            if pa.types.is_null(known):
                self._types[name] = known = kind
            if pa.types.is_null(kind) or _plain(kind) == _plain(known):
                return
        raise ValueError(
            f"{file}: column {quoted(name)} is {kind or 'absent'}, but in the files before it, "
            f"it is {known or 'absent'}. The files of a folder must have the same columns."
        )

    def _name(self, file: Path) -> str:
        return self._label if file == self._root else str(file)

    def _keys(self, file: Path) -> dict[str, str | None]:
        pairs = (part.split("=", 1) for part in file.relative_to(self._root).parts[:-1])
        return {
            unquote(pair[0]): None if pair[1] == "__HIVE_DEFAULT_PARTITION__" else unquote(pair[1])
            for pair in pairs
            if len(pair) == 2
        }

    @contextmanager
    def _open(self, file: Path) -> Iterator[Any]:
        try:
            # Without a buffer of its own size, the reader holds a whole row group.
            with pa.OSFile(str(file)) as stream:
                yield pq.ParquetFile(
                    stream, pre_buffer=False, buffer_size=2**16, page_checksum_verification=True
                )
        except (OSError, pa.ArrowException) as error:
            if getattr(error, "errno", None):
                raise
            rule = "" if file == self._root else " A folder must hold nothing but Parquet files."
            raise ValueError(
                f"{self._name(file)} is not a Parquet file, or is damaged: {error}{rule}"
            ) from None

    def others(self, taken: Iterable[str]) -> list[str]:
        return [name for name in super().others(taken) if not _PANDAS_INDEX.fullmatch(name)]

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        size, total = min(max(BATCH_CELLS // len(names), 256), 2**17), 0
        for file in self._paths:
            keys, row = self._keys(file), 1
            with self._open(file) as reader:
                stored = set(reader.schema_arrow.names)
                inside = [name for name in names if name in stored]
                for batch in reader.iter_batches(size, columns=inside, use_threads=False):
                    cells = {
                        name: self._cast(batch[name], self._types[name])
                        if name in stored
                        else pa.repeat(pa.scalar(keys.get(name), pa.string()), len(batch))
                        for name in names
                    }
                    if len(batch):
                        yield Batch(cells, f"{self._name(file)}, row", row + np.arange(len(batch)))
                    row += len(batch)
            total += row - 1
        if not total:
            raise ValueError(f"{self.label} has no rows.")

    @staticmethod
    def _cast(cells: Any, kind: Any) -> Any:
        if pa.types.is_dictionary(kind):
            # The narrowest index that served the first file may not serve this one.
            kind = pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
            if not pa.types.is_dictionary(cells.type):
                cells = cells.cast(kind.value_type).dictionary_encode()
        return cells if cells.type == kind else cells.cast(kind)
