"""The sequential maximisation of the evidence over one prior variance a basis function.

A round scores every candidate, pools the best with those in the model, and lets the native loop
add, delete and re-estimate within the pool. Steps then cost nothing that grows with the rows, and
the work that does is matrix products. Each round starts from a fresh factorization, so rounding
does not build up, and it stands only if the evidence, computed anew, has risen.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.progress import Progress
from bayescore._core.workers import blocks
from bayescore._native import dense, relevance
from bayescore.linear._rvm_basis import Basis

# A candidate that the model spans to within this share would be scored by rounding errors.
_LEAST_NOVELTY = 1e-10
_POOL = 256  # newcomers a round
_STEPS_PER_MEMBER = 20
_LEAST_SHARE = 0.3  # of the best gain outside the pool, that a step in it must make


class Fit(ABC):
    """A Gaussian posterior, or Laplace's, of the ``active`` weights given their prior variances.

    There is a candidate for each output and basis function, numbered output by output. B is minus
    the log likelihood's Hessian in their weights.
    """

    basis: Basis
    n_outputs: int
    active: Indices
    variance: Vector
    mean: Vector
    root: Matrix  # lower triangular; the posterior covariance is root' root
    value: float  # the log evidence

    @abstractmethod
    def moved(self, active: Indices, variance: Vector) -> Self:
        """The fit at other prior variances. It may raise LinAlgError."""

    @abstractmethod
    def rebased(self, basis: Basis, active: Indices) -> Self:
        """The fit at the same prior variances, for other basis functions."""

    @abstractmethod
    def survey(self) -> tuple[Matrix, Vector, Vector]:
        """The active rows of B, its diagonal, and the log likelihood's gradient at the mean."""

    @abstractmethod
    def gram(self, which: Indices) -> Matrix:
        """At least the lower triangle of B among some candidates."""

    @abstractmethod
    def gradient(self) -> Vector:
        """The log evidence's, for the logarithms of the kernel's hyperparameters."""

    def retuned(self) -> Self:
        """A fit, no worse, with the likelihood's own parameters estimated again."""
        return self

    def corrected(self) -> Vector:
        """The mean that predictions average around, if it is not the mode."""
        return self.mean

    def covariance(self) -> Matrix:
        result = self.root.copy()
        dense.square_triangle(result)
        dense.mirror(result)
        return result

    def n_vectors(self) -> int:
        """The active weights, other than intercepts."""
        return int(np.count_nonzero(self.active % len(self.basis)))


class _Round:
    """Every candidate's standing against one fit, in the terms of the native module."""

    def __init__(self, fit: Fit) -> None:
        self.fit, active, basis = fit, fit.active, fit.basis
        n_candidates = fit.n_outputs * len(basis)
        require_memory(
            4.0 * (len(active) + _POOL) * max(n_candidates, len(basis.rows)),
            f"Scoring {n_candidates:,} candidates against {len(active):,} relevance vectors",
            "Use fewer rows or a wider kernel, or a sparse Gaussian process.",
        )
        self._whitened, diagonal, self._score = fit.survey()
        floor = _LEAST_NOVELTY * diagonal

        def whiten(part: slice) -> None:
            block = self._whitened[:, part]
            dense.apply_triangle(fit.root, block)
            diagonal[part] -= np.einsum("ij,ij->j", block, block)

        basis.workers.each(whiten, blocks(n_candidates, 512))
        variance, least = np.zeros((2, n_candidates))
        least[:: len(basis)] = basis.intercept
        variance[active], self._score[active] = fit.variance, fit.mean
        diagonal[active] = -np.einsum("ij,ij->j", fit.root, fit.root)
        self._priors = np.stack([variance, least, floor])
        self.proposal, self.gain = relevance.propose(variance, least, floor, diagonal, self._score)

    def _table(self, newcomers: Indices) -> Matrix:
        fit, size = self.fit, len(self.fit.active)
        table = np.empty((size + len(newcomers),) * 2)
        table[:size, :size] = -fit.covariance()
        table[size:, size:] = fit.gram(newcomers)
        table[size:, :size] = self._whitened[:, newcomers].T
        dense.gram(table[size:, :size], table[size:, size:], alpha=-1, beta=1)
        dense.apply_triangle(fit.root, table[size:, :size], right=True)
        dense.mirror(table)
        return table

    def _tried(self, candidates: Indices, variance: Vector) -> Fit | None:
        try:
            fit = self.fit.moved(candidates[variance > 0], variance[variance > 0])
        except np.linalg.LinAlgError:
            return None
        return fit if fit.value > self.fit.value else None

    def pooled(self, tol: float) -> Fit | None:
        """The fit after many steps, or fewer if the evidence does not bear those out."""
        outside = np.where(self._priors[0] > 0, 0.0, self.gain)
        order = np.argsort(-outside, kind="stable")[:_POOL]
        newcomers = order[outside[order] > 0]
        pool = np.concatenate([self.fit.active, newcomers])
        table, score = self._table(newcomers), self._score[pool]
        start, least, floor = self._priors[:, pool]
        # Fine steps are wasted, and lead to worse optima, while coarse ones wait outside the pool.
        least_gain = max(tol, _LEAST_SHARE * outside[order[-1]], 1e-3 * outside[order[0]])
        # A large pool takes fewer steps at a time, which lets Ctrl-C in.
        n_steps = min(_STEPS_PER_MEMBER * len(pool), 10**10 // max(table.size, 1) + 64)
        while n_steps > 1:
            variance, n_steps = relevance.ascend(
                start, least, floor, table.copy(), score, least_gain, n_steps
            )
            if n_steps and (fit := self._tried(pool, variance)):
                return fit
            n_steps //= 4
        return None

    def single(self, tol: float) -> Fit | None:
        """The fit after the most promising single step that the evidence bears out."""
        best = np.argsort(-self.gain, kind="stable")[: 2 * len(self.fit.active) + 8]
        for chosen in best[self.gain[best] > tol]:
            variance = self._priors[0].copy()
            variance[chosen] = self.proposal[chosen]
            fit = self._tried(np.arange(len(variance)), variance)
            if fit and fit.value > self.fit.value + tol:
                return fit
        return None


@dataclass
class Climb:
    fit: Fit
    history: list[float]
    converged: bool


def climb(fit: Fit, tol: float, max_iter: int, progress: Progress) -> Climb:
    """Run rounds until one cannot gain ``tol`` nats."""
    history = []
    for _ in range(max_iter):
        before, round_ = fit.value, _Round(fit)
        better = round_.pooled(tol)
        if better is None or better.value < before + tol:
            better = round_.single(tol) or better
        del round_
        fit = (better or fit).retuned()
        history.append(fit.value)
        progress.step(fit.value)
        if fit.value < before + tol:
            return Climb(fit, history, converged=True)
    return Climb(fit, history, converged=False)
