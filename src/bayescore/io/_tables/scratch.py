"""Scratch files that do not outlive their use."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from bayescore.io._tables.options import ReadOptions

_PREFIX, _SUFFIX = "bayescore-", ".scratch"


def _lock(file: Any) -> None:
    """Raise OSError if another holds the lock. The system lifts it when its holder dies."""
    # Windows has no such locks, and needs none: it does not delete a file that is open.
    with suppress(ImportError):
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _sweep(folder: Path) -> None:
    """Remove what killed processes left."""
    for path in folder.glob(f"{_PREFIX}*{_SUFFIX}"):
        with suppress(OSError):
            # An empty file may be so new that it is not locked yet.
            if path.is_file() and not path.is_symlink() and path.stat().st_size:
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
            handle, name = tempfile.mkstemp(_SUFFIX, _PREFIX, self._folder)
        except OSError as error:
            raise self._explained(error) from None
        self.path, self.size = Path(name), 0
        self._file = open(handle, "wb", buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, _remove, self._file, self.path, os.getpid())
        with suppress(OSError):
            _lock(self._file)

    def _explained(self, error: OSError) -> OSError:
        return type(error)(
            f"Cannot write a scratch file in {self._folder}: {error.strerror}. It takes 8 bytes a "
            f"cell; choose a folder with room for it with {self._options.spell('scratch')}."
        )

    def write(self, data: Any) -> None:
        rest = memoryview(data).cast("B")
        self.size += len(rest)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            self.close()
            raise self._explained(error) from None


class Shelf:
    """Batches put aside on disk, to be read again in order by this process."""

    def __init__(self, options: ReadOptions) -> None:
        self._scratch, self._count = Scratch(options), 0
        self.close = self._scratch.close

    def add(self, item: Any) -> None:
        self._scratch.write(pickle.dumps(item, protocol=5))
        self._count += 1

    def __iter__(self) -> Iterator[Any]:
        with open(self._scratch.path, "rb") as file:
            for _ in range(self._count):
                yield pickle.load(file)
