"""A table too long to learn from whole. A sample stands in for it until the last pass."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore._core.rows import Rows
from bayescore._core.scale import Moments
from bayescore._core.source import Block, Source, add_some
from bayescore._core.workers import Workers, blocks


@dataclass(frozen=True)
class Survey:
    """What the pass that checks the rows finds of those that have a weight."""

    counts: list[int]
    targets: Moments
    noise: Moments

    @classmethod
    def of(cls, source: Source, workers: Workers) -> "Survey":
        def statistics(block: Block, first: int) -> tuple[Moments, Moments]:
            _, y, weight, noise = block.weighted()
            return Moments.of(y, weight), Moments.of(noise, weight)

        counts, moments = source.survey(
            statistics, lambda a, b: (a[0].merged(b[0]), a[1].merged(b[1])), workers
        )
        return cls(counts, *moments)


@dataclass(frozen=True)
class LongTable:
    """Every row, less the intercept. ``sample`` holds some of them, less the intercept too."""

    source: Source
    survey: Survey
    intercept: float
    sample: Rows

    def __len__(self) -> int:
        return sum(self.survey.counts)

    def total(self, statistics: Callable[[Rows], tuple], size: int, workers: Workers) -> tuple:
        """The sums over blocks of at most ``size`` rows."""
        source, intercept = self.source, self.intercept

        def of_block(rows: slice) -> tuple | None:
            block = Rows(*source.read(rows).weighted())
            return statistics(block.centred(intercept)) if len(block) else None

        total = workers.scan(of_block, add_some, blocks(len(source), size), over=source.X)
        assert total is not None
        return total

    def highest(
        self, scores: Callable[[Rows], Vector], count: int, size: int, workers: Workers
    ) -> tuple[Indices, Rows]:
        """The places and the values of the ``count`` rows of highest score."""
        source = self.source

        def best(*parts: tuple[Vector, Indices]) -> tuple[Vector, Indices]:
            values, places = map(np.concatenate, zip(*parts, strict=True))
            kept = np.lexsort((places, -values))[:count]
            return values[kept], places[kept]

        def of_block(rows: slice) -> tuple[Vector, Indices]:
            places = rows.start + np.flatnonzero((block := source.read(rows)).weight)
            return best((scores(Rows(*block.weighted())) if len(places) else np.empty(0), places))

        places = np.sort(workers.scan(of_block, best, blocks(len(source), size), over=source.X)[1])
        return places, Rows(*source.read(places)).centred(self.intercept)
