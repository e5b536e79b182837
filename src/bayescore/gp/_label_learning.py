"""The schedule of a sparse classifier's fit, from cheap to dear.

1. Restarts with few points on a small sample find the right optimum and its curvature.
2. Selection and ascent alternate until a new selection gains nothing.
3. If the set may grow and its last doubling paid, it doubles, and step 2 runs again.
4. EP runs on every row, from sites that the sample's posterior suggests.
"""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.rows import Rows, sample_indices
from bayescore.gp._evidence import Hyperparameters
from bayescore.gp._label_evidence import LabelEvidence, indicators
from bayescore.gp._learning import FIRST_SIZE, PAYING_GAIN, Plan
from bayescore.gp._posterior import Posterior
from bayescore.gp._search import PILOT_ROWS, Search, scaled
from bayescore.gp._selection import GreedySelection
from bayescore.gp._whitened import Whitened
from bayescore.inference._ascent import Ascent
from bayescore.inference._sites import matched_sites
from bayescore.kernels import Constant, Kernel
from bayescore.likelihoods._binary import Binary, Logit

_PILOT_POINTS = 128
_SCANNED_LENGTHS = 3.0 ** np.arange(1, -5, -1)


def class_sample(y: Vector, size: int, generator: np.random.Generator) -> Indices:
    """At most ``size`` rows, of which a quarter is shared evenly, so that no class is missed."""
    if size >= len(y):
        return np.arange(len(y))
    classes = np.unique(y)
    keys = generator.random(len(y))
    for label in classes:
        members = np.flatnonzero(y == label)
        keys[members[sample_indices(len(members), size // (4 * len(classes)), generator)]] = -1
    return np.sort(np.argpartition(keys, size)[:size])


class LabelPlan(Plan):
    """An evaluation takes several rounds of EP, so fewer rows are affordable than in regression."""

    def learning_rows(self, size: int) -> int:
        return self.n_learning_rows or max(16 * size, 8192)

    def tolerance(self, rows: Rows, size: int) -> float:
        tol = self.tol or float(np.clip(1e-12 * len(rows) * size**2, 1e-6, 2e-4))
        return tol * float(rows.weight.sum())


@dataclass
class LabelLearner:
    """The state of a fit. Each y in ``rows`` is a class's number."""

    rows: Rows
    n_classes: int
    likelihood: Binary
    intercept_variance: float
    plan: Plan
    search: Search
    learn: bool
    point: Vector | None = None
    history: list[float] = field(default_factory=list)
    converged: bool = True

    def __post_init__(self) -> None:
        self._seed = self.search.generator.integers(2**63)
        self._samples: dict[int, Rows] = {}
        self._sites: dict[int, list[Matrix]] = {}  # by the size of their sample
        self._curvature: Matrix | None = None  # for one row

    def kernel(self, point: Vector | None) -> Kernel:
        kernel = self.search.space.at(point).kernel
        return kernel + Constant(self.intercept_variance) if self.intercept_variance else kernel

    def sample(self, n_rows: int) -> Rows:
        """The same rows for the same size, so that values can be compared."""
        if n_rows >= len(self.rows):
            return self.rows
        if n_rows not in self._samples:
            chosen = class_sample(self.rows.y, n_rows, self.search.generator)
            self._samples[n_rows] = self.rows[chosen]
        return self._samples[n_rows]

    def evidence(
        self, rows: Rows, points: Matrix, point: Vector | None, tolerance: float | None = None
    ) -> LabelEvidence:
        """EP goes on from these rows' last sites. Its error is about ``tolerance`` squared."""
        workers, budget = self.search.workers, self.plan.memory_budget
        evidence = LabelEvidence(
            self.search.space.at(point).kernel,
            Whitened(self.kernel(point), points, rows.X, workers, budget),
            self.likelihood,
            indicators(rows.y, self.n_classes),
            rows.weight,
            self._sites.pop(len(rows), None),
            tolerance or 0.02 * np.sqrt(self.plan.tolerance(rows, len(points))),
        )
        if evidence.converged:
            self._sites[len(rows)] = evidence.sites
        return evidence

    def select(self, rows: Rows, size: int, point: Vector | None) -> Indices:
        """Each function in turn takes in the points so far, and adds its share."""
        self.search.progress.stage(f"selecting {size:,} points")
        # The same draws every time, so that only the hyperparameters change a selection.
        generator = np.random.default_rng(self._seed)
        if self.plan.selection == "random":
            return class_sample(rows.y, size, generator)
        affordable = max(self.plan.memory_budget // (8 * size), size)
        candidates = class_sample(rows.y, affordable, generator)
        rows = rows if len(candidates) == len(rows) else rows[candidates]
        # The probit with this noise has the logistic function's slope at zero.
        noise = 8 / np.pi if isinstance(self.likelihood, Logit) else 1.0
        targets, chosen = indicators(rows.y, self.n_classes), None
        for number, y in enumerate(targets, 1):
            chosen = GreedySelection(
                replace(rows, y=y),
                Hyperparameters(self.kernel(point), noise),
                self.search.workers,
                size=size * number // len(targets),
                batch_size=self.plan.batch_size,
                information=self.plan.selection == "information",
                distinct=True,
                labelled=True,
            ).run(chosen)
        return candidates[chosen]

    def _value(self, rows: Rows, points: Matrix, point: Vector | None) -> float:
        evidence = self.search.evaluate(lambda: self.evidence(rows, points, point))
        return -np.inf if evidence is None else evidence.value

    def _ascend(self, rows: Rows, points: Matrix, start: Vector) -> Ascent:
        self.search.progress.stage(f"{len(points):,} points on {len(rows):,} rows")
        return self.search.climb(
            partial(self.evidence, rows, points),
            start,
            self.plan.tolerance(rows, len(points)),
            scaled(self._curvature, rows.weight.sum()),
        )

    def _adopt(self, ascent: Ascent, rows: Rows) -> None:
        self.point, self.converged = ascent.point, ascent.converged
        self.history += ascent.history
        self._curvature = scaled(ascent.curvature, 1 / rows.weight.sum())

    def _pilot(self) -> None:
        """The given start, then the best of a scan of length scales, then random ones near it."""
        space, rows = self.search.space, self.sample(PILOT_ROWS)
        size = min(_PILOT_POINTS, self.plan.size, len(rows))

        def points(point: Vector) -> Matrix:
            return rows.X[self.select(rows, size, point)]

        starts = [space.start]
        if self.search.n_init > 1:
            steps = np.outer(np.log(_SCANNED_LENGTHS), space.roles == "length")
            grid = np.unique(np.clip([t + steps for t in space.typicals], *space.box), axis=0)
            scanned = max(np.vstack(grid), key=lambda at: self._value(rows, points(at), at))
            if not np.allclose(scanned, space.start, rtol=0, atol=1e-9):
                starts.append(scanned)
            while len(starts) < self.search.n_init:
                shift = self.search.generator.normal(size=len(scanned)) * (space.roles != "period")
                starts.append(np.clip(scanned + shift, *space.box))
        ascents = [self._ascend(rows, points(start), start) for start in starts]
        # A tie goes to the earlier start, so that rounding does not pick the winner.
        enough = max(ascent.value for ascent in ascents) - 10 * self.plan.tolerance(rows, size)
        self._adopt(next(ascent for ascent in ascents if ascent.value >= enough), rows)

    def _alternate(self, rows: Rows, size: int) -> tuple[Indices, float]:
        """The best set of this size that was found, and its evidence."""
        X, tolerance = self.rows.X, self.plan.tolerance(rows, size)
        active, self.history = self.select(self.rows, size, self.point), []
        if self.point is None:
            return active, self._value(rows, X[active], None)
        for _ in range(self.search.max_iter):
            self._adopt(ascent := self._ascend(rows, X[active], self.point), rows)
            # A new selection gains a small part of what the change of hyperparameters did.
            if not ascent.value - ascent.history[0] > 20 * tolerance or size == len(X):
                return active, ascent.value
            rival = self.select(self.rows, size, self.point)
            if self._value(rows, X[rival], self.point) < ascent.value + tolerance:
                return active, ascent.value
            active = rival
        self.converged = False
        return active, ascent.value

    def active_set(self) -> Indices:
        """Run steps 1 to 3."""
        if self.learn:
            self._pilot()
        size = min(FIRST_SIZE, self.plan.size) if self.plan.grows else self.plan.size
        while True:
            rows = self.sample(self.plan.learning_rows(size))
            active, value = self._alternate(rows, size)
            if size == self.plan.size:
                return active
            half = self.rows.X[self.select(self.rows, size // 2, self.point)]
            if value - self._value(rows, half, self.point) < PAYING_GAIN * rows.weight.sum():
                return active
            size = min(2 * size, self.plan.size)

    def learn_with(self, points: Matrix) -> None:
        """Learn the hyperparameters, if asked to, for points that are given."""
        if self.learn:
            self._pilot()
        if self.point is not None:
            rows, self.history = self.sample(self.plan.learning_rows(len(points))), []
            self._adopt(self._ascend(rows, points, self.point), rows)

    def _sites_from(self, posteriors: list[Posterior]) -> list[Matrix]:
        rows, workers = self.rows, self.search.workers
        return [
            matched_sites(self.likelihood, y, *posterior.marginals(rows.X, workers))[0]
            for y, posterior in zip(indicators(rows.y, self.n_classes), posteriors, strict=True)
        ]

    def finish(self, points: Matrix) -> LabelEvidence:
        """The evidence of every row."""
        rows, sample = self.rows, self.sample(self.plan.learning_rows(len(points)))
        self.search.progress.stage(f"{len(points):,} points on all {len(rows):,} rows")
        if sample is rows:
            return self.evidence(rows, points, self.point, 1e-8 if len(rows) < PILOT_ROWS else 1e-4)
        posteriors = self.evidence(sample, points, self.point).posteriors()
        self._sites[len(rows)] = self._sites_from(posteriors)
        return self.evidence(rows, points, self.point, 1e-3)
