"""Automatic relevance determination: a prior variance for each column, many of them zero.

Without column j, let the targets have covariance C, and s = fⱼᵀC⁻¹fⱼ, q = fⱼᵀC⁻¹t. The ratio r of
its prior variance to the noise variance adds (q² r / (noise (1 + r s)) − log(1 + r s)) / 2 to the
log evidence, which is highest at r = max(q² / noise − s, 0) / s² (Tipping and Faul).
"""

import numpy as np
from scipy.linalg import solve_triangular

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._native import dense
from bayescore.linear._regression_design import EPS, RegressionDesign
from bayescore.linear._regression_learning import Learned, Limits, Ridge
from bayescore.linear._regression_posterior import Solution, penalised_triangle, solve_in_columns
from bayescore.linear._regression_problem import Problem, Target

_CANDIDATES = 64


def _best(s: Vector, q: Vector, ratios: Vector, noise: float) -> tuple[Vector, Vector]:
    """Each column's best ratio with the others held, and what the change to it would gain."""
    usable = s > EPS**2
    s, quality = np.where(usable, s, 1.0), q * q / noise
    best = np.maximum(quality - s, 0) / s**2
    # The difference of the two terms, in a form that does not cancel when they are large.
    change = (best - ratios) / (1 + ratios * s)
    growth = np.log1p(best * s) - np.log1p(ratios * s)
    return best, np.where(usable, (quality * change / (1 + best * s) - growth) / 2, 0.0)


def _candidates(
    design: RegressionDesign, target: Target, solution: Solution, ratios: Vector
) -> Indices:
    """The unused columns that promise most. Columns have length one, or zero."""
    unused = np.flatnonzero(ratios == 0)
    count = max(_CANDIDATES, len(ratios) - len(unused))
    if len(unused) <= count:
        return unused
    assert solution.active is not None
    s = 1 - design.projected_squares(design.columns(solution.active) @ solution.root)
    q = design.transpose_times(target.values - design.times(solution.coef))
    promise = q[unused] ** 2 / np.maximum(s[unused], EPS)
    return np.sort(unused[np.argsort(-promise, kind="stable")[:count]])


def _tableau(columns: Matrix, ratios: Vector) -> Matrix:
    """[[−Σ, B], [Bᵀ, S]] for the first columns, which have these ratios, and the rest.

    Σ is the covariance of the weights in use, B regresses the other columns on theirs, and S holds
    those columns' products through C⁻¹. A change of one ratio is an update of rank one.
    """
    size = len(ratios)
    factor = penalised_triangle(columns, np.diag(ratios**-0.5))
    root, rest = solve_triangular(factor[:size, :size], np.eye(size)), factor[size:, size:]
    slopes = root @ factor[:size, size:]
    return np.ascontiguousarray(np.block([[-root @ root.T, slopes], [slopes.T, rest.T @ rest]]))


def _sweep(tableau: Matrix, ratios: Vector, target: Target, tol: float, n_steps: int) -> Vector:
    """Make the change that gains most, again and again. The targets are the last column."""
    ratios = ratios.copy()
    for _ in range(n_steps):
        used, pivots = ratios > 0, tableau.diagonal()[:-1]
        precisions = 1 / np.where(used, ratios, np.inf)
        factors = -1 / np.where(used, pivots, -1.0)
        s, q = np.where(used, factors - precisions, pivots), factors * tableau[-1, :-1]
        best, gains = _best(s, q, ratios, target.best_noise(tableau[-1, -1]))
        gains[used & (best == 0)] += 2 * tol  # dropping a column is worth any gain
        j = int(np.argmax(gains))
        if not gains[j] > tol:
            break
        column, precision = tableau[j].copy(), 1 / best[j] if best[j] else np.inf
        if not used[j]:
            step = -1 / (s[j] + precision)
        elif best[j]:
            step = factors[j] * (precision - precisions[j]) / (s[j] + precision)
        else:
            step = factors[j]
        dense.multiply(column[:, None], column[None], tableau, alpha=step, beta=1.0)
        # Row j is known without the cancellation. A dropped column sits out this sweep.
        tableau[j] = tableau[:, j] = column * factors[j] / (s[j] + precision)
        tableau[j, j], ratios[j] = -1 / (s[j] + precision), best[j]
    return ratios


def learn_relevance(problem: Problem, target: Target, limits: Limits) -> Learned:
    """Sweeps of rank-one updates, each from a fresh factorization."""
    units = 1 / np.where(problem.norms > 0, problem.norms, np.inf)
    design = problem.design.scaled(units)

    def evaluate(ratios: Vector) -> tuple[Solution, float, float]:
        active = np.flatnonzero(ratios)
        solution = solve_in_columns(design, target.values, active, np.diag(ratios[active] ** -0.5))
        noise = float(target.best_noise(solution.misfit))
        return solution, noise, float(target.log_evidence(solution.log_det, solution.misfit, noise))

    # Columns that help only together are lost to a start from none, but it suits wide data.
    ratios = np.zeros(len(units))
    if np.count_nonzero(units) < min(target.count, design.shape[0] + 1):
        ratios = Ridge(design, np.sign(units), given=False).learn(target).ratios
    solution, noise, value = evaluate(ratios)
    history, converged = [value], False
    for _ in range(limits.max_iter):
        active = np.flatnonzero(ratios)
        working = np.concatenate([active, _candidates(design, target, solution, ratios)])
        tableau = _tableau(
            np.column_stack([design.columns(working), target.values]), ratios[active]
        )
        trial = ratios.copy()
        # Updates gather rounding, so a sweep that loses is tried again with fewer of them.
        for n_steps in (2 * len(working), 1):
            least = limits.tol / len(working)
            trial[working] = _sweep(tableau.copy(), ratios[working], target, least, n_steps)
            if (result := evaluate(trial))[2] >= value:
                ratios, (solution, noise, value) = trial, result
                break
        history.append(value)
        limits.progress.step(value)
        if converged := history[-1] - history[-2] < limits.tol:
            break
    return Learned(ratios * units**2, noise, history, converged)
