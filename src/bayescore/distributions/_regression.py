"""Families whose mean depends on covariates, and the Gaussian one among them."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.validation import as_floats
from bayescore.distributions._covariance import Covariances
from bayescore.distributions._family import (
    EMPTY,
    Block,
    Columns,
    Family,
    Setting,
    by_component,
    shaped,
)
from bayescore.distributions._gaps import Gaps, with_gaps_drawn
from bayescore.distributions._mixture_predictive import MixturePredictive


def resolution(covariates: Columns) -> float:
    """Standardised covariates that differ by less than this differ only by their rounding."""
    offsets = np.abs(covariates.mean) / np.sqrt(covariates.variance)
    return float(np.clip(8 * np.finfo(float).eps * offsets.max(), 1e-12, 1e-3))


class Regression(Family):
    """The predictor intercept[k] + coef[k] @ covariates, for each component k.

    While it learns, it holds one matrix of weights on the design [1, standardised covariates].
    The prior treats those weights alike, each with precision ``coef_weight``.
    """

    def __init__(
        self,
        n_components: int,
        coef: ArrayLike,
        intercept: ArrayLike,
        setting: Setting,
    ) -> None:
        intercept = by_component("intercept", intercept, (n_components,))
        self.n_columns = intercept.shape[1]
        self.n_covariates = max(as_floats("coef", coef).size // intercept.size, 1)
        coef = shaped("coef", coef, (*intercept.shape, self.n_covariates))
        self._origin, self._scale = np.zeros(self.n_covariates), np.ones(self.n_covariates)
        if setting.covariates is not None:
            origin, variance = setting.covariates
            if "intercept" in setting.fixed:
                # It is the value at zero that must stay put.
                origin, variance = self._origin, variance + origin**2
            self._origin, self._scale = origin, np.sqrt(variance)
        self._resolution = resolution(Columns(self._origin, self._scale**2))
        self._given = {"coef": coef, "intercept": intercept}
        self._fixed = [name for name in self._given if name in setting.fixed]
        self._weights = self._standardised(coef, intercept)  # (components, design, columns)
        names = ["intercept"] + ["coef"] * self.n_covariates
        self._free = np.flatnonzero([name not in self._fixed for name in names])
        self._method = setting.inference if len(self._free) else "fixed"
        self._prior_weights, self._precision = self._weights, 0.0
        if self._method in ("map", "variational"):
            slopes = setting.prior("coef_prior", setting.pooled["coef"], coef.shape)
            slopes = coef if "coef" in self._fixed else slopes
            assert setting.covariates is not None
            level = setting.pooled["level"] - slopes @ setting.covariates.mean
            level = setting.prior("intercept_prior", level, intercept.shape)
            self._prior_weights = self._standardised(slopes, level)
            default = np.min(setting.tightness) / 10
            self._precision = float(setting.prior("coef_weight", default, (), above=0))

    def _standardised(self, coef: Matrix, intercept: Matrix) -> Matrix:
        level = intercept + coef @ self._origin
        return np.concatenate([level[:, None], (coef * self._scale).mT], axis=1)

    def _design(self, covariates: Matrix | None) -> Matrix:
        assert covariates is not None
        design = np.ones((len(covariates), 1 + self.n_covariates))
        design[:, 1:] = (covariates - self._origin) / self._scale
        return design

    def _informative(self, block: Block) -> tuple[Indices, Matrix, Matrix]:
        """The rows that have a value, with their design and their values."""
        rows = np.flatnonzero(~block.blank())
        return rows, self._design(block.covariates)[rows], block.floats()[rows]

    def _predictors(self, components: Indices, covariates: Matrix) -> Matrix:
        return np.einsum("ir,ird->id", self._design(covariates), self._weights[components])

    def _prior_gaps(self) -> Matrix:
        return (self._prior_weights - self._weights)[:, self._free] * np.sqrt(self._precision)

    def _stds(self, roots: Matrix) -> dict[str, Matrix]:
        """From roots of the free weights' covariances: (components, columns, free, free)."""
        full = np.zeros((*roots.shape[:2], 1 + self.n_covariates, roots.shape[-1]))
        full[:, :, self._free] = roots
        slopes = full[:, :, 1:] / self._scale[:, None]
        levels = full[:, :, 0] - self._origin @ slopes
        return {
            "coef": np.linalg.norm(slopes, axis=-1),
            "intercept": np.linalg.norm(levels, axis=-1),
        }

    def parameters(self) -> dict[str, Matrix]:
        coef = self._weights[:, 1:].mT / self._scale
        found = {"coef": coef, "intercept": self._weights[:, 0] - coef @ self._origin}
        return found | {name: self._given[name] for name in self._fixed}

    def assumptions(self) -> list[Matrix]:
        return [self._prior_weights[:, self._free], *(self._given[name] for name in self._fixed)]

    def n_free(self) -> int:
        return self._weights[:, self._free].size


class _Factors(NamedTuple):
    """For each component: its weight, the R of √w [design, residuals], and the gaps' scatter."""

    weight: Matrix
    triangle: Matrix
    spread: Matrix


