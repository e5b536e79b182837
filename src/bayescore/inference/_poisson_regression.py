"""The Poisson regression family. It has no sufficient statistics, so an update may look again."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore.distributions._counts import without_gaps
from bayescore.distributions._covariance import LOG_TWO_PI
from bayescore.distributions._family import EMPTY, Block, Setting
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.distributions._regression import Regression, spread_divergence
from bayescore.inference._irls import irls, open_step
from bayescore.likelihoods._regression import Poisson

_POISSON = Poisson()
_MOST_STEPS, _NOTHING_LEFT = 100, 1e-10
_SHORT = 0.25  # a step that moves no predictor further takes nearly all the gain that is left


class _Sums(NamedTuple):
    """Of the weighted log likelihood, less its constants, for each component and column."""

    weight: Matrix
    value: Matrix
    gradient: Matrix
    curvature: Matrix
    reach: Vector  # the largest size in each free column of the design


def _half_variances(free: Matrix, root: Matrix) -> Vector | float:
    return np.einsum("ji,ji->i", white := root.T @ free, white) / 2 if root.any() else 0.0


class PoissonRegression(Regression):
    """Independent columns of counts, of rate exp(intercept[k] + coef[k] @ covariates).

    The variational posterior of the weights is a Gaussian. With a predictor of mean u and variance
    v, E log p(y) = y u - exp(u + v / 2) - log y!, so the bound is in closed form.
    """

    draws_from_rows = True

    def __init__(
        self, n_components: int, coef: ArrayLike, intercept: ArrayLike, setting: Setting
    ) -> None:
        super().__init__(n_components, coef, intercept, setting)
        # Cholesky factors of the posterior's covariances.
        self._roots = np.zeros((n_components, self.n_columns, len(self._free), len(self._free)))

    def _across(self, block: Block) -> tuple[Indices | slice, Matrix, Matrix]:
        """As ``_informative``, but the design has a column a row, which is several times faster."""
        rows = np.flatnonzero(~blank) if (blank := block.blank()).any() else slice(None)
        covariates = np.asarray(block.covariates)[rows]
        design = np.empty((1 + self.n_covariates, len(covariates)))
        design[0], design[1:] = 1.0, covariates.T
        design[1:] -= self._origin[:, None]
        design[1:] /= self._scale[:, None]
        return rows, design, block.floats()[rows]

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        rows, design, values = self._across(block)
        (counts, seen), free = without_gaps(values), design[self._free]
        logs = np.repeat([_POISSON.log_constant(counts).sum(axis=1)], len(self._weights), axis=0)
        for k, d in np.ndindex(self._roots.shape[:2]):
            half, y = _half_variances(free, self._roots[k, d]), counts[:, d]
            term = _POISSON.log_factor(y, self._weights[k, :, d] @ design + half) - y * half
            logs[k] += term if seen is None else np.where(seen[:, d], term, 0.0)
        out[:] = 0.0
        out[rows] = logs.T
        return out

    def statistics(self, block: Block, weights: Matrix) -> _Sums:
        rows, design, values = self._across(block)
        (counts, seen), shares = without_gaps(values), weights[rows].T.copy()
        free, shape = design[self._free], self._roots.shape
        weight, value, gradient, curvature = (np.zeros(shape[:n]) for n in (2, 2, 3, 4))
        # A trial's rates may overflow, which its value then shows.
        with np.errstate(over="ignore", invalid="ignore"):
            for k, d in np.ndindex(shape[:2]):
                share = shares[k] if seen is None else shares[k] * seen[:, d]
                predictor, y = self._weights[k, :, d] @ design, share * counts[:, d]
                rates = share * np.exp(predictor + _half_variances(free, self._roots[k, d]))
                rates[share == 0] = 0.0
                weight[k, d], value[k, d] = share.sum(), y @ predictor - rates.sum()
                gradient[k, d], curvature[k, d] = free @ (y - rates), (free * rates) @ free.T
        return _Sums(weight, value, gradient, curvature, np.abs(free).max(axis=1, initial=0))

    def merge(self, first: Any, second: Any) -> Any:
        if isinstance(first, list):  # the rows of a Gibbs step
            return first + second
        with np.errstate(over="ignore", invalid="ignore"):
            sums = [a + b for a, b in zip(first[:-1], second[:-1], strict=True)]
        return _Sums._make([*sums, np.maximum(first[-1], second[-1])])

    def _newton(self, sums: _Sums) -> tuple[Matrix, Matrix, Matrix]:
        """The steps, the slopes along them, and bounds on how far they move any predictor."""
        gradients = sums.gradient + self._prior_gaps().mT * np.sqrt(self._precision)
        steps, prior = np.zeros_like(gradients), self._precision * np.eye(len(self._free))
        for k, d in np.argwhere(sums.weight + self._precision > EMPTY):
            steps[k, d] = open_step(sums.curvature[k, d] + prior, gradients[k, d], self._resolution)
        return steps, np.vecdot(steps, gradients), np.abs(steps) @ sums.reach

    def _moved(self, steps: Matrix, lengths: Matrix) -> Self:
        weights = self._weights.copy()
        weights[:, self._free] += (steps * lengths[..., None]).mT
        return self.replaced(_weights=weights)

    def _heights(self, sums: _Sums) -> Matrix:
        return sums.value - (self._prior_gaps() ** 2).sum(axis=1) / 2

    def updated(self, statistics: _Sums) -> Self:
        """One Newton step that cannot lose.

        If no predictor moves by more than 1, no rate's curvature grows by more than a factor of e,
        and the step gains at least 3 - e times what its slope promises.
        """
        steps, _, moves = self._newton(statistics)
        return self._moved(steps, 1 / np.maximum(moves, 1))

    def refined(self, statistics: _Sums, again: Callable[[Self], _Sums]) -> Self:
        if self._method != "variational":
            return self if self._method == "fixed" else self._climbed(statistics, again)
        if self._roots.any():
            # In this order, the pass that judges the covariances serves the means too.
            family, sums = self._spread(statistics, again)
            return family._climbed(sums, again)
        family = self._climbed(statistics, again)
        return family._spread(again(family), again)[0]

    def _climbed(self, sums: _Sums, again: Callable[[Self], _Sums]) -> Self:
        """Newton's method, until a step is short. EM comes back for the little that it leaves."""
        family = self
        for _ in range(_MOST_STEPS):
            steps, rises, moves = family._newton(sums)
            if ((moves < _SHORT) | (rises < _NOTHING_LEFT)).all():
                break
            lengths, before = np.ones_like(moves), family._heights(sums)
            while True:
                sums = again(trial := family._moved(steps, lengths))
                gained = trial._heights(sums) - before > 1e-4 * lengths * rises
                if not (far := ~gained & (lengths * moves > 1)).any():
                    break
                lengths[far] = np.minimum(lengths[far] / 2, 32 / moves[far])
            family = trial
        return family.updated(sums)

    def _spread(self, sums: _Sums, again: Callable[[Self], _Sums]) -> tuple[Self, _Sums]:
        """Covariances with a higher bound, on the way to the fixed points that they suggest."""

        def bounds(roots: Matrix, sums: _Sums) -> Matrix:
            each = [[spread_divergence(root, self._precision) for root in own] for own in roots]
            return sums.value - each

        roots, prior = self._roots, self._precision * np.eye(len(self._free))
        inverses = np.linalg.inv(np.linalg.cholesky(sums.curvature + prior))
        now, targets = roots @ roots.mT, inverses.mT @ inverses
        least = bounds(roots, sums) if roots.any() else np.full(roots.shape[:2], -np.inf)
        # At the fixed point only rounding tells two bounds apart, and a search would be in vain.
        least -= 1e-14 * (np.abs(least) + sums.weight + len(prior))
        lengths = np.ones((*least.shape, 1, 1))
        for _ in range(40):
            trial = self.replaced(
                _roots=np.linalg.cholesky((1 - lengths) * now + lengths * targets)
            )
            if (gained := bounds(trial._roots, found := again(trial)) > least).all():
                return trial, found
            lengths[~gained] /= 2
        return self, sums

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
