"""The distribution of a new target, when its latent value is Gaussian."""

from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special, stats

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import Seed, as_generator
from bayescore._core.workers import blocks
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.distributions._mixture_predictive import MixturePredictive, categorical
from bayescore.distributions._predictive import as_points, as_probabilities
from bayescore.likelihoods._binary import Binary, Binomial, Logit
from bayescore.likelihoods._likelihood import Likelihood
from bayescore.likelihoods._regression import Gamma, Gaussian, Poisson, StudentT

_LEGENDRE, _HERMITE = special.roots_legendre(48), special.roots_hermitenorm(40)
_DROP = 30.0  # in the log of an integrand, from its peak to where the integral ends


def _rule(logs: Callable[[Matrix], Matrix], peak: Vector, width: Vector) -> tuple[Matrix, Matrix]:
    """Nodes, and the logs of weight × integrand, for a log-concave function with this peak."""
    floor, reach = logs(peak) - _DROP, np.array([[-1.0], [1.0]]) * width
    low, high = np.full(reach.shape, -12.0), np.full(reach.shape, 12.0)
    for _ in range(10):
        inside = logs(peak + reach * np.exp(middle := (low + high) / 2)) > floor
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    halves = (reach * np.exp(high) / 2)[:, None]
    nodes = (peak + halves * (_LEGENDRE[0][:, None] + 1)).reshape(-1, len(peak))
    weights = np.log(np.abs(halves) * _LEGENDRE[1][:, None]).reshape(nodes.shape)
    return nodes, weights + logs(nodes)


