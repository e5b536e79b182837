"""Families whose parameters are probabilities: categorical, multinomial and Bernoulli."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from scipy.sparse import issparse
from scipy.special import logsumexp

from bayescore._core.arrays import Indices, Lookup, Matrix
from bayescore._native import families
from bayescore.distributions._counts import (
    log_factorial,
    log_factorial_sums,
    power_sums,
    without_gaps,
)
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Block, Family, Setting, by_component, share
from bayescore.distributions._mixture_predictive import MixturePredictive

_FEW_SYMBOLS = 256  # a pass prepares the whole table, however few its rows


class Outcomes(Family):
    """Its statistics are the weighted count of each outcome."""

    def __init__(self, probabilities: Matrix, setting: Setting, name: str = "emissionprob") -> None:
        self._name, self._probabilities = name, Probabilities(name, probabilities, setting)

    @cached_property
    def _logs(self) -> Matrix:
        return self._probabilities.logs()

    def parameters(self) -> dict[str, Matrix]:
        return {self._name: self._probabilities.values}

    def updated(self, statistics: Matrix) -> Self:
        return self.replaced(_probabilities=self._probabilities.updated(statistics))

    def drawn(self, statistics: Matrix, generator: np.random.Generator) -> Self:
        return self.replaced(_probabilities=self._probabilities.drawn(statistics, generator))

    def assumptions(self) -> list[Matrix]:
        return [self._probabilities.assumption()]

    def penalty(self) -> float:
        return self._probabilities.penalty()

    def n_free(self) -> int:
        return self._probabilities.n_free()

    def posterior_std(self) -> dict[str, Matrix]:
        return {self._name: self._probabilities.std()}

    def posterior(self) -> dict[str, Matrix]:
        return {"concentration": self._probabilities.concentration()}


class Categorical(Outcomes):
    """p(x | k) = emissionprob[k, x], for one column of symbols 0, 1, ..."""

    n_columns = 1

    def __init__(self, n_components: int, emissionprob: ArrayLike, setting: Setting) -> None:
        super().__init__(by_component("emissionprob", emissionprob, (n_components,)), setting)
        self.n_symbols = self._probabilities.values.shape[1]

    def _index(self, block: Block) -> Indices:
        """A missing symbol is one past the last."""
        symbols = block.values[:, 0]
        if symbols.dtype.kind == "f":
            symbols = np.fmin(symbols, self.n_symbols, dtype=np.float64)
        return np.ascontiguousarray(symbols, dtype=np.intp)

    @cached_property
    def _table(self) -> Matrix:
        table = np.zeros((self.n_symbols + 1, len(self._logs)))
        table[:-1] = self._logs.T
        return table

    def log_density(self, block: Block, out: Matrix) -> Matrix | Lookup:
        if len(out) < len(self._table):
            return self._table.take(self._index(block), axis=0, out=out)
        return self.deferred(block)

    @property
    def defers(self) -> bool:
        return self.n_symbols <= _FEW_SYMBOLS

    def deferred(self, block: Block) -> Lookup:
        return Lookup(self._table, self._index(block))

    def from_sums(self, sums: Matrix) -> Matrix:
        return sums[:-1].T

    def statistics(self, block: Block, weights: Matrix) -> Matrix:
        return self.from_sums(families.tally(self._index(block), weights, self.n_symbols + 1))

    def drawn_statistics(
        self, block: Block, components: Indices, room: Matrix, generator: np.random.Generator
    ) -> Matrix:
        width = self.n_symbols + 1
        cells = components * width + self._index(block)
        counts = np.bincount(cells, minlength=room.shape[1] * width)
        return counts.reshape(-1, width)[:, :-1].astype(float)

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        # A binomial that always succeeds is a point mass.
        symbols = np.arange(self.n_symbols)
        return MixturePredictive(weights @ self._probabilities.values, stats.binom, symbols, 1.0)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        symbols = np.empty((len(components), 1), np.intp)
        for k, row in enumerate(self._probabilities.values):
            rows = np.flatnonzero(components == k)
            symbols[rows, 0] = generator.choice(self.n_symbols, len(rows), p=row)
        return symbols


class Multinomial(Outcomes):
    """p(x | k) = n! Π_d emissionprob[k, d]^x[d] / x[d]!, where n is the row's total.

    In a row with gaps, the missing cells count as one outcome that has the rest of ``n_trials``.
    Without ``n_trials``, the seen cells are a multinomial of their own total m. Its factor
    (1 - q)⁻ᵐ, where q is the chance of the missing cells, is a sum over all the counts that those
    could have had, which makes them latent variables with a negative multinomial distribution.
    """

    def __init__(
        self,
        n_components: int,
        emissionprob: ArrayLike,
        n_trials: int | None,
        setting: Setting,
        name: str = "emissionprob",
    ) -> None:
        super().__init__(by_component(name, emissionprob, (n_components,)), setting, name)
        self.n_columns, self._n_trials = self._probabilities.values.shape[1], n_trials

    def _trials(self) -> int:
        if self._n_trials is None:
            raise ValueError("Set n_trials, the total of each row, to simulate or predict counts.")
        return self._n_trials

    def _unplaced(self, counts: Matrix, seen: Matrix) -> tuple[Indices, Matrix]:
        """The rows that have trials in missing cells, and how many."""
        partial = seen.any(axis=1) & ~seen.all(axis=1)
        rest = np.where(partial, (self._n_trials or 0) - counts.sum(axis=1), 0)
        rows = np.flatnonzero(rest > 0)
        return rows, rest[rows, None]

    def _remainders(self, counts: Matrix, seen: Matrix) -> tuple[Indices, Matrix, Matrix]:
        """The same, with those cells' log chance."""
        rows, rest = self._unplaced(counts, seen)
        with np.errstate(divide="ignore"):
            logs = [logsumexp(np.where(seen[rows], -np.inf, row), axis=1) for row in self._logs]
        return rows, rest, np.transpose(logs)

    def _seen_chances(self, counts: Matrix, seen: Matrix) -> tuple[Indices, Matrix, Matrix]:
        """The rows that have gaps and counts, their totals, and 1 - q for each component."""
        totals, chances = counts.sum(axis=1, keepdims=True), self._probabilities.effective()
        rows = np.flatnonzero(~seen.all(axis=1) & (totals[:, 0] > 0))
        # A posterior's effective chances add up to less than one.
        return rows, totals[rows], seen[rows] @ chances.T + np.maximum(1 - chances.sum(axis=1), 0)

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        counts, seen = without_gaps(block.floats())
        power_sums(counts, self._logs, out)
        totals = counts.sum(axis=1)[:, None]
        if seen is not None and self._n_trials is None:
            rows, trials, chances = self._seen_chances(counts, seen)
            out[rows] -= trials * np.log(chances)
        elif seen is not None:
            rows, rest, logs = self._remainders(counts, seen)
            out[rows] += rest * logs - log_factorial(rest)
            totals[rows] += rest
        out += log_factorial(totals) - log_factorial_sums(counts)
        return out

    def statistics(self, block: Block, weights: Matrix) -> Matrix:
        counts, seen = without_gaps(block.floats())
        totals = weights.T @ counts
        if seen is not None and self._n_trials is None:
            rows, trials, chances = self._seen_chances(counts, seen)
            draws = weights[rows] * trials / chances
            totals += draws.T @ ~seen[rows] * self._probabilities.effective()
        elif seen is not None:
            rows, rest, logs = self._remainders(counts, seen)
            for k, row in enumerate(self._logs):
                gaps = np.where(seen[rows], -np.inf, row) - np.nan_to_num(logs[:, [k]])
                totals[k] += (weights[rows, k] * rest[:, 0]) @ np.exp(gaps)
        return totals

    def completed(self, block: Block, components: Indices, generator: np.random.Generator) -> Block:
        counts, seen = without_gaps(block.floats())
        if seen is None:
            return block
        rows, rest = self._unplaced(counts, seen)
        chances = np.where(seen[rows], 0.0, self._probabilities.values[components[rows]])
        chances /= chances.sum(axis=1, keepdims=True)
        counts[rows] += generator.multinomial(rest[:, 0].astype(np.int64), chances)
        return Block(counts)  # a blank row is now one of no trials

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        chances = self._probabilities.values[:, column]
        return MixturePredictive(weights, stats.binom, self._trials(), chances)

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        values, (rows, columns), chances = block.floats(), block.gaps(), self._probabilities.values
        rest = self._trials() - np.nansum(values, axis=1, keepdims=True)
        shares = share(chances.T[columns], (np.isnan(values) @ chances.T)[rows])
        return MixturePredictive(weights, stats.binom, rest[rows], np.minimum(shares, 1.0))

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        return generator.multinomial(self._trials(), self._probabilities.values[components])


