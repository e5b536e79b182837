"""Dask arrays, data frames and series as stored rows. Each partition is computed once."""

import re
import sys
import tempfile
import threading
import zlib
from contextlib import nullcontext
from functools import lru_cache
from itertools import accumulate, compress
from typing import IO, Any, NamedTuple
from weakref import WeakValueDictionary

import dask
import numpy as np

from bayescore._core.arrays import Indices
from bayescore._core.dask_cluster import Cluster
from bayescore._core.dask_parcel import Pieces, overlaps
from bayescore._core.dask_sources import Partitions, cut
from bayescore._core.extras import import_extra
from bayescore._core.stored import Mapped, Stored

# The collections in use, so that one that is read twice is still computed once.
ON_CLUSTERS: WeakValueDictionary[tuple, Stored] = WeakValueDictionary()
_ON_DISK: WeakValueDictionary[str, Stored] = WeakValueDictionary()
_SHUFFLES = re.compile("(disk|p2p|task|simple)shuffle|hashjoin|broadcastjoin")
_SERIAL = ("sync", "synchronous", "single-threaded")


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype
    gap: int | None  # the first row of text that is missing


def _numbers(name: Any, column: Any) -> np.ndarray:
    if column.dtype.kind in "mM":
        raise ValueError(
            f"Column {name!r} holds dates or durations. Convert it to numbers, "
            "such as days since a date of your choice."
        )
    try:
        if column.dtype.kind == "c":
            raise TypeError(f"its type is {column.dtype}")
        return column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} must hold real numbers: {error}.") from None


def _series(column: Any) -> np.ndarray:
    """Numbers in their own type unless some are missing, or else text with "" for a gap."""
    present = column.dropna()
    values = present.to_numpy()
    values = np.array(values.tolist()) if values.dtype.kind == "O" else values
    if values.dtype.kind == "U":
        return column.to_numpy(object, na_value="").astype(str)
    whole = values.dtype.kind in "biuf" and len(present) == len(column)
    return values if whole else _numbers(column.name, column)


def _as_rows(*chunks: Any) -> np.ndarray:
    """A partition, or the chunks of an array that lie side by side, as one array."""
    if hasattr(first := chunks[0], "iloc"):
        if first.ndim == 1:
            return _series(first)
        rows = np.empty(first.shape)
        for i, (name, column) in enumerate(first.items()):
            rows[:, i] = _numbers(name, column)
        return rows
    dense = [
        np.ma.filled(chunk.astype(np.float64), np.nan)
        if np.ma.isMaskedArray(chunk)
        else np.asarray(chunk.todense() if hasattr(chunk, "todense") else chunk)
        for chunk in chunks
    ]
    rows = np.ascontiguousarray(dense[0] if len(dense) == 1 else np.hstack(dense))
    if rows.dtype.kind == "O" and rows.ndim == 1:
        return _series(import_extra("pandas", "dask").Series(rows))
    try:
        if rows.dtype.kind in "cmM":
            raise TypeError(f"its type is {rows.dtype}")
        plain = rows.dtype.kind in "biuf" or (rows.dtype.kind == "U" and rows.ndim == 1)
        return rows if plain else rows.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A Dask array must hold real numbers: {error}.") from None


def _outline(rows: np.ndarray) -> _Outline:
    gaps = np.flatnonzero(rows == "" if rows.dtype.kind == "U" else [])
    return _Outline(rows.shape, rows.dtype, int(gaps[0]) if len(gaps) else None)


