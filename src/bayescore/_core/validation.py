"""Checks on options and arrays, with errors that name the argument, the value and the remedy."""

from collections.abc import Collection, Sized
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.cluster import loaded
from bayescore._core.workers import blocks

Seed = int | np.random.Generator | np.random.RandomState | None


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}; got {value!r}.")


def check_count(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
    return int(value)


def check_number(name: str, value: Any, *, zero: bool = False) -> float:
    """Require a finite number above zero, or also zero."""
    real = isinstance(value, Real) and not isinstance(value, bool)
    if not (real and np.isfinite(float(value)) and (value > 0 or (zero and value == 0))):
        sign = "non-negative" if zero else "positive"
        raise ValueError(f"{name} must be a finite, {sign} number; got {value!r}.")
    return float(value)


def place(row: int, column: int | None = None, names: Any = None) -> str:
    if column is None:
        return f"row {row}"
    return f"row {row}, column {int(column) if names is None else str(names[column])!r}"


def column_label(column: int, names: Any = None) -> str:
    return f"Column {int(column) if names is None else str(names[column])!r} of X"


def is_gap(value: Any) -> bool:
    """Whether one cell is None, NaN or pandas' NA."""
    return value is None or type(value).__name__ == "NAType" or bool(value != value)


def check_finite(
    name: str, array: Matrix, columns: Any = None, *, gaps: bool = False, first: int = 0
) -> bool:
    """Name the first infinity, or NaN unless ``gaps`` may be. Return whether there is a NaN.

    ``first`` is the number of the first row, if these are part of a table.
    """
    found = False
    for block in blocks(len(array), 65536):
        if (finite := np.isfinite(values := array[block])).all():
            continue
        found, bad = True, np.isinf(values) if gaps else ~finite
        if bad.any():
            row, *column = np.argwhere(bad)[0]
            value = values[(row, *column)]
            where = place(first + block.start + row, column[0] if column else None, columns)
            remedy = (
                "Make it NaN if it is missing." if gaps else "Drop that row or fill in the value."
            )
            raise ValueError(
                f"{name} has {'NaN' if np.isnan(value) else value} at {where}. {remedy}"
            )
    return found


def unmasked(values: Any) -> Any:
    """Masked cells are missing, and conversion to an array would show what lies under them."""
    values = loaded(values)
    return (
        np.ma.filled(values.astype(np.float64), np.nan) if np.ma.isMaskedArray(values) else values
    )


def as_floats(name: str, values: ArrayLike, ndim: int | None = None) -> Matrix:
    """Convert to C-ordered float64, copying only if need be."""
    try:
        array = np.asarray(unmasked(values))
        if array.dtype.kind in "cmM":
            raise TypeError(f"its type is {array.dtype}")
        array = np.asarray(array, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}.") from None
    if ndim is not None and array.ndim != ndim:
        raise ValueError(f"{name} must be {ndim}-dimensional; got shape {array.shape}.")
    return array


def as_finite(name: str, values: ArrayLike, ndim: int) -> Matrix:
    array = as_floats(name, values, ndim)
    check_finite(name, array)
    return array


def as_distributions(name: str, values: ArrayLike, ndim: int) -> Matrix:
    """Probabilities that sum to one along the last axis, to float32's rounding, normalised."""
    array = as_finite(name, values, ndim)
    if (array < 0).any():
        raise ValueError(f"{name} must not be negative; got {array.min()}. Give probabilities.")
    sums = array.sum(axis=-1, keepdims=True)
    if len(bad := np.flatnonzero(np.abs(sums - 1) > 1e-6)):
        part = f"Row {bad[0]} of {name}" if ndim > 1 else name
        raise ValueError(f"{part} must sum to 1; got {sums.flat[bad[0]]:.8g}.")
    return array / sums


def per_row(name: str, values: ArrayLike | None, n_rows: int, default: float) -> Vector:
    """One non-negative number a row, from an array, a number or None."""
    array = as_floats(name, default if values is None else values)
    if array.ndim == 0:
        array = np.full(n_rows, array)
    if array.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one value for each of {n_rows} rows; got {array.shape}."
        )
    check_amounts(name, array)
    return array


def check_amounts(name: str, values: Vector, first: int = 0) -> None:
    """Name the first value that is negative or not finite."""
    check_finite(name, values, first=first)
    if (values < 0).any():
        row = int(np.argmax(values < 0))
        raise ValueError(f"{name} must not be negative; got {values[row]} at row {first + row}.")


def require_weight(total: object) -> None:
    if not total:
        raise ValueError("Every sample_weight is zero; at least one must be positive.")


def row_weights(sample_weight: ArrayLike | None, n_rows: int, most: float = 1e100) -> Vector:
    """Each row's frequency, of which one at least is positive."""
    weights = per_row("sample_weight", sample_weight, n_rows, 1.0)
    require_weight(weights.any())
    if weights.max() > most:
        raise ValueError(
            f"sample_weight must be at most {most:g}; got {weights.max():g}. Rescale it."
        )
    return weights


def require_target(estimator: Any, y: object) -> None:
    if y is None:  # scikit-learn's checks look for these words
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")


def require_one_a_row(y: Sized, n_rows: int) -> None:
    if len(y) != n_rows:
        raise ValueError(f"X has {n_rows} rows and y has {len(y)}; they must be equal.")


def as_generator(random_state: Seed) -> np.random.Generator:
    """A generator for ``random_state``. NumPy's global generator is never touched."""
    if isinstance(random_state, np.random.RandomState):
        return np.random.default_rng(random_state.randint(2**32, size=4, dtype=np.uint64))
    if not isinstance(random_state, np.random.Generator | None):
        check_count("random_state, unless None or a NumPy generator,", random_state, 0)
    return np.random.default_rng(random_state)


def generator_for(estimator: Any, random_state: Seed) -> np.random.Generator:
    """For a method whose own ``random_state`` comes before its estimator's."""
    return as_generator(estimator.random_state if random_state is None else random_state)
