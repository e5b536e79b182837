"""Empty the components that a variational fit is better without.

Two components that share a cluster are a local maximum of the bound, which EM does not leave.
"""

from dataclasses import replace
from operator import add
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore._core.progress import Progress
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Setting
from bayescore.inference._em import Climb, restart
from bayescore.inference._responsibilities import MixtureLearner

_TRIES = 2  # that may fail in a row


def _least_needed(learner: MixtureLearner, counts: Vector) -> Indices:
    """The components that have rows, by the log likelihood lost if the others took those."""
    model, table = learner.model, learner.table

    def losses(rows: slice) -> Vector:
        logs = -np.log(np.maximum(1 - model.assign(table.block(rows)).shares, 1e-12))
        weight = table.weights(rows)
        return logs.sum(axis=0) if weight is None else weight @ logs

    if len(live := np.flatnonzero(counts > 0.5)) < 2:
        return live[:0]
    lost = learner.pool.scan(losses, add, table.pieces, over=table.values)[live]
    regained = -counts.sum() * np.log1p(-counts[live] / counts.sum())
    return live[np.argsort(lost - regained, kind="stable")]


def _without(learner: MixtureLearner, component: int) -> MixtureLearner:
    """One step in which the other components take all the rows."""
    values = learner.model.weights.values.copy()
    values[component] = 0
    weights = Probabilities("weights", values / values.sum(), Setting())
    return learner.updated(
        replace(learner.model, weights=weights).totals(learner.table, learner.pool)
    )


def pruned(best: Climb, progress: Progress, **limits: Any) -> Climb:
    """Climb again without the least needed component, for as long as that ends higher."""
    for _ in best.statistics.counts[1:]:
        last = best
        for k in _least_needed(last.learner, last.statistics.counts)[:_TRIES]:
            progress.stage(f"without component {k}")
            best = restart(_without(last.learner, k), last, report=progress.step, **limits)
            if best is not last:
                break
        if best is last:
            break
    return best
