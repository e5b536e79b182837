"""Maximum likelihood for y = W z, where the rows z are white and the sources y independent.

A step is W ← (I + E) W. In E the Hessian is nearly 2 × 2 blocks, one for each pair of sources, and
L-BFGS learns the rest (Ablin, Cardoso and Gramfort's preconditioner).
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import Workers, add_each, blocks
from bayescore._native import unmixing as native
from bayescore.inference._lbfgs import Secant, two_loop
from bayescore.latent._sources import DEVIATIONS, LOG_NORMALISERS, NAMES, SHAPES

_MEMORY = 7  # steps that L-BFGS remembers
_LEAST_CURVATURE = 0.01
_CHOICE_PERIOD = 10  # steps between looks at the other densities


@dataclass(frozen=True)
class White:
    """Rows of zero mean and about unit covariance, and their frequencies."""

    rows: Matrix
    weights: Vector
    total: float
    pool: Workers

    def blocks(self) -> list[slice]:
        return blocks(len(self.rows), 256 * int(np.clip(2**18 // self.rows.shape[1] ** 2, 1, 16)))

    def means(self, unmixing: Matrix, kinds: Indices, order: int) -> tuple[Matrix, Matrix]:
        """The native sums, over the total weight. The first result has a column a source."""
        unmixing, shapes = np.ascontiguousarray(unmixing), SHAPES[kinds]

        def statistics(block: slice) -> tuple:
            return native.sums(self.rows[block], self.weights[block], unmixing, shapes, order)

        own, pairs = self.pool.total(statistics, add_each, self.blocks())
        own = own.T / self.total
        own[0] -= LOG_NORMALISERS[kinds]
        return own, pairs / self.total

    def sample(self, size: int, generator: np.random.Generator) -> Self:
        """Rows drawn by weight, which are centred but only nearly white."""
        picks = np.searchsorted(
            np.cumsum(self.weights), np.sort(generator.random(size)) * self.total
        )
        rows = self.rows[np.minimum(picks, len(self.rows) - 1)]
        return replace(self, rows=rows - rows.mean(axis=0), weights=np.ones(size), total=size)


def _orthogonal(matrix: Matrix) -> Matrix:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _fixed_point(data: White, rotation: Matrix, max_iter: int) -> tuple[Matrix, bool]:
    """FastICA's iteration, which finds sources of either kind without being told which."""
    tanh = np.full(len(rotation), NAMES.index("heavy"))
    for _ in range(max_iter):
        (_, _, _, _, slope), (pulls,) = data.means(rotation, tanh, 1)
        turn = _orthogonal(pulls - np.diag(slope))
        rotation = turn @ rotation
        if np.abs(turn.diagonal()).min() > 1 - 1e-4:
            return rotation, True
    return rotation, False


def guess_unmixing(data: White, generator: np.random.Generator) -> Matrix:
    """A start, from a sample of the rows if that is enough to settle on one."""
    n_rows, k = data.rows.shape
    start, size = _orthogonal(generator.normal(size=(k, k))), max(4096, 256 * k)
    if n_rows < 2 * size:
        return _fixed_point(data, start, 50)[0]
    sample = data.sample(size, generator)
    values, vectors = np.linalg.eigh(sample.rows.T @ sample.rows / size)
    # A sample that lacks a rare, large event says little about its source.
    if values[0] > 0.1:
        whitener = (vectors / np.sqrt(values)) @ vectors.T
        start, settled = _fixed_point(replace(sample, rows=sample.rows @ whitener), start, 50)
        if settled:
            return start @ whitener
    return _fixed_point(data, start, 25)[0]


def _best_densities(
    data: White, unmixing: Matrix, kinds: Indices, scores: Vector, choices: Indices, tol: float
) -> tuple[Matrix, Indices]:
    """Give each source another density, at its best scale, if that beats its mean log density."""
    kinds, scores, factors = kinds.copy(), scores.copy(), np.ones(len(kinds))
    lengths, least = np.linalg.norm(unmixing, axis=1), tol / data.total
    for kind, others in [(kind, np.flatnonzero(kinds != kind)) for kind in choices]:
        scales = DEVIATIONS[kind] / lengths[others]
        for _ in range(30):
            if not len(others):
                break
            trial = scales[:, None] * unmixing[others]
            (value, _, pull, bend, _), _ = data.means(trial, np.full(len(others), kind), 0)
            value += np.log(scales)
            wins = value > scores[others] + least
            kinds[others[wins]], factors[others[wins]] = kind, scales[wins]
            scores[others[wins]] = value[wins]
            # Newton's step in the log of the scale, and twice what it promises.
            step = (1 - pull) / (bend + pull)
            reach = step * (1 - pull)
            hopeful = (value + 2 * reach > scores[others]) & (reach > max(least, 1e-6))
            others, scales = others[hopeful], (scales * np.exp(np.clip(step, -1, 1)))[hopeful]
    return factors[:, None] * unmixing, kinds


