"""Learning a relevance vector machine's kernel from the evidence.

The evidence alone favours a kernel so narrow that each row has a function to itself, and with it a
noise level of its own: on pure noise that gains 0.64 nats a row, and predicts nothing. So models
with different kernels are compared after a charge for each value that they have tuned.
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

_CHARGE = 1.0  # nats a tuned value, as in Akaike's criterion
_PILOT_ROWS = 1024
_SCANNED_LENGTHS = 2.0 ** np.arange(1, -11, -1)
_ROUGH = 0.01  # nats: the tolerance of fits that are only compared
_WORTH_A_TURN = 0.5  # nats
_STEPS_A_TURN = 8
_ROUNDS_A_LOOK = 3


def _merit(fit: Fit) -> float:
    """A relevance vector is charged for its variance and for its place."""
    return fit.value - 2 * _CHARGE * fit.n_vectors()


class Space:
    """Maps a point to a kernel. The point 0 is the start, and each axis moves some logarithms.

    If the length scales are ``tied``, axis 0 moves them all together.
    """

    def __init__(self, kernel: Kernel, slots: list[Slot], *, tied: bool) -> None:
        def joined(field: str) -> Vector:
            return np.concatenate([np.empty(0), *(getattr(slot, field) for slot in slots)])

        self._kernel, self._values = kernel, joined("value")
        self._limits = np.stack([joined("low"), joined("high")])
        # The weights' prior variances absorb a factor on the whole kernel.
        sizes = kernel._sizes()
        absorbed = np.repeat([*sizes], [*sizes.values()]) == "variance"
        free = (self._limits[0] < self._limits[1]) & ~absorbed
        lengths = free & np.array([s.role == "length" for s in slots for _ in s.value], bool)
        self.tied = tied and bool(lengths.any())
        moves = np.eye(len(free), dtype=bool)[free & ~lengths if self.tied else free]
        moves = np.vstack([lengths, moves]) if self.tied else moves
        self.axes = moves * joined("unit")
        logs = np.log(np.clip([*self._limits, self._values], 1e-300, 1e300))
        low, high = (logs[:2] - logs[2]) / joined("unit")
        self.box = np.stack([(moves * low).min(1, initial=0), (moves * high).max(1, initial=0)])

    def __len__(self) -> int:
        return len(self.axes)

    def at(self, point: Vector) -> Kernel:
        values = self._values * np.exp(point @ self.axes)
        return self._kernel._with_values(np.clip(values, *self._limits))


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

    def _try(self, basis: Basis, enough: float) -> float:
        """A basis's merit. Too narrow a kernel is slow to fit, so give up if it trails too far."""
        fit = self.empty(basis)
        for _ in range(self.max_iter):
            ascent = climb(fit, max(_ROUGH, self.tol), _ROUNDS_A_LOOK, self.progress)
            pace, fit = ascent.fit.value - fit.value, ascent.fit
            if ascent.converged or _merit(fit) + 2 * pace < enough:
                break
        return _merit(fit)

    def _scan(self, space: Space, rows: Rows) -> Vector:
        """The best multiple of the starting length scales, from wide to narrow."""
        pilot = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PILOT_ROWS)).astype(np.intp)]
        points = np.unique(pilot.X, axis=0)
        best, most = np.zeros(len(space)), -np.inf
        for shift in np.unique(np.clip(np.log(_SCANNED_LENGTHS), *space.box[:, 0]))[::-1]:
            point = shift * np.eye(len(space))[0]
            enough = most - 10 - 0.05 * pilot.weight.sum()
            merit = self._try(self._basis(space.at(point), points, pilot), enough)
            if merit > most + _ROUGH:
                best, most = point, merit
            elif merit < enough:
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
                return space.axes @ settled.gradient()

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

    def _take_turns(self, space: Space, point: Vector, fit: Fit) -> tuple[Vector, Fit, bool]:
        """Take turns while they pay. The last result is whether they ceased to."""
        curvature = None
        for _ in range(self.max_iter):
            moved, curvature, turned = self._turn(space, point, curvature, fit)
            if (gain := _merit(turned) - _merit(fit)) > 0:
                point, fit = moved, turned
            if gain < _WORTH_A_TURN:
                return point, fit, True
        return point, fit, False

    def learn(self, kernel: Kernel, slots: list[Slot], points: Matrix, rows: Rows) -> Climb:
        """Learn the kernel with one width, and then free its length scales if that pays."""
        tied, free = Space(kernel, slots, tied=True), Space(kernel, slots, tied=False)
        if not len(free):
            return self.fit(kernel, points, rows)
        self.progress.stage("learning the width")
        point = self._scan(tied, rows) if tied.tied else np.zeros(len(tied))
        fit = self.fit(tied.at(point), points, rows, _ROUGH).fit
        point, fit, settled = self._take_turns(tied, point, fit)
        if n_extra := len(free) - len(tied):
            self.progress.stage("learning each length scale")
            start = np.clip(free.axes @ (point @ tied.axes) / (free.axes**2).sum(1), *free.box)
            _, freed, also_settled = self._take_turns(free, start, fit)
            if _merit(freed) > _merit(fit) + _CHARGE * n_extra:
                fit, settled = freed, also_settled
        last = self._climb(fit, self.tol)
        return Climb(last.fit, last.history, last.converged and settled)
