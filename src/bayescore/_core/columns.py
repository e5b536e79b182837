"""Tables whose columns are not all numbers."""

from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse

from bayescore._core.cluster import loaded
from bayescore._core.validation import unmasked


def split_columns(X: Any, *, vector: bool = False) -> list[np.ndarray]:
    """Each column, as floats or as objects, with NaN for pandas' missing values.

    With ``vector``, a flat sequence is one column.
    """
    X = loaded(X)
    if vector and hasattr(X, "to_frame"):
        X = X.to_frame()
    if hasattr(X, "iloc") and X.ndim == 2:
        shape = X.shape
        columns = [
            column.to_numpy(float, na_value=np.nan)
            if column.dtype.kind in "biuf"
            else column.astype(object).to_numpy(object, na_value=np.nan)
            for _, column in X.items()
        ]
    elif issparse(X):
        raise TypeError("X is sparse, and this model needs a dense table. Use X.toarray().")
    else:
        # NumPy would turn the numbers in a list with strings into strings.
        table = np.asarray(unmasked(X), dtype=object)
        table = table[:, None] if vector and table.ndim == 1 else table
        shape, columns = table.shape, list(table.T) if table.ndim == 2 else []
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"X must be a table with rows and columns; got shape {shape}.")
    return columns


def positions(option: str, wanted: Any, n_columns: int, names: Iterable[str] | None) -> list[int]:
    """Where the columns are that an option gives by number or by name."""
    names, found = [] if names is None else list(names), []
    for column in np.atleast_1d(np.array(wanted, dtype=object)):
        if isinstance(column, str) and column in names:
            column = names.index(column)
        numbered = isinstance(column, Integral) and not isinstance(column, bool)
        if not (numbered and -n_columns <= column < n_columns):
            known = f", named {names}" if names else ", without names"
            raise ValueError(f"{option} has {column!r}, but X has {n_columns} columns{known}.")
        found.append(int(column) % n_columns)
    return found


def one_column(
    column: Any,
    n_columns: int,
    names: Iterable[str] | None,
    *,
    option: str = "column",
    table: str = "X",
) -> int:
    """The place of the column that an option picks. A lone one need not be named."""
    with suppress(ValueError):
        wanted = 0 if column is None and n_columns == 1 else column
        (index,) = positions(option, wanted, n_columns, names)
        return index
    named = "" if names is None else f", {list(names)}"
    raise ValueError(
        f"{option} must be the name or number of one of the {n_columns} columns of {table}{named}; "
        f"got {column!r}."
    )
