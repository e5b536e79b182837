"""Preconditioned L-BFGS for a CRF, orthant by orthant where there is an L1 penalty.

SciPy's L-BFGS takes neither a preconditioner that changes nor an L1 term.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.checkpoint import replayed
from bayescore._core.progress import Progress
from bayescore.graphical._crf_likelihood import Loss
from bayescore.graphical._crf_preconditioner import MOST_DENSE, Mask, Preconditioner
from bayescore.inference._lbfgs import Secant, two_loop

_MEMORY = 10
_WINDOW = 10  # iterations over which progress is judged
_LONGEST_STEP = 20.0  # of a transition's weight


class Descent(NamedTuple):
    """``history`` is the penalised loss, and ``gap`` a bound on its excess, if there is one."""

    point: Vector
    history: list[float]
    converged: bool
    gap: float | None = None


def _direction(
    slope: Vector, memory: deque[Secant], precondition: Preconditioner, free: Mask | None
) -> Vector:
    if free is not None and len(fixed := precondition.coupled[~free[precondition.coupled]]):
        # A step that leaned on a coupled weight says nothing of the others without it.
        memory = deque(secant for secant in memory if not secant.step[fixed].any())

    def solve(vector: Vector) -> Vector:
        """The preconditioner, scaled to the curvature along the last step."""
        vector = precondition(vector if free is None else vector * free, free)
        if memory:
            _, change, curvature = memory[-1]
            vector *= curvature / (change @ precondition(change, free))
        return vector

    return two_loop(-slope, memory, solve)


class _Replayed:
    """A loss whose values a checkpoint keeps. Its marginals are too large, and are found again."""

    def __init__(self, loss: Loss) -> None:
        self._loss = loss
        self._skipped: Vector | None = None

    def _compute(self) -> tuple[float, Vector]:
        point, self._skipped = self._skipped, None
        assert point is not None
        return self._loss(point)

    def __call__(self, point: Vector) -> tuple[float, Vector]:
        self._skipped = point
        return replayed(self._compute, point)

    def marginals(self) -> Matrix:
        """Those of the last point."""
        if self._skipped is not None:
            self._compute()
        return self._loss.marginals


def descend(
    loss: Loss, c1: Vector, c2: Vector, *, tol: float, max_iter: int, progress: Progress
) -> Descent:
    """Minimise loss(w) + c1 @ |w| + c2 @ w², from zero.

    It has converged when the last ten iterations, and the next, gain under ``tol`` of the value.
    """
    sparse = bool(c1.any())
    # The L1 term has no curvature, but it does stop long steps where the loss has none either.
    # It also makes the block be factorized whenever a weight meets zero, so that is kept smaller.
    precondition = Preconditioner(loss.problem, 2 * c2 + c1 / 10, 128 if sparse else MOST_DENSE)

    kept = _Replayed(loss)

    def evaluate(point: Vector) -> tuple[float, Vector]:
        value, gradient = kept(point)
        pull = c2 * point
        penalty = pull @ point + (c1 @ np.abs(point) if sparse else 0)
        return value + float(penalty), gradient + 2 * pull

    point = np.zeros(len(c2))
    value, gradient = evaluate(point)
    history = [value]
    memory: deque[Secant] = deque(maxlen=_MEMORY)
    while True:
        if (len(history) - 1) % precondition.period == 0:
            precondition.refresh(kept.marginals())
        slope, free = gradient, None
        if sparse:
            # At zero, the penalty's slope is whichever opposes the gradient most.
            slope = gradient + np.where(point, c1 * np.sign(point), -np.clip(gradient, -c1, c1))
            orthant = np.sign(np.where(point, point, -slope))
            free = orthant != 0
        direction = _direction(slope, memory, precondition, free)
        if free is not None:
            # Coupled weights offset each other, so none may be held back without the rest knowing.
            resting = precondition.coupled[point[precondition.coupled] == 0]
            while len(held := resting[direction[resting] * orthant[resting] < 0]):
                free[held], orthant[held] = False, 0
                direction = _direction(slope * free, memory, precondition, free)
            direction *= (point != 0) | (direction * orthant > 0)
        promised = -(slope @ direction)
        # Without a penalty the loss may tend to zero, and then its own size is no yardstick.
        enough = tol * max(value, 1e-3 * history[0])
        settled = len(history) > _WINDOW and history[-1 - _WINDOW] - value <= enough
        if not slope.any() or (settled and 0 <= promised <= enough):
            return Descent(point, history, converged=True)
        if len(history) > max_iter:
            return Descent(point, history, converged=False)

        rounding = 1e-15 * history[0]
        length = _LONGEST_STEP / np.abs(direction[loss.problem.n_pairs :]).max(
            initial=_LONGEST_STEP
        )
        while length * promised > rounding:
            trial = point + length * direction
            if sparse:
                precondition.project(trial, orthant)
            trial_value, trial_gradient = evaluate(trial)
            if trial_value < value + 1e-4 * min(slope @ (trial - point), 0):
                break
            # The bottom of the parabola through what is known, within limits.
            share = length * promised / (2 * (trial_value - value + length * promised))
            length *= min(share, 0.5) if share > 0.1 else 0.1
        else:
            if not memory:
                # No step can be told from rounding. None can gain more than the whole loss.
                return Descent(
                    point, history, converged=bool(promised <= enough or value <= enough)
                )
            memory.clear()
            evaluate(point)  # for its marginals
            continue
        step, change = trial - point, trial_gradient - gradient
        if sparse:
            moved = step != 0
            moved[precondition.coupled] = True
            change *= moved
        if (curvature := step @ change) > 0:
            memory.append(Secant(step, change, curvature))
        point, value, gradient = trial, trial_value, trial_gradient
        history.append(value)
        progress.step(-value)
