"""Learning a relevance vector machine's kernel from the evidence.

The evidence alone favours a kernel so narrow that each row has a function to itself, and with it a
noise level of its own: on pure noise that gains 0.64 nats a row, and predicts nothing. So models
with different kernels are compared after a charge for each value that they have tuned.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers
from bayescore.inference._ascent import maximize
from bayescore.kernels import Kernel
from bayescore.kernels._slot import Slot
from bayescore.kernels._space import KernelSpace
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


class Axes:
    """Directions in a kernel's space, with the start at 0. Each row of ``moves`` is one.

    If the length scales are ``tied``, axis 0 moves them all together.
    """

    def __init__(self, space: KernelSpace, *, tied: bool) -> None:
        self._space, lengths = space, space.roles == "length"
        self.tied, moves = tied and bool(lengths.any()), np.eye(len(lengths))
        self.moves = np.vstack([lengths, moves[~lengths]]) if self.tied else moves
        low, high = (self.moves * ends for ends in space.box - space.start)
        self.box = np.stack([low.min(1, initial=0), high.max(1, initial=0)])

    def __len__(self) -> int:
        return len(self.moves)

    def at(self, point: Vector) -> Kernel:
        return self._space.shifted(point @ self.moves)

    def slope(self, gradient: Vector) -> Vector:
        return self.moves @ self._space.slope(gradient)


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

    def _scan(self, axes: Axes, rows: Rows) -> Vector:
        """The best multiple of the starting length scales, from wide to narrow."""
        pilot = rows[np.linspace(0, len(rows) - 1, min(len(rows), _PILOT_ROWS)).astype(np.intp)]
        points = np.unique(pilot.X, axis=0)
        best, most = np.zeros(len(axes)), -np.inf
        for shift in np.unique(np.clip(np.log(_SCANNED_LENGTHS), *axes.box[:, 0]))[::-1]:
            point = shift * np.eye(len(axes))[0]
            enough = most - 10 - 0.05 * pilot.weight.sum()
            merit = self._try(self._basis(axes.at(point), points, pilot), enough)
            if merit > most + _ROUGH:
                best, most = point, merit
            elif merit < enough:
                break
        return best

    def _turn(
        self, axes: Axes, point: Vector, curvature: Matrix | None, fit: Fit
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
                few = self._basis(axes.at(trial), points, basis.rows)
                start = best.rebased(few, best.active) if best else fit.rebased(few, active)
            except (np.linalg.LinAlgError, OverflowError):
                return -np.inf, lambda: np.full_like(trial, np.nan)
            settled = self._climb(start, _ROUGH).fit

            def differentiate() -> Vector:
                nonlocal best
                best = settled  # only a point that is accepted is asked for its gradient
                return axes.slope(settled.gradient())

            return settled.value, differentiate

        ascent = maximize(
            objective,
            point,
            axes.box,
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

    def _take_turns(self, axes: Axes, point: Vector, fit: Fit) -> tuple[Vector, Fit, bool]:
        """Take turns while they pay. The last result is whether they ceased to."""
        curvature = None
        for _ in range(self.max_iter):
            moved, curvature, turned = self._turn(axes, point, curvature, fit)
            if (gain := _merit(turned) - _merit(fit)) > 0:
                point, fit = moved, turned
            if gain < _WORTH_A_TURN:
                return point, fit, True
        return point, fit, False

    def learn(self, kernel: Kernel, slots: list[Slot], points: Matrix, rows: Rows) -> Climb:
        """Learn the kernel with one width, and then free its length scales if that pays."""
        # The weights' prior variances absorb a factor on the whole kernel.
        held = [
            replace(slot, low=slot.value, high=slot.value) if name == "variance" else slot
            for name, slot in zip(kernel._sizes(), slots, strict=True)
        ]
        space = KernelSpace(kernel, held)
        tied, free = Axes(space, tied=True), Axes(space, tied=False)
        if not len(free):
            return self.fit(kernel, points, rows)
        self.progress.stage("learning the width")
        point = self._scan(tied, rows) if tied.tied else np.zeros(len(tied))
        fit = self.fit(tied.at(point), points, rows, _ROUGH).fit
        point, fit, settled = self._take_turns(tied, point, fit)
        if n_extra := len(free) - len(tied):
            self.progress.stage("learning each length scale")
            start = np.clip(point @ tied.moves, *free.box)
            _, freed, also_settled = self._take_turns(free, start, fit)
            if _merit(freed) > _merit(fit) + _CHARGE * n_extra:
                fit, settled = freed, also_settled
        last = self._climb(fit, self.tol)
        return Climb(last.fit, last.history, last.converged and settled)
