"""The schedule of a sparse fit: selection and hyperparameter learning in turn, from cheap to dear.

1. An exact model of a sample finds the right optimum and its curvature.
2. Small samples tell how many points pay.
3. A large set is rehearsed at half its size, where an evaluation costs an eighth.
4. Selection and ascent alternate until a new selection gains nothing.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.rows import SAMPLE_ROWS, Rows, sample_indices
from bayescore.gp._evidence import Hyperparameters
from bayescore.gp._inducing import InducingEvidence
from bayescore.gp._long_table import LongTable
from bayescore.gp._options import TIGHT
from bayescore.gp._search import PILOT_ROWS, Search, scaled
from bayescore.gp._selection import GreedySelection

FIRST_SIZE = 64
#: A doubling of the active set pays if it raises the bound by this many nats a row.
PAYING_GAIN = 2e-3
_ROWS_PER_POINT = 8
_MOST_COUNT = 2.5
# In nats. After a pass over a long table, solving for the noise costs next to nothing.
_LAST_NOISE_GAIN = 1e-3
_SAMPLE_CELLS = 2**24
_CHECKED_ROWS, _MISSED_ROWS = 2**14, 512


@dataclass(frozen=True)
class Plan:
    """The options of a sparse fit. ``size`` is the cap if the set ``grows``."""

    size: int
    grows: bool
    selection: str
    approximation: str
    batch_size: int | None
    memory_budget: int
    n_learning_rows: int | None
    tol: float | None  # nats a row, if it was given
    n_candidates: int = 0  # for the largest set, if a budget was given

    def learning_rows(self, size: int) -> int:
        """As many rows as a few seconds buy, and never so few that the points could overfit."""
        affordable = int(min(5e10 / size**2, 5e7 / size))
        return self.n_learning_rows or max(_ROWS_PER_POINT * size, affordable)

    def sample_rows(self, n_columns: int) -> int:
        """The most rows to hold in memory, as candidates and to learn from."""
        usual = min(SAMPLE_ROWS, _SAMPLE_CELLS // n_columns)
        return max(usual, _ROWS_PER_POINT * self.size, self.n_learning_rows or 0, self.n_candidates)

    def tolerance(self, rows: Rows, size: int) -> float:
        """In nats. Unless it is given, it is tight where passes are cheap."""
        tol = self.tol or float(np.clip(1e-13 * len(rows) * size**2, TIGHT, 5e-3))
        return tol * float(rows.weight.sum())


@dataclass
class Learner:
    """The state of a sparse fit to centred rows. Without ``lessons``, nothing is learned."""

    rows: Rows
    lessons: Rows | None
    plan: Plan
    search: Search
    point: Vector | None = None
    history: list[float] = field(default_factory=list)
    converged: bool = True
    _curvature: Matrix | None = None  # for one row
    _last: InducingEvidence | None = None
    _last_key: object = None

    def __post_init__(self) -> None:
        self._seed = self.search.generator.integers(2**63)
        self._samples: dict[int, Rows] = {}
        self.learn = self.lessons is not None
        self._source = self.rows if self.lessons is None else self.lessons
        # Solving for the noise at every point makes the evidence far closer to a quadratic.
        uniform = self.plan.approximation != "fitc" and not self.rows.noise.any()
        self._solves_noise = bool(self.learn and self.search.space.free[-1] and uniform)

    @property
    def hyperparameters(self) -> Hyperparameters:
        return self.search.space.at(self.point)

    def sample(self, n_rows: int) -> Rows:
        """The same rows for the same size, so that values can be compared."""
        if n_rows not in self._samples:
            self._samples[n_rows] = self._source.sample(n_rows, self.search.generator)
        return self._samples[n_rows]

    def learning_sample(self, size: int, n_rows: int | None = None) -> Rows:
        """The rows on which to learn hyperparameters for ``size`` points."""
        rows = self.sample(n_rows or self.plan.learning_rows(size))
        # With few rows a point, complexity weighs more than it will on the whole table, so each
        # row counts for a few. That understates the noise, which must be solved for afterwards.
        count = min(min(len(self._source), 20 * size) / len(rows), _MOST_COUNT)
        if count > 1 and self._solves_noise and len(rows) >= _ROWS_PER_POINT * size:
            return replace(rows, weight=rows.weight * count)
        return rows

    def evidence(
        self, rows: Rows | LongTable, points: Matrix, point: Vector | None, *, final: bool = False
    ) -> InducingEvidence:
        """The evidence at a point of the space. Asking again for the last one is free."""
        space = self.search.space
        values = b"" if point is None else point[: len(point) - self._solves_noise].tobytes()
        key = (points.tobytes(), values)
        if self._last is None or self._last.rows is not rows or key != self._last_key:
            self._last = None
            evidence = InducingEvidence(
                rows,
                space.at(point),
                points,
                self.plan.approximation,
                self.search.workers,
                final=final,
            )
            if self._solves_noise:
                tolerance = _LAST_NOISE_GAIN
                if isinstance(rows, Rows):
                    tolerance = self.plan.tolerance(rows, len(points)) / 100
                evidence.fit_noise(space.limits[:, -1], tolerance)
            self._last, self._last_key = evidence, key
        return self._last

    def select(self, rows: Rows, size: int) -> Indices:
        self.search.progress.stage(f"selecting {size:,} points")
        self._last = None
        # The same draws every time, so that only the hyperparameters change a selection.
        generator = np.random.default_rng(self._seed)
        if self.plan.selection == "random":
            return generator.choice(len(rows), size, replace=False)
        affordable = max(self.plan.memory_budget // (8 * size), size)
        candidates = sample_indices(len(rows), affordable, generator)
        selection = GreedySelection(
            rows if len(candidates) == len(rows) else rows[candidates],
            self.hyperparameters,
            self.search.workers,
            size=size,
            batch_size=self.plan.batch_size,
            information=self.plan.selection == "information",
            distinct=self.plan.approximation != "subset",
        )
        return candidates[selection.run()]

    def pilot(self, n_rows: int = PILOT_ROWS) -> float:
        """Learn from an exact model of a sample. Return its evidence for a unit of weight."""
        if not self.learn:
            return -np.inf
        rows = self.sample(n_rows)
        # A sample's optimum is only a start, and needs no polish.
        tol = TIGHT if rows is self._source else 1e-4
        ascent = self.search.exact(rows, min(self.plan.tol or tol, tol))
        self.point, self.history, self.converged = ascent.point, ascent.history, ascent.converged
        self._curvature = scaled(ascent.curvature, 1 / rows.weight.sum())
        return ascent.value / float(rows.weight.sum())

    def climb(self, rows: Rows, points: Matrix, tolerance: float) -> float:
        """Learn the hyperparameters for fixed points, if asked to. Return the evidence."""
        if self.point is None:
            return self.evidence(rows, points, None).value
        self.search.progress.stage(f"{len(points):,} points on {len(rows):,} rows")
        start = self.point
        size = len(start) - self._solves_noise
        noises = {}

        def evidence_at(point: Vector) -> InducingEvidence:
            evidence = self.evidence(rows, points, np.append(point, start[size:]))
            noises[point.tobytes()] = evidence.hyperparameters.noise
            return evidence

        curvature = scaled(self._curvature, rows.weight.sum())
        if curvature is not None and len(curvature) > size:
            # The curvature that remains when the noise follows the others to its best value.
            cross = curvature[-1, :-1]
            curvature = curvature[:-1, :-1] - np.outer(cross, cross / (curvature[-1, -1] or 1.0))
        ascent = self.search.climb(evidence_at, start[:size], tolerance, curvature)
        self.point, self.converged = np.append(ascent.point, start[size:]), ascent.converged
        if self._solves_noise and np.isfinite(ascent.value):
            self.point[-1] = np.log(noises[ascent.point.tobytes()])
        self.history += ascent.history
        self._curvature = scaled(ascent.curvature, 1 / rows.weight.sum())
        return ascent.value

    def _paying_size(self, rows: Rows, points: Matrix) -> int:
        """The size after the last doubling that paid, doubled again; at most the cap."""
        bound = (
            self.evidence(rows, points, self.point)
            if self.plan.approximation == "vfe"
            else InducingEvidence(rows, self.hyperparameters, points, "vfe", self.search.workers)
        ).by_size
        size = FIRST_SIZE
        while (
            size // 2 < len(bound)
            and bound[-1] - bound[size // 2 - 1] > PAYING_GAIN * rows.weight.sum()
        ):
            size *= 2
        return min(size, self.plan.size)

    def _probe_size(self) -> int:
        size = min(FIRST_SIZE, self.plan.size)
        while size < self.plan.size:
            rows = self.sample(max(_ROWS_PER_POINT * size, 4096))
            if size > len(rows):
                break
            paying = self._paying_size(rows, rows.X[self.select(rows, size)])
            if paying <= size:
                break
            size = paying
        return size

    def _rehearse(self, size: int, pilot_value: float) -> None:
        rows = self.learning_sample(size, _ROWS_PER_POINT * size)
        before = self.point, self._curvature
        points = rows.X[self.select(self.sample(len(rows)), size)]
        value = self.climb(rows, points, self.plan.tolerance(rows, 4 * size))
        # Too few points can pass fine structure off as noise, and more would not bring it back.
        if value < pilot_value * rows.weight.sum():
            self.point, self._curvature = before

    def finish(self, points: Matrix, table: LongTable | None = None) -> InducingEvidence:
        """The evidence of every row. ``table`` has them, if ``rows`` are a sample."""
        rows = self.rows if table is None else table
        self.search.progress.stage(f"{len(points):,} points on all {len(rows):,} rows")
        noise_unseen = table is not None and self._solves_noise and table.survey.noise.high.any()
        if self._source is self.rows and not noise_unseen:
            return self.evidence(rows, points, self.point, final=True)
        values = self.evidence(self._source, points, self.point).hyperparameters
        self._last = None
        return InducingEvidence(
            rows, values, points, self.plan.approximation, self.search.workers, final=True
        )

    def _overlooks_rows(self, whole: InducingEvidence) -> bool:
        """Whether the points cover the table far less well than they cover its sample."""
        size, found = len(whole.points), whole.left_over()
        rows = self.learning_sample(size)
        least = self.plan.tolerance(rows, size) / rows.weight.sum()
        if self.plan.selection == "random" or found < least:
            return False
        rows = self.sample(min(len(rows), max(_ROWS_PER_POINT * size, _CHECKED_ROWS)))
        expected = InducingEvidence(
            rows, whole.hyperparameters, whole.points, self.plan.approximation, self.search.workers
        ).left_over()
        return bool(found > 2 * expected + least)

    def finish_long(
        self, active: Indices, places: Indices, table: LongTable
    ) -> tuple[InducingEvidence, Indices]:
        """The evidence of every row and the places of its points, given those of ``rows``.

        A sample can miss a rare category, a remote region or a few heavy rows. The rows that are
        worst covered then compete with the active ones, and the better of the two sets is kept.
        """
        whole, places = self.finish(self.rows.X[active], table), places[active]
        if not self._overlooks_rows(whole):
            return whole, places
        self.search.progress.stage("looking for rows that the sample missed")
        more, missed = whole.worst_covered(_MISSED_ROWS)
        new = np.flatnonzero(~np.isin(more, places))
        candidates = self.rows[active].followed_by(missed[new])
        chosen = self.select(candidates, len(active))
        rival = self.finish(candidates.X[chosen], table)
        if rival.value <= whole.value:
            return whole, places
        return rival, np.append(places, more[new])[chosen]

    def learn_with(self, points: Matrix) -> None:
        """Learn the hyperparameters, if asked to, for points that are given."""
        if self.learn:
            self.pilot()
            rows, self.history = self.learning_sample(len(points)), []
            self.climb(rows, points, self.plan.tolerance(rows, len(points)))

    def active_set(self) -> Indices:
        """Run the whole schedule."""
        pilot_value = self.pilot()
        size = self._probe_size() if self.plan.grows else self.plan.size
        if self.learn and size >= 1024 and len(self._source) >= 4 * size:
            self._rehearse(size // 2, pilot_value)
        active = self.select(self.rows, size)
        while self.learn or self.plan.grows:
            rows = self.learning_sample(size)
            self.history = []
            active, paying = self._alternate(rows, active)
            if paying <= size:
                return active[:paying]
            size = paying
            active = self.select(self.rows, size)
        return active

    def _alternate(self, rows: Rows, active: Indices) -> tuple[Indices, int]:
        """Return the best set of this size that was found, and the size that would pay."""
        size, tolerance = len(active), self.plan.tolerance(rows, len(active))
        for _ in range(self.search.max_iter):
            points = self.rows.X[active]
            before = self.evidence(rows, points, self.point).value
            value = self.climb(rows, points, tolerance)
            paying = self._paying_size(rows, points) if self.plan.grows else size
            # A new selection gains a small part of what the change of hyperparameters did.
            if paying > size or value - before < 20 * tolerance or size == len(self.rows):
                return active, paying
            rival = self.select(self.rows, size)
            gain = self.evidence(rows, self.rows.X[rival], self.point).value - value
            if gain < tolerance:
                return active, paying
            active = rival
        self.converged = False
        return active, size
