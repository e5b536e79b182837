"""The Gaussian family, under a normal-inverse-Wishart prior."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayescore._core.arrays import Indices, Matrix
from bayescore._native import conditionals as native
from bayescore._native import families
from bayescore.distributions._covariance import Covariances
from bayescore.distributions._family import (
    EMPTY,
    Block,
    Deferred,
    Family,
    Setting,
    by_component,
    share,
)
from bayescore.distributions._gaps import with_gaps_drawn
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.distributions._moments import Moments, accurate_moments, expected_moments, moments


class Gaussian(Family):
    """N(means[k], covars[k]), with the prior means[k] ~ N(means_prior, covars[k] / means_weight).

    ``batch`` is the shape in which the components are arranged. ``name`` is the covariances'.
    """

    def __init__(
        self,
        batch: tuple[int, ...],
        kind: str,
        means: ArrayLike,
        covars: ArrayLike,
        setting: Setting,
        name: str = "covars",
    ) -> None:
        means = by_component("means", means, batch)
        self._shape, self.n_columns = means.shape, means.shape[-1]
        self._means = means.reshape(-1, self.n_columns)
        self._covariances = Covariances(kind, batch, self.n_columns, covars, setting, name)
        self.tied = kind == "tied"
        self.shared = (name,) if self._covariances.shared else ()
        self._method = setting.method("means")
        self._prior_means, self._prior_weight = self._means, np.zeros((1, 1))
        self._posterior_weight: Matrix | float = np.inf
        if setting.has_prior("means"):
            centre = setting.prior("means_prior", setting.data.mean, means.shape)
            self._prior_means = centre.reshape(self._means.shape)
            weight = setting.prior("means_weight", np.min(setting.tightness) / 10, batch, above=0)
            self._prior_weight = weight.reshape(-1, 1)

    def parameters(self) -> dict[str, Matrix]:
        covariances = self._covariances
        return {"means": self._means.reshape(self._shape), covariances.name: covariances.values}

    @cached_property
    def _quadratic(self) -> families.Quadratic:
        covariances = self._covariances
        constants = covariances.constants - 0.5 / self._posterior_weight
        total = constants.sum(axis=1, keepdims=True)
        if covariances.dense:
            rows, columns = np.tril_indices(self.n_columns)
            parts = [total, covariances.whiteners[:, rows, columns] * np.sqrt(0.5)]
        else:
            parts = [np.sqrt(0.5 / covariances.variances), constants, total]
        packed = np.ascontiguousarray(np.hstack([self._means, *parts]))
        return families.Quadratic(packed, self.n_columns, covariances.dense)

    @cached_property
    def _conditionals(self) -> native.Conditionals:
        whiteners = np.ascontiguousarray(self._covariances.whiteners)
        return native.Conditionals(np.ascontiguousarray(self._means), whiteners)

    def _must_condition(self, values: Matrix) -> bool:
        return self._covariances.dense and bool(np.isnan(values).any())

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        if self._must_condition(values := block.floats()):
            peaks = (self._covariances.constants - 0.5 / self._posterior_weight).sum(axis=1)
            out.fill(0.0)
            self._conditionals.fill(native.Patterns(values), peaks, out)
        else:
            self._quadratic.fill(values, out)
        return out

    @property
    def defers(self) -> bool:
        return not self._covariances.dense

    def deferred(self, block: Block) -> Deferred:
        return Deferred(self._quadratic, block.floats())

    def from_sums(self, sums: Matrix) -> Moments | None:
        return accurate_moments(sums)

    def statistics(self, block: Block, weights: Matrix) -> Moments:
        if self._must_condition(values := block.floats()):
            weights = np.ascontiguousarray(weights)
            return expected_moments(self._conditionals, native.Patterns(values), weights)
        return moments(values, weights, self._means, self._covariances.dense)

    def stored(self, statistics: Moments, gatherer: Self) -> list[Matrix]:
        count, shift, scatter = statistics
        return [count, shift - (self._means - gatherer._means), scatter]

    def recalled(self, arrays: list[Matrix], part: float) -> Moments:
        count, shift, scatter = arrays
        return Moments(count * part, shift, scatter * part)

    def gap_moments(self, values: Matrix) -> tuple[Matrix, Matrix]:
        """The mean and variance of each missing cell, row by row, under each component."""
        columns = np.nonzero(np.isnan(values))[1]
        means, variances = self._means.T[columns], self._covariances.variances.T[columns]
        if not self._covariances.dense:
            return means, variances
        shifts, spreads = self._conditionals.gaps(native.Patterns(values))
        blank = np.isnan(spreads)
        return np.where(blank, means, means + shifts), np.where(blank, variances, spreads)

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        means, variances = self.gap_moments(block.floats())
        return MixturePredictive(weights, stats.norm, means, np.sqrt(variances))

    def merge(self, first: Moments, second: Moments) -> Moments:
        return first.merged(second)

    def updated(self, statistics: Moments) -> Self:
        count, shift, scatter = statistics
        weight, gap = count + self._prior_weight, self._prior_means - self._means
        free = self._method != "fixed"
        move = share(count * shift + self._prior_weight * gap, weight, EMPTY) * free
        scatter = scatter + statistics.squares(count, shift - move)
        scatter += statistics.squares(self._prior_weight, gap - move)
        covariances = self._covariances.updated(scatter, count, int(free))
        return self.replaced(
            _means=np.ascontiguousarray(self._means + move),
            _covariances=covariances,
            _posterior_weight=weight if self._method == "variational" else np.inf,
            floored=covariances.floored,
        )

    def total_log_density(self, statistics: Moments, gatherer: Self) -> float:
        """The weighted sum of ``log_density`` over rows, from the statistics that another took.

        Under a full or tied covariance, the rows must be whole or blank.
        """
        count, shift, scatter = statistics
        scatter = scatter + statistics.squares(count, shift - (self._means - gatherer._means))
        covariances = self._covariances
        if covariances.dense:
            squares = covariances.whiteners @ scatter * covariances.whiteners
        else:
            squares = scatter / covariances.variances
        constants = covariances.constants - 0.5 / self._posterior_weight
        return float((count * constants).sum() - squares.sum() / 2)

    def completed(self, block: Block, components: Indices, generator: np.random.Generator) -> Block:
        if not self._covariances.dense:
            return block
        return with_gaps_drawn(
            block,
            components,
            lambda rows: self._means[components[rows]],
            self._covariances,
            generator,
        )

    def drawn(self, statistics: Moments, generator: np.random.Generator) -> Self:
        start = self
        if not statistics.weight.all():
            # A draw from a vague prior lies too far out to find the way back by subtraction.
            start = self.replaced(
                _means=np.where(statistics.weight > 0, self._means, self._prior_means)
            )
        posterior = start.updated(statistics)
        covariances = posterior._covariances.drawn(generator)
        noise = covariances.coloured(generator.standard_normal(self._means.shape)[:, None])[:, 0]
        means = posterior._means + noise / np.sqrt(posterior._posterior_weight)
        return self.replaced(_means=means, _covariances=covariances, _posterior_weight=np.inf)

    def assumptions(self) -> list[Matrix]:
        weight = np.broadcast_to(self._prior_weight, (len(self._means), 1))
        return [self._prior_means, weight, *self._covariances.assumptions()]

    def expected_logs(self, other: Self, own: Indices, others: Indices) -> Matrix:
        """E log N(x | component own[i]) for x from component others[j] of ``other``."""
        gaps, covariances = other._means[others] - self._means[own, None], self._covariances
        if covariances.dense:
            whiteners = covariances.whiteners[own]
            spreads = other._covariances.matrices[others]
            squares = ((gaps @ whiteners.mT) ** 2).sum(axis=2)
            squares += np.einsum("iab,jab->ij", whiteners.mT @ whiteners, spreads)
        else:
            spreads = gaps**2 + other._covariances.variances[others]
            squares = (spreads / covariances.variances[own, None]).sum(axis=2)
        return covariances.constants[own].sum(axis=1, keepdims=True) - squares / 2

    def penalty(self) -> float:
        total = self._covariances.penalty()
        if self._method in ("fixed", "ml"):
            return total
        gaps = (self._means - self._prior_means) * np.sqrt(self._prior_weight)
        total -= self._covariances.squared_norm(gaps[:, None]) / 2
        if self._method == "map":
            return total + (self._covariances.constants + np.log(self._prior_weight) / 2).sum()
        ratio = self._prior_weight / self._posterior_weight
        return total - (ratio - 1 - np.log(ratio)).sum() / 2

    def n_free(self) -> int:
        return self._covariances.n_free() + (self._method != "fixed") * self._means.size

    def posterior_std(self) -> dict[str, Matrix]:
        if self._method == "fixed":
            return {"means": np.zeros(self._shape)}
        variances = self._covariances.expected_variances() / self._posterior_weight
        return {"means": np.sqrt(variances).reshape(self._shape)}

    def posterior(self) -> dict[str, Matrix]:
        weight, dof = np.asarray(self._posterior_weight), self._covariances.posterior_dof()
        means, covars = self.parameters().values()
        return {"means": means, "covars": covars, "weight": weight, "dof": dof}

    def certainty(self) -> tuple[Matrix, Matrix]:
        """The posterior's weight and degrees of freedom by column; infinite for plain values."""
        weight = np.broadcast_to(self._posterior_weight, self._means.shape)
        dof = self._covariances.posterior_dof()
        return weight, dof

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        spreads = np.sqrt(self._covariances.variances[:, column])
        return MixturePredictive(weights, stats.norm, self._means[:, column], spreads)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> Matrix:
        return self._means[components] + self._covariances.noise(components, generator)
