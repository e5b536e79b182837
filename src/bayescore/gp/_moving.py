"""Moving inducing points by gradient, together with the hyperparameters."""

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, minimize

from bayescore._core.arrays import Matrix, Vector
from bayescore.gp._learning import Learner

# Single steps of L-BFGS gain little and unevenly, so the tolerance is asked of several.
_WINDOW = 10


def move_points(learner: Learner, points: Matrix) -> Matrix:
    """Return the moved points, and leave the hyperparameters and the history in ``learner``."""
    search, space = learner.search, learner.search.space
    rows = learner.sample(learner.plan.learning_rows(len(points)))
    tolerance, total = learner.plan.tolerance(rows, len(points)), rows.weight.sum()
    start = np.empty(0) if learner.point is None else learner.point
    # Shifts from the start, in units of each column's spread, do not depend on the data's units.
    # A point answers for 1/m of the rows, so √m gives it the curvature of a hyperparameter.
    unit = (rows.X - rows.X[0]).std(axis=0) * np.sqrt(len(points))

    def unpack(variables: Vector) -> tuple[Matrix, Vector | None]:
        point, shifts = np.split(variables, [len(start)])
        return points + shifts.reshape(points.shape) * unit, point if len(point) else None

    history = [learner.evidence(rows, points, learner.point).value]

    def loss(variables: Vector) -> tuple[float, Vector]:
        evidence = search.evaluate(lambda: learner.evidence(rows, *unpack(variables)))
        if evidence is None:
            return 1e10, np.zeros_like(variables)
        gradient = evidence.gradient()
        assert gradient.points is not None
        slope = np.append(space.slope(gradient.values)[: len(start)], gradient.points * unit)
        return (history[0] - evidence.value) / total, -slope / total

    def settled() -> bool:
        return len(history) > _WINDOW and history[-1] - history[-1 - _WINDOW] < tolerance

    def record(intermediate_result: OptimizeResult) -> None:
        history.append(history[0] - intermediate_result.fun * total)
        if settled():
            raise StopIteration

    search.progress.stage(f"moving {len(points):,} points")
    free = np.full(points.size, np.inf)
    low, high = space.box[:, : len(start)]
    result = minimize(
        loss,
        np.append(start, np.zeros(points.size)),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(np.append(low, -free), np.append(high, free)),
        callback=record,
        options={"maxiter": search.max_iter, "ftol": 0.0, "gtol": 0.0},
    )
    moved, learner.point = unpack(result.x)
    learner.history += history[1:]
    # Status 1 is the iteration limit; otherwise the gains died out, or no step gains at all.
    learner.converged = settled() or result.status != 1
    return moved
