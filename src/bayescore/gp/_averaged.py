"""The distribution of a new target, averaged over draws of the hyperparameters."""

from collections.abc import Callable, Iterator
from functools import cached_property, reduce

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import Seed, as_generator, check_count
from bayescore.distributions import Predictive
from bayescore.distributions._predictive import as_probabilities
from bayescore.gp._integration import Moments


class AveragedPredictive(Predictive):
    """An equal mixture of parts, each of which is built when it is needed."""

    def __init__(self, parts: list[Callable[[], Predictive]], *, discrete: bool) -> None:
        self._builders, self._discrete = parts, discrete

    def __repr__(self) -> str:
        return f"Predictive({len(self)} rows, averaged over {len(self._builders)} draws)"

    def _parts(self) -> Iterator[Predictive]:
        return (build() for build in self._builders)

    @cached_property
    def _moments(self) -> Moments:
        moments = Moments()
        for part in self._parts():
            moments.add(part.mean(), part.var())
        return moments

    def mean(self) -> Vector:
        return self._moments.mean.copy()

    def std(self) -> Vector:
        return np.sqrt(self._moments.second)

    def logpdf(self, x: ArrayLike) -> Vector:
        total = reduce(np.logaddexp, (part.logpdf(x) for part in self._parts()))
        return total - np.log(len(self._builders))

    def cdf(self, x: ArrayLike) -> Vector:
        return reduce(np.add, (part.cdf(x) for part in self._parts())) / len(self._builders)

    def ppf(self, q: ArrayLike) -> Vector:
        q, first = as_probabilities("q", q), self._builders[0]()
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
        for _ in range(64 if self._discrete else 40):
            middle = np.floor(low / 2 + high / 2) if self._discrete else low / 2 + high / 2
            if not (open_ := (low < middle) & (middle < high)).any():
                break
            short = self.cdf(middle) < level
            low, high = np.where(open_ & short, middle, low), np.where(open_ & ~short, middle, high)
        return high if inside.all() else np.where(inside, high, first.ppf(q))

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        generator = as_generator(random_state)
        shape = (1 if size is None else check_count("size", size, 0), len(self))
        picks, result = generator.integers(len(self._builders), size=shape), np.empty(shape)
        for number, part in enumerate(self._parts()):
            places = np.cumsum(mine := picks == number, axis=0) - 1
            drawn = part.rvs(int(places.max(initial=-1)) + 1, generator)
            result[mine] = drawn[places[mine], np.nonzero(mine)[1]]
        return result[0] if size is None else result
