"""How each column became numbers, as plain data that a saved model keeps."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

Schema = Mapping[str, Mapping[str, Any]]


def _is_texts(values: Any) -> bool:
    return isinstance(values, list | tuple) and all(isinstance(value, str) for value in values)


def check_entry(name: str, entry: Any) -> None:
    usable = isinstance(entry, Mapping) and entry.get("kind") in ("number", "date", "category")
    if usable and entry["kind"] == "category":
        categories = entry.get("categories")
        usable = _is_texts(categories) and len(set(categories)) == len(categories)
    if not usable or not _is_texts(entry.get("missing", ())):
        raise ValueError(
            f'The schema of column {name!r} must have the "kind" "number", "date" or "category", '
            f'the last with a list of different texts as "categories"; got {entry!r:.200}.'
        )


def _categories(schema: Schema, name: str) -> Sequence[str] | None:
    return schema.get(name, {}).get("categories")


def indicator_names(names: Sequence[str], schema: Schema, drop_first: bool = False) -> list[str]:
    """The names of the columns that `indicators` gives, such as ``colour=red``."""
    result = []
    for name in names:
        categories = _categories(schema, name)
        result += [name] if categories is None else [f"{name}={c}" for c in categories[drop_first:]]
    return result


def indicators(
    values: np.ndarray, names: Sequence[str], schema: Schema, drop_first: bool = False
) -> np.ndarray:
    """Rows with each column of codes spread into columns of 0 and 1, all NaN where missing."""
    if all(_categories(schema, name) is None for name in names):
        return values
    parts = []
    for name, column in zip(names, values.T[:, :, None], strict=True):
        if (categories := _categories(schema, name)) is not None:
            column = np.where(
                np.isnan(column), np.nan, column == np.arange(int(drop_first), len(categories))
            )
        parts.append(column)
    return np.ascontiguousarray(np.hstack(parts))