class GaussianRegression(Regression):
    """N(intercept[k] + coef[k] @ covariates, covars[k]). The weights' prior scales with covars."""

    def __init__(
        self,
        n_components: int,
        kind: str,
        coef: ArrayLike,
        intercept: ArrayLike,
        covars: ArrayLike,
        setting: Setting,
    ) -> None:
        super().__init__(n_components, coef, intercept, setting)
        self._covariances = Covariances(kind, (n_components,), self.n_columns, covars, setting)
        self.shared = ("covars",) if self._covariances.shared else ()
        # Their product with their transpose is the inverse of the posterior's precision.
        self._roots = np.zeros((n_components, len(self._free), len(self._free)))

    def parameters(self) -> dict[str, Matrix]:
        return super().parameters() | {"covars": self._covariances.values}

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        rows, design, values = self._informative(block)
        gaps, out[:] = Gaps(np.isnan(values), self._covariances), 0.0
        for k, weights in enumerate(self._weights):
            logs = gaps.log_density(k, values - design @ weights)
            if self._roots.any():
                logs -= ((design[:, self._free] @ self._roots[k]) ** 2).sum(1) * self.n_columns / 2
            out[rows, k] = logs
        return out

    def statistics(self, block: Block, weights: Matrix) -> _Factors:
        rows, design, values = self._informative(block)
        gaps, triangles, spreads = Gaps(np.isnan(values), self._covariances), [], []
        weights = weights[rows]
        for k, column in enumerate(weights.T):
            residuals = values - design @ self._weights[k]
            spreads.append(gaps.complete(k, residuals, column))
            stacked = np.hstack([design[:, self._free], residuals]) * np.sqrt(column)[:, None]
            triangles.append(np.linalg.qr(stacked, mode="r"))
        return _Factors(weights.sum(axis=0), np.array(triangles), np.array(spreads))

    def merge(self, first: _Factors, second: _Factors) -> _Factors:
        both = np.concatenate([first.triangle, second.triangle], axis=1)
        triangle = np.asarray(np.linalg.qr(both, mode="r"))
        return _Factors(first.weight + second.weight, triangle, first.spread + second.spread)

    def updated(self, statistics: _Factors) -> Self:
        # The prior is a few more rows of the least squares problem for the change in weights.
        size = len(self._free)
        eyes = np.broadcast_to(np.sqrt(self._precision) * np.eye(size), self._roots.shape)
        prior_rows = np.concatenate([eyes, self._prior_gaps()], axis=2)
        rows = np.concatenate([statistics.triangle, prior_rows], axis=1)
        design, residuals = rows[..., :size], rows[..., size:]
        move = np.linalg.pinv(design, rcond=self._resolution) @ residuals
        move[statistics.weight + self._precision <= EMPTY] = 0.0
        weights, left = self._weights.copy(), residuals - design @ move
        weights[:, self._free] += move
        counts = np.repeat(statistics.weight[:, None], self.n_columns, axis=1)
        covariances = self._covariances.updated(left.mT @ left + statistics.spread, counts, size)
        roots = self._roots
        if self._method == "variational":
            roots = np.linalg.inv(np.linalg.qr(design, mode="r"))
        return self.replaced(
            _weights=weights, _covariances=covariances, _roots=roots, floored=covariances.floored
        )

    def completed(self, block: Block, components: Indices, generator: np.random.Generator) -> Block:
        def means(rows: Indices) -> Matrix:
            return self._predictors(components[rows], np.asarray(block.covariates)[rows])

        return with_gaps_drawn(block, components, means, self._covariances, generator)

    def drawn(self, statistics: _Factors, generator: np.random.Generator) -> Self:
        # A draw from a vague prior lies too far out to find the way back by subtraction.
        weights, empty = self._weights.copy(), np.ix_(statistics.weight == 0, self._free)
        weights[empty] = self._prior_weights[empty]
        # A direction left out as unresolved would get noise and no pull, and so would wander.
        posterior = self.replaced(_weights=weights, _resolution=0.0).updated(statistics)
        covariances, weights = posterior._covariances.drawn(generator), posterior._weights
        white = generator.standard_normal((len(weights), len(self._free), self.n_columns))
        weights[:, self._free] += posterior._roots @ covariances.coloured(white)
        roots = np.zeros_like(self._roots)
        return self.replaced(_weights=weights, _covariances=covariances, _roots=roots)

    def assumptions(self) -> list[Matrix]:
        return super().assumptions() + self._covariances.assumptions()

    def penalty(self) -> float:
        total = self._covariances.penalty()
        if self._method in ("fixed", "ml"):
            return total
        total -= self._covariances.squared_norm(self._prior_gaps()) / 2
        if self._method == "map":
            each = self._covariances.constants + np.log(self._precision) / 2
            return total + len(self._free) * each.sum()
        return total - self.n_columns * spread_divergence(self._roots, self._precision)

    def n_free(self) -> int:
        return super().n_free() + self._covariances.n_free()

    def posterior_std(self) -> dict[str, Matrix]:
        scales = np.sqrt(self._covariances.expected_variances())
        stds = self._stds(self._roots[:, None])
        with np.errstate(invalid="ignore"):
            scaled = {
                "coef": stds["coef"] * scales[..., None],
                "intercept": stds["intercept"] * scales,
            }
        return {name: np.where(stds[name] > 0, values, 0.0) for name, values in scaled.items()}

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        means = self._design(covariates) @ self._weights[:, :, column].T
        spreads = np.sqrt(self._covariances.variances[:, column])
        return MixturePredictive(weights, stats.norm, means, spreads)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> Matrix:
        noise = self._covariances.noise(components, generator)
        return self._predictors(components, covariates) + noise


def spread_divergence(roots: Matrix, precision: float) -> float:
    """The sum of KL(N(0, R Rᵀ) ‖ N(0, I / precision)) over a stack of triangles R."""
    scaled = roots * np.sqrt(precision)
    pivots = np.diagonal(scaled, axis1=-2, axis2=-1)
    return float((scaled**2).sum() - pivots.size - np.log(pivots**2).sum()) / 2
