"""Empirical Bayes: prior variances, as ratios to the noise variance, and that noise variance."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import betaln

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.progress import Progress
from bayescore.inference._ascent import maximize, resumable
from bayescore.linear._regression_design import RegressionDesign
from bayescore.linear._regression_posterior import solve, split
from bayescore.linear._regression_problem import Problem, Target

# Log evidences that differ by less than this are tied, and the tie goes to the larger noise.
_TIE = 1e-6
_GRID_STEP = 0.25


class Limits(NamedTuple):
    tol: float
    max_iter: int
    progress: Progress


class Learned(NamedTuple):
    """``history`` holds the evidence of the dimensions that the intercept leaves."""

    ratios: Vector
    noise: float
    history: list[float]
    converged: bool = True


class Ridge:
    """Prior variances in proportion to ``pattern``; or equal to it, if they are ``given``.

    After one decomposition an evidence costs O(min(rows, columns)), so a scan of the one free
    number finds the highest of its peaks.
    """

    def __init__(self, design: RegressionDesign, pattern: Vector, given: bool) -> None:
        self._pattern, self._given = pattern, given
        self._vectors, self._eigenvalues = design.scaled(np.sqrt(pattern)).spectrum()

    def _grid(self, target: Target) -> Vector:
        """Logs of the ratio, rising, from as good as zero to the most that could be best."""
        total = max(float(target.values @ target.values), target.floor)
        if self._given:
            least, most = min(target.count, 1) / total / np.e, 1 / target.floor
        else:
            least = _TIE / self._eigenvalues.sum()
            most = np.e * (1 + total / (target.noise or target.floor)) / self._eigenvalues.min()
        return np.arange(np.log(most), np.log(least) - _GRID_STEP, -_GRID_STEP)[::-1]

    def learn(self, target: Target) -> Learned:
        along, rest = split(self._vectors, target.values)

        def evaluate(ratio: Any) -> tuple[Any, Any, Any]:
            """The log evidence, its derivative in the log ratio, and the noise variance."""
            signal = np.multiply.outer(ratio, self._eigenvalues)
            misfits, determined = along**2 / (1 + signal), signal / (1 + signal)
            misfit = misfits.sum(axis=-1) + rest
            noise = 1 / ratio if self._given else target.best_noise(misfit)
            slope = (determined * (misfits / np.expand_dims(noise, -1) - 1)).sum(axis=-1)
            if self._given:
                slope += target.count - misfit / noise
            value = target.log_evidence(np.log1p(signal).sum(axis=-1), misfit, noise)
            return value, slope / 2, noise

        if self._given and (target.noise is not None or target.count == 0):
            ratio = 1 / target.best_noise(0.0)
        elif not (self._given or len(self._eigenvalues)):
            ratio = 0.0
        else:
            ratio = _peak(evaluate, self._grid(target))
        value, _, noise = evaluate(ratio)
        return Learned(ratio * self._pattern, target.noise or float(noise), [float(value)])


def _peak(evaluate: Callable[[Any], tuple[Any, Any, Any]], grid: Vector) -> float:
    values, slopes, _ = evaluate(np.exp(grid))
    best = int(np.argmax(values >= values.max() - _TIE))
    low = best if slopes[best] > 0 else best - 1

    def slope(point: float) -> float:
        return float(evaluate(np.exp(point))[1])

    if 0 <= low < len(grid) - 1 and slope(grid[low]) > 0 > slope(grid[low + 1]):
        return float(np.exp(brentq(slope, grid[low], grid[low + 1])))
    return float(np.exp(grid[best]))


def learn_groups(
    problem: Problem, target: Target, pattern: Vector, groups: Indices, limits: Limits
) -> Learned:
    """One factor on ``pattern`` for each group of columns."""
    design = problem.design
    shared = Ridge(design, pattern, given=False).learn(target).ratios
    # Each group's factor becomes the signal that it carries, in units of the noise variance.
    signals = np.bincount(groups, pattern * problem.norms**2)
    pattern = pattern / np.where(signals > 0, signals, np.inf)[groups]

    def objective(point: Vector) -> tuple[float, Callable[[], Vector]]:
        ratios = np.exp(point)[groups] * pattern
        solution = solve(design, target.values, ratios)
        noise = target.best_noise(solution.misfit)
        value = float(target.log_evidence(solution.log_det, solution.misfit, noise))
        limits.progress.step(value)

        def gradient() -> Vector:
            squares = solution.coef**2 / np.where(ratios > 0, ratios, 1.0) / noise
            return np.bincount(groups, squares - solution.determined(design, ratios)) / 2

        return value, gradient

    total = max(float(target.values @ target.values), target.floor)
    most = np.log1p(total / (target.noise or target.floor)) + 20
    box: Matrix = np.repeat([[np.log(_TIE / len(signals))], [most]], len(signals), axis=1)
    # The gradient vanishes with a variance or with the noise, as the shared fit's may have.
    middle = np.maximum(np.bincount(groups), target.count)
    starts = np.log([np.bincount(groups, shared * problem.norms**2) + _TIE**2, middle])
    first, second = (
        maximize(
            resumable(objective, {}), start, box, tolerance=limits.tol, max_iter=limits.max_iter
        )
        for start in starts
    )
    ascent = second if second.value > first.value + limits.tol else first
    point, history = ascent.point, ascent.history
    # A logarithm never reaches a variance of zero.
    pruned = np.where((point < 0) & (objective(point)[1]() < 0), -np.inf, point)
    if (value := objective(pruned)[0]) > history[-1]:
        point, history = pruned, [*history[:-1], value]
    ratios = np.exp(point)[groups] * pattern
    noise = target.best_noise(solve(design, target.values, ratios).misfit)
    return Learned(ratios, float(noise), history, ascent.converged)


def learn_student(
    problem: Problem, target: Target, pattern: Vector, given: bool, df: float, limits: Limits
) -> tuple[Learned, Vector]:
    """The Gaussian prior whose posterior mean is the mode under Student's t, and the t's scales².

    A weight is N(0, scale² / λ) with λ ~ Gamma(df/2, df/2). The scale and the noise maximise the
    variational bound that takes each λ to be independent of the weights: the joint density of
    the mode would grow without limit as the scale shrank.
    """
    design, half, live = problem.design, df / 2, pattern > 0
    constant = betaln(half, 0.5) - np.log(np.pi / (half + 0.5)) / 2 + half * np.log1p(1 / df) - 0.5
    precisions, settled = np.ones(len(pattern)), False
    if given:
        # From a small scale, large weights would never grow: start where the data put them.
        free = solve(design, target.values, Ridge(design, pattern, False).learn(target).ratios)
        precisions = (df + 1) / (df + free.coef**2 / np.where(live, pattern, np.inf))
    history: list[float] = []
    while not settled and len(history) < limits.max_iter:
        fit = Ridge(design, pattern / precisions, given).learn(target)
        scales = fit.ratios * precisions
        penalties = half * (np.log(precisions) + 1 - precisions) - constant
        history.append(fit.history[-1] + (penalties[live].sum() if scales.any() else 0.0))
        limits.progress.step(history[-1])
        settled = not scales.any() or (len(history) > 1 and history[-1] - history[-2] < limits.tol)
        solution = solve(design, target.values, fit.ratios)
        units = np.where(scales > 0, scales * fit.noise, np.inf)
        unexplained = (1 - solution.determined(design, fit.ratios)) / precisions
        precisions = (df + 1) / (df + solution.coef**2 / units + unexplained)

    # Each reweighted least squares step raises the posterior density of the weights.
    found = False
    for _ in range(limits.max_iter):
        ratios = scales * (df + solution.coef**2 / units) / (df + 1)
        before, solution = solution.coef, solve(design, target.values, ratios)
        move = solution.coef - before
        length = (design.times(move) ** 2).sum() + move**2 @ (1 / np.where(ratios > 0, ratios, 1))
        if found := bool(length <= limits.tol**2 * fit.noise):
            break
    return Learned(ratios, fit.noise, history, settled and found), scales * fit.noise
