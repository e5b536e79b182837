"""The distribution of a new target, averaged over models or draws of their hyperparameters."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import Seed, as_generator
from bayescore.distributions._mixture_predictive import choose
from bayescore.distributions._predictive import Predictive, as_probabilities


class AveragedPredictive(Predictive):
    """A mixture of parts of any kind, each of which is built when it is needed.

    ``log_weights`` are finite and normalised. Without them the parts weigh the same.
    """

    def __init__(
        self,
        parts: list[Callable[[], Predictive]],
        *,
        discrete: bool,
        log_weights: Vector | None = None,
    ) -> None:
        self._builders, self._discrete, self._equal = parts, discrete, log_weights is None
        self._logs = (
            np.full(len(parts), -np.log(len(parts))) if log_weights is None else log_weights
        )

    def __repr__(self) -> str:
        return f"Predictive({len(self)} rows, averaged over {len(self._builders)} parts)"

    def __len__(self) -> int:
        return len(self._builders[0]())

    def _taken(self, rows: slice) -> Self:
        parts: Iterator[Any] = self._parts()
        # Each use gets a fresh copy, so that what the parts cache is never held all at once.
        builders: list[Any] = [partial(part._taken(rows)._taken, slice(None)) for part in parts]
        logs = None if self._equal else self._logs
        return type(self)(builders, discrete=self._discrete, log_weights=logs)

    def _parts(self) -> Iterator[Predictive]:
        return (build() for build in self._builders)

    @cached_property
    def _moments(self) -> tuple[Vector, Vector]:
        """The mean and the variance, updated about the running mean so that offsets cancel."""
        total, mean, squares = 0.0, np.zeros(()), np.zeros(())
        for weight, part in zip(np.exp(self._logs), self._parts(), strict=True):
            if weight:
                gap, earlier, total = part.mean() - mean, total, total + weight
                squares = squares + weight * (part.var() + (gap * (earlier / total) ** 0.5) ** 2)
                mean = mean + gap * (weight / total)
        return mean, squares / total

    def mean(self) -> Vector:
        return self._moments[0].copy()

    def std(self) -> Vector:
        return np.sqrt(self._moments[1])

    def logpdf(self, x: ArrayLike) -> Vector:
        pairs = zip(self._logs, self._parts(), strict=True)
        return reduce(np.logaddexp, (log + part.logpdf(x) for log, part in pairs))

    def cdf(self, x: ArrayLike) -> Vector:
        pairs = zip(weights := np.exp(self._logs), self._parts(), strict=True)
        total = reduce(np.add, (weight * part.cdf(x) for weight, part in pairs))
        return total / reduce(np.add, weights)  # summed in the same order, so that 1 stays 1

    def ppf(self, q: ArrayLike) -> Vector:
        q, first = as_probabilities("q", q), self._builders[self._logs.argmax()]()
        inside = (q > 0) & (q < 1)
        level = np.where(inside, q, 0.5)
        # One part's quantile is near, so a bracket grows from it.
        low = high = first.ppf(level)
        width = np.maximum((first.ppf(0.75) - first.ppf(0.25)) / 2, np.spacing(np.abs(low)))
        width = np.ceil(width) if self._discrete else width
        rising = self.cdf(low) < level
        open_ = np.ones(low.shape, bool)
        while open_.any():
            trial = np.where(rising, high + width, low - width)
            low, high = (
                np.where(open_, np.where(rising, high, trial), low),
                np.where(open_, np.where(rising, trial, low), high),
            )
            open_ &= ((self.cdf(trial) < level) == rising) & (np.abs(trial) < 1e300)
            width = np.where(open_, 4 * width, width)
        steps = 64 if self._discrete else 40
        high = self._bisected(level, low, high, steps, discrete=self._discrete)
        if inside.all():
            return high
        # Parts that differ in kind may differ in their support.
        ends = np.array([part.ppf(q) for part in ([first] if self._equal else self._parts())])
        return np.where(inside, high, np.where(q == 0, ends.min(axis=0), ends.max(axis=0)))

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        generator = as_generator(random_state)
        shape = self._draw_shape(1 if size is None else size)
        if self._equal:
            picks = generator.integers(len(self._builders), size=shape)
        else:
            picks = choose(np.exp(self._logs), generator.random(shape))
        result = np.empty(shape)
        for number, part in enumerate(self._parts()):
            places = np.cumsum(mine := picks == number, axis=0) - 1
            drawn = part.rvs(int(places.max(initial=-1)) + 1, generator)
            result[mine] = drawn[places[mine], np.nonzero(mine)[1]]
        return result[0] if size is None else result
