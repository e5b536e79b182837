"""Put imputed states into a copy of the user's table, spelled as its columns spell them."""

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np

from bayescore._core.cluster import loaded
from bayescore.graphical._cells import decode, is_numeral, is_positional, positions, used_levels
from bayescore.graphical._columns import Codes, Column, as_array, column_names, is_arrow, is_named


def _spelled(column: Column, states: Sequence[Any], numeric: bool) -> list[Any]:
    seen = [level for level in compress(column.levels, used_levels(column)) if level is not None]
    if is_positional(column, states) and (seen or numeric):
        return list(range(len(states)))
    # A column of numbers or booleans stays one, though a file's states are text.
    levels = list(column.levels)
    if seen and all(type(level) is bool for level in seen):
        levels += [False, True]
    elif seen and all(type(level) is int for level in seen):
        levels += [int(s) for s in states if is_numeral(s)]
    own = dict(zip(positions(column._replace(levels=levels), states), levels, strict=True))
    return [own.get(k, state) for k, state in enumerate(states)]


def _filled(values: Any, gaps: np.ndarray, new: np.ndarray) -> np.ndarray:
    values = np.ma.getdata(values)
    fits = values.dtype.kind in "iuf" and new.dtype.kind in "biuf"
    fits = fits and bool((new.astype(values.dtype) == new).all())
    copy = values.astype(values.dtype if fits or not len(new) else object)
    copy[gaps] = new
    return copy


def _filled_series(series: Any, gaps: np.ndarray, codes: Codes, states: list[Any]) -> Any:
    if hasattr(series, "cat"):
        own = {str(category): category for category in series.cat.categories}
        states = [own.get(state, state) for state in states]
        needed = (states[k] for k in np.unique(codes))
        series = series.cat.add_categories([s for s in needed if s not in series.cat.categories])
    series = series.copy()
    try:
        series.iloc[np.flatnonzero(gaps)] = decode(codes, states)
    except (TypeError, ValueError):
        # A column with no value is of floats, whatever its variable's states.
        series = series.astype(object)
        series.iloc[np.flatnonzero(gaps)] = decode(codes, states)
    return series


def _filled_arrow(values: Any, gaps: np.ndarray, new: np.ndarray) -> Any:
    import pyarrow as pa

    # Only as Python values do integers beside a null stay exact.
    items = np.fromiter(values.to_pylist(), object)
    items[gaps] = new
    try:
        return pa.array(items.tolist(), values.type)
    except (TypeError, ValueError):
        return pa.array(items.tolist())


def with_gaps_filled(
    X: Any,
    columns: Mapping[Any, Column],
    states: Mapping[Any, Sequence[Any]],
    gaps: np.ndarray,
    filled: Codes,
) -> Any:
    """A pandas frame or Arrow table for one, a dict for other named columns, or else an array."""
    if hasattr(X := loaded(X), "iloc"):
        copy = X.copy()
    elif is_named(X):
        found = {name: as_array(X[name]) for name in column_names(X)}
        copy = {name: each if is_arrow(each) else each.copy() for name, each in found.items()}
    else:
        copy = dict(zip(states, as_array(X).T, strict=True))
    for name, missing, codes in zip(states, gaps, filled, strict=True):
        if name in columns and missing.any():
            values = copy[name]
            numeric = not is_arrow(values) and values.dtype.kind in "iuf"
            spelled = _spelled(columns[name], states[name], numeric)
            if is_arrow(values):
                copy[name] = _filled_arrow(values, missing, decode(codes[missing], spelled))
            elif hasattr(values, "iloc"):
                copy[name] = _filled_series(values, missing, codes[missing], spelled)
            else:
                copy[name] = _filled(values, missing, decode(codes[missing], spelled))
    if hasattr(type(X), "from_pydict"):
        return X.from_pydict(copy, metadata=X.schema.metadata)
    return copy if is_named(X) else np.column_stack([np.ma.getdata(each) for each in copy.values()])
