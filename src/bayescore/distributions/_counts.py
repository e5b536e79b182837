"""The arithmetic that families of counts share."""

from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.special import gammaln

from bayescore._core.arrays import Matrix

_LOG_FACTORIALS = gammaln(np.arange(1.0, 4097.0))
_FAR = 1e4  # from here on, Stirling's series is exact to rounding


def log_factorial(counts: Matrix) -> Matrix:
    if counts.max(initial=0) < len(_LOG_FACTORIALS):
        return _LOG_FACTORIALS[counts.astype(np.intp)]
    return gammaln(counts + 1)


def log_rising(start: Matrix, steps: Any) -> Matrix:
    """log Γ(start + steps) - log Γ(start), which is 0 for no steps, whatever the start."""
    near = np.minimum(start, _FAR)
    with np.errstate(invalid="ignore"):  # a start of 0
        logs = gammaln(near + steps) - gammaln(near)
    if (large := start > _FAR).any():
        # Stirling's series for the difference, where the log gammas would cancel.
        far = np.maximum(start, _FAR)
        series = (far - 0.5) * np.log1p(steps / far) + steps * (np.log(far + steps) - 1)
        logs = np.where(large, series - steps / (far + steps) / far / 12, logs)
    return np.where(steps > 0, logs, 0.0)


def log_factorial_sums(counts: Any) -> Matrix:
    """Σ log x! along each row, as a column."""
    if not issparse(counts):
        return log_factorial(counts).sum(axis=1, keepdims=True)
    logs = counts.copy()
    logs.data = log_factorial(counts.data)
    return logs.sum(axis=1)[:, None]


def without_gaps(counts: Matrix) -> tuple[Matrix, np.ndarray | None]:
    """The counts with zero for NaN, and which cells were seen unless all were."""
    if issparse(counts):
        return counts, None
    seen = ~np.isnan(counts)
    return (counts, None) if seen.all() else (np.where(seen, counts, 0.0), seen)


def power_sums(counts: Matrix, logs: Matrix, out: Matrix) -> Matrix:
    """counts @ logs.T, where a count of zero makes nothing of a log of -inf."""
    if issparse(counts) and np.all(counts.data):
        out[:] = counts @ logs.T
        return out
    never = logs == -np.inf
    if issparse(counts):
        out[:] = counts @ np.where(never, 0.0, logs).T
    else:
        np.matmul(counts, np.where(never, 0.0, logs).T, out=out)
    if never.any():
        out[counts @ never.T > 0] = -np.inf
    return out
