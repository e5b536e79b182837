"""Maximum likelihood for the variances of a structural model.

The search is in log(variance + least), where ``least`` is about the smallest variance that the data
could tell from zero. So it is free of scale, and yet zero is a bound that it can reach and leave.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.progress import Progress
from bayescore._core.workers import Workers
from bayescore.inference._ascent import Ascent, maximize, resumable
from bayescore.statespace._components import FLOOR, Filtered, Layout


@dataclass
class Search:
    """``given`` has NaN for each variance that is to be learned."""

    layout: Layout
    tables: list[Matrix]
    given: Vector
    n_free_rows: int
    pool: Workers
    progress: Progress

    def __post_init__(self) -> None:
        self.free, self.length = np.isnan(self.given), float(max(map(len, self.tables)))
        # Over a span of n steps, a variance adds up as n to these powers.
        self.powers = np.array([0.0] + [2.0] * (len(self.given) - 1))
        if self.layout.slope:
            self.powers[2] = 4

    def at(self, variances: Vector) -> Filtered:
        return Filtered(self.layout, variances, self.tables, self.pool)

    def _least(self, variances: Vector) -> Vector:
        return (variances.sum() + FLOOR) / self.length ** np.maximum(self.powers, 1)

    def _climb(self, start: Vector, tol: float, max_iter: int) -> tuple[Vector, Ascent]:
        free, least = self.free, self._least(start)[self.free]

        def variances(point: Vector) -> Vector:
            result = self.given.copy()
            result[free] = least * np.expm1(point)
            return result

        def objective(point: Vector) -> tuple[float, Callable[[], Vector]]:
            run = self.at(variances(point))
            self.progress.step(run.value)
            return run.value, lambda: run.gradient()[free] * least * np.exp(point)

        box = np.array([np.zeros(len(least)), np.log1p(1e8 / least)])
        point = np.log1p(start[free] / least)
        ascent = maximize(resumable(objective, {}), point, box, tolerance=tol, max_iter=max_iter)
        return variances(ascent.point), ascent

    def _start(self, shares: Vector) -> Vector:
        """Variances in these proportions, at their best scale."""
        shares = np.where(self.given == 0, 0, shares)
        scale = max(self.at(shares).squares / self.n_free_rows, FLOOR)
        return np.where(self.free, shares * scale, self.given)

    def best(self, tol: float, max_iter: int) -> tuple[Vector, list[float], bool]:
        """The variances, the history of the start that won, and whether it converged."""
        if not self.free.any():
            return self.given, [self.at(self.given).value], True
        # The likelihood often has one peak where the level moves, and one where the slope does.
        shares = [span**-self.powers for span in (2.0, self.length**0.5)]
        if self.layout.slope:
            shares += [np.where(self.powers == 4, shares[k], shares[1 - k]) for k in (0, 1)]
        runs = [self._climb(self._start(each), max(tol, 1e-2), max_iter) for each in shares]
        rough, first = max(runs, key=lambda run: run[1].value)
        found, last = self._climb(rough, tol, max(max_iter + 1 - len(first.history), 0))
        return found, first.history + last.history[1:], last.converged

    def _reach(self, variances: Vector, which: int, top: float) -> float:
        """How far a variance can rise from zero before the log likelihood has fallen by ½."""
        low, high, trial = self._least(variances)[which] * 1e-6, 1e8, variances.copy()
        for _ in range(12):
            trial[which] = middle = (low * high) ** 0.5
            low, high = (middle, high) if self.at(trial).value > top - 0.5 else (low, middle)
        return float(middle)

    def errors(self, variances: Vector) -> Vector:
        """Standard errors from the observed information, and infinity if that is singular."""
        errors, run = np.zeros(len(variances)), self.at(variances)
        for which in np.flatnonzero(self.free & (variances == 0)):
            errors[which] = self._reach(variances, int(which), run.value)
        if len(inside := np.flatnonzero(self.free & (variances > 0))):
            scales, slope = variances + self._least(variances), run.gradient()
            moved = [
                self.at(variances + step).gradient() for step in np.diag(1e-5 * scales)[inside]
            ]
            information = ((slope - np.array(moved)) * scales / 1e-5)[:, inside]
            values, axes = np.linalg.eigh((information + information.T) / 2)
            errors[inside] = np.inf
            if values[0] > 0:
                errors[inside] = scales[inside] * np.sqrt(axes**2 @ (1 / values))
        return errors
