"""The EM loop, for any model whose E step gives an objective and statistics."""

import math
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import Any, Protocol, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayescore._core.checkpoint import checkpointing
from bayescore._core.cluster import cluster_for_jobs
from bayescore._core.progress import Progress


class Learner(Protocol):
    """A set of parameters, bound to its data."""

    def expect(self) -> tuple[float, Any]:
        """The objective, and the statistics for an update."""

    def objective(self) -> float:
        """The objective alone, if that is cheaper."""

    def updated(self, statistics: Any) -> Self:
        """Parameters that are no worse."""


@dataclass
class Climb:
    """Where EM ended. ``history`` has the objective at the start and after each step."""

    learner: Any
    statistics: Any  # the latest that were gathered
    history: list[float]
    converged: bool = False
    fall: float = 0.0  # what the next step would have lost, if that stopped it

    @property
    def value(self) -> float:
        return self.history[-1]


_TRIAL_STEPS = 30  # before which a slow start is not held against a run


def climb(
    learner: Learner,
    *,
    tol: float,
    max_iter: int,
    n_values: int,
    rival: float = -math.inf,
    report: Callable[[float], None] = lambda value: None,
) -> Climb:
    """Step until one gains less than ``tol``, or at this pace ``rival`` is out of reach.

    A step that loses more than the rounding of ``n_values`` numbers is not taken, and ends the run
    unconverged. With ``tol=0``, nothing else ends it early.
    """
    value, statistics = learner.expect()
    run = Climb(learner, statistics, [value])
    report(value)
    for left in range(max_iter - 1, -1, -1):
        learner = run.learner.updated(run.statistics)
        value, statistics = learner.expect() if left else (learner.objective(), run.statistics)
        gain = value - run.value
        # A covariance at its floor is known to about seven digits.
        if not gain >= -(1e-7 * n_values + 1e-12 * abs(run.value)):
            run.fall = -gain
            break
        run.learner, run.statistics = learner, statistics
        run.history.append(value)
        report(value)
        run.converged = bool(tol and gain < tol)
        if run.converged or _hopeless(run.history, max_iter - left, max_iter, rival):
            break
    return run


def _hopeless(history: list[float], step: int, max_iter: int, rival: float) -> bool:
    gain = history[step] - history[step - 1]
    return step >= _TRIAL_STEPS and history[step] + gain * (max_iter - step) < rival


def _beats(value: float, best: Climb | None, tol: float, n_values: int) -> bool:
    # Rounding must not choose among runs that differ only in their components' order.
    return best is None or not value <= best.value + tol + 1e-9 * n_values


def restart(
    learner: Learner,
    best: Climb | None,
    *,
    tol: float,
    max_iter: int,
    n_values: int,
    report: Callable[[float], None] = lambda value: None,
) -> Climb:
    """Climb from one more start, and return the better of that run and ``best``."""
    rival = best.value if best else -math.inf
    run = climb(learner, tol=tol, max_iter=max_iter, n_values=n_values, rival=rival, report=report)
    return run if best is None or _beats(run.value, best, tol, n_values) else best


def _attempt(start: tuple[Learner, float], **limits: Any) -> Climb | None:
    try:
        return climb(start[0], rival=start[1], **limits)
    except Exception:
        return None  # in its turn, the run might have been abandoned before it failed


def _in_turn(run: Climb, best: Climb | None, tol: float, max_iter: int, n_values: int) -> Any:
    """What ``restart`` returns, from a run that had a lesser rival. None if it must be run."""
    if best is None:
        return run
    for step in range(1, len(run.history)):
        if _hopeless(run.history, step, max_iter, best.value):
            return None if _beats(run.history[step], best, tol, n_values) else best
    return run if _beats(run.value, best, tol, n_values) else best


def _spread(cluster: Any, learners: Iterator[Learner], progress: Progress, **limits: Any) -> Any:
    """Climb from several starts at once, and choose as if each had waited for the last."""
    best: Climb | None = None
    begun: deque[Learner] = deque()

    def starts() -> Iterator[tuple[Learner, float]]:
        for learner in learners:
            begun.append(learner)
            yield learner, best.value if best else -math.inf

    for attempt, run in enumerate(cluster.map(partial(_attempt, **limits), starts()), 1):
        progress.stage(f"start {attempt}")
        for value in run.history if run else ():
            progress.step(value)
        learner = begun.popleft()
        best = (run and _in_turn(run, best, **limits)) or restart(learner, best, **limits)
    return best


def best_of(
    learners: Iterable[Learner], *, tol: float, max_iter: int, n_values: int, progress: Progress
) -> Climb:
    """The best run from these starts, of which none may depend on the runs before it.

    On a cluster, each worker takes whole runs if the data are small. A checkpoint records passes,
    so with one, as with large data, the runs take turns and their passes are spread.
    """
    limits: dict[str, Any] = {"tol": tol, "max_iter": max_iter, "n_values": n_values}
    rest = iter(learners)
    first = [next(rest)]
    if not checkpointing() and (cluster := cluster_for_jobs(first)):
        first += islice(rest, 1)
        if len(first) > 1:
            return _spread(cluster, chain(first, rest), progress, **limits)
    best = None
    for attempt, learner in enumerate(chain(first, rest), 1):
        progress.stage(f"start {attempt}")
        best = restart(learner, best, report=progress.step, **limits)
    assert best is not None
    return best


def shortfall(run: Climb, tol: float, max_iter: int) -> str | None:
    """Why a run did not converge, as words to follow the estimator's name in a warning."""
    if run.fall:
        return (
            f"stopped, because a step lowered the objective by {run.fall:.3g}: float64 cannot "
            "resolve these data any further. The values from before that step are kept."
        )
    if run.converged:
        return None
    return (
        f"stopped before a step gained less than tol={tol}. Raise max_iter (now {max_iter}) or tol."
    )


def keep_history(estimator: Any, run: Climb) -> None:
    estimator.history_, estimator.n_iter_ = np.array(run.history), len(run.history) - 1
    estimator.converged_ = run.converged


def warn_of(estimator: Any, run: Climb, cautions: Iterable[str] = (), stacklevel: int = 2) -> None:
    """Warn of a run's ``shortfall``, and of each caution. All follow the estimator's name."""
    name = type(estimator).__name__
    if reason := shortfall(run, estimator.tol, estimator.max_iter):
        warnings.warn(f"{name} {reason}", ConvergenceWarning, stacklevel=stacklevel + 1)
    for caution in cautions:
        warnings.warn(f"{name} {caution}", UserWarning, stacklevel=stacklevel + 1)