def _pairs(chances: Matrix) -> Matrix:
    return np.stack([1 - chances, chances], axis=-1)


class Bernoulli(Outcomes):
    """Independent columns of 0 and 1, with P(x[d] = 1 | k) = emissionprob[k, d]."""

    def __init__(
        self,
        n_components: int,
        emissionprob: ArrayLike,
        setting: Setting,
        name: str = "emissionprob",
    ) -> None:
        chances = by_component(name, emissionprob, (n_components,))
        if len(bad := chances[(chances < 0) | (chances > 1)]):
            raise ValueError(f"{name} must lie between 0 and 1; got {bad[0]}.")
        structure = {key: _pairs(values) for key, values in setting.structure.items()}
        super().__init__(_pairs(chances), replace(setting, structure=structure), name)
        self.n_columns = chances.shape[1]

    def _outcomes(self, block: Block) -> Matrix:
        values = block.values
        return np.stack([values == 0, values == 1], axis=-1).reshape(len(values), -1).astype(float)

    def parameters(self) -> dict[str, Matrix]:
        return {self._name: self._probabilities.values[..., 1]}

    def posterior_std(self) -> dict[str, Matrix]:
        return {self._name: self._probabilities.std()[..., 1]}

    def log_density(self, block: Block, out: Matrix) -> Matrix:
        if issparse(block.values):
            zeros, ones = np.moveaxis(self._logs, -1, 0)
            always = zeros == -np.inf
            zeros = np.where(always, 0.0, zeros)
            power_sums(block.values, ones - zeros, out)
            if always.any():
                out[block.values @ always.T < always.sum(axis=1)] = -np.inf
            return np.add(out, zeros.sum(axis=1), out=out)
        return power_sums(self._outcomes(block), self._logs.reshape(len(self._logs), -1), out)

    def statistics(self, block: Block, weights: Matrix) -> Matrix:
        if issparse(block.values):
            ones = weights.T @ block.values
            return np.stack([np.maximum(weights.sum(axis=0)[:, None] - ones, 0), ones], axis=-1)
        return (weights.T @ self._outcomes(block)).reshape(self._logs.shape)

    def marginal(self, weights: Matrix, covariates: Matrix, column: int) -> MixturePredictive:
        return MixturePredictive(weights, stats.binom, 1, self._probabilities.values[:, column, 1])

    def missing(self, block: Block, weights: Matrix) -> MixturePredictive:
        chances = self._probabilities.values[:, block.gaps()[1], 1].T
        return MixturePredictive(weights, stats.binom, 1, chances)

    def sample(
        self, components: Indices, covariates: Matrix, generator: np.random.Generator
    ) -> np.ndarray:
        return generator.binomial(1, self._probabilities.values[components, :, 1])
