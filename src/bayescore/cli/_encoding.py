"""A table's values in the forms that models take."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bayescore._core.memory import require_memory
from bayescore.cli import _traits as traits
from bayescore.cli._schema import Column, features
from bayescore.cli._wording import InputError
from bayescore.io._tables import Table, indicators


def as_text(values: np.ndarray, column: Column) -> np.ndarray:
    """Each code's category, and NaN where there is none."""
    categories = np.array([*column.categories, np.nan], object)
    return categories[np.nan_to_num(values, nan=-1).astype(np.intp)]


def _encoded(values: np.ndarray, column: Column, mix: bool) -> np.ndarray:
    if column.encoding == "text":
        return as_text(values, column)[:, None]
    if not column.is_spread:
        return values[:, None]
    reading = {column.name: column.reading}
    spread = indicators(values[:, None], [column.name], reading, column.drops_first)
    return np.nan_to_num(spread, nan=1 / len(column.categories)) if mix else spread


def as_matrix(values: np.ndarray, columns: Sequence[Column], *, mix: bool = False) -> np.ndarray:
    """With ``mix``, a missing category is an even mix of the known ones."""
    if all(column.encoding == "values" for column in columns):
        return values
    return np.hstack([_encoded(*pair, mix) for pair in zip(values.T, columns, strict=True)])


def _as_items(cells: np.ndarray, names: list[str], lengths: Any) -> list[list[dict[str, Any]]]:
    """A tagger's feature dicts, which leave out what is missing."""
    items = [
        {name: cell for name, cell in zip(names, row, strict=True) if cell == cell}
        for row in cells.tolist()
    ]
    bounds = [0, len(items)] if lengths is None else [0, *np.cumsum(lengths).tolist()]
    return [items[start:stop] for start, stop in pairwise(bounds)]


def as_inputs(
    model: Any, values: np.ndarray, columns: list[Column], lengths: Any, *, items: bool, mix: bool
) -> Any:
    if traits.is_network(model):
        own = {str(name): name for name in getattr(model, "_names", ())}
        return {
            own.get(column.name, column.name): _encoded(cells, column, False)[:, 0]
            for cells, column in zip(values.T, columns, strict=True)
        }
    matrix = as_matrix(values, columns, mix=mix)
    return _as_items(matrix, features(columns), lengths) if items else matrix


def stored(table: Table, columns: Sequence[Column]) -> Any:
    """Columns that a model takes as numbers, left on disk."""
    names = [column.name for column in columns]
    if spread := [column for column in columns if column.is_spread]:
        return table.indicators(names, drop_first=spread[0].drops_first)
    return table.codes(names)


def loaded(table: Table, columns: list[Column]) -> np.ndarray:
    """Values that are about to become Python objects, of which each takes several floats' room."""
    require_memory(
        8 * math.prod((len(table), len(features(columns)))),
        f"Loading {len(table):,} rows of text",
        "Use fewer rows, or a model that fits out of core.",
    )
    return np.asarray(table.codes([column.name for column in columns]))


def per_sequence(values: Any, lengths: Any, name: str, place: Any) -> np.ndarray:
    """The one value that a column has in each sequence."""
    values = np.asarray(values)
    lengths = np.array([len(values)]) if lengths is None else lengths
    firsts = values[np.cumsum(lengths) - lengths]
    if (differs := firsts.repeat(lengths) != values).any():
        raise InputError(
            f"{place(int(differs.argmax()))}, column {name!r}: the weight changes within a "
            "sequence. This model weighs whole sequences, so give all of its rows the same."
        )
    return firsts
