"""The rows and covariates of every model here, checked."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import validate_data

from bayescore._core.arrays import Indices, Matrix, MaybeArray
from bayescore._core.cluster import labelled
from bayescore._core.inputs import as_table, column_names
from bayescore._core.validation import as_floats, check_finite
from bayescore._core.workers import blocks
from bayescore.inference._digests import (
    canonical,
    has_blank_rows,
    is_short_column,
    seen_fingerprint,
)
from bayescore.inference._sequences import sequence_ends


@dataclass
class Data:
    """Stacked sequences. ``start`` counts the rows that an online filter has had before."""

    values: np.ndarray
    covariates: Matrix
    ends: Indices
    start: int = 0

    def __post_init__(self) -> None:
        self.starts = np.concatenate([[0], self.ends[:-1]])[bool(self.start) :]

    def floats(self, rows: slice) -> Matrix:
        return np.require(self.values[rows], np.float64, ["C", "A"])

    def first(self, rows: slice) -> np.ndarray:
        flags = np.zeros(rows.stop - rows.start, np.uint8)
        low, high = self.starts.searchsorted([rows.start, rows.stop])
        flags[self.starts[low:high] - rows.start] = 1
        return flags

    def trimmed(self) -> "Data":
        """Without the blank rows that end a sequence, which add nothing to the likelihood."""
        if not np.isnan(self.values[self.ends - 1]).all(axis=1).any():
            return self
        seen = np.append(-1, np.flatnonzero(~np.isnan(self.values).all(axis=1)))
        stops = seen[seen.searchsorted(self.ends) - 1] + 1
        kept = np.arange(len(self.values)) < np.repeat(stops, self.ends - self.starts)
        lengths = (stops - self.starts)[stops > self.starts]
        return Data(self.values[kept], self.covariates[kept], lengths.cumsum())

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for rows in blocks(len(self.values), 2**14):
            digest.update(canonical(self.floats(rows), True).data)
        return digest.hexdigest()

    def shared_fingerprint(self) -> str | None:
        """The digest by which other families know these rows, if it may not be ``fingerprint``."""
        pieces = blocks(len(self.values), 2**14)
        if not (is_short_column(self.values) or has_blank_rows(map(self.floats, pieces))):
            return None
        return seen_fingerprint(map(self.floats, pieces))


def check_covariates(
    model: Any, name: str, given: MaybeArray, n_rows: int, count: int | None
) -> Matrix:
    """A table of ``count`` columns, or of any number if that is None. Absent ones have none."""
    table = np.empty((n_rows, 0)) if given is None else as_floats(name, as_table(given, name))
    names, found = getattr(model, "covariate_names_in_", None), column_names(given)
    if names is not None and found is not None and list(found) != list(names):
        raise ValueError(f"{name} must have the columns {list(names)}; got {list(found)}.")
    if count not in (None, table.shape[1]):
        wanted = f"needs {name}= with {count} column(s)" if count else f"takes no {name}"
        raise ValueError(f"This {type(model).__name__} {wanted}; got {table.shape[1]}.")
    if len(table) != n_rows:
        raise ValueError(f"{name} must have {n_rows} rows; got {len(table)}.")
    if table.size:
        check_finite(name, table, found)
    return table


def check_data(
    model: Any, X: ArrayLike, lengths: MaybeArray, covariates: MaybeArray, count: int | None = None
) -> Data:
    """The rows, with ``count`` covariates, and with any column names that the model has kept."""
    values = as_table(X, "X")
    check_finite("X", values, column_names(X), gaps=True)
    if hasattr(model, "feature_names_in_"):
        validate_data(model, labelled(X), reset=False, skip_check_array=True, ensure_2d=False)
    inputs = check_covariates(model, "covariates", covariates, len(values), count)
    return Data(values, inputs, sequence_ends(lengths, len(values)))


def forget_names(model: Any) -> None:
    for name in ("feature_names_in_", "covariate_names_in_"):
        vars(model).pop(name, None)


def keep_names(model: Any, X: ArrayLike, covariates: MaybeArray) -> None:
    validate_data(model, labelled(X), skip_check_array=True, ensure_2d=False)
    if (names := column_names(covariates)) is not None:
        model.covariate_names_in_ = names


def refuse_target(y: object) -> None:
    if y is not None:
        raise ValueError("y must be None. Pass lengths= and covariates= by name.")
