"""EM and variational Bayes for a mixture of factor models, on a standardised table."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.workers import Workers
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import EMPTY, share
from bayescore.inference._starts import cluster
from bayescore.latent._extrapolation import FIRST_REACH, freedom, leap, scored_noises
from bayescore.latent._factors import Factors, Posterior
from bayescore.latent._principal import principal
from bayescore.latent._statistics import Statistics, expanded, regress, statistics
from bayescore.latent._table import Table
from bayescore.latent._variational import (
    Gamma,
    Prior,
    divergence,
    precisions,
    realigned,
    strengths,
    with_noise,
)

_PRUNING_PERIOD = 10  # steps between tries without a factor

Totals = tuple[float, list[Statistics]]


def assign(
    parts: list[Factors], log_weights: Vector, values: Matrix
) -> tuple[Vector, Matrix, list[Posterior]]:
    """Each row's log density, a row of probabilities for each component, and their factors."""
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        posteriors = [part.posterior(values) for part in parts]
        # NaN comes only of overflow, in a row too far out to have any density.
        logs = np.fmax([each.log_density for each in posteriors], -np.inf) + log_weights[:, None]
        top = np.maximum(logs.max(axis=0), -np.finfo(float).max)
        shares = np.exp(logs - top)
        total = shares.sum(axis=0)
        return top + np.log(total), shares / total, posteriors


def first_labels(
    sample: Table, n: int, means: Matrix | None, attempt: int, generator: np.random.Generator
) -> Indices:
    """Each row's nearest of the ``means``, or without them one of ``n`` clusters."""
    points, seen = np.nan_to_num(sample.values), ~np.isnan(sample.values)
    if means is not None:
        return np.argmin([(np.square(points - mean) * seen).sum(axis=1) for mean in means], axis=0)
    if attempt % 4 == 2:  # k-means cannot part components that cross at one centre
        return np.abs(points @ points[generator.integers(len(points), size=n)].T).argmax(axis=1)
    return cluster(points, n, generator, sample.weights(), seen if sample.has_gaps else None)


def first_parts(
    sample: Table, labels: Indices, n_components: int, n_factors: int, pool: Workers
) -> list[Factors]:
    """The principal axes of each cluster, with the noise that they leave on average."""
    found, d = [], sample.n_columns
    for k in range(n_components):
        own = labels == k if (labels == k).any() else np.ones(len(labels), bool)
        values, weights = sample.values[own], sample.weights()[own]
        mean = share(weights @ np.nan_to_num(values), weights @ ~np.isnan(values))
        rows = Table.of(values, weights).standardised(mean, np.ones(d))
        found.append((mean, principal(rows, n_factors, pool), weights.sum()))
    noise = np.average([each[1].left for each in found], axis=0, weights=[f[2] for f in found])
    noise = np.maximum((noise + noise.mean()) / 2, 1e-4)
    # A loading of zero would stay zero.
    return [Factors(m, p.axes * np.sqrt(p.variances + 1e-6), noise) for m, p, _ in found]


