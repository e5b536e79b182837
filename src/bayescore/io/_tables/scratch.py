"""Scratch files that do not outlive their use."""

import os
import platform
import tempfile
import time
import weakref
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Any

import numpy as np

from bayescore.io._tables.arrow import pa, to_numpy
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import Batch

_PREFIX = f"bayescore-{zlib.crc32(platform.node().encode()):08x}-"
_A_WEEK = 7 * 86_400


def _lock(file: Any) -> None:
    """Raise OSError if another holds the lock. The system lifts it when its holder dies."""
    # Windows has no such locks, and needs none: it does not delete a file that is open.
    with suppress(ImportError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _sweep(folder: Path) -> None:
    """Remove what killed processes left."""
    for path in folder.glob("bayescore-*.scratch"):
        with suppress(OSError):
            status = path.lstat()
            # An empty file may not be locked yet, and another machine's lock may not show here.
            sure = status.st_size and path.name.startswith(_PREFIX)
            if S_ISREG(status.st_mode) and (sure or time.time() - status.st_mtime > _A_WEEK):
                with open(path, "r+b") as file:
                    _lock(file)
                path.unlink()


def _remove(file: Any, path: Path, owner: int) -> None:
    file.close()
    if os.getpid() == owner:
        with suppress(OSError):
            path.unlink()


class Scratch:
    """A file with a name that other processes can open, removed when closed or collected."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._folder = Path(options.scratch or tempfile.gettempdir()).resolve()
        try:
            _sweep(self._folder)
            handle, name = tempfile.mkstemp(".scratch", _PREFIX, self._folder)
        except OSError as error:
            raise self._explained(error) from None
        self.path = Path(name)
        self._file = open(handle, "wb", buffering=0)  # noqa: SIM115
        self._finalizer = weakref.finalize(self, _remove, self._file, self.path, os.getpid())
        with suppress(OSError):
            _lock(self._file)

    def close(self) -> None:
        self._finalizer()

    def _explained(self, error: OSError) -> OSError:
        return type(error)(
            f"Cannot write a scratch file in {self._folder}: {error.strerror}. It takes 8 bytes a "
            f"cell; choose a folder with room for it with {self._options.spell('scratch')}."
        )

    def write(self, data: Any) -> None:
        rest = memoryview(data).cast("B")
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.close()
            raise self._explained(error) from None

    def mapped(self, shape: tuple[int, int]) -> np.ndarray:
        """What was written, as a matrix. The file lasts as long as any view of it."""
        matrix: Any = np.memmap(self.path, np.float64, "r", shape=shape)
        matrix.scratch = self
        return matrix


class Shelf:
    """Batches put aside on disk, to be read again in order."""

    def __init__(self, options: ReadOptions) -> None:
        self._scratch = Scratch(options)
        self._index: list[tuple[str, int]] = []
        self.close = self._scratch.close

    def add(self, batch: Batch) -> None:
        columns = [*batch.cells.values(), pa.array(batch.numbers)]
        record, sink = pa.record_batch(columns, names=[*batch.cells, ""]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, record.schema) as writer:
            writer.write_batch(record)
        self._scratch.write(data := sink.getvalue())
        self._index.append((batch.origin, len(data)))

    def __iter__(self) -> Iterator[Batch]:
        with open(self._scratch.path, "rb") as file:
            for origin, size in self._index:
                record = pa.ipc.open_stream(file.read(size)).read_next_batch()
                *cells, numbers = record.columns
                names = record.schema.names[:-1]
                yield Batch(dict(zip(names, cells, strict=True)), origin, to_numpy(numbers))
