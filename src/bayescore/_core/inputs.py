"""A model's table of inputs and its columns, checked as scikit-learn's conventions ask."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, validate_data

from bayescore._core.arrays import Matrix
from bayescore._core.cluster import labelled
from bayescore._core.columns import split_columns
from bayescore._core.sparse import check_indices
from bayescore._core.stored import Stored, as_stored
from bayescore._core.text import pack
from bayescore._core.validation import as_floats, check_finite, unmasked


def _check_frame(X: Any, table: str = "X") -> None:
    """Name the first column of a pandas frame that does not hold numbers, or a bad sparse index."""
    check_indices(table, X)
    for name, column in X.items() if hasattr(X, "iloc") and X.ndim == 2 else ():
        if column.dtype.kind in "mM":
            # Their numbers depend on a resolution that can differ between fit and predict.
            raise ValueError(
                f"Column {name!r} of {table} holds dates or durations. Convert it to numbers, "
                "such as days since a date of your choice."
            )
        if column.dtype.kind == "O":
            try:
                as_floats(f"Column {name!r} of {table}", column.dropna())
            except ValueError as error:
                raise ValueError(
                    f"{error} Leave it out, or encode it: pandas.get_dummies gives indicators, and "
                    "scikit-learn's OrdinalEncoder gives symbols."
                ) from None


def validated(estimator: Any, X: Any, *, reset: bool, **options: Any) -> Any:
    """scikit-learn's ``validate_data``, but NaN and infinity are left for the caller to place."""
    _check_frame(X)
    return validate_data(estimator, unmasked(X), reset=reset, ensure_all_finite=False, **options)


def column_names(table: Any) -> np.ndarray | None:
    names = list(getattr(table, "columns", ()))
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


def record_columns(estimator: Any, X: Stored, *, reset: bool) -> None:
    """Record, or check against, the estimator's columns, as scikit-learn does for a frame."""
    if X.ndim != 2 or not X.size:
        raise ValueError(
            f"X must be a table with rows and columns; got shape {X.shape}. Reshape your data: a "
            "single input is a table of one column."
        )
    names, model = column_names(X), type(estimator).__name__
    if reset:
        estimator.n_features_in_ = X.shape[1]
        vars(estimator).pop("feature_names_in_", None)
        if names is not None:
            estimator.feature_names_in_ = names
        return
    fitted = getattr(estimator, "feature_names_in_", None)
    if names is not None and fitted is not None and list(names) != list(fitted):
        raise ValueError(
            "The feature names should match those that were passed during fit, in the same "
            f"order: {list(fitted)}; got {list(names)}."
        )
    if (expected := getattr(estimator, "n_features_in_", X.shape[1])) != X.shape[1]:
        raise ValueError(
            f"X has {X.shape[1]} features, but {model} is expecting {expected} features as input."
        )
    if (names is None) != (fitted is None):
        has, was = ("does not have valid", "with") if names is None else ("has", "without")
        message = f"X {has} feature names, but {model} was fitted {was} feature names"
        warnings.warn(message, UserWarning, stacklevel=2)


def as_table(table: Any, name: str) -> np.ndarray:
    """A matrix of real numbers, in their own type if they have one. A vector is one column."""
    table = unmasked(table)
    if hasattr(table, "to_frame"):
        table = table.to_frame()
    if not (isinstance(table, np.ndarray) and table.dtype.kind in "biuf"):
        _check_frame(table, name)
        if isinstance(table, list | tuple | np.ndarray):
            table = as_floats(name, table)
        else:
            table = check_array(table, ensure_2d=False, ensure_all_finite=False, input_name=name)
    array = np.asarray(table)
    if array.dtype.kind not in "biuf":
        array = as_floats(name, array)
    if array.ndim not in (1, 2) or not array.size:
        raise ValueError(
            f"{name} must be a table with one row a step, and not empty; got shape {array.shape}. "
            "Stack several sequences, and pass their lengths."
        )
    return array.reshape(len(array), -1)


def as_row(values: Any) -> Any:
    """A number or a vector as one row. A pandas Series of several cells keeps its names."""
    named = hasattr(values, "to_frame") and len(values) > 1
    return values.to_frame().T if named else np.reshape(np.asanyarray(values), (1, -1))


def _check_text(estimator: Any, kernel: Any, X: ArrayLike, *, reset: bool) -> Matrix:
    columns = split_columns(X, vector=True)
    outline = labelled(X) if column_names(X) is not None else np.empty((0, len(columns)))
    validate_data(estimator, outline, reset=reset, skip_check_array=True)
    names = getattr(estimator, "feature_names_in_", None)
    return pack(columns, kernel._text_columns(len(columns), names), names)


def _kernel_of(estimator: Any, reset: bool) -> tuple[Any, Any]:
    """Its kernel, if it has one, and the kinds of input that this reads."""
    kernel: Any = getattr(estimator, "kernel", None)
    kernel = kernel if reset else getattr(estimator, "kernel_", kernel)
    return kernel, kernel._kinds() if hasattr(kernel, "_kinds") else ()


def stored_inputs(estimator: Any, X: Any, *, reset: bool) -> Stored | None:
    """X as stored rows, if it is such, with its columns recorded or checked. No row is read."""
    stored, (_, reads) = as_stored(X), _kernel_of(estimator, reset)
    if stored is None or "strings" in reads or ("row numbers" in reads and stored.ndim == 1):
        return None
    record_columns(estimator, stored, reset=reset)
    return stored


def numeric_inputs(estimator: Any, X: Any, *, reset: bool) -> Any:
    """Stored rows, or an array in its own type and order. It is not yet known to be finite.

    If the estimator's kernel reads strings, they come packed into wider rows: see
    ``_core/text.py``.
    """
    if (stored := stored_inputs(estimator, X, reset=reset)) is not None:
        return stored
    kernel, reads = _kernel_of(estimator, reset)
    if "strings" in reads:
        return _check_text(estimator, kernel, X, reset=reset)
    if "row numbers" in reads and np.ndim(X) == 1:
        X = np.reshape(np.asarray(unmasked(X)), (-1, 1))
    array = validated(estimator, X, reset=reset)
    return array if array.dtype.kind in "biuf" and array.itemsize <= 8 else as_floats("X", array)


def check_inputs(estimator: Any, X: ArrayLike, *, reset: bool) -> Matrix:
    """Finite float64 inputs, in memory. Records, or checks against, the estimator's columns."""
    inputs = numeric_inputs(estimator, X, reset=reset)
    if isinstance(inputs, Stored):  # a memory map serves as it is
        inputs = X if isinstance(X, np.ndarray) else np.asarray(inputs, np.float64)
    array = as_floats("X", inputs)
    check_finite("X", array, getattr(estimator, "feature_names_in_", None))
    return array