@dataclass(frozen=True)
class Analyzers:
    """A learner for ``climb``. With a ``prior`` it is variational, and drops unused factors."""

    table: Table
    pool: Workers
    weights: Probabilities
    parts: list[Factors]
    tied: bool  # whether the components share their noise
    floor: float
    tol: float
    prior: Prior | None = None
    noise: Gamma | None = None
    age: int = 0
    reach: float = FIRST_REACH  # the most steps that an extrapolation may stand for

    @cached_property
    def totals(self) -> Totals:
        parts, log_weights = self.parts, self.weights.logs()

        def gather(values: Matrix, weights: Vector) -> Totals:
            logs, shares, posteriors = assign(parts, log_weights, values)
            return float(weights @ logs), list(map(statistics, posteriors, shares * weights))

        def merge(first: Totals, second: Totals) -> Totals:
            return first[0] + second[0], list(map(Statistics.merged, first[1], second[1]))

        return self.table.scan(self.pool, gather, merge)

    def objective(self) -> float:
        value = self.totals[0] + self.table.log_jacobian + self.weights.penalty()
        if self.prior is not None and self.noise is not None:
            value -= sum(divergence(part, self.prior) for part in self.parts)
            value -= self.noise.divergence(self.prior.noise)
        return value

    def expect(self) -> tuple[float, Totals]:
        return self.objective(), self.totals

    def step(self) -> Self:
        prior, totals = self.prior, self.totals[1]
        fits = [
            regress(part, total, None if prior is None else precisions(part, prior))
            for part, total in zip(self.parts, totals, strict=True)
        ]
        counts, errors = np.array([t.counts for t in totals]), np.array([f.errors for f in fits])
        if self.tied:
            counts, errors = counts.sum(axis=0, keepdims=True), errors.sum(axis=0, keepdims=True)
        noise, parts = None, []
        if prior is not None:
            noise = prior.noise.given(counts, errors)
            noise = noise._replace(rate=np.maximum(noise.rate, noise.shape * self.floor))
        for k, (old, fit, total) in enumerate(zip(self.parts, fits, totals, strict=True)):
            own, new = 0 if self.tied else k, Factors(fit.mean, fit.loadings, old.noise, fit.spread)
            if prior is not None and noise is not None:
                new = with_noise(new, Gamma(noise.shape[own], noise.rate[own]))
                parts.append(realigned(new, total, prior))
            else:
                variance = np.where(counts[own] > EMPTY, share(errors[own], counts[own]), old.noise)
                new = expanded(new, total) if total.weight > EMPTY else old
                parts.append(replace(new, noise=np.maximum(variance, self.floor)))
        weights = self.weights.updated(np.array([total.weight for total in totals]))
        return replace(self, weights=weights, parts=parts, noise=noise, age=self.age + 1)

    def _without_weakest(self, k: int) -> Self:
        parts, n = list(self.parts), self.parts[k].n_factors
        parts[k] = parts[k].rotated(np.delete(np.eye(n), strengths(parts[k]).argmin(), axis=1))
        return replace(self, parts=parts).step()

    def _extrapolated(self, first: Self) -> Self:
        second = first.step()
        path = [self.parts, first.parts, second.parts]
        parts, after_gain, after_loss = leap(path, self.reach, self.floor)
        landed = replace(second, parts=parts, reach=after_gain).step()
        # A leap must not be what leaves a component without rows, for it would never regain any.
        kept = (landed.weights.values >= second.weights.values / 2).all()
        if kept and landed.objective() >= first.objective():
            return landed
        return replace(second, reach=after_loss)

    def _scored(self) -> Self:
        pairs = zip(self.parts, self.totals[1], strict=True)
        sums = np.stack([[t.squares, freedom(part, t), t.counts] for part, t in pairs], axis=1)
        noise = np.array([part.noise for part in self.parts])
        shape = noise.shape
        if self.tied:
            noise, sums = noise[0], sums.sum(axis=1)
        squares, free, counts = sums.reshape(3, -1)
        for trial in scored_noises(noise.ravel(), squares, free, counts, self.floor):
            each = np.resize(trial, shape)
            parts = [replace(part, noise=each[k]) for k, part in enumerate(self.parts)]
            landed = replace(self, parts=parts).step()
            if landed.objective() > self.objective():
                return landed
        return self

    def updated(self, statistics: Totals) -> Self:
        new = self.step()
        if self.prior is None:
            new = self._extrapolated(new)
            return new._scored() if new.objective() < self.objective() + self.tol else new
        if new.age % _PRUNING_PERIOD == 0 or new.objective() < self.objective() + self.tol:
            for k in range(len(new.parts)):
                while new.parts[k].n_factors:
                    if not (fewer := new._without_weakest(k)).objective() > new.objective():
                        break
                    new = fewer
        return new
