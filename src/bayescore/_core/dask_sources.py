"""How rows reach the tasks that read them: by path, in pieces, or whole and once."""

import math
import os
import pickle
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from bayescore._core.dask_parcel import Pieces, Recipe, Wanted, overlaps
from bayescore._core.stored import Mapped, Stored

_PIECE_BYTES = 2**25
_MARGIN = 512  # rows either side of a task's own, by which a span of a sequence finds its ends

Send = Callable[[np.ndarray, int], Any]  # puts an array on the worker of this number
Supply = tuple[Recipe, list]  # and the futures of its arrays


def _alive(futures: dict) -> dict:
    return {key: f for key, f in futures.items() if f.status in ("finished", "pending")}


def cut(piece: np.ndarray, rows: Any) -> np.ndarray:
    return piece[rows].copy()


class Partitions:
    """Consecutive pieces of a table on the workers. A task gets those near its own rows."""

    by_path = False

    def __init__(self, client: Any, outline: tuple, bounds: list[int], futures: list) -> None:
        self.client, self.bounds = client, bounds
        self.outline = outline  # the shape, type and columns of the whole
        self._whole, self._cuts = dict(enumerate(futures)), dict[tuple, Any]()
        self._before = self._after = _MARGIN

    def piece(self, i: int, rows: Any = None) -> Any:
        return self._whole[i]

    def _part(self, i: int, part: slice, rows: Stored) -> Any:
        if part.stop - part.start == self.bounds[i + 1] - self.bounds[i]:
            return self.piece(i, rows)
        # The edge of a neighbour is cut where it lies, and travels alone.
        if (key := (i, part.start, part.stop)) not in self._cuts:
            self._cuts[key] = self.client.submit(cut, self.piece(i, rows), part, pure=False)
        return self._cuts[key]

    def supply(self, rows: Any, number: int, span: slice, lane: int, leads: bool) -> Supply:
        start, stop = max(span.start - self._before, 0), min(span.stop + self._after, len(rows))
        parts = overlaps(self.bounds, start, stop)
        for at, (i, part) in enumerate(parts):
            size = self.bounds[i + 1] - self.bounds[i]
            home = leads and self.bounds[i] <= span.start < self.bounds[i + 1]
            if home or 2 * (part.stop - part.start) > size:
                parts[at] = (i, slice(0, size))
        start = self.bounds[parts[0][0]] + parts[0][1].start if parts else 0
        futures = [self._part(i, part, rows) for i, part in parts]
        return (Pieces, (*self.outline, number, start), len(futures)), futures

    def widen(self, span: slice, start: int = 0, stop: int = 0) -> None:
        """Let tasks have rows as far from their own as one has asked for, and some more."""
        self._before = max(self._before, 2 * (span.start - start))
        self._after = max(self._after, 2 * (stop - span.stop))

    def check(self) -> None:
        """Raise if the rows are no longer those that earlier passes read."""

    def forget_lost(self) -> None:
        self._cuts = _alive(self._cuts)


def _signature(rows: Mapped) -> tuple:
    """What the file, and a few rows from all over it, look like from this machine."""
    status = os.stat(rows.path or "")
    sample = b"".join(
        rows[i : i + 1].tobytes() for i in np.linspace(0, len(rows) - 1, 9, dtype=int)
    )
    return status.st_ino, status.st_size, status.st_mtime_ns, zlib.crc32(sample)


def _replaced(rows: Mapped) -> bool:
    """Whether Linux says that the mapped file no longer has its name."""
    with suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            low, high = (int(end, 16) for end in line.split(None, 1)[0].split(b"-"))
            if low <= rows._view.ctypes.data < high:
                return line.rstrip().endswith(b"(deleted)")
    return False


def _open_same(parcel: bytes, signature: tuple, number: int) -> Mapped:
    with suppress(OSError, ValueError, TypeError):
        if _signature(rows := pickle.loads(parcel)) == signature:
            return rows
    raise Wanted(number)


def _root(array: np.ndarray) -> np.ndarray:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def identity(rows: Any) -> tuple[Any, weakref.ref]:
    """A key that views of the same values share, and a reference that lasts while it is true."""
    array = rows._view if isinstance(rows, Mapped) else rows
    if not isinstance(array, np.ndarray):
        return id(rows), weakref.ref(rows)
    layout = (array.ctypes.data, array.shape, array.strides, array.dtype.str)
    return (getattr(rows, "columns", None), *layout), weakref.ref(_root(array))


class Streamed(Partitions):
    """Rows that this process can read. They go by path until a worker cannot see the same file."""

    def __init__(self, client: Any, rows: Stored, send: Send) -> None:
        size = _PIECE_BYTES // max(math.prod(rows.shape[1:]) * rows.dtype.itemsize, 1) + 1
        outline = (rows.shape, rows.dtype, rows.columns)
        super().__init__(client, outline, [*range(0, len(rows), size), len(rows)], [])
        self._send = send
        if isinstance(rows, Mapped) and rows.path and not _replaced(rows):
            with suppress(OSError):
                rows._root.flush()  # for another machine to see what was written
                self._by_name, self.by_path = (pickle.dumps(rows), _signature(rows)), True

    def piece(self, i: int, rows: Any = None) -> Any:
        if i not in self._whole:
            self._whole[i] = self._send(rows[self.bounds[i] : self.bounds[i + 1]], i)
        return self._whole[i]

    def supply(self, rows: Any, number: int, span: slice, lane: int, leads: bool) -> Supply:
        if self.by_path:
            return (_open_same, (*self._by_name, number), 0), []
        return super().supply(rows, number, span, lane, leads)

    def widen(self, span: slice, start: int = 0, stop: int = 0) -> None:
        self.by_path = False
        if stop:
            super().widen(span, start, stop)

    def forget_lost(self) -> None:
        super().forget_lost()
        self._whole = _alive(self._whole)


def aligned(array: np.ndarray) -> np.ndarray:
    return np.require(array, requirements="A")


def checksum(array: np.ndarray) -> tuple[int, int]:
    """Tells that an array was written to since it was sent, at the speed of reading it."""
    total = np.add.reduce(array.view(f"u{array.itemsize}"), axis=None, dtype=np.uint64)
    return int(total), zlib.crc32(array.flat[:: array.size // 2**15 | 1].tobytes())


class Copies:
    """An array in memory, which is sent once, and which each worker that uses it then keeps."""

    def __init__(self, client: Any, array: np.ndarray, send: Send, place: Callable) -> None:
        self.checksum = checksum(array)
        self._client, self._send, self._place = client, send, place
        self._futures: dict[str | None, Any] = {}

    def supply(self, array: Any, number: int, span: slice, lane: int, leads: bool) -> Supply:
        if None not in self._futures:
            self._futures[None] = self._send(np.asarray(array), lane)
        # Under a key of its own, as Dask would drop a mere replica between two passes.
        if (worker := self._place(lane)) not in self._futures:
            self._futures[worker] = self._client.submit(
                aligned, self._futures[None], pure=False, workers=[worker], allow_other_workers=True
            )
        return (aligned, (), 1), [self._futures[worker]]

    def forget_lost(self) -> None:
        self._futures = _alive(self._futures)
