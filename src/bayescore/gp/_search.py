"""The search for hyperparameters: the ascent of an evidence, and restarts."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows
from bayescore._core.workers import Workers
from bayescore.gp._evidence import Evidence, Hyperparameters
from bayescore.gp._exact import ExactEvidence
from bayescore.gp._space import Space
from bayescore.inference._ascent import Ascent, maximize, resumable

#: Restarts run on an exact model of at most this many rows.
PILOT_ROWS = 1024
_SCANNED_LENGTHS = 3.0 ** np.arange(1, -8, -1)
_SCANNED_NOISES = (1.0, 0.03)

#: From some rows and the threads to use, the function that gives their evidences.
#: Whatever one of those passes to the next is in the function's ``memory``, a dict.
Evidences = Callable[[Any, Workers], Callable[[Hyperparameters], Evidence]]


def exact_evidences(rows: Rows, workers: Workers) -> Callable[[Hyperparameters], Evidence]:
    return partial(ExactEvidence, rows, workers=workers)


@dataclass
class Search:
    """The settings and the tools of one fit."""

    space: Space
    n_init: int
    max_iter: int
    workers: Workers
    generator: np.random.Generator
    progress: Progress

    def evaluate(self, build: Callable[[], Evidence]) -> Evidence | None:
        """An evidence, or None where float64 cannot hold it."""
        try:
            evidence = build()
        except np.linalg.LinAlgError:
            return None
        self.progress.step(evidence.value)
        return evidence if np.isfinite(evidence.value) else None

    def climb(
        self,
        evidence_at: Callable[[Vector], Evidence],
        start: Vector,
        tolerance: float,
        curvature: Matrix | None = None,
        memory: dict[Any, Any] | None = None,
    ) -> Ascent:
        """Ascend in as many of the space's coordinates as ``start`` has.

        If ``memory`` is all that the evidences change, a checkpoint keeps their values.
        """

        def objective(point: Vector) -> tuple[float, Callable[[], Vector]]:
            evidence = self.evaluate(lambda: evidence_at(point))
            if evidence is None:
                return -np.inf, lambda: np.full_like(point, np.nan)
            return evidence.value, lambda: self.space.slope(evidence.gradient().values)[
                : len(point)
            ]

        return maximize(
            objective if memory is None else resumable(objective, memory),
            start,
            self.space.box[:, : len(start)],
            tolerance=tolerance,
            max_iter=self.max_iter,
            curvature=curvature,
        )

    def _scan(self, rows: Any, evidences: Evidences = exact_evidences) -> Vector:
        """The best of a grid of length scales and noise levels around the data's own."""
        space = self.space
        grid = np.unique(
            [
                np.clip(
                    typical
                    + np.log(length) * (space.roles == "length")
                    + np.log(noise) * (space.roles == "noise"),
                    *space.box,
                )
                for typical in space.typicals
                for length in _SCANNED_LENGTHS
                for noise in _SCANNED_NOISES
            ],
            axis=0,
        )

        def value(point: Vector) -> float:
            try:
                return evidences(rows, Workers())(space.at(point)).value
            except np.linalg.LinAlgError:
                return -np.inf

        return grid[np.argmax(list(self.workers.map(value, grid)))]

    def starts(self, rows: Any, evidences: Evidences = exact_evidences) -> list[Vector]:
        """The given start, then the best of a scan, then random ones around that."""
        starts = [self.space.start]
        if self.n_init > 1:
            scanned = self._scan(rows, evidences)
            if not np.allclose(scanned, starts[0], rtol=0, atol=1e-9):
                starts.append(scanned)
            varied = self.space.roles != "period"
            while len(starts) < self.n_init:
                starts.append(scanned + self.generator.normal(size=len(scanned)) * varied)
        return starts

    def exact(self, rows: Rows, tol: float) -> Ascent:
        """Maximise the exact evidence, to ``tol`` a row: restarts on a sample, then every row."""
        return self.restarted(rows, exact_evidences, tol, PILOT_ROWS)

    def restarted(
        self, rows: Any, evidences: Evidences, tol: float, n_pilot: int, *, wary: bool = False
    ) -> Ascent:
        """The same for any evidence, and any rows that have a length, ``weight`` and ``sample``.

        If ``wary``, the sample's answer gives way to the start where that suits every row better.
        """
        pilot = rows.sample(n_pilot, self.generator)

        def climb_on(part: Any, start: Vector, curvature: Matrix | None) -> Ascent:
            evidence, tolerance = evidences(part, self.workers), tol * part.weight.sum()
            memory = getattr(evidence, "memory", {})
            return self.climb(
                lambda x: evidence(self.space.at(x)), start, tolerance, curvature, memory
            )

        self.progress.stage(f"{self.n_init} starts on {len(pilot):,} rows")
        ascents = [climb_on(pilot, start, None) for start in self.starts(pilot, evidences)]
        best = earliest_best(ascents, tol * pilot.weight.sum())
        if pilot is rows:
            return best
        self.progress.stage(f"all {len(rows):,} rows")
        final = climb_on(rows, best.point, scaled(best.curvature, len(rows) / len(pilot)))
        if wary:
            # A sample can show no signal at all, and from there the evidence is flat.
            plain = self.evaluate(lambda: evidences(rows, self.workers)(self.space.at(None)))
            value, plain = -np.inf if plain is None else plain.value, None
            if value > final.value:
                return climb_on(rows, self.space.start, None)
        return final


def earliest_best(ascents: list[Ascent], tolerance: float) -> Ascent:
    """A tie goes to the earlier start, so that rounding does not pick the winner."""
    enough = max(ascent.value for ascent in ascents) - 10 * tolerance
    return next(ascent for ascent in ascents if ascent.value >= enough)


def scaled(curvature: Matrix | None, factor: float) -> Matrix | None:
    return None if curvature is None else curvature * factor
