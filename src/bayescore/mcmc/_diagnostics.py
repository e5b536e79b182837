"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari and others 2021).

Each function takes one value's draws, of shape (chains, draws), and gives NaN if undefined.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.workers import blocks


class SamplingWarning(UserWarning):
    """Draws, or an estimate from them, should not be trusted as they stand."""


def is_stuck(draws: Matrix) -> bool:
    """Whether no chain ever moved."""
    return bool((draws == draws[:, :1]).all())


def _halves(draws: Matrix) -> Matrix:
    half = draws.shape[1] // 2
    return np.vstack([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Matrix) -> Matrix:
    _, which, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[which].reshape(draws.shape)


def _scale_reduction(draws: Matrix) -> float:
    n = draws.shape[1]
    within, between = draws.var(axis=1, ddof=1).mean(), draws.mean(axis=1).var(ddof=1)
    if is_stuck(draws):
        return np.inf if np.ptp(draws) else np.nan
    return float(np.sqrt(between / within + (n - 1) / n))


def rhat(draws: Matrix) -> float:
    """The larger of the rank-normalised split R-hat of the draws and of their folded values."""
    if draws.shape[1] < 4:
        return np.nan
    halves = _halves(draws)
    folded = _scale_reduction(_normal_scores(np.abs(halves - np.median(halves))))
    return float(np.fmax(_scale_reduction(_normal_scores(halves)), folded))


def _effective_size(draws: Matrix) -> float:
    """By Geyer's initial monotone sequence of sums of neighbouring autocorrelations."""
    if not (extent := np.ptp(draws)):
        return float(draws.size)
    draws, n = (draws - draws.flat[0]) / extent, draws.shape[1]
    means, length = draws.mean(axis=1), fft.next_fast_len(2 * n, real=True)
    power = sum(
        np.abs(fft.rfft(row - mean, length)) ** 2 for row, mean in zip(draws, means, strict=True)
    )
    covariances = fft.irfft(power, length)[:n] / draws.size
    correlations = 1 - (covariances[0] * n / (n - 1) - covariances) / (
        covariances[0] + means.var(ddof=1)
    )
    correlations[0] = 1.0
    pairs = correlations[: 2 * max((n - 1) // 2, 1)].reshape(-1, 2).sum(axis=1)
    last = int(np.argmax(pairs <= 0)) if pairs.min() <= 0 else len(pairs) - 1
    rest = correlations[2 * last] if pairs[last] >= 0 else max(correlations[2 * last], 0)
    time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + rest
    return float(draws.size / max(time, 1 / np.log10(draws.size)))


def ess(draws: Matrix, kind: str = "bulk") -> float:
    if draws.shape[1] < 4 or is_stuck(draws):
        return np.nan
    if kind == "tail":
        ends = np.quantile(draws, [0.05, 0.95])
        return min(_effective_size(_halves(draws <= end) * 1.0) for end in ends)
    return _effective_size(_normal_scores(_halves(draws)) if kind == "bulk" else _halves(draws))


def std(draws: Matrix) -> float:
    extent = np.ptp(draws)  # squares of the draws themselves might overflow
    return float(extent * ((draws - draws.flat[0]) / extent).std(ddof=1)) if extent else 0.0


def mcse(draws: Matrix) -> float:
    """The standard error of the mean."""
    return std(draws) / float(np.sqrt(ess(draws, "mean")))


def suspects(draws: Matrix, most: int) -> Indices:
    """Which values of (chains, draws, size) to diagnose: those that move, up to ``most``.

    Poor mixing shows as variance between stretches of the chains. That is cheap to find, for the
    draws and for their distances from the mean, and needs no ranks when their tails are cut.
    """
    (n_chains, n_draws, size), length = draws.shape, max(draws.shape[1] // 8, 1)
    moving = np.flatnonzero((draws != draws[0, 0]).any(axis=(0, 1)))
    if len(moving) <= most:
        return moving
    scores = np.zeros(size)
    for columns in blocks(size, 2**18 // (n_chains * n_draws) + 1):
        values = draws[:, : n_draws // length * length, columns]
        low, middle, high = np.quantile(values[:, :: length // 4 + 1], [0.03, 0.5, 0.97], (0, 1))
        spread = high > low
        values = values.clip(np.where(spread, low, -np.inf), np.where(spread, high, np.inf))
        values = (values - middle) / np.where(spread, high - low, 1.0)
        for series in (values, np.abs(values)):
            stretches = series.reshape(-1, length, series.shape[2]).mean(axis=1)
            shares = stretches.var(axis=0) / np.maximum(series.var(axis=(0, 1)), 1e-300)
            scores[columns] = np.maximum(scores[columns], shares)
    return moving[np.argsort(-scores[moving], kind="stable")[:most]]
