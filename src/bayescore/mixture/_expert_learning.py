"""EM for a mixture of linear experts: its steps, and where it starts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from typing import Any, Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.checkpoint import replayed
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers, blocks
from bayescore._native import responsibilities
from bayescore.distributions._family import Block, Setting
from bayescore.distributions._regression import GaussianRegression
from bayescore.inference._design import Design
from bayescore.inference._laplace import newton
from bayescore.inference._latent import Targets
from bayescore.inference._starts import cluster, standardised
from bayescore.likelihoods._softmax import Softmax

BLOCK_ROWS = 8192


def normalised(logs: Matrix) -> tuple[Matrix, Vector]:
    """Each row's softmax, and its log sum of exponentials."""
    shares = np.array(logs, order="C")
    return shares, responsibilities.normalise(shares, np.zeros(logs.shape[1]), None)[0]


def log_shares(logs: Matrix) -> Matrix:
    """``log_softmax``. SciPy's takes several times as long on short rows."""
    return logs - normalised(logs)[1][:, None]


class _Shares(Softmax):
    """The softmax likelihood of a target that is shared among the classes."""

    def log_factor(self, y: Vector, u: Matrix) -> Vector:
        return np.vecdot(y, log_shares(u))

    def derivatives(self, y: Vector, u: Matrix) -> tuple[Matrix, Matrix]:
        p = normalised(u)[0]
        return y - p, p


@dataclass(frozen=True)
class ExpertLearner:
    """The experts, and the gate's weights on a standardised design, bound to the rows."""

    experts: GaussianRegression
    gate: Matrix
    design: Design
    rows: Rows
    pool: Workers

    def gather(self, shares: Matrix, *, given: bool) -> tuple[float, Any]:
        def part(at: slice) -> tuple[float, Any]:
            rows, own, total = self.rows[at], shares[at], 0.0
            block = Block(rows.y[:, None], rows.X)
            if not given:
                self.experts.log_density(block, own)
                own += log_shares(self.design.X[at] @ self.gate)
                logs, _ = responsibilities.normalise(own, np.zeros(own.shape[1]), None)
                total = float(logs @ rows.weight)
            return total, self.experts.statistics(block, own * rows.weight[:, None])

        def merge(first: Any, second: Any) -> tuple[float, Any]:
            return first[0] + second[0], self.experts.merge(first[1], second[1])

        total, factors = self.pool.total(part, merge, blocks(len(shares), BLOCK_ROWS))
        return total, (factors, lambda: shares)

    def penalty(self) -> float:
        return self.experts.penalty() - float((self.design.precision * self.gate**2).sum()) / 2

    def expect(self) -> tuple[float, Any]:
        """The shares come as a function: a checkpoint keeps only the rest, which is small."""

        @cache
        def gathered() -> tuple[float, Any]:
            return self.gather(np.empty((len(self.rows), self.gate.shape[1])), given=False)

        inputs = self.gate, self.experts.parameters()
        total, factors = replayed(lambda: (gathered()[0], gathered()[1][0]), inputs)
        return total + self.penalty(), (factors, lambda: gathered()[1][1]())

    def objective(self) -> float:
        return self.expect()[0]

    def updated(self, statistics: Any) -> Self:
        # One Newton step never loses, and the shares change before a second would pay.
        def step() -> Matrix:
            targets = Targets(_Shares(), statistics[1](), self.rows.weight)
            return newton(self.design, targets, self.gate, max_iter=1).point

        gate = replayed(step, (self.gate, statistics[0]))
        return replace(self, experts=self.experts.updated(statistics[0]), gate=gate)


def starts(
    rows: Rows,
    bulk: Rows,
    setting: Setting,
    n_experts: int,
    gate_variance: float,
    generator: np.random.Generator,
    pool: Workers,
) -> Iterator[ExpertLearner]:
    """Endless starts, each from clusters of a sample of ``bulk``: the rows without wild values."""
    k, d, (level, variance) = n_experts, rows.X.shape[1], setting.data
    setting = replace(setting, pooled={"coef": np.zeros((1, d)), "level": level})
    flat = np.zeros((k, 1, d)), np.tile(level, (k, 1)), np.tile(variance, (k, 1))
    experts = GaussianRegression(k, "diag", *flat, setting)
    precision = np.full(d + 1, 1 / gate_variance)
    design = Design(experts._design(rows.X), precision, k, pool)
    for attempt in count():
        sample = bulk.sample(20_000, generator)
        x, y = standardised(sample.X), standardised(sample.y[:, None])
        left = standardised(y - x @ np.linalg.lstsq(x, y, 1e-6)[0])
        # Experts may part by region, by level or by slope.
        view = np.hstack([[x, y], [left], [left * x], [x]][attempt % 4])
        shares = 0.99 * np.eye(k)[cluster(view, k, generator, sample.weight)] + 0.01 / k
        own = Design(experts._design(sample.X), precision, k)
        small = ExpertLearner(experts, design.zero(), own, sample, pool)
        small = small.updated(small.gather(shares, given=True)[1])
        yield replace(small, design=design, rows=rows)
