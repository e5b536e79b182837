"""Pickles that leave the rows out, and what a worker does with them."""

import io
import pickle
import traceback
from bisect import bisect_right
from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import Any

import cloudpickle
import numpy as np

from bayescore._core.stored import Mapped, Stored
from bayescore._core.workers import Workers, workers

LARGE_BYTES = 2**18  # an array of this size is sent once, and named from then on

Recipe = tuple[Callable[..., Any], tuple, int]  # a maker, its arguments, and how many arrays follow
Leg = tuple[bool, list[slice]]  # whether a run goes on with these blocks, or begins with them


class Wanted(BaseException):
    """A task lacks rows that it reads: ``args`` are the source's number and the rows, if known.

    It is no Exception, so that a model's own handlers let it by.
    """


class Pieces(Stored):
    """Rows in consecutive pieces, of which the first begins at row ``start``."""

    def __init__(
        self, shape: tuple, dtype: np.dtype, columns: tuple, number: int, start: int, *pieces: Any
    ) -> None:
        self.shape, self.dtype, self.columns = shape, dtype, columns
        self._number, self._pieces = number, pieces
        self._bounds = np.cumsum([start, *map(len, pieces)]).tolist()

    def _read(self, start: int, stop: int) -> np.ndarray:
        if start < self._bounds[0] or stop > self._bounds[-1]:
            raise Wanted(self._number, start, stop)
        parts = [self._pieces[i][rows] for i, rows in overlaps(self._bounds, start, stop)]
        joined = parts[0] if len(parts) == 1 else np.concatenate(parts)
        return np.require(joined, self.dtype, ("A", "C"))


def overlaps(bounds: list[int], start: int, stop: int) -> list[tuple[int, slice]]:
    """Each piece that has some of these rows, and where in it they lie."""
    found, i = [], bisect_right(bounds, start) - 1
    while start < stop and i + 1 < len(bounds) and bounds[i] < stop:
        found.append((i, slice(max(start - bounds[i], 0), min(stop, bounds[i + 1]) - bounds[i])))
        i += 1
    return found


class _Packer(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, held: list, *, returning: bool) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._held, self._returning = held, returning
        self.selections: list = []  # stored rows that skip some of their source's
        self._numbers = {id(part): number for number, part in enumerate(held)}

    def persistent_id(self, value: Any) -> int | None:
        if type(value) in (np.ndarray, np.memmap):
            plain = value.dtype.kind in "biuf" and value.itemsize <= 8 and not _repeats(value)
            if self._returning or value.nbytes < LARGE_BYTES or not plain:
                return None
        elif hasattr(type(value), "underlying") and isinstance(value, Stored):
            self.selections.append(value)
            return None
        elif not isinstance(value, Workers) and not _holds_rows(value):
            return None
        if id(value) not in self._numbers:
            if self._returning:
                return None
            self._numbers[id(value)] = len(self._held)
            self._held.append(value)
        return self._numbers[id(value)]

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and _repeats(value):
            once = tuple(slice(None if stride else 1) for stride in value.strides)
            return np.broadcast_to, (value[once], value.shape)
        return super().reducer_override(value)


def _holds_rows(value: Any) -> bool:
    """Whether these are stored rows themselves, rather than a view of others."""
    if Stored not in type(value).__mro__:
        return False
    return isinstance(value, Mapped | Pieces) or hasattr(value, "cluster")


def _repeats(array: np.ndarray) -> bool:
    return array.size > 0 and any(
        n > 1 and not stride for n, stride in zip(array.shape, array.strides, strict=True)
    )


def pack(value: Any, held: list, *, returning: bool = False) -> bytes:
    """A pickle in which stored rows, large arrays and thread pools are places in ``held``.

    They are added to it, unless the value is ``returning`` to the process that has the originals.
    """
    _Packer(file := io.BytesIO(), held, returning=returning).dump(value)
    return file.getvalue()


def pack_pass(functions: tuple, held: list) -> tuple[bytes, Callable[[slice], slice]]:
    """As ``pack``, with the function from a block's rows to those that it reads."""
    (packer := _Packer(file := io.BytesIO(), held, returning=False)).dump(functions)
    return file.getvalue(), packer.selections[0].underlying if packer.selections else lambda s: s


class _Unpacker(pickle.Unpickler):
    held: list

    def persistent_load(self, number: int) -> Any:
        return self.held[number]


def unpack(parcel: Any, held: list) -> Any:
    unpacker = _Unpacker(io.BytesIO(parcel))
    unpacker.held = held
    return unpacker.load()


def rows_within(holder: object) -> list:
    """The stored rows and large arrays that an object refers to."""
    held: list = []
    pack(holder, held)
    return [part for part in held if not isinstance(part, Workers)]


def add_legs(functions: tuple[Callable, Callable], legs: list[Leg], totals: list) -> list:
    """The totals of runs of blocks, with these legs of them added."""
    statistics, merge = functions
    for goes_on, leg in legs:
        totals.append(reduce(merge, map(statistics, leg), *([totals.pop()] if goes_on else [])))
    return totals


def one_job(function: Callable, item: Any, earlier: list) -> Any:
    return function(item)


def perform(order: bytes, inputs: list) -> tuple[str, Any]:
    """A task. Its failure is a result too, for the client to raise or to put right."""
    action, span, recipes, on_errors = pickle.loads(order)
    earlier, shared, own, *rest = inputs
    if earlier is not None and earlier[0] != "done":
        return earlier
    held: list = []
    try:
        arrays = iter(rest)
        held = [make(*given, *islice(arrays, count)) for make, given, count in recipes]
        so_far = [] if earlier is None else unpack(earlier[1], held)
        with workers(1), np.errstate(**on_errors):
            result = action(unpack(shared, held), unpack(own, held), so_far)
        return "done", pack(result, held, returning=True)
    except Wanted as wanted:
        return "wanted", (span, *wanted.args)
    except Exception as error:
        trace = "On a Dask worker:\n" + "".join(traceback.format_exception(error))
        try:
            parcel = pack(error, held, returning=True)
            unpack(parcel, held)
        except Exception:
            parcel = pack(RuntimeError(f"{type(error).__name__}: {error}"), [])
        return "failed", (parcel, trace)
