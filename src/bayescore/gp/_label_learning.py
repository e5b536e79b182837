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
from bayescore._core.workers import Workers
from bayescore.gp._evidence import Hyperparameters
from bayescore.gp._label_evidence import LabelEvidence, Labels
from bayescore.gp._learning import FIRST_SIZE, PAYING_GAIN, Plan
from bayescore.gp._options import TIGHT
from bayescore.gp._posterior import Posterior
from bayescore.gp._search import PILOT_ROWS, Search, earliest_best, scaled
from bayescore.gp._selection import GreedySelection
from bayescore.gp._whitened import Whitened
from bayescore.inference._ascent import Ascent
from bayescore.inference._sites import matched_sites
from bayescore.kernels import Kernel
from bayescore.likelihoods._binary import Logit

_PILOT_POINTS = 128
_SCAN_TOLERANCE = 0.1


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
        tol = self.tol or float(np.clip(1e-12 * len(rows) * size**2, TIGHT, 2e-4))
        return tol * float(rows.weight.sum())


@dataclass
class LabelLearner:
    """The state of a fit. Each y in ``rows`` is a class's number."""

    rows: Rows
    labels: Labels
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

    def sample(self, n_rows: int) -> Rows:
        """The same rows for the same size, so that values can be compared."""
        if n_rows >= len(self.rows):
            return self.rows
        if n_rows not in self._samples:
            chosen = class_sample(self.rows.y, n_rows, self.search.generator)
            self._samples[n_rows] = self.rows[chosen]
        return self._samples[n_rows]

    def _evidence(
        self,
        rows: Rows,
        points: Matrix,
        kernel: Kernel,
        workers: Workers,
        tolerance: float | None = None,
        sites: list[Matrix] | None = None,
    ) -> LabelEvidence:
        prior = Whitened(kernel, points, rows.X, workers, self.plan.memory_budget)
        tolerance = tolerance or 0.02 * np.sqrt(self.plan.tolerance(rows, len(points)))
        # A sample has intercepts of its own, which take up its surplus of rare classes.
        intercepts = self.labels.intercepts(rows)
        return LabelEvidence(prior, rows, self.labels, intercepts, tolerance, sites)

    def evidence(
        self, rows: Rows, points: Matrix, point: Vector | None, tolerance: float | None = None
    ) -> LabelEvidence:
        """EP goes on from the last sites of these rows."""
        kernel, sites = self.search.space.at(point).kernel, self._sites.pop(len(rows), None)
        evidence = self._evidence(rows, points, kernel, self.search.workers, tolerance, sites)
        if evidence.converged:
            self._sites[len(rows)] = evidence.sites
        return evidence

    def _select(self, rows: Rows, size: int, kernel: Kernel, workers: Workers) -> Indices:
        """Each function in turn takes in the points so far, and adds its share."""
        # The same draws every time, so that only the hyperparameters change a selection.
        generator = np.random.default_rng(self._seed)
        if self.plan.selection == "random":
            return class_sample(rows.y, size, generator)
        affordable = max(self.plan.memory_budget // (8 * size), size)
        candidates = class_sample(rows.y, affordable, generator)
        rows = rows if len(candidates) == len(rows) else rows[candidates]
        # The probit with this noise has the logistic function's slope at zero.
        noise = 8 / np.pi if isinstance(self.labels.likelihood, Logit) else 1.0
        targets, chosen = self.labels.indicators(rows), np.empty(0, np.intp)
        for number, intercept in enumerate(self.labels.intercepts(rows)):
            chosen = GreedySelection(
                replace(rows, y=targets[number]),
                Hyperparameters(kernel, noise),
                workers,
                size=size * (number + 1) // len(targets),
                batch_size=self.plan.batch_size,
                information=self.plan.selection == "information",
                distinct=True,
                labelled=True,
                intercept=intercept,
            ).run(chosen)
        return candidates[chosen]

    def select(self, rows: Rows, size: int, point: Vector | None) -> Indices:
        self.search.progress.stage(f"selecting {size:,} points")
        return self._select(rows, size, self.search.space.at(point).kernel, self.search.workers)

    def _value(self, rows: Rows, points: Matrix, point: Vector | None) -> float:
        evidence = self.search.evaluate(lambda: self.evidence(rows, points, point))
        return -np.inf if evidence is None else evidence.value

    def _plain_value(self, rows: Rows, points: Matrix) -> float:
        """Roughly the evidence at the start, with the sites left as they are."""
        kernel, workers = self.search.space.at(None).kernel, self.search.workers
        build = partial(self._evidence, rows, points, kernel, workers, _SCAN_TOLERANCE)
        return -np.inf if (evidence := self.search.evaluate(build)) is None else evidence.value

    def _ascend(self, rows: Rows, points: Matrix, start: Vector) -> Ascent:
        self.search.progress.stage(f"{len(points):,} points on {len(rows):,} rows")
        return self.search.climb(
            partial(self.evidence, rows, points),
            start,
            self.plan.tolerance(rows, len(points)),
            scaled(self._curvature, rows.weight.sum()),
            self._sites,
        )

    def _adopt(self, ascent: Ascent, rows: Rows) -> None:
        self.point, self.converged = ascent.point, ascent.converged
        self.history += ascent.history
        self._curvature = scaled(ascent.curvature, 1 / rows.weight.sum())

    def _pilot(self) -> None:
        rows = self.sample(PILOT_ROWS)
        size = min(_PILOT_POINTS, self.plan.size, len(rows))

        def scanned(workers: Workers, values: Hyperparameters) -> LabelEvidence:
            points = rows.X[self._select(rows, size, values.kernel, workers)]
            return self._evidence(rows, points, values.kernel, workers, _SCAN_TOLERANCE)

        starts = self.search.starts(rows, lambda _, workers: partial(scanned, workers))
        ascents = [
            self._ascend(rows, rows.X[self.select(rows, size, start)], start)
            for start in np.clip(starts, *self.search.space.box)
        ]
        self._adopt(earliest_best(ascents, self.plan.tolerance(rows, size)), rows)

    def _climb(self, rows: Rows, points: Matrix, start: Vector) -> Ascent:
        ascent, plain = self._ascend(rows, points, start), self.search.space.start
        # Fewer rows or points may have shown no signal at all, and from there the evidence is flat.
        if not self.history and self._plain_value(rows, points) > ascent.value + 1:
            self._curvature = None
            ascent = self._ascend(rows, points, plain)
        self._adopt(ascent, rows)
        return ascent

    def _alternate(self, rows: Rows, size: int) -> tuple[Indices, float]:
        """The best set of this size that was found, and its evidence."""
        X, tolerance = self.rows.X, self.plan.tolerance(rows, size)
        active, self.history = self.select(self.rows, size, self.point), []
        if self.point is None:
            return active, self._value(rows, X[active], None)
        for _ in range(self.search.max_iter):
            ascent = self._climb(rows, X[active], self.point)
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
            self._climb(rows, points, self.point)

    def _sites_from(self, posteriors: list[Posterior]) -> list[Matrix]:
        rows, labels, sites = self.rows, self.labels, []
        for y, intercept, posterior in zip(
            labels.indicators(rows), labels.intercepts(rows), posteriors, strict=True
        ):
            mean, variance = posterior.marginals(rows.X, self.search.workers)
            sites.append(matched_sites(labels.likelihood, y, mean + intercept, variance)[0])
        return sites

    def finish(self, points: Matrix) -> LabelEvidence:
        """The evidence of every row."""
        rows, sample = self.rows, self.sample(self.plan.learning_rows(len(points)))
        self.search.progress.stage(f"{len(points):,} points on all {len(rows):,} rows")
        if sample is rows:
            cheap = len(rows) * len(points) ** 2 < 1e8
            return self.evidence(rows, points, self.point, 1e-8 if cheap else 1e-4)
        posteriors = self.evidence(sample, points, self.point).posterior()
        self._sites[len(rows)] = self._sites_from(posteriors)
        return self.evidence(rows, points, self.point, 1e-3)
