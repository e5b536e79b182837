"""From a series to a regression table."""

from collections.abc import Sequence
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import as_floats, check_finite

Lags = int | Sequence[int]


def check_lags(lags: Lags) -> Indices:
    listed = np.array(lags, dtype=object)
    whole = all(isinstance(k, Integral) and not isinstance(k, bool) for k in listed.flat)
    if not (whole and listed.ndim < 2 and 0 < len(set(listed.flat)) == listed.size) or (
        listed.min() < 1
    ):
        raise ValueError(
            f"lags must be a positive integer, or a list of distinct ones; got {lags!r}."
        )
    return listed.astype(np.intp) if listed.ndim else np.arange(1, listed.item() + 1)


def check_series(series: ArrayLike) -> Vector:
    values = as_floats("series", series)
    if values.ndim == 0 or values.shape[1:] not in ((), (1,)):
        raise ValueError(f"series must have one value a step; got shape {values.shape}.")
    check_finite("series", values.ravel(), gaps=True)
    return values.ravel()


def check_exogenous(exogenous: ArrayLike | None, n_steps: int, steps: str, *, gaps: bool) -> Matrix:
    if exogenous is None:
        return np.empty((n_steps, 0))
    table = as_floats("exogenous", exogenous)
    if table.ndim not in (1, 2) or len(table) != n_steps:
        raise ValueError(
            f"exogenous must have a row for each of the {n_steps} {steps}; got shape {table.shape}."
        )
    check_finite("exogenous", table, gaps=gaps)
    return table.reshape(n_steps, -1)


def lag_table(
    series: ArrayLike, lags: Lags, *, exogenous: ArrayLike | None = None
) -> tuple[Matrix, Vector]:
    """Return X and y, with ``y[i] = series[t]`` and ``X[i, k] = series[t - lags[k]]``.

    Parameters
    ----------
    series : array of shape (n_steps,)
        Evenly spaced values, oldest first. NaN is missing, and a row that needs it is left out.
    lags : int or list of int
        A number p stands for 1, 2, ..., p.
    exogenous : array of shape (n_steps,) or (n_steps, d), optional
        Other inputs that are known at each step t. They are the last columns of X.
    """
    values, offsets = check_series(series), check_lags(lags)
    times = np.arange(offsets.max(), len(values))
    if not len(times):
        raise ValueError(
            f"series has {len(values)} values, and a lag of {offsets.max()} needs more. "
            "Use shorter lags."
        )
    others = check_exogenous(exogenous, len(values), "steps of series", gaps=True)
    X, y = np.hstack([values[times[:, None] - offsets], others[times]]), values[times]
    complete = ~(np.isnan(X).any(axis=1) | np.isnan(y))
    if not complete.any():
        raise ValueError(f"With lags={lags!r}, every row has a NaN. Fill gaps, or use fewer lags.")
    return X[complete], y[complete]
