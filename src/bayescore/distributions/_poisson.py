"""The Poisson family."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.sparse import issparse
from scipy.special import digamma, gammaln, xlogy

from bayescore._core.arrays import Indices, Matrix
from bayescore.distributions._counts import log_factorial_sums, power_sums, without_gaps
from bayescore.distributions._family import EMPTY, Block, Family, Setting, by_component, share
from bayescore.distributions._mixture_predictive import MixturePredictive


class Poisson(Family):
    """Independent columns of counts, of rate lambdas[k, d], each under a gamma prior."""

    def __init__(
        self, n_components: int, lambdas: ArrayLike, setting: Setting, name: str = "lambdas"
    ) -> None:
        self._name = name
        self._rates = by_component(name, lambdas, (n_components,))
        if self._rates.min() < 0:
            raise ValueError(f"{name} must not be negative; got {self._rates.min()}.")
        self.n_columns, self._method = self._rates.shape[1], setting.method(name)
        self._posterior: Matrix | None = None  # the shapes, then the rates
        if setting.has_prior(name):
            mean = np.where(setting.data.mean > 0, setting.data.mean, 1.0)
            shape = setting.prior(f"{name}_prior", 2.0, self._rates.shape, above=0)
            rate = setting.prior(f"{name}_weight", shape / mean, self._rates.shape, above=0)
            self._prior = np.stack([shape, rate])
            if self._method == "map" and shape.min() < 1:
                raise ValueError(
                    f"{name}_prior must be at least 1, or the posterior has no mode; got "
                    f"{shape.min()}. inference='variational' takes any positive value."
                )

    def _logs(self) -> Matrix:
        if self._posterior is None:
            return xlogy(1, self._rates)
        return digamma(self._posterior[0]) - np.log(self._posterior[1])

    def parameters(self) -> dict[str, Matrix]:
        return {self._name: self._rates}

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        counts, seen = without_gaps(block.floats())
        power_sums(counts, self._logs(), out)
        out -= self._rates.sum(axis=1) if seen is None else seen @ self._rates.T
        out -= log_factorial_sums(counts)
        return out

    def statistics(self, block: Block, weights: Matrix) -> Matrix:
        """The weighted counts, then the weights that went into each."""
        counts, seen = without_gaps(block.floats())
        if issparse(counts):
            return np.stack(np.broadcast_arrays(weights.T @ counts, weights.sum(axis=0)[:, None]))
        return weights.T @ np.stack([counts, np.ones_like(counts) if seen is None else seen])

    def updated(self, statistics: Matrix) -> Self:
        if self._method == "fixed":
            return self
        counts, exposure = statistics if self._method == "ml" else statistics + self._prior
        if self._method == "variational":
            return self.replaced(_rates=counts / exposure, _posterior=statistics + self._prior)
        if self._method == "map":
            return self.replaced(_rates=(counts - 1) / exposure)
        return self.replaced(
            _rates=np.where(exposure > EMPTY, share(counts, exposure), self._rates)
        )

    def drawn(self, statistics: Matrix, generator: np.random.Generator) -> Self:
        if self._method == "fixed":
            return self
        shape, rate = statistics + self._prior
        return self.replaced(_rates=generator.standard_gamma(shape) / rate, _posterior=None)

    def assumptions(self) -> list[Matrix]:
        return [self._rates] if self._method == "fixed" else list(self._prior)

    def _log_gamma(self, shape: Matrix, rate: Matrix) -> float:
        """The log density of gamma distributions at the rates, or its expectation."""
        powers = (shape - 1) * np.where(shape == 1, 0.0, self._logs())
        return (shape * np.log(rate) - gammaln(shape) + powers - rate * self._rates).sum()

    def penalty(self) -> float:
        if self._posterior is not None:
            return self._log_gamma(*self._prior) - self._log_gamma(*self._posterior)
        return self._log_gamma(*self._prior) if self._method == "map" else 0.0

    def n_free(self) -> int:
        return 0 if self._method == "fixed" else self._rates.size

    def posterior_std(self) -> dict[str, Matrix]:
        shape = np.inf if self._posterior is None else self._posterior[0]
        return {self._name: self._rates / np.sqrt(shape)}

    def posterior(self) -> dict[str, Matrix]:
        assert self._posterior is not None
        return {"shape": self._posterior[0], "rate": self._posterior[1]}

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        return MixturePredictive(weights, stats.poisson, self._rates[:, column])

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        return MixturePredictive(weights, stats.poisson, self._rates.T[block.gaps()[1]])

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        return generator.poisson(self._rates[components])
