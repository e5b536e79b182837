"""The way from the block driver to Dask, which is imported only when a job uses it."""

from typing import Any


def stored_collection(values: Any) -> Any:
    """A Dask array, data frame or series as ``Stored`` rows; otherwise None."""
    return None


def cluster_for(rows: object) -> Any:
    """The cluster that should run a pass over these rows, or None to run it here."""
    return None
