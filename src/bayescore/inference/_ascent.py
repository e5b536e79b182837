"""Trust-region quasi-Newton ascent in a box, for objectives that cost a pass over the data.

SciPy's bounded methods cannot start from a known curvature. This one can, so what was learned
on a sample saves most passes over more rows. It asks for no gradient at a point that it rejects,
and it stops on the gain still to be had, which does not change with the units of the data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.checkpoint import checkpointing, replayed

#: Returns the value at a point, and a function that gives the gradient there.
Objective = Callable[[Vector], tuple[float, Callable[[], Vector]]]

# Parameters are logarithms: no step changes one by more than a factor of e².
_WIDEST_RADIUS = 2.0


@dataclass
class Ascent:
    """Where an ascent ended. ``curvature`` estimates minus the Hessian there."""

    point: Vector
    history: list[float]
    curvature: Matrix | None
    converged: bool

    @property
    def value(self) -> float:
        return self.history[-1]


def resumable(objective: Objective, memory: dict[Any, Any]) -> Objective:
    """The same objective, with its values and gradients kept by a checkpoint.

    One evaluation may pass nothing to the next but the plain data in ``memory``, such as a warm
    start. A gradient is asked for before the next value, if at all.
    """
    if not checkpointing():
        return objective
    first: float | None = None  # always computed: it tells this objective from any other

    def restore(held: dict[Any, Any]) -> None:
        memory.clear()
        memory.update(held)

    def evaluate(point: Vector) -> tuple[float, Callable[[], Vector]]:
        nonlocal first
        before, live = dict(memory), []

        def compute() -> tuple[float, dict[Any, Any]]:
            restore(before)
            value, differentiate = objective(point)
            live.append(differentiate)
            return value, dict(memory)

        def gradient() -> Vector:
            if not live:
                compute()
            return live.pop()()

        if first is None:
            value = first = compute()[0]
        else:
            value, after = replayed(compute, (first, point, before), first)
            restore(after)
        return value, lambda: replayed(gradient, (first, point, value), first)

    return evaluate


def _step(curvature: Matrix, gradient: Vector, room: Matrix, radius: float) -> tuple[Vector, float]:
    """A damped Newton step within ``radius`` and the box, and the gain that it promises."""
    held = ((room[0] >= 0) & (gradient <= 0)) | ((room[1] <= 0) & (gradient >= 0))
    step = np.zeros_like(gradient)
    if not gradient[~held].any():
        return step, 0.0
    values, vectors = np.linalg.eigh(curvature[np.ix_(~held, ~held)])
    along = vectors.T @ gradient[~held]
    values = np.maximum(values, 0)
    # Enough damping turns the step towards the gradient, so some damping always gains.
    for damping in np.abs(along).max() / radius * 1.5 ** np.arange(-60.0, 60.0):
        step[~held] = vectors @ (along / (values + damping))
        step = np.clip(step, *room)
        promised = float(step @ (gradient - curvature @ step / 2))
        if np.abs(step).max() <= radius and promised >= step @ gradient / 4 > 0:
            return step, promised
    return np.zeros_like(gradient), 0.0


def _updated(curvature: Matrix, step: Vector, change: Vector, least_scale: float) -> Matrix:
    """The BFGS update, damped so that it stays positive definite."""
    expected = curvature @ step
    predicted, seen = step @ expected, step @ change
    if not predicted > 0:
        return curvature
    if seen < 0.2 * predicted:
        share = 0.8 * predicted / (predicted - seen)
        change, seen = share * change + (1 - share) * expected, 0.2 * predicted
    kept = curvature - np.outer(expected, expected / predicted)
    # BFGS is slow to unlearn too much curvature, so shrink it when a step finds less.
    return kept * np.clip(seen / predicted, least_scale, 1.0) + np.outer(change, change / seen)


def maximize(
    objective: Objective,
    start: Vector,
    box: Matrix,
    *,
    tolerance: float,
    max_iter: int,
    curvature: Matrix | None = None,
) -> Ascent:
    """Climb from ``start`` until neither the last step nor the next gains ``tolerance``.

    ``box`` has a row of lower and a row of upper limits. A value or gradient that is not finite
    rejects its point.
    """
    point = np.clip(start, *box)
    value, differentiate = objective(point)
    if not np.isfinite(value) or not np.isfinite(gradient := differentiate()).all():
        return Ascent(point, [-np.inf], curvature, converged=False)
    warm = curvature is not None
    history, gain, radius = [value], np.inf, 0.25 if warm else 1.0
    if curvature is None:
        curvature = np.eye(len(point)) * np.linalg.norm(gradient)

    while True:
        del differentiate  # it holds the last point's factors
        _, attainable = _step(curvature, gradient, box - point, _WIDEST_RADIUS)
        if attainable == 0 or max(attainable, gain) < tolerance:
            return Ascent(point, history, curvature, converged=True)
        if len(history) > max_iter:
            return Ascent(point, history, curvature, converged=False)

        step, promised = _step(curvature, gradient, box - point, radius)
        trial = np.clip(point + step, *box)
        trial_value, differentiate = objective(trial)
        gain, length = trial_value - value, np.abs(step).max()
        if 0 < gain < np.inf and np.isfinite(trial_gradient := differentiate()).all():
            curvature = _updated(curvature, step, gradient - trial_gradient, 0.7 if warm else 0.3)
            point, value, gradient = trial, trial_value, trial_gradient
            history.append(value)
            if gain < promised / 4:
                radius = length / 2
            elif gain > promised / 2:
                radius = min(max(radius, 2 * length), _WIDEST_RADIUS)
            if warm and promised / 2 < gain < 2 * promised:
                gain = 0.0  # a curvature that has proved right is trusted about the next step
        elif promised < tolerance:
            # Even a step too short to gain the tolerance fails: a top, unless it is a cliff.
            return Ascent(point, history, curvature, converged=bool(-np.inf < gain <= 0))
        else:
            # Go back to the top of the parabola through what is known, within limits.
            slope = step @ gradient
            share = slope / (2 * (slope - gain)) if -np.inf < gain <= 0 else 0.0
            radius, gain = length * np.clip(share, 0.2, 0.5), np.inf
