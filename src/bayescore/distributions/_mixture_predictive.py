"""A predictive distribution that is a mixture in each row."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.special import logsumexp

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import Seed, as_generator
from bayescore.distributions._predictive import Predictive, as_points, as_probabilities


def choose(weights: Matrix, uniforms: Matrix) -> Indices:
    """For each uniform, an index along the last axis of ``weights`` with that probability."""
    sums = np.cumsum(weights, axis=-1)
    return (sums[..., :-1] <= uniforms[..., None] * sums[..., -1:]).sum(axis=-1)


class MixturePredictive(Predictive):
    """Σ_k weights[i, k] law(parameters[i, k]) for row i, where ``law`` is one of SciPy's.

    For a discrete law, ``logpdf`` is the log of the probability.
    """

    def __init__(self, weights: Matrix, law: Any, *parameters: ArrayLike) -> None:
        self._weights, self._law = weights, law
        self._parameters = [np.broadcast_to(np.array(p), weights.shape) for p in parameters]
        self.rows = np.arange(len(weights))  # those of the model's input that it describes
        self._discrete = hasattr(law, "logpmf")

    def __repr__(self) -> str:
        return f"MixturePredictive({len(self)} rows of {self._weights.shape[1]} {self._law.name})"

    def __len__(self) -> int:
        return len(self._weights)

    def _averaged(self, size: int) -> Self:
        """Each run of ``size`` rows as one row."""
        shape = len(self) // size, -1
        parameters = (p.reshape(shape) for p in self._parameters)
        return type(self)(self._weights.reshape(shape) / size, self._law, *parameters)

    def _taken(self, rows: Indices) -> Self:
        return type(self)(self._weights[rows], self._law, *(p[rows] for p in self._parameters))

    @classmethod
    def _joined(cls, parts: list[Self]) -> Self:
        arrays = zip(*([part._weights, *part._parameters] for part in parts), strict=True)
        weights, *parameters = map(np.concatenate, arrays)
        return cls(weights, parts[0]._law, *parameters)

    def mean(self) -> Vector:
        return np.vecdot(self._weights, self._law.mean(*self._parameters))

    def std(self) -> Vector:
        means, variances = self._law.stats(*self._parameters)
        return np.sqrt(np.vecdot(self._weights, variances + (means - self.mean()[:, None]) ** 2))

    def logpdf(self, x: ArrayLike) -> Vector:
        function = self._law.logpmf if self._discrete else self._law.logpdf
        with np.errstate(divide="ignore", over="ignore"):
            logs = function(as_points(x)[..., None], *self._parameters) + np.log(self._weights)
            return logsumexp(logs, axis=-1)

    def cdf(self, x: ArrayLike) -> Vector:
        parts = self._law.cdf(as_points(x)[..., None], *self._parameters)
        return np.minimum(np.vecdot(self._weights, parts), 1.0)

    def ppf(self, q: ArrayLike) -> Vector:
        q = as_probabilities("q", q)
        # The quantile lies among those of the components. SciPy puts a discrete 0 quantile at -1.
        level = np.maximum(q, 1e-300) if self._discrete else q
        parts = self._law.ppf(level[..., None], *self._parameters)
        low = np.where(self._weights > 0, parts, np.inf).min(axis=-1)
        high = np.where(self._weights > 0, parts, -np.inf).max(axis=-1)
        low, high = np.where(q == 1, high, low), np.where(q == 0, low, high)
        return self._bisected(q, low - self._discrete, high, 64, discrete=self._discrete)

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        shape = self._draw_shape(size)
        generator = as_generator(random_state)
        picks = np.arange(len(self)), choose(self._weights, generator.random(shape))
        parameters = (p[picks] for p in self._parameters)
        return np.asarray(self._law.rvs(*parameters, size=shape, random_state=generator), float)


def categorical(chances: Matrix) -> MixturePredictive:
    """The values 0, 1, ... with each row's chances. A binomial that cannot fail is a point mass."""
    return MixturePredictive(chances, stats.binom, np.arange(chances.shape[1]), 1.0)
