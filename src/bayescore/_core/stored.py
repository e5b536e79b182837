"""Arrays that are too large for memory, and are read a block of rows at a time."""

import math
import mmap
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices
from bayescore._core.cluster import stored_collection
from bayescore._core.memory import require_memory

_READ_BYTES = 2**23
_HUGE = 2**21


class Stored(ABC):
    """A vector or a matrix whose rows live elsewhere: in a file, or on a cluster.

    A slice or an array of row numbers gives an ndarray, from any thread. A pickle holds no rows.
    """

    shape: tuple[int, ...]
    dtype: np.dtype
    columns: tuple[str, ...] = ()

    @abstractmethod
    def _read(self, start: int, stop: int) -> np.ndarray:
        """These rows, which the caller does not change."""

    def _pick(self, rows: Indices) -> np.ndarray:
        """Sorted rows that lie close together."""
        return self._read(int(rows[0]), int(rows[-1]) + 1)[rows - rows[0]]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def _rows_a_read(self) -> int:
        return _READ_BYTES // max(math.prod(self.shape[1:]) * self.dtype.itemsize, 1) + 1

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Any) -> np.ndarray:
        if isinstance(rows, slice):
            start, stop, step = rows.indices(len(self))
            if step == 1 and start < stop:
                return self._read(start, stop)
            rows = np.arange(start, stop, step)
        if isinstance(rows, tuple) or (rows := np.asarray(rows)).dtype.kind not in "iu":
            raise TypeError("Stored rows take a slice or row numbers, and nothing else.")
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"There are {len(self):,} rows; got {rows.min()} to {rows.max()}.")
        wanted, places = np.unique(rows.ravel().astype(np.intp) % len(self), return_inverse=True)
        return self._gather(wanted)[places].reshape(rows.shape + self.shape[1:])

    def _gather(self, rows: Indices) -> np.ndarray:
        """Sorted rows from anywhere."""
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        firsts = np.flatnonzero(np.diff(rows // self._rows_a_read, prepend=-1)).tolist()
        for first, last in zip(firsts, [*firsts[1:], len(rows)], strict=False):
            out[first:last] = self._pick(rows[first:last])
        return out

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Every row, for a model that needs them all at once."""
        dtype = np.dtype(dtype or self.dtype)
        require_memory(
            self.size * dtype.itemsize / 8,
            f"Loading {len(self):,} rows",
            "Use fewer rows, or a model that fits out of core.",
        )
        out = np.empty(self.shape, dtype)
        for start in range(0, len(self), self._rows_a_read):
            out[start : start + self._rows_a_read] = self[start : start + self._rows_a_read]
        return out


def _root(array: np.ndarray) -> np.memmap | None:
    """The memory map that an array is a view of, if its file has the values."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    mapped = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
    return array if isinstance(array, np.memmap) and mapped and array.mode != "c" else None


class _Pages:
    """Gives back the pages of a map that were read a while ago. Any that are in use come again."""

    def __init__(self, root: np.memmap) -> None:
        self._map: Any = root.base
        self._origin = root.ctypes.data - root.offset % mmap.ALLOCATIONGRANULARITY
        self._recent: list[tuple[int, int]] = []
        self._earlier: list[tuple[int, int]] = []
        self._size = 0

    def note(self, part: np.ndarray) -> None:
        """Call before a read. Threads may race here, which at worst delays a release."""
        if self._size > _READ_BYTES:
            # Twice each, as another thread may still have been reading the first time.
            due = self._earlier + self._recent
            self._earlier, self._recent, self._size = self._recent, [], 0
            # A fault maps the pages around it too.
            low = max(min((low for low, _ in due), default=0) - self._origin, 0) // _HUGE * _HUGE
            high = max((high for _, high in due), default=0) - self._origin + _HUGE
            with suppress(AttributeError, OSError):
                self._map.madvise(mmap.MADV_DONTNEED, low, max(high - low, 0))
        self._recent.append(bounds := np.lib.array_utils.byte_bounds(part))
        self._size += max(bounds[1] - bounds[0], _HUGE // 8)


class Mapped(Stored):
    """Any view of a memory map, read without a copy if it can be, in flat resident memory."""

    def __init__(self, view: np.ndarray, columns: tuple[str, ...] = ()) -> None:
        root = _root(view)
        assert root is not None
        self._view, self._root, self.columns = np.asarray(view).view(), root, columns
        self._view.flags.writeable = False
        self._pages = _Pages(root)
        self.shape, self.dtype = view.shape, view.dtype.newbyteorder("=")
        self.path = root.filename and os.fspath(root.filename)

    @property
    def _rows_a_read(self) -> int:
        return min(super()._rows_a_read, _READ_BYTES // max(abs(self._view.strides[0]), 1) + 1)

    def _read(self, start: int, stop: int) -> np.ndarray:
        self._pages.note(part := self._view[start:stop])
        return np.require(part, self.dtype, ["C", "A"])

    def _pick(self, rows: Indices) -> np.ndarray:
        self._pages.note(self._view[rows[0] : rows[-1] + 1])
        return self._view[rows]

    def __reduce__(self) -> tuple[Any, ...]:
        view, root = self._view, self._root
        if root.filename is None:
            raise TypeError("This memory map has no file name, so no other process can open it.")
        offset = root.offset + view.ctypes.data - root.ctypes.data
        layout = (view.shape, view.dtype, offset, view.strides)
        return _reopen, (os.fspath(root.filename), *layout, self.columns)


def _reopen(
    path: str, shape: tuple, dtype: np.dtype, offset: int, strides: tuple, columns: tuple[str, ...]
) -> Mapped:
    return Mapped(np.ndarray(shape, dtype, np.memmap(path, mode="r"), offset, strides), columns)


def as_stored(values: Any) -> Stored | None:
    """A memory map, a Dask collection or a table's columns as stored rows; otherwise None."""
    if isinstance(values, Stored):
        return values
    if isinstance(values, np.ndarray):
        plain = values.dtype.kind in "biuf" and not np.ma.isMaskedArray(values)
        usable = plain and values.size and values.ndim in (1, 2) and _root(values) is not None
        return Mapped(values) if usable else None
    return stored_collection(values)
