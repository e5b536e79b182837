"""R-hat, effective sample sizes and Monte Carlo errors (Vehtari and others 2021).

Each function takes one value's draws, of shape (chains, draws), and gives NaN if undefined.
"""

import math
from functools import lru_cache

import numpy as np
from scipy import fft
from scipy.special import ndtri

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import blocks

_MOST_TABULATED = 2**16  # draws, whose table of scores is kept for the next value


class SamplingWarning(UserWarning):
    """Draws, or an estimate from them, should not be trusted as they stand."""


def is_stuck(draws: Matrix) -> bool:
    """Whether no chain ever moved."""
    return bool((draws == draws[:, :1]).all())


def _halves(draws: Matrix) -> Matrix:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _scores(doubled_ranks: Indices, n: int) -> Vector:
    return ndtri((doubled_ranks / 2 - 3 / 8) / (n + 1 / 4))


@lru_cache(1)
def _all_scores(n: int) -> Vector:
    return _scores(np.arange(2 * n + 1), n)


def _normal_scores(draws: Matrix) -> tuple[Matrix, float]:
    """The normal quantile of each draw's rank, which ties share; and the median."""
    n, order = draws.size, draws.argsort(axis=None)
    ordered, begins = draws.take(order), np.ones(n + 1, bool)
    np.not_equal(ordered[1:], ordered[:-1], out=begins[1:-1])
    (edges,) = begins.nonzero()
    doubled = edges[1:] + edges[:-1] + 1
    scores = _all_scores(n).take(doubled) if n <= _MOST_TABULATED else _scores(doubled, n)
    result = np.empty(n)
    result[order] = scores.repeat(edges[1:] - edges[:-1])
    return result.reshape(draws.shape), (ordered[(n - 1) // 2] + ordered[n // 2]) / 2


def _centred(draws: Matrix) -> tuple[Matrix, float]:
    """Each chain less its mean, and the variance of those means."""
    means = draws.sum(axis=1) / draws.shape[1]
    gaps = means - means.sum() / len(means)
    return draws - means[:, None], gaps @ gaps / (len(means) - 1)


def _scale_reduction(scores: Matrix) -> float:
    if is_stuck(scores):
        return np.inf if np.ptp(scores) else np.nan
    (gaps, between), (n_chains, n) = _centred(scores), scores.shape
    within = (gaps * gaps).sum() / (n_chains * (n - 1))
    return math.sqrt(between / within + (n - 1) / n)


def _rhat(halves: Matrix, scores: Matrix, median: float) -> float:
    folded, _ = _normal_scores(np.abs(halves - median))
    return float(np.fmax(_scale_reduction(scores), _scale_reduction(folded)))


def rhat(draws: Matrix) -> float:
    """The larger of the rank-normalised split R-hat of the draws and of their folded values."""
    if draws.shape[1] < 4:
        return np.nan
    halves = _halves(draws)
    return _rhat(halves, *_normal_scores(halves))


def _effective_size(draws: Matrix) -> float:
    """By Geyer's initial monotone sequence of sums of neighbouring autocorrelations."""
    if not (extent := draws.max() - draws.min()):
        return float(draws.size)
    (gaps, between), n = _centred((draws - draws[0, 0]) / extent), draws.shape[1]
    length = fft.next_fast_len(2 * n, real=True)
    power = np.zeros(length // 2 + 1)
    for chains in blocks(len(gaps), 2**16 // n + 1):
        waves = fft.rfft(gaps[chains], length)
        power += (waves.real**2 + waves.imag**2).sum(axis=0)
    covariances = fft.irfft(power, length)[:n] / draws.size
    correlations = 1 - (covariances[0] * n / (n - 1) - covariances) / (covariances[0] + between)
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
    return _effective_size(_normal_scores(_halves(draws))[0] if kind == "bulk" else _halves(draws))


def rhat_and_ess(draws: Matrix) -> tuple[float, float]:
    """Both from one ranking."""
    if draws.shape[1] < 4 or is_stuck(draws):
        return rhat(draws), np.nan
    scores, median = _normal_scores(halves := _halves(draws))
    return _rhat(halves, scores, median), _effective_size(scores)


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