class _Linked(Predictive):
    """A log-concave likelihood. Its y is at most x just when u is under a random threshold."""

    discrete = True

    def __init__(self, mean: Vector, variance: Vector, extra: Vector | float) -> None:
        self._mean, self._sd = mean, np.sqrt(np.maximum(variance, 1e-24))
        self._extra = np.broadcast_to(extra, len(mean))  # each row's trials, or noise variance

    def __len__(self) -> int:
        return len(self._mean)

    def __repr__(self) -> str:
        return f"Predictive({len(self)} rows of {type(self).__name__[1:]})"

    def _taken(self, rows: slice) -> Self:
        return type(self)(self._mean[rows], self._sd[rows] ** 2, self._extra[rows])

    @abstractmethod
    def _law(self, u: np.ndarray, extra: Vector) -> tuple[Any, tuple[Any, ...]]:
        """SciPy's distribution of y given u, and its arguments."""

    @abstractmethod
    def _likelihood(self, extra: Vector) -> Likelihood: ...

    @abstractmethod
    def _threshold(self, x: Vector, extra: Vector) -> tuple[Likelihood, Vector, Vector]:
        """The likelihood and target to which the threshold's density is proportional; its peak."""

    def _most(self) -> Vector | float:
        return np.inf

    def _by_blocks(
        self, function: Callable[..., Vector], x: np.ndarray, where: Any, out: Any
    ) -> Any:
        *columns, where = np.broadcast_arrays(x, self._mean, self._sd, self._extra, where)
        result, columns = np.broadcast_to(out, where.shape).copy(), [c[where] for c in columns]
        with np.errstate(over="ignore", divide="ignore"):
            parts = [function(*(c[rows] for c in columns)) for rows in blocks(where.sum(), 2048)]
        result[where] = np.concatenate([[], *parts])
        return result

    def _log_density(self, x: Vector, mean: Vector, sd: Vector, extra: Vector) -> Vector:
        likelihood = self._likelihood(extra)
        low, high = np.full(len(x), -40.0), np.full(len(x), 40.0)
        for _ in range(50):  # bisection on asinh z, where u = mean + sd z
            z = np.sinh(middle := (low + high) / 2)
            rising = likelihood.derivatives(x, mean + sd * z)[0] * sd > z
            low, high = np.where(rising, middle, low), np.where(rising, high, middle)
        width = (1 + likelihood.derivatives(x, mean + sd * z)[1] * sd**2) ** -0.5
        _, logs = _rule(lambda z: likelihood.log_factor(x, mean + sd * z) - z * z / 2, z, width)
        return special.logsumexp(logs, axis=0) + likelihood.log_constant(x) - np.log(2 * np.pi) / 2

    def logpdf(self, x: ArrayLike) -> Vector:
        x = as_points(x)
        where = self._likelihood(self._extra).supports(x) & np.isfinite(x)
        return self._by_blocks(self._log_density, x, where, -np.inf)

    def _probability(self, x: Vector, mean: Vector, sd: Vector, extra: Vector) -> Vector:
        """An average over the narrower of u and the threshold, in which the other is smooth."""
        likelihood, y, peak = self._threshold(x, extra)
        width = likelihood.derivatives(y, peak)[1] ** -0.5
        result, narrow = np.empty(len(x)), sd < np.minimum(width, 1)
        law, given = self._law(mean[narrow] + sd[narrow] * _HERMITE[0][:, None], extra[narrow])
        result[narrow] = _HERMITE[1] @ law.cdf(x[narrow], *given) / _HERMITE[1].sum()
        if (wide := ~narrow).any():
            likelihood, y, peak = self._threshold(x[wide], extra[wide])
            nodes, logs = _rule(lambda u: likelihood.log_factor(y, u), peak, width[wide])
            below = special.ndtr((nodes - mean[wide]) / sd[wide])
            result[wide] = (special.softmax(logs, axis=0) * below).sum(axis=0)
        return result.clip(0, 1)

    def cdf(self, x: ArrayLike) -> Vector:
        x = np.floor(as_points(x)) if self.discrete else as_points(x)
        inside = (x >= 0 if self.discrete else x > 0) & (x < self._most())
        return self._by_blocks(self._probability, x, inside, 1.0 * (x >= self._most()))

    def ppf(self, q: ArrayLike) -> Vector:
        q = as_probabilities("q", q) + np.zeros(len(self))
        # The quantile lies between those that a low and a high u give.
        tail = np.minimum(q, 1 - q).clip(1e-15) / 4
        ends = []
        for sign, level in [(1, tail), (-1, 1 - tail)]:
            law, given = self._law(
                (self._mean + sign * self._sd * special.ndtri(tail)).clip(-700, 700), self._extra
            )
            ends.append(
                np.nan_to_num(law.ppf(level, *given), nan=0 if sign > 0 else 1e300).clip(
                    1e-300, 1e300
                )
            )
        low, high = np.floor(ends) if self.discrete else ends
        while (open_ := high - low > 1e-11 * high).any():
            middle = np.sqrt(low + self.discrete) * np.sqrt(high)
            middle = (
                np.floor(middle).clip(low, np.maximum(high - 1, low)) if self.discrete else middle
            )
            short = self._by_blocks(self._probability, middle, open_, 1.0) < q
            low, high = (
                np.where(short, middle + self.discrete, low),
                np.where(open_ & ~short, middle, high),
            )
        return np.where(q == 0, 0.0, np.where(q == 1, self._most(), high))

    def rvs(self, size: int | None = None, random_state: Seed = None) -> Matrix:
        shape = self._draw_shape(size)
        generator = as_generator(random_state)
        law, given = self._law(generator.normal(self._mean, self._sd, shape), self._extra)
        return np.asarray(law.rvs(*given, size=shape, random_state=generator), float)


class _Poisson(_Linked):
    def _law(self, u: np.ndarray, extra: Vector) -> tuple[Any, tuple[Any, ...]]:
        return stats.poisson, (np.exp(u),)

    def _likelihood(self, extra: Vector) -> Likelihood:
        return Poisson()

    def _threshold(self, x: Vector, extra: Vector) -> tuple[Likelihood, Vector, Vector]:
        return Poisson(), x + 1, np.log1p(x)

    def mean(self) -> Vector:
        return np.exp(self._mean + self._sd**2 / 2)

    def std(self) -> Vector:
        return self.mean() * np.sqrt(1 / self.mean() + np.expm1(self._sd**2))


