"""Checks on a linear regression's data. X keeps its type and its order, so it is never copied."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import stored_inputs, validated
from bayescore._core.source import Values, floats, open_numbers
from bayescore._core.sparse import entry_row
from bayescore._core.validation import (
    as_floats,
    check_amounts,
    check_finite,
    place,
    require_one_a_row,
    require_target,
)


def check_table(estimator: Any, X: ArrayLike, *, reset: bool) -> Any:
    """Stored rows, an array of real numbers or a CSR matrix, not yet known to be finite."""
    if (stored := stored_inputs(estimator, X, reset=reset)) is not None:
        return stored
    table = validated(estimator, X, reset=reset, accept_sparse="csr")
    if sparse.issparse(table):
        return sparse.csr_array(table)
    return table if table.dtype.kind in "biuf" and table.itemsize <= 8 else as_floats("X", table)


def check_values(X: Any, names: Any, first: int = 0) -> None:
    """Name the first value that is not finite."""
    if not sparse.issparse(X):
        check_finite("X", X, names, first=first)
    elif len(bad := np.flatnonzero(~np.isfinite(X.data))):
        row, value = entry_row(X, bad[0]), X.data[bad[0]]
        raise ValueError(
            f"X has {'NaN' if np.isnan(value) else value} at "
            f"{place(first + row, X.indices[bad[0]], names)}. Drop that row or fill in the value."
        )


def check_outputs(estimator: Any, y: ArrayLike | None, n_rows: int) -> Values:
    """A vector, or a matrix with a column for each output. No value is read."""
    require_target(estimator, y)
    if sparse.issparse(y):
        raise ValueError("y must be dense; got a sparse matrix. Pass y.toarray().")
    targets = open_numbers("y", y)
    if targets.ndim not in (1, 2) or not targets.size:
        raise ValueError(
            f"y must have shape (n_rows,) or (n_rows, n_outputs); got shape {targets.shape}."
        )
    require_one_a_row(targets, n_rows)
    return targets


def read_outputs(Y: Values, weights: Values, rows: slice) -> tuple[Matrix, Vector]:
    """Checked targets, with a column for each output, and weights."""
    check_finite("y", targets := floats(Y, rows), first=rows.start)
    check_amounts("sample_weight", counts := floats(weights, rows), rows.start)
    return targets.reshape(len(counts), -1), counts


def check_groups(groups: ArrayLike, n_features: int) -> Indices:
    """Each column's group, numbered from zero."""
    labels = np.asarray(groups, dtype=object)
    if labels.shape != (n_features,):
        raise ValueError(
            f"groups must have a label for each of the {n_features} columns of X; got shape "
            f"{labels.shape}."
        )
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])


def column_labels(estimator: Any, outputs: tuple[int, ...]) -> list[str]:
    """How errors name the columns of X, and then those of y."""
    names = getattr(estimator, "feature_names_in_", range(estimator.n_features_in_))
    of_y = [f"Column {j} of y" for j in range(outputs[0])] if outputs else ["y"]
    return [f"Column {name!r} of X" for name in names] + of_y


def chained(digest: str, earlier: str | None) -> str:
    """A batch has the fingerprint of the other regressors, and further batches chain onto it."""
    return digest if earlier is None else hashlib.sha256((earlier + digest).encode()).hexdigest()