@dataclass(frozen=True)
class Unmixing:
    """A ``Learner`` whose update is a quasi-Newton step, or a better choice of densities."""

    data: White
    choices: Indices
    tol: float
    matrix: Matrix
    kinds: Indices
    own: Matrix
    pairs: Matrix
    memory: tuple[Secant, ...] = ()
    age: int = 0

    @classmethod
    def start(cls, data: White, matrix: Matrix, choices: Indices, tol: float) -> Self:
        unknown = np.full(len(matrix), -1), np.full(len(matrix), -np.inf)
        matrix, kinds = _best_densities(data, matrix, *unknown, choices, tol)
        return cls(data, choices, tol, matrix, kinds, *data.means(matrix, kinds, 2))

    def _at(self, matrix: Matrix, kinds: Indices) -> Self:
        own, pairs = self.data.means(matrix, kinds, 2)
        return replace(self, matrix=matrix, kinds=kinds, own=own, pairs=pairs, memory=())

    def objective(self) -> float:
        return float(self.data.total * (self.own[0].sum() + np.linalg.slogdet(self.matrix)[1]))

    def expect(self) -> tuple[float, Matrix]:
        return self.objective(), self.gradient()

    def gradient(self) -> Matrix:
        return np.eye(len(self.matrix)) - self.pairs[0]

    def _solve(self, gradient: Matrix) -> Matrix:
        """Divide by the blocks [[h_ij, 1], [1, h_ji]], made positive definite."""
        h = self.pairs[1]
        smaller = (h + h.T - np.hypot(h - h.T, 2)) / 2
        lifted = h + np.maximum(_LEAST_CURVATURE - smaller, 0)
        step = (lifted.T * gradient - gradient.T) / (lifted * lifted.T - 1)
        np.fill_diagonal(step, gradient.diagonal() / (h.diagonal() + 1))
        return step

    def _direction(self, gradient: Matrix) -> Matrix:
        def solve(vector: Vector) -> Vector:
            return self._solve(vector.reshape(gradient.shape)).ravel()

        return two_loop(gradient.flatten(), self.memory, solve).reshape(gradient.shape)

    def _stepped(self, gradient: Matrix) -> Self:
        step, value = self._direction(gradient), self.objective()
        step /= max(np.abs(step).max(), 1.0)
        while (slope := self.data.total * np.vdot(step, gradient)) > 1e-14 * abs(value):
            new = self._at(self.matrix + step @ self.matrix, self.kinds)
            if (gain := new.objective() - value) > 1e-4 * slope:
                change = gradient - new.gradient()
                if (curvature := float(np.vdot(step, change))) > 0:
                    secant = Secant(step.ravel(), change.ravel(), curvature)
                    return replace(new, memory=(*self.memory, secant)[-_MEMORY:])
                return new
            # Go back to the top of the parabola through what is known, within limits.
            step = step * (np.clip(slope / (2 * (slope - gain)), 0.1, 0.5) if gain < 0 else 0.5)
        return self

    def updated(self, statistics: Matrix) -> Self:
        new, enough = self._stepped(statistics), self.objective() + self.tol
        promised = self.data.total * np.vdot(new._solve(new.gradient()), new.gradient()) / 2
        if new.objective() < enough and promised > self.tol:
            new = replace(new, memory=())._stepped(new.gradient())  # the memory misled it
        if new.objective() < enough or (self.age + 1) % _CHOICE_PERIOD == 0:
            found = _best_densities(
                new.data, new.matrix, new.kinds, new.own[0], self.choices, self.tol
            )
            if (found[1] != new.kinds).any():
                new = new._at(*found)
        return replace(new, age=self.age + 1)

    def relative_variances(self) -> Matrix:
        """The sampling variance of each E_ij, for sources that are scaled to unit variance.

        It is the sandwich H⁻¹ J H⁻¹ of each pair's block, so the densities need not be right.
        """
        data, (a, b) = self.data, SHAPES[self.kinds].T
        variance, slope = self.own[1], self.own[4]

        def statistics(block: slice) -> tuple:
            y, weights = data.rows[block] @ self.matrix.T, data.weights[block]
            psi = a * y + b * np.tanh(y)
            return weights @ psi, weights @ np.square(psi), weights @ np.square(np.square(y))

        sums = data.pool.total(statistics, add_each, blocks(len(data.rows), 2**14 // len(a) + 1))
        first, second, fourth = (each / data.total for each in sums)
        h, j = slope * variance, (second - first**2) * variance
        determinant = np.maximum(np.abs(np.outer(h, h) - 1), 1e-12)
        result = (np.outer(j, h**2) - 2 * h + j) / determinant**2
        np.fill_diagonal(result, (fourth / variance**2 - 1) / 4)
        return np.maximum(result, 0) / data.total
