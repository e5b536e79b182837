"""Learning a relevance vector machine's kernel from the evidence.

The evidence alone favours a kernel so narrow that each row has a function to itself, and with it a
noise level of its own: on pure noise that gains 0.64 nats a row, and predicts nothing. So models
with different kernels are compared after a charge for each prior variance that they have tuned.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers
from bayescore.inference._ascent import maximize
from bayescore.kernels import Kernel
from bayescore.kernels._slot import Slot
from bayescore.linear._rvm_basis import Basis
from bayescore.linear._rvm_sequential import Climb, Fit, climb

_CHARGE = 1.0  # nats a relevance vector, as in Akaike's criterion
_PILOT_ROWS = 1024
_SCANNED_LENGTHS = 2.0 ** np.arange(1, -11, -1)
_ROUGH = 0.01  # nats: the tolerance of fits that are only compared
_WORTH_A_TURN = 0.5  # nats
_STEPS_A_TURN = 8


def _merit(fit: Fit) -> float:
    return fit.value - _CHARGE * fit.n_vectors()


class Space:
    """Maps the logarithms of a kernel's free hyperparameters to a kernel."""

    def __init__(self, kernel: Kernel, slots: list[Slot]) -> None:
        def joined(field: str) -> Vector:
            return np.concatenate([np.empty(0), *(getattr(slot, field) for slot in slots)])

        self.kernel, self._values = kernel, joined("value")
        limits = np.stack([joined("low"), joined("high")])
        # The weights' prior variances absorb a factor on the whole kernel.
        sizes = kernel._sizes()
        self.free = (limits[0] < limits[1]) & (np.repeat([*sizes], [*sizes.values()]) != "variance")
        self._limits, self.unit = limits[:, self.free], joined("unit")[self.free]
        self.start = np.log(self._values[self.free]) / self.unit
        self.box = np.log(np.clip(self._limits, 1e-300, 1e300)) / self.unit
        self.lengths = np.array([s.role == "length" for s in slots for _ in s.value])[self.free]

    def at(self, point: Vector) -> Kernel:
        values = self._values.copy()
        values[self.free] = np.clip(np.exp(point * self.unit), *self._limits)
        return self.kernel._with_values(values)


@dataclass
class Learner:
    """The settings and the tools of one fit. ``empty`` gives a model with no relevance vectors."""

    empty: Callable[[Basis], Fit]
    intercept: bool
    tol: float
    max_iter: int
    workers: Workers
    progress: Progress

    def _basis(self, kernel: Kernel, points: Matrix, rows: Rows) -> Basis:
        return Basis(kernel, points, rows, self.intercept, self.workers)

    def _climb(self, fit: Fit, tol: float) -> Climb:
        return climb(fit, max(tol, self.tol), self.max_iter, self.progress)

    def fit(self, kernel: Kernel, points: Matrix, rows: Rows, tol: float = 0.0) -> Climb:
        """Choose among functions centred on the points, with the kernel held."""
        return self._climb(self.empty(self._basis(kernel, points, rows)), tol)

    def _scan(self, space: Space, rows: Rows) -> Vector:
        """The best multiple of the starting length scales, from wide to narrow."""
        pilot = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PILOT_ROWS)).astype(np.intp)]
        points = np.unique(pilot.X, axis=0)
        grid = np.clip(space.start + np.log(_SCANNED_LENGTHS)[:, None] * space.lengths, *space.box)
        best, most = space.start, -np.inf
        for point in grid[np.append(True, np.diff(grid, axis=0).any(axis=1))]:
            merit = _merit(self.fit(space.at(point), points, pilot, _ROUGH).fit)
            if merit > most + _ROUGH:
                best, most = point, merit
            elif merit < most - 10 - 0.05 * pilot.weight.sum():
                break
        return best

    def _turn(
        self, space: Space, point: Vector, curvature: Matrix | None, fit: Fit
    ) -> tuple[Vector, Matrix | None, Fit]:
        """Move the kernel under the present relevance vectors, and then choose them again."""
        basis = fit.basis
        outputs, functions = np.divmod(fit.active, len(basis))
        kept = np.union1d(0, functions)
        points = basis.points[kept[1:] - 1]
        active = outputs * len(kept) + np.searchsorted(kept, functions)
        best = None

        def objective(trial: Vector) -> tuple[float, Callable[[], Vector]]:
            nonlocal best
            try:
                few = self._basis(space.at(trial), points, basis.rows)
                start = best.rebased(few, best.active) if best else fit.rebased(few, active)
            except (np.linalg.LinAlgError, OverflowError):
                return -np.inf, lambda: np.full_like(trial, np.nan)
            settled = self._climb(start, _ROUGH).fit

            def differentiate() -> Vector:
                nonlocal best
                best = settled  # only a point that is accepted is asked for its gradient
                return settled.gradient()[space.free] * space.unit

            return settled.value, differentiate

        ascent = maximize(
            objective,
            point,
            space.box,
            tolerance=10 * _ROUGH,
            max_iter=_STEPS_A_TURN,
            curvature=curvature,
        )
        if best is None:
            return point, curvature, fit
        outputs, functions = np.divmod(best.active, len(kept))
        try:
            whole = self._basis(best.basis.kernel, basis.points, basis.rows)
            start = best.rebased(whole, outputs * len(whole) + kept[functions])
        except (np.linalg.LinAlgError, OverflowError):
            return point, curvature, fit
        return ascent.point, ascent.curvature, self._climb(start, _ROUGH).fit

    def learn(self, space: Space, points: Matrix, rows: Rows) -> Climb:
        """Scan for the kernel's width, and then take turns while they pay."""
        self.progress.stage("scanning widths")
        point = self._scan(space, rows) if space.lengths.any() else space.start
        self.progress.stage("learning the kernel")
        fit, curvature, settled = self.fit(space.at(point), points, rows, _ROUGH).fit, None, False
        for _ in range(self.max_iter):
            point, curvature, turned = self._turn(space, point, curvature, fit)
            gain = _merit(turned) - _merit(fit)
            fit = turned if gain > 0 else fit
            if settled := gain < _WORTH_A_TURN:
                break
        last = self._climb(fit, self.tol)
        return Climb(last.fit, last.history, last.converged and settled)
