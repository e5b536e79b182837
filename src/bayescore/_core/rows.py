"""The rows of a regression problem, checked as scikit-learn's conventions ask."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.columns import split_columns
from bayescore._core.text import pack, stacked
from bayescore._core.validation import as_floats, check_finite, per_row, unmasked


@dataclass(frozen=True)
class Rows:
    """Inputs and targets, with each row's frequency and known noise variance."""

    X: Matrix
    y: Vector
    weight: Vector
    noise: Vector

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, which: slice | Indices) -> Self:
        return type(self)(self.X[which], self.y[which], self.weight[which], self.noise[which])

    def followed_by(self, other: Self) -> Self:
        inputs, *rest = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(stacked(*inputs), *map(np.concatenate, rest))

    def centred(self, intercept: float) -> Self:
        return replace(self, y=self.y - intercept)

    def sample(self, size: int, generator: np.random.Generator) -> Self:
        """At most ``size`` rows, drawn without replacement."""
        return self if size >= len(self) else self[sample_indices(len(self), size, generator)]

    def fingerprint(self) -> str:
        """A digest of what the evidence is a density of. Models may differ in their inputs."""
        # Adding zero makes -0.0 and 0.0 the same bytes.
        return hashlib.sha256(np.stack([self.y + 0.0, self.weight]).astype("<f8").data).hexdigest()


def sample_indices(n_rows: int, size: int, generator: np.random.Generator) -> Indices:
    if size >= n_rows:
        return np.arange(n_rows)
    return np.sort(generator.choice(n_rows, size, replace=False))


def _check_frame(X: Any, table: str = "X") -> None:
    """Name the first column of a pandas frame that does not hold numbers."""
    for name, column in X.items() if hasattr(X, "iloc") and X.ndim == 2 else ():
        if column.dtype.kind in "mM":
            # Their numbers depend on a resolution that can differ between fit and predict.
            raise ValueError(
                f"Column {name!r} of {table} holds dates or durations. Convert it to numbers, "
                "such as days since a date of your choice."
            )
        if column.dtype.kind == "O":
            as_floats(f"Column {name!r} of {table}", column.dropna())


def column_names(table: Any) -> np.ndarray | None:
    names = list(getattr(table, "columns", ()))
    return np.array(names, object) if names and all(isinstance(n, str) for n in names) else None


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


def _check_text(estimator: Any, kernel: Any, X: ArrayLike, *, reset: bool) -> Matrix:
    columns = split_columns(X, vector=True)
    outline = X if column_names(X) is not None else np.empty((0, len(columns)))
    validate_data(estimator, outline, reset=reset, skip_check_array=True)
    names = getattr(estimator, "feature_names_in_", None)
    return pack(columns, kernel._text_columns(len(columns), names), names)


def check_inputs(estimator: Any, X: ArrayLike, *, reset: bool) -> Matrix:
    """Finite float64 inputs. Records, or checks against, the estimator's columns.

    If its kernel reads strings, they come packed into wider rows: see ``_core/text.py``.
    """
    kernel: Any = getattr(estimator, "kernel", None)
    kernel = kernel if reset else getattr(estimator, "kernel_", kernel)
    reads = kernel._kinds() if hasattr(kernel, "_kinds") else ()
    if "strings" in reads:
        return _check_text(estimator, kernel, X, reset=reset)
    if "row numbers" in reads and np.ndim(X) == 1:
        X = np.reshape(np.asarray(unmasked(X)), (-1, 1))
    _check_frame(X)
    array = as_floats(
        "X", validate_data(estimator, unmasked(X), reset=reset, ensure_all_finite=False)
    )
    check_finite("X", array, getattr(estimator, "feature_names_in_", None))
    return array


def check_targets(estimator: Any, y: ArrayLike | None, n_rows: int) -> Vector:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    targets = as_floats("y", column_or_1d(unmasked(y), warn=True))
    if len(targets) != n_rows:
        raise ValueError(f"X has {n_rows} rows and y has {len(targets)}; they must be equal.")
    check_finite("y", targets)
    return targets


def check_rows(
    estimator: Any,
    X: ArrayLike,
    y: ArrayLike,
    sample_weight: ArrayLike | None,
    row_noise_variance: ArrayLike | None,
    *,
    reset: bool,
) -> tuple[Rows, Indices]:
    """The rows of positive weight, and their indices in ``X``."""
    inputs = check_inputs(estimator, X, reset=reset)
    rows = Rows(
        inputs,
        check_targets(estimator, y, len(inputs)),
        per_row("sample_weight", sample_weight, len(inputs), 1.0),
        per_row("row_noise_variance", row_noise_variance, len(inputs), 0.0),
    )
    kept = np.flatnonzero(rows.weight)
    if len(kept) == 0:
        raise ValueError("Every sample_weight is zero; at least one must be positive.")
    return (rows if len(kept) == len(rows) else rows[kept]), kept