def _joined(outlines: list[_Outline]) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and type of all the partitions together."""
    filled = [outline for outline in outlines if outline.shape[0]] or outlines[:1]
    starts = list(accumulate((outline.shape[0] for outline in filled), initial=0))
    text = any(outline.dtype.kind == "U" for outline in filled)
    for start, (shape, dtype, gap) in zip(starts, filled, strict=False):
        if shape[1:] != filled[0].shape[1:]:
            raise ValueError(
                f"The Dask partition that begins at row {start} has shape {shape}, and the first "
                f"has {filled[0].shape}. They must have the same columns."
            )
        if text and (gap is not None or dtype.kind != "U"):
            raise ValueError(
                f"A Dask column of text has none at row {start + (gap or 0)}. "
                "Drop that row or fill in the value."
            )
    dtype = np.result_type(*{outline.dtype for outline in filled})
    return (starts[-1], *filled[0].shape[1:]), dtype


def _signed_outline(rows: np.ndarray) -> tuple[_Outline, int]:
    return _outline(rows), zlib.crc32(np.ascontiguousarray(rows).data)


class _Computed(Partitions):
    """Partitions that a cluster holds, and remakes if their worker dies."""

    def __init__(self, cluster: Cluster, partitions: list, columns: tuple[str, ...]) -> None:
        self._cluster, client = cluster, cluster.client
        self._workers, self._all = set(client.nthreads()), client.compute(partitions)
        self._signed = self._sign()
        sizes = [outline.shape[0] for outline, _ in self._signed]
        super().__init__(
            client,
            (*_joined([outline for outline, _ in self._signed]), columns),
            list(accumulate(filter(None, sizes), initial=0)),
            list(compress(self._all, sizes)),
        )

    def _sign(self) -> list[tuple[_Outline, int]]:
        return self._cluster.gather(_signed_outline, self._all)

    def check(self) -> None:
        workers = set(self.client.nthreads())
        if self._workers - workers and self._sign() != self._signed:
            raise RuntimeError(
                "A Dask worker was lost, and its partitions came out differently when computed "
                "again. Write the rows to Parquet, and read them from there."
            )
        self._workers = workers

    def fetch(self, parts: list[tuple[int, Any]]) -> np.ndarray:
        """These rows of these partitions."""
        try:
            futures, rows = [self._whole[i] for i, _ in parts], [rows for _, rows in parts]
            return np.concatenate(self._cluster.gather(cut, futures, rows))
        finally:
            self.check()


class Remote(Stored):
    """Rows on a cluster. Passes go to them, and anything else reads them a stretch at a time."""

    def __init__(self, cluster: Cluster, partitions: list, columns: tuple[str, ...]) -> None:
        self.cluster, self.partitions = cluster, _Computed(cluster, partitions, columns)
        self.shape, self.dtype, self.columns = self.partitions.outline
        fetch, bounds, size = self.partitions.fetch, self.partitions.bounds, self._rows_a_read
        # Blocks are small beside the cost of a message, so their neighbours come with them.
        self._stretch = lru_cache(3)(lambda i: fetch(overlaps(bounds, i * size, (i + 1) * size)))
        self._lock = threading.Lock()

    def _read(self, start: int, stop: int) -> np.ndarray:
        size, parts = self._rows_a_read, []
        for i in range(start // size, (stop - 1) // size + 1):
            with self._lock:
                parts.append(self._stretch(i)[max(start - i * size, 0) : stop - i * size])
        return np.concatenate(parts, dtype=self.dtype)

    def _gather(self, rows: Indices) -> np.ndarray:
        if not len(rows) or rows[-1] - rows[0] < self._rows_a_read:
            return super()._gather(rows)
        bounds = self.partitions.bounds
        groups = enumerate(np.split(rows, np.searchsorted(rows, bounds[1:-1])))
        parts = [(i, group - bounds[i]) for i, group in groups if len(group)]
        return self.partitions.fetch(parts).astype(self.dtype, copy=False)

    def __reduce__(self) -> Any:
        raise TypeError("Rows on a Dask cluster cannot be pickled. Pass the collection instead.")


class _Scratch:
    """A file without a name, to which threads add partitions as they are made."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()

    def add(self, rows: np.ndarray) -> tuple[int, _Outline]:
        with self._lock:
            offset = self._file.tell()
            self._file.write(np.ascontiguousarray(rows).data if rows.size else b"")
            self._file.write(bytes(8 - rows.nbytes % 8))
        return offset, _outline(rows)


def _spooled(partitions: list, columns: tuple[str, ...]) -> Stored:
    """With no cluster, one run of the graph writes every partition to disk."""
    with tempfile.TemporaryFile() as file:
        add = dask.delayed(_Scratch(file).add, pure=False)
        scheduler = "sync" if dask.config.get("scheduler", None) in _SERIAL else "threads"
        places = dask.compute(*map(add, partitions), scheduler=scheduler)
        file.flush()
        memory = np.memmap(file, mode="r")
    pieces = [
        Mapped(np.ndarray(shape, dtype, memory, offset))
        for offset, (shape, dtype, _) in places
        if shape[0]
    ]
    return Pieces(*_joined([outline for _, outline in places]), columns, 0, 0, *pieces)


def _default_client() -> Any:
    """The client on which Dask itself would compute."""
    if "distributed" not in sys.modules:
        return None
    client = getattr(dask.base.get_scheduler(), "__self__", None)
    return client if isinstance(client, sys.modules["distributed"].Client) else None


def _check_order(values: Any) -> None:
    """Refuse rows whose order can change each time that they are computed."""
    for key, task in values.__dask_graph__().items():
        name = str(key[0] if isinstance(key, tuple) else key)
        # A persisted result keeps the name of its last step.
        if _SHUFFLES.search(name) and dask.istask(task) and type(task).__name__ != "Alias":
            raise ValueError(
                "These Dask rows come from a shuffle (as in merge, set_index or sort_values), so "
                "X, y and the predictions could each have another order of rows. Call frame = "
                "frame.persist(), or write the frame to Parquet, before taking columns from it."
            )


def computed(values: Any, cluster: Cluster | None) -> Any:
    """The NumPy or pandas object that a collection stands for."""
    _check_order(values)
    return values.compute(scheduler=cluster and cluster.client)


def stored_rows(values: Any, cluster: Cluster | None) -> Stored | None:
    """The rows of a vector or a matrix, on the job's cluster, the current one, or else on disk."""
    if getattr(values, "ndim", None) not in (1, 2):
        return None
    client = _default_client() if cluster is None else cluster.client
    name = dask.base.tokenize(values.__dask_keys__())
    known: Any = _ON_DISK if client is None else ON_CLUSTERS
    key = name if client is None else (name, client.id)
    if (rows := known.get(key)) is not None:
        return rows
    names = tuple(values.columns) if values.ndim == 2 and hasattr(values, "columns") else ()
    columns = names if all(isinstance(name, str) for name in names) else ()
    # Planning a graph can compute a part of it.
    with nullcontext() if client is None else client.as_current():
        _check_order(values)
        chunks = values.to_delayed()
    grid = chunks if isinstance(chunks, np.ndarray) and chunks.ndim == 2 else zip(chunks)
    partitions = [dask.delayed(_as_rows, pure=True)(*row) for row in grid]
    if client is None:
        rows = _spooled(partitions, columns)
    else:
        rows = Remote(cluster or Cluster(client), partitions, columns)
    known[key] = rows
    if cluster is not None:
        cluster.collections.append(rows)
    return rows
