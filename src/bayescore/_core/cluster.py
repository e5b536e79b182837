"""The way from the block driver to Dask, which is imported only when a job uses it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayescore._core.dask_cluster import Cluster

_current: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)

_PASS_BYTES = 2**20  # rows in memory below which a pass takes less time than its messages
_JOB_BYTES = 2**23  # rows above which it pays to spread each pass, rather than whole climbs


@contextmanager
def connect(address: str | None = None, n_workers: int | None = None) -> Iterator[Any]:
    """A client of the scheduler at ``address``, or of new local workers. With neither, None."""
    if address is None and n_workers is None:
        yield None
        return
    from bayescore._core.dask_connection import open_client

    with open_client(address, n_workers) as client:
        yield client


@contextmanager
def using(client: Any) -> Iterator[None]:
    """Run this thread's passes and jobs on the cluster of a Dask client. None changes nothing."""
    if client is None or getattr(_current.get(), "client", None) is client:
        yield
        return
    from bayescore._core.dask_cluster import Cluster

    cluster = Cluster(client)
    token = _current.set(cluster)
    try:
        yield
    finally:
        _current.reset(token)
        cluster.release()


def current_cluster() -> "Cluster | None":
    """The cluster of the enclosing :func:`using`."""
    return _current.get()


def _is_collection(values: Any) -> bool:
    return hasattr(type(values), "__dask_graph__") and hasattr(values, "to_delayed")


def loaded(values: Any) -> Any:
    """A Dask collection as its NumPy or pandas equal, for a model that needs it whole."""
    if not _is_collection(values):
        return values
    from bayescore._core.dask_collections import computed

    return computed(values, _current.get())


def labelled(values: Any) -> Any:
    """What scikit-learn can read the names of columns from, as it cannot from a Dask frame."""
    return values._meta if _is_collection(values) and hasattr(values, "iloc") else values


def stored_collection(values: Any) -> Any:
    """A Dask array, data frame or series as ``Stored`` rows; otherwise None."""
    if not _is_collection(values):
        return None
    from bayescore._core.dask_collections import stored_rows

    return stored_rows(values, _current.get())


def _locate(holder: object) -> tuple["Cluster | None", list]:
    """The job's cluster, or else the one with the rows in ``holder``; and those rows."""
    collections = sys.modules.get("bayescore._core.dask_collections")
    if _current.get() is None and not getattr(collections, "ON_CLUSTERS", None):
        return None, []
    from bayescore._core.dask_parcel import rows_within

    rows = rows_within(holder)
    clusters = [_current.get(), *(getattr(part, "cluster", None) for part in rows)]
    return next(filter(None, clusters), None), rows


def _size(rows: list) -> int:
    return sum(part.size * part.dtype.itemsize for part in rows)


def cluster_for(rows: object) -> "Cluster | None":
    """The cluster that should run a pass over these rows, or None to run it here."""
    cluster, parts = _locate(rows)
    if cluster is None:
        return None
    in_memory = all(hasattr(part, "strides") for part in parts)
    return None if in_memory and _size(parts) < _PASS_BYTES else cluster


def cluster_for_jobs(holder: object) -> "Cluster | None":
    """The cluster on which each worker should take a job over all the rows in ``holder``."""
    cluster, parts = _locate(holder)
    return cluster if _size(parts) <= _JOB_BYTES else None
