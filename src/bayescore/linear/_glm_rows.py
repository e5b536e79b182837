"""From the arguments of a GLM's fit to its rows: one pass checks them and takes their moments."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import memory_limit
from bayescore._core.rows import SAMPLE_ROWS
from bayescore._core.scale import Moments
from bayescore._core.source import Block, Source, floats
from bayescore._core.workers import Workers
from bayescore.inference._latent import Targets
from bayescore.inference._linear_rows import LinearRows
from bayescore.likelihoods._binary import Binomial
from bayescore.likelihoods._likelihood import Likelihood, Typical
from bayescore.likelihoods._named import check_fittable, named
from bayescore.likelihoods._regression import Gamma, Gaussian, Poisson, StudentT

_PILOT_ROWS = 2**15


def scaled(centres: Vector, scales: Vector, intercept: bool, X: Matrix) -> Matrix:
    result = np.ones((len(X), X.shape[1] + intercept))
    np.subtract(X, centres, out=(own := result[:, : X.shape[1]]))
    own /= scales
    return result


@dataclass(frozen=True)
class Surveyed:
    """Checked rows. ``whole`` is False if counts are not all whole numbers."""

    source: Source
    counts: list[int]
    columns: Moments
    likelihood: Likelihood
    typical: Typical
    whole: bool = True

    def pilot(self, n_weights: float) -> Self | None:
        """A sample, weighted to stand for all the rows, if they are so many that it saves time."""
        size = max(_PILOT_ROWS, int(50 * n_weights))
        if sum(self.counts) < 8 * size:
            return None
        picked = self.source.sample(self.counts, size, np.random.default_rng(0))
        X, y, weight, extra = self.source.read(picked)
        weight = weight * (self.columns.weight / weight.sum())
        return replace(self, source=replace(self.source, X=X, y=y, weight=weight, extra=extra))

    def rows(
        self,
        scale: Callable[[Matrix], Matrix],
        level: float,
        n_classes: int,
        workers: Workers,
    ) -> LinearRows:
        """With the columns scaled, and ``level`` as the prior mean of the latent values."""
        source, columns = self.source, self.columns
        extents = np.abs(scale(np.array([columns.low, columns.high]))).max(axis=0)
        # Rows that are in memory anyway are prepared once, and not in every pass.
        if ready := isinstance(source.X, np.ndarray) and 32 * source.X.size < memory_limit():
            with np.errstate(over="ignore"):  # in rows of no weight
                source = replace(source, X=scale(source.X), y=floats(source.y, slice(None)))
        read = partial(_read, source, None if ready else scale, self.likelihood, level)
        return LinearRows(
            read, self.likelihood, len(source), extents, n_classes, self.source.X, workers
        )


def _read(
    source: Source,
    scale: Callable[[Matrix], Matrix] | None,
    likelihood: Likelihood,
    level: float,
    rows: slice,
) -> tuple[Matrix, Targets]:
    X, y, weight, extra = source.read(rows).weighted()
    offset: Vector | float = level
    if isinstance(likelihood, Gaussian | StudentT):
        # Subtract first: targets may be timestamps, whose rounding would stall the search.
        y, offset = y - level, 0.0
    elif isinstance(likelihood, Binomial):
        likelihood = Binomial(extra)
    elif source.extra_name == "exposure":
        offset = np.log(extra) + level
    return X if scale is None else scale(X), Targets(likelihood, y, weight, offset)


def _typical(likelihood: Likelihood, moments: Moments, sample: Callable[[], tuple]) -> Typical:
    """From a row or two with the right moments of y, the exposure and log y, or from a sample."""
    mean, halves = moments.centre(), np.full(2, moments.weight / 2)
    if isinstance(likelihood, Poisson):
        return likelihood.typical(np.full(2, mean), halves, np.log(moments.centre(1)))
    if isinstance(likelihood, Gamma):
        gap = np.arccosh(max(mean / np.exp(moments.centre(2)), 1.0))
        return likelihood.typical(np.exp(moments.centre(2) + np.array([-gap, gap])), halves)
    if isinstance(likelihood, StudentT) and np.ptp((rows := sample())[0]):
        return likelihood.typical(*rows)
    if isinstance(likelihood, Gaussian | StudentT):
        sd = moments.spread("y", mean)
        pair = np.array([-sd, sd] if sd else [mean, mean])
        return Gaussian(1.0).typical(pair, halves)._replace(centre=mean)
    return likelihood.typical(np.full(2, mean), halves)


def survey(source: Source, name: str, likelihood: Likelihood, workers: Workers) -> Surveyed:
    """Check the targets against the likelihood of this name, and every other value."""
    argument = source.extra_name

    def statistics(block: Block, first: int) -> tuple[Moments, Moments, bool]:
        kept, (X, y, weight, extra) = np.flatnonzero(block.weight), block.weighted()
        amounts: dict = {argument: block.extra} if argument else {}
        own, _ = named(name, len(block.y), rows=kept, first=first, **amounts)
        check_fittable(name, own, y, first + kept)
        measured = np.array([y, extra, np.log(y)] if name == "gamma" else [y, extra]).T
        return Moments.of(X, weight), Moments.of(measured, weight), bool(own.supports(y).all())

    def sample() -> tuple[Vector, Vector]:
        picked = source.sample(counts, SAMPLE_ROWS, np.random.default_rng(0))
        return floats(source.y, picked), floats(source.weight, picked)

    counts, (columns, targets, whole) = source.survey(
        statistics, lambda a, b: (a[0].merged(b[0]), a[1].merged(b[1]), a[2] and b[2]), workers
    )
    return Surveyed(
        source, counts, columns, likelihood, _typical(likelihood, targets, sample), whole
    )
