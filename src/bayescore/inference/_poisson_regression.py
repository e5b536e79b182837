"""The Poisson regression family. It has no sufficient statistics, so its update runs IRLS."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore.distributions._counts import without_gaps
from bayescore.distributions._covariance import LOG_TWO_PI
from bayescore.distributions._family import EMPTY, Block, Setting
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.distributions._regression import Regression, spread_divergence
from bayescore.inference._irls import irls
from bayescore.likelihoods._regression import Poisson

_POISSON = Poisson()


class PoissonRegression(Regression):
    """Independent columns of counts, of rate exp(intercept[k] + coef[k] @ covariates).

    The variational posterior of the weights is a Gaussian. With a predictor of mean u and variance
    v, E log p(y) = y u - exp(u + v / 2) - log y!, so the bound is in closed form.
    """

    holds_rows = True

    def __init__(
        self, n_components: int, coef: ArrayLike, intercept: ArrayLike, setting: Setting
    ) -> None:
        super().__init__(n_components, coef, intercept, setting)
        # Cholesky factors of the posterior's covariances.
        self._roots = np.zeros((n_components, self.n_columns, len(self._free), len(self._free)))

    def _half_variances(self, design: Matrix, root: Matrix) -> Vector | float:
        return ((design[:, self._free] @ root) ** 2).sum(axis=1) / 2 if root.any() else 0.0

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        rows, design, values = self._informative(block)
        counts, seen = without_gaps(values)
        logs = np.repeat([_POISSON.log_constant(counts).sum(axis=1)], len(self._weights), axis=0)
        for k, d in np.ndindex(self._roots.shape[:2]):
            half, y = self._half_variances(design, self._roots[k, d]), counts[:, d]
            term = _POISSON.log_factor(y, design @ self._weights[k, :, d] + half) - y * half
            logs[k] += term if seen is None else np.where(seen[:, d], term, 0.0)
        out[:] = 0.0
        out[rows] = logs.T
        return out

    def statistics(self, block: Block, weights: Matrix) -> list[tuple[Matrix, Matrix, Matrix]]:
        rows, design, values = self._informative(block)
        return [(design, values, weights[rows])]

    def _root(self, design: Matrix, predictor: Vector, weights: Vector, root: Matrix) -> Matrix:
        """A covariance with a higher bound, on the way to the fixed point that it suggests."""

        def rates(root: Matrix) -> Vector:
            with np.errstate(over="ignore"):
                return weights * np.exp(predictor + self._half_variances(design, root))

        def bound(root: Matrix) -> float:
            return -rates(root).sum() - spread_divergence(root, self._precision)

        free, eye = design[:, self._free], np.eye(len(root))
        factor = np.linalg.cholesky((free.T * rates(root)) @ free + self._precision * eye)
        inverse = np.linalg.inv(factor)
        now, target = root @ root.T, inverse.T @ inverse
        least = bound(root) if root.any() else -np.inf
        for length in 0.5 ** np.arange(40):
            trial = np.linalg.cholesky(now + length * (target - now))
            if bound(trial) > least:
                return trial
        return root

    def updated(self, statistics: list[tuple[Matrix, Matrix, Matrix]]) -> Self:
        if self._method == "fixed":
            return self
        designs, values, shares = map(np.concatenate, zip(*statistics, strict=True))
        weights, roots, free = self._weights.copy(), self._roots.copy(), self._free
        for k, d in np.ndindex(roots.shape[:2]):
            rows = np.flatnonzero((shares[:, k] > 0) & ~np.isnan(values[:, d]))
            design, y, share, point = (
                designs[rows],
                values[rows, d],
                shares[rows, k],
                weights[k, :, d],
            )
            if share.sum() + self._precision <= EMPTY:
                continue
            held = np.delete(design, free, axis=1) @ np.delete(point, free)
            # EM needs only a gain, and comes back for the rest.
            point[free], _ = irls(
                _POISSON,
                design[:, free],
                y,
                share,
                point[free],
                offset=held + self._half_variances(design, roots[k, d]),
                prior_mean=self._prior_weights[k, free, d],
                prior_precision=self._precision,
                resolution=self._resolution,
            )
            if self._method == "variational":
                roots[k, d] = self._root(design, design @ point, share, roots[k, d])
        return self.replaced(_weights=weights, _roots=roots)

    def drawn_statistics(
        self, block: Block, components: Indices, room: Matrix, generator: np.random.Generator
    ) -> list[tuple[Matrix, Matrix, Indices]]:
        rows, design, values = self._informative(block)
        return [(design, values, components[rows])]

    def drawn(
        self, statistics: list[tuple[Matrix, Matrix, Indices]], generator: np.random.Generator
    ) -> Self:
        if self._method == "fixed":
            return self
        designs, values, components = map(np.concatenate, zip(*statistics, strict=True))
        weights, free = self._weights.copy(), self._free
        for k, d in np.ndindex(self._roots.shape[:2]):
            rows = np.flatnonzero((components == k) & ~np.isnan(values[:, d]))
            design, held = designs[rows], weights[k, :, d].copy()
            held[free] = 0.0
            weights[k, free, d] = _metropolis_step(
                design[:, free],
                values[rows, d],
                design @ held,
                self._prior_weights[k, free, d],
                self._precision,
                weights[k, free, d],
                generator,
            )
        return self.replaced(_weights=weights, _roots=np.zeros_like(self._roots))

    def penalty(self) -> float:
        if self._method in ("fixed", "ml"):
            return 0.0
        total = -(self._prior_gaps() ** 2).sum() / 2
        if self._method == "map":
            return total + self.n_free() * (np.log(self._precision) - LOG_TWO_PI) / 2
        return total - spread_divergence(self._roots, self._precision)

    def posterior_std(self) -> dict[str, Matrix]:
        return self._stds(self._roots)

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        rates = _rates(self._design(covariates) @ self._weights[:, :, column].T)
        return MixturePredictive(weights, stats.poisson, rates)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        return generator.poisson(_rates(self._predictors(components, covariates)))


def _metropolis_step(
    design: Matrix,
    y: Vector,
    offset: Vector,
    prior_mean: Vector,
    precision: float,
    current: Vector,
    generator: np.random.Generator,
) -> Vector:
    """A Metropolis-Hastings step, whose proposal is the Laplace approximation with Student tails.

    The search for the mode starts from the counts, never from ``current``. So the proposal is an
    independent one, and the step is exact however early the search stops.
    """
    size = len(current)
    prior, dof, rates = precision * np.eye(size), 8 + 2 * size, y + 0.5
    pull = (rates * (np.log(rates) - offset)) @ design + precision * prior_mean
    guess = np.linalg.solve((design.T * rates) @ design + prior, pull).astype(np.float64)
    mode, _ = irls(
        _POISSON,
        design,
        y,
        np.ones(len(y)),
        guess,
        offset=offset,
        prior_mean=prior_mean,
        prior_precision=precision,
        tolerance=0.5,
    )
    factor = np.linalg.cholesky((design.T * np.exp(design @ mode + offset)) @ design + prior)
    white = generator.standard_normal(size) * np.sqrt(dof / generator.chisquare(dof))
    proposal = mode + np.linalg.solve(factor.T, white)

    def log_weight(point: Vector) -> float:
        """The log of the posterior's density over the proposal's."""
        likelihood = _POISSON.log_factor(y, design @ point + offset).sum()
        tail = (dof + size) * np.log1p((((point - mode) @ factor) ** 2).sum() / dof)
        return float(likelihood + (tail - precision * ((point - prior_mean) ** 2).sum()) / 2)

    gain = log_weight(proposal) - log_weight(current)
    return proposal if gain > -generator.standard_exponential() else current


def _rates(predictors: Matrix) -> Matrix:
    if (top := predictors.max(initial=0)) > 43:
        raise ValueError(f"These covariates give a rate of exp({top:.4g}), too large for a count.")
    return np.exp(predictors)
