"""The columns of a user's table, whatever its kind, each as distinct values and their places."""

from collections import Counter
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bayescore._core.cluster import loaded
from bayescore._core.validation import is_gap
from bayescore.graphical._factors import UNOBSERVED

#: Shape (n_variables, n_rows), in the narrowest signed type; ``UNOBSERVED`` in a gap.
Codes = NDArray[np.signedinteger]

_SMALL = 2**15


class Column(NamedTuple):
    """Row i holds ``levels[codes[i]]``, or nothing if its code is -1."""

    levels: list[Any]
    codes: Codes
    declared: bool = False  # whether the levels are a categorical's, and so may be unused
    in_array: bool = False


def narrowest(n_states: int) -> np.dtype:
    return np.min_scalar_type(-n_states - 1)


def plain(value: Any) -> Any:
    """A Python value. A gap turns a column of integers into floats, so those turn back."""
    value = (
        value.item() if isinstance(value, np.generic) and value.dtype.kind not in "mM" else value
    )
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _distinct(values: np.ndarray) -> tuple[list[Any], np.ndarray]:
    if values.dtype.kind in "iuf":
        # Small whole numbers need no sorting.
        values = np.ascontiguousarray(values)
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        if low >= 0 and high < _SMALL:
            filled = np.fmax(values, -1) if values.dtype.kind == "f" else values
            if ((codes := filled.astype(np.int16)) == filled).all():
                return list(range(int(high) + 1)), codes
    if values.dtype.kind in "biuf":
        levels, codes = np.unique(values, return_inverse=True)
        return levels.tolist(), codes
    # As Python values, times in nanoseconds would pass for whole numbers.
    items = list(values) if values.dtype.kind in "mM" else values.tolist()
    places = {item: k for k, item in enumerate(dict.fromkeys(items))}
    return list(places), np.fromiter(map(places.__getitem__, items), np.intp, len(items))


def is_arrow(values: Any) -> bool:
    return hasattr(values, "dictionary_encode")


def _arrow_levels(values: Any) -> tuple[list[Any], np.ndarray]:
    """Through NumPy, a dictionary's nulls would become values, and large integers be rounded."""
    values = values.combine_chunks() if hasattr(values, "chunks") else values
    values = values.dictionary_encode()
    return values.dictionary.to_pylist(), values.indices.cast("int64").fill_null(-1).to_numpy()


def _column(name: Any, values: Any, in_array: bool) -> Column:
    levels: list[Any]
    declared = hasattr(values, "cat")
    try:
        if declared:
            levels, codes = list(values.cat.categories), values.cat.codes.to_numpy()
        elif is_arrow(values):
            levels, codes = _arrow_levels(values)
            declared = hasattr(values.type, "index_type")
        elif hasattr(values, "factorize"):
            codes, index = values.factorize()
            levels = index.tolist()
        else:
            levels, codes = _distinct(np.asarray(values))
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"Column {name!r} of X must hold text or numbers ({error}).") from None
    codes = codes.astype(narrowest(len(levels)), copy=False)
    if np.ma.isMaskedArray(values):
        codes = np.where(np.ma.getmaskarray(values), UNOBSERVED, codes)
    levels = [None if is_gap(level) else plain(level) for level in levels]
    if declared:
        # The intervals of pandas.cut, or dates, are named by their text.
        levels = [each if isinstance(each, str | Real | None) else str(each) for each in levels]
    return Column(levels, codes, declared, in_array)


def as_array(values: Any) -> Any:
    if hasattr(values, "categories") and hasattr(values, "factorize"):
        import pandas as pd  # It is there: this is one of its categoricals.

        return pd.Series(values)
    if hasattr(values, "iloc") or is_arrow(values) or isinstance(values, np.ndarray):
        return np.asarray(values) if isinstance(values, np.matrix) else values
    # NumPy would turn the numbers and the NaN in a list with strings into strings.
    return np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)


def is_named(X: Any) -> bool:
    return (isinstance(X, Mapping) and not issparse(X)) or hasattr(X, "columns")


def _table(X: Any) -> np.ndarray:
    if issparse(X):
        raise TypeError("X is sparse, and a network needs a dense table. Use X.toarray().")
    # Parts of these messages are scikit-learn's, which its checks look for.
    if (table := np.asanyarray(as_array(X))).ndim != 2:
        raise ValueError(
            f"X must have rows and columns; got a {type(X).__name__} of shape {table.shape}. "
            "Reshape your data, or put records into a data frame."
        )
    if not table.size:
        raise ValueError(
            f"X has {len(table)} row(s) and {table.shape[1]} feature(s) (shape={table.shape}) "
            "while a minimum of 1 is required."
        )
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold text or whole numbers.")
    return table


def column_names(X: Any) -> list[Any]:
    if not is_named(X):
        return list(range(_table(X).shape[1]))
    # An Arrow table's ``columns`` are its arrays.
    arrow = hasattr(type(X), "column_names")
    return list(X if isinstance(X, Mapping) else X.column_names if arrow else X.columns)


def _check_spelling(names: list[Any], variables: Sequence[Any]) -> None:
    """A variable with no column counts as unobserved, so a near miss must not pass."""
    spare = {str(name).strip().casefold(): name for name in set(names) - set(variables)}
    for variable in set(variables) - set(names):
        if (near := spare.get(str(variable).strip().casefold())) is not None:
            raise ValueError(
                f"X has a column {near!r}, but the variable is {variable!r}. Rename or drop it."
            )


def _split(X: Any, variables: Sequence[Any]) -> tuple[dict[Any, Any], int]:
    """The columns of X that are variables', and the number of rows."""
    if is_named(X):
        _check_spelling(names := column_names(X), variables)
        times = Counter(names)
        for name in (name for name in variables if times[name] > 1):
            raise ValueError(f"X has {times[name]} columns named {name!r}. Keep one.")
        columns = {name: as_array(X[name]) for name in variables if name in times}
        if not columns:
            raise ValueError(
                f"X has no column named for a variable: it has {names[:8]}, and the variables are "
                f"{list(variables)[:8]}. Rename the columns, or give an array."
            )
    else:
        table = _table(X)
        if table.shape[1] != len(variables):
            raise ValueError(
                f"X has {table.shape[1]} features, but BayesianNetwork is expecting "
                f"{len(variables)} features as input: {list(variables)[:8]}, in that order."
            )
        columns = dict(zip(variables, table.T, strict=True))
    shapes = {(len(each),) if is_arrow(each) else each.shape for each in columns.values()}
    if len(shapes) > 1 or len(shape := min(shapes)) != 1 or not shape[0]:
        raise ValueError(f"X must have rows, and flat columns of one length; got {sorted(shapes)}.")
    indexes = [each.index for each in columns.values() if hasattr(each, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        raise ValueError("The columns of X have different indexes. Align them in a data frame.")
    return columns, shape[0]


def read_columns(
    X: Any, variables: Sequence[Any], ignored: Any = None
) -> tuple[dict[Any, Column], int]:
    columns, n_rows = _split(loaded(X), variables)
    columns.pop(ignored, None)
    return {name: _column(name, each, not is_named(X)) for name, each in columns.items()}, n_rows
