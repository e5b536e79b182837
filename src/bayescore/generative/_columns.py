"""Which distribution each column of a naive Bayes model has, and its values as numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.sparse import issparse

from bayescore._core.arrays import Vector
from bayescore._core.columns import positions
from bayescore._core.validation import check_choice
from bayescore.generative._data import Group, is_missing, refuse

KINDS = ("gaussian", "bernoulli", "categorical", "multinomial", "poisson")


def has_strings(values: np.ndarray) -> bool:
    return values.dtype == object and any(isinstance(value, str) for value in values.flat)


def _is_boolean(column: np.ndarray) -> bool:
    """pandas reads booleans with gaps as objects."""
    values = column[~is_missing(column)]
    return len(values) > 0 and all(isinstance(value, bool | np.bool_) for value in values)


def is_mixed(X: Any) -> bool:
    """Whether some column of X holds something other than numbers."""
    if hasattr(X, "iloc"):
        return X.ndim == 2 and any(dtype.kind not in "biuf" for dtype in X.dtypes)
    return not issparse(X) and ((array := np.asarray(X)).dtype.kind == "U" or has_strings(array))


def suggested(X: Any, columns: list[np.ndarray] | None, n_columns: int) -> np.ndarray:
    """The kind that each column's type suggests. ``columns`` is None if all are numbers."""
    kinds = np.full(n_columns, "gaussian", "U11")
    if hasattr(X, "iloc"):
        kinds[[dtype.kind == "b" for dtype in X.dtypes]] = "bernoulli"
        kinds[[dtype.name == "category" for dtype in X.dtypes]] = "categorical"
    elif getattr(X, "dtype", None) == np.dtype(bool):
        kinds[:] = "bernoulli"
    if columns is not None:
        kinds[[_is_boolean(column) for column in columns] & (kinds == "gaussian")] = "bernoulli"
        kinds[[has_strings(column) for column in columns]] = "categorical"
    return kinds


def chosen(option: Any, kinds: np.ndarray, names: Any) -> np.ndarray:
    """The suggested ``kinds``, overruled by the option ``distributions``."""
    if isinstance(option, str):
        check_choice("distributions", option, ("auto", *KINDS))
        option = {} if option == "auto" else [option] * len(kinds)
    if isinstance(option, Mapping):
        taken: set[int] = set()
        for kind, wanted in option.items():
            check_choice("A key of distributions", kind, KINDS)
            columns = positions("distributions", wanted, len(kinds), names)
            if twice := taken.intersection(columns):
                raise ValueError(f"distributions lists column {min(twice)} twice; give it one.")
            kinds[columns] = kind
            taken.update(columns)
    elif np.shape(option) == kinds.shape:
        for kind in dict.fromkeys(option):
            check_choice("An entry of distributions", kind, KINDS)
        kinds[:] = option
    else:
        raise ValueError(
            f"distributions must be a name, a list of one for each of {len(kinds)} columns, or a "
            f"dict, name: columns; got {option!r}."
        )
    return kinds


def categories(column: np.ndarray, label: str) -> np.ndarray:
    """The distinct values, in order."""
    values = column[~is_missing(column)]
    if not len(values):
        raise ValueError(f"{label} has no value to learn from. Drop it.")
    if values.dtype != object:
        return np.unique(values)
    try:
        return np.array(sorted(set(values)), dtype=object)
    except TypeError:
        raise ValueError(f"{label} must hold only strings, or only numbers.") from None


def symbols(column: np.ndarray, known: np.ndarray, label: str) -> Vector:
    """Each value's place among the ``known`` ones, or NaN."""
    values = column[~is_missing(column)]
    if len(values) and has_strings(values) != has_strings(known):
        raise ValueError(
            f"{label} held {'strings' if has_strings(known) else 'numbers'} in the fit, such as "
            f"{known[:1].tolist()[0]!r}, and now does not. Convert it to the same type."
        )
    if object in (column.dtype, known.dtype):
        places = {value: float(j) for j, value in enumerate(known.tolist())}
        return np.array([places.get(value, np.nan) for value in column.tolist()])
    nearest = np.minimum(known.searchsorted(column), len(known) - 1)
    return np.where(known[nearest] == column, nearest, np.nan)


def check_support(group: Group, names: Any) -> None:
    cells, rule = group.cells(), f'be {{}} for a "{group.kind}" column'
    if group.kind == "bernoulli":
        bad = (cells != 0) & (cells != 1) & (cells == cells)
        return refuse(group, bad, names, rule.format("0 or 1"))
    refuse(group, cells < 0, names, rule.format("a count"), "Negative values in data: ")
    bad = (cells > np.floor(cells)) | (cells > 2.0**53)
    return refuse(group, bad, names, rule.format("a whole count"))
