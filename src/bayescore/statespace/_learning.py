"""EM for a linear Gaussian model.

Each of its three equations is a regression. The statistics are the centred moments of its inputs
and of its noise under the present parameters, so an update solves for a change, and nothing large
is ever squared.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.checkpoint import replayed
from bayescore._core.workers import Workers
from bayescore.distributions._covariance import raised_to_floor
from bayescore.distributions._moments import Moments
from bayescore.statespace._kalman import Passes
from bayescore.statespace._rows import Data
from bayescore.statespace._system import System, root

#: Each equation's matrix, covariates' coefficients, offset and covariance.
EQUATIONS = {
    part: tuple(f"{part}_{name}" for name in ("matrix", "coef", offset, "covariance"))
    for part, offset in [("transition", "offset"), ("observation", "offset"), ("initial", "mean")]
}
Statistics = tuple[float, list[Moments]]


def _moments(means: Matrix, covariates: Matrix, kept: np.ndarray, sums: Matrix) -> Moments:
    """Of [covariates, means] over the kept rows, whose covariances add up to ``sums``."""
    table = np.vstack([covariates.T, means.T]).compress(kept, axis=1)
    size, count = table.shape
    origin = table[:, :1].copy() if count else np.zeros((size, 1))
    table -= origin
    shift = table.sum(axis=1, keepdims=True) / max(count, 1)
    table -= shift
    scatter = table @ table.T
    scatter[-len(sums) :, -len(sums) :] += sums
    return Moments(np.full((1, size), float(count)), (origin + shift).T, scatter[None])


def merge(first: Statistics, second: Statistics) -> Statistics:
    return first[0] + second[0], [a.merged(b) for a, b in zip(first[1], second[1], strict=True)]


def statistics(passes: Passes, group: slice) -> Statistics:
    """The log likelihood, and each equation's moments of [covariates, state, noise].

    The initial equation has only the last.
    """
    data, system, carry, total = passes.data, passes.system, passes.last_carry(), None
    for segment, rows, value in passes.backward(group):
        moves, senses, move_sums, sense_sums, start_sums = segment.moments(carry)
        first, inputs = data.first(rows) > 0, data.covariates[rows]
        seen = ~np.asarray(np.isnan(data.floats(rows).T.copy()).all(axis=0))
        starts = senses[first, : system.n_states] - system.parameters["initial_mean"]
        parts = [
            _moments(moves, inputs, ~first, move_sums),
            _moments(senses, inputs, seen, sense_sums),
            _moments(starts, starts[:, :0], np.ones(len(starts), bool), start_sums),
        ]
        total = (value, parts) if total is None else merge(total, (value, parts))
    assert total is not None
    return total


def regress(inputs: Matrix, targets: Matrix) -> Matrix:
    """Least squares, with a rank that does not depend on the inputs' units."""
    sizes = np.linalg.norm(inputs, axis=0)
    sizes[sizes == 0] = 1
    return np.asarray(np.linalg.lstsq(inputs / sizes, targets, rcond=1e-13)[0].T / sizes)


@dataclass(frozen=True)
class Learner:
    system: System
    data: Data
    pool: Workers
    learned: list[str]
    diagonal: Mapping[str, bool]
    floor: Vector  # the least standard deviation of each column's error
    floored: bool = False

    def expect(self) -> tuple[float, list[Moments]]:
        def smooth() -> tuple[float, list[Moments]]:
            passes = Passes(self.system, self.data, self.pool)
            return self.pool.total(lambda group: statistics(passes, group), merge, passes.groups)

        return replayed(smooth, self.system.parameters)

    def objective(self) -> float:
        return Passes(self.system, self.data, self.pool).forward()

    def updated(self, statistics: list[Moments]) -> Self:
        new, floored = dict(self.system.parameters), False
        k, n = self.data.covariates.shape[1], self.system.n_states
        for (part, names), moments in zip(EQUATIONS.items(), statistics, strict=True):
            matrix, coef, offset, covariance = names
            count, mean = moments.weight[0, 0], moments.shift[0]
            if not count or not set(names) & set(self.learned):
                continue
            size, noisy = new[covariance].shape[-1], self.system.noisy(covariance)
            rows = root(moments.scatter[0])
            if offset not in self.learned:
                rows = np.vstack([np.sqrt(count) * mean, rows])
            places = {coef: list(range(k)), matrix: list(range(k, k + n))}
            places = {name: at for name, at in places.items() if name in self.learned}
            columns = [column for at in places.values() for column in at]
            # Where there is no noise, all that the statistics hold is rounding.
            noise = rows[:, -size:] * noisy
            change = regress(rows[:, columns], noise) if columns else np.empty((size, 0))
            for name, at in places.items():
                new[name] = new[name] + change[:, [columns.index(column) for column in at]]
            if offset in self.learned:
                new[offset] = new[offset] + (mean[-size:] * noisy - change @ mean[columns])
            if covariance in self.learned:
                left = noise - rows[:, columns] @ change.T
                found = left.T @ left / count
                found = np.diag(np.diag(found)) if self.diagonal.get(part) else found
                if part == "observation" and not self.system.exact:
                    found, floored = raised_to_floor(found, np.outer(self.floor, self.floor))
                new[covariance] = (found + found.T) / 2
        return replace(self, system=System(new), floored=floored)
