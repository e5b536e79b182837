"""Predictions and scores for inputs that may be stored, in memory set by the block size."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from sklearn.metrics import r2_score

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.inputs import check_inputs, stored_inputs
from bayescore._core.scale import Moments
from bayescore._core.source import BLOCK_CELLS, Block, Source, Values
from bayescore._core.stored import Stored, as_stored
from bayescore._core.validation import check_finite, per_row, require_weight
from bayescore._core.workers import Workers, blocks


class Inputs(Stored):
    """Stored inputs as float64, checked as they are read."""

    def __init__(self, stored: Stored, names: Any) -> None:
        self._stored, self._names = stored, names
        self.shape, self.dtype = stored.shape, np.dtype(np.float64)

    def _read(self, start: int, stop: int) -> Matrix:
        values = np.ascontiguousarray(self._stored[start:stop], np.float64)
        check_finite("X", values, self._names, first=start)
        return values


def new_inputs(estimator: Any, X: Any) -> Any:
    """Finite float64 inputs for a fitted model: an array, or stored rows that are left so."""
    if (stored := stored_inputs(estimator, X, reset=False)) is None:
        return check_inputs(estimator, X, reset=False)
    return Inputs(stored, getattr(estimator, "feature_names_in_", None))


def each_block(
    function: Callable[[slice, Any], object], X: Values, size: int, workers: Workers
) -> None:
    """Call ``function(rows, X[rows])`` for blocks of ``size``. Stored rows are read in runs."""
    n_rows = span = X.shape[0]
    if isinstance(X, Stored):
        span = size * max(4 * BLOCK_CELLS // (size * X.shape[1]), 4 * workers.count)

    def run(part: slice) -> None:
        values, first = X[part] if isinstance(X, Stored) else X, part.start
        workers.each(
            lambda rows: function(rows, values[rows.start - first : rows.stop - first]),
            blocks(part.stop, size, first),
        )

    for part in blocks(n_rows, span):
        run(part)


def long_parts(X: Any) -> list[slice]:
    """Runs of rows, each worth a team of threads, that a score takes in turn."""
    return blocks(X.shape[0], int(np.clip(8 * BLOCK_CELLS // X.shape[1], 1024, 2**17)))


def checked_parts(source: Source) -> Iterator[tuple[int, Block]]:
    """Those runs in memory, each with the number of its first row."""
    return ((rows.start, source.checked(rows)) for rows in long_parts(source.X))


def any_stored(*arguments: Any) -> bool:
    return any(as_stored(each) is not None for each in arguments)


def weighted_sum(values: Vector, weight: Vector | None) -> float:
    """A row of no weight adds nothing, even if its value is -inf."""
    return float(values.sum() if weight is None else np.where(weight > 0, values, 0.0) @ weight)


def total_of_rows(values: Vector, sample_weight: Any) -> float:
    """The sum of a value a row, each as often as the user's ``sample_weight`` says."""
    if sample_weight is not None:
        sample_weight = per_row("sample_weight", sample_weight, len(values), 1.0)
    return weighted_sum(values, sample_weight)


def r_squared(parts: Iterable[tuple[Vector, Vector, Vector]]) -> float:
    """scikit-learn's ``r2_score``, from blocks of targets, predictions and weights."""
    total, error, n_rows = Moments.of(np.empty(0), np.empty(0)), np.zeros(()), 0
    for y, predicted, weight in parts:
        total = total.merged(Moments.of(y[weight > 0], weight[weight > 0]))
        error, n_rows = error + weight @ (y - predicted) ** 2, n_rows + len(y)
    require_weight(total.weight)
    if n_rows < 2:
        return float(r2_score(y, predicted))  # which warns that it is not defined
    scatter = total.weight * total.sd**2
    shares = np.where(scatter > 0, error / np.where(scatter > 0, scatter, 1.0), error > 0)
    return float(np.mean(1.0 - shares))