class _Gamma(_Linked):
    discrete = False

    def _law(self, u: np.ndarray, extra: Vector) -> tuple[Any, tuple[Any, ...]]:
        return stats.gamma, (1 / extra, 0, np.exp(u) * extra)

    def _likelihood(self, extra: Vector) -> Likelihood:
        return Gamma(float(self._extra[0]))

    def _threshold(self, x: Vector, extra: Vector) -> tuple[Likelihood, Vector, Vector]:
        return self._likelihood(extra), x, np.log(x)

    def mean(self) -> Vector:
        return np.exp(self._mean + self._sd**2 / 2)

    def std(self) -> Vector:
        return self.mean() * np.sqrt(np.expm1(self._sd**2 + np.log1p(self._extra)))


class _Binomial(_Linked):
    def _law(self, u: np.ndarray, extra: Vector) -> tuple[Any, tuple[Any, ...]]:
        return stats.binom, (extra.astype(np.int64), special.expit(u))

    def _likelihood(self, extra: Vector) -> Likelihood:
        return Binomial(extra)

    def _threshold(self, x: Vector, extra: Vector) -> tuple[Likelihood, Vector, Vector]:
        return Binomial(extra + 1), x + 1, np.log((x + 1) / (extra - x))

    def _most(self) -> Vector:
        return self._extra

    def mean(self) -> Vector:
        return self._extra * np.exp(Logit().log_probabilities(self._mean, self._sd**2)[:, 1])

    def std(self) -> Vector:
        # The mean of σ(1 - σ) is the slope of the mean of σ, which is taken on its small side.
        logs, slope, _ = Logit().tilted(np.ones(len(self)), -np.abs(self._mean), self._sd**2)
        p, n = np.exp(logs), self._extra
        return np.sqrt(n * p * slope + n * n * p * np.maximum(1 - slope - p, 0))


class _Student(MixturePredictive):
    """A t is a normal with a gamma precision, whose log is integrated on an even grid."""

    def __init__(self, likelihood: StudentT, mean: Vector, variance: Vector) -> None:
        half, step = likelihood.df / 2, min(0.5, likelihood.df**-0.5)
        logs = np.arange(
            -min(50, 700 / half + 40 / half**0.5), np.log1p(40 / half) + 9 * step, step
        )
        weights = special.softmax(half * (logs - np.exp(logs)))
        self._weights = np.broadcast_to(weights, (len(mean), len(logs)))
        self._law, self._discrete, self.rows = stats.norm, False, np.arange(len(mean))
        self._variances = variance[:, None], likelihood.variance * np.exp(-logs)
        noise = likelihood.variance * half / (half - 1) if half > 1 else np.inf
        self._moments = mean.copy(), np.sqrt(variance + noise)
        self._likelihood = likelihood

    def _taken(self, rows: Any) -> Self:
        return type(self)(self._likelihood, self._moments[0][rows], self._variances[0][rows, 0])

    @cached_property
    def _parameters(self) -> list[np.ndarray]:  # type: ignore[override]
        """A hundred numbers a row, which the moments do not need."""
        sds = np.sqrt(np.add(*self._variances))
        return [np.broadcast_to(self._moments[0][:, None], sds.shape), sds]

    def mean(self) -> Vector:
        return self._moments[0].copy()

    def std(self) -> Vector:
        return self._moments[1].copy()


def predictive(likelihood: Likelihood, mean: Vector, variance: Vector) -> Predictive:
    """For latent values, offsets included, with these means and variances."""
    match likelihood:
        case Gaussian():
            return NormalPredictive(mean, np.sqrt(variance + likelihood.variance))
        case StudentT():
            return _Student(likelihood, mean, variance)
        case Binary():
            chances = np.exp(likelihood.log_probabilities(mean, variance))
            return categorical(chances)
        case Binomial():
            return _Binomial(mean, variance, likelihood.trials)
        case Gamma():
            return _Gamma(mean, variance, likelihood.variance)
        case Poisson():
            return _Poisson(mean, variance, 0.0)
    raise TypeError(f"predictive() has no case for the likelihood {type(likelihood).__name__}.")
