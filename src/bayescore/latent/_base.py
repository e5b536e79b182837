"""What every latent-variable model is: a scikit-learn transformer with a likelihood."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import add
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import Estimator
from bayescore._core.memory import require_memory
from bayescore._core.scoring import weighted_sum
from bayescore._core.validation import (
    Seed,
    as_finite,
    check_count,
    check_number,
    generator_for,
)
from bayescore._core.workers import workers
from bayescore.inference._em import Climb, keep_history
from bayescore.latent._table import Table


def check_floor(value: Any) -> float:
    if not 1e-12 <= (floor := check_number("variance_floor", value)) < 1:
        raise ValueError(f"variance_floor must be from 1e-12 up to 1; got {floor!r}.")
    return floor


class LatentTransformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator, ABC):
    """A subclass has the options ``n_jobs`` and ``random_state``, and fits ``components_``."""

    n_jobs: int | None
    random_state: Seed
    components_: Matrix

    @abstractmethod
    def _density(self) -> Callable[[Matrix], Vector]:
        """The function that gives the log density of a block's rows, in the user's units."""

    @abstractmethod
    def _n_free(self) -> int:
        """The number of free parameters."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def _table(self, X: ArrayLike, sample_weight: ArrayLike | None = None) -> Table:
        """Rows for a fitted model."""
        check_is_fitted(self)
        return Table.checked(self, X, sample_weight, reset=False)

    def _by_blocks(
        self, table: Table, function: Callable[[Matrix], tuple], *shapes: tuple[int, ...]
    ) -> list[Matrix]:
        """Join what a function returns for each block. ``shapes`` are those for one row."""
        size = table.n_rows * sum(map(math.prod, shapes))
        require_memory(size, f"The result for {table.n_rows:,} rows", "Pass fewer at a time.")
        results = [np.empty((table.n_rows, *shape)) for shape in shapes]

        def write(rows: slice) -> None:
            start = rows.start
            for values, _ in table.blocks(rows):
                for result, part in zip(results, function(values), strict=True):
                    result[start : start + len(values)] = part
                start += len(values)

        with workers(self.n_jobs) as pool:
            pool.each(write, table.reads())
        return results

    def _finite_by_blocks(
        self, table: Table, function: Callable[[Matrix], tuple], *shapes: tuple[int, ...]
    ) -> list[Matrix]:
        """The same, but a row whose answer overflows is an error."""
        quiet = np.errstate(over="ignore", invalid="ignore")(function)
        results = self._by_blocks(table, quiet, *shapes)
        for rows, result in itertools.product(table.reads(), results):
            if not (finite := np.isfinite(result[rows])).all():
                raise ValueError(
                    f"Row {rows.start + np.argwhere(~finite)[0, 0]} of X is too far from the "
                    "fitted model for float64. Drop it."
                )
        return results

    def _latent(self, Z: ArrayLike) -> Matrix:
        """The argument of ``inverse_transform``."""
        check_is_fitted(self)
        latent = as_finite("X", Z, 2)
        if latent.shape[1] != self._n_features_out:
            raise ValueError(
                f"X must have the {self._n_features_out} columns that transform returns; got "
                f"{latent.shape[1]}."
            )
        size = len(latent) * self.n_features_in_
        require_memory(size, f"The result for {len(latent):,} rows", "Pass fewer at a time.")
        return latent

    def _sampler(self, n_samples: int, random_state: Seed) -> np.random.Generator:
        """Check the arguments of ``sample``. Without a seed of its own, it takes the model's."""
        check_is_fitted(self)
        size = 2 * check_count("n_samples", n_samples) * self.n_features_in_
        require_memory(size, f"A sample of {n_samples:,} rows", "Draw fewer at a time.")
        return generator_for(self, random_state)

    def _record(self, run: Climb, table: Table, *, bound: bool = False) -> None:
        """Keep the history and the evidence of a run whose objective is in the user's units."""
        keep_history(self, run)
        self.log_evidence_, self.evidence_kind_ = run.value, "lower bound" if bound else "BIC"
        if not bound:
            self.log_evidence_ -= self._n_free() * math.log(table.useful_weight) / 2

    def _logs(self, table: Table) -> Vector:
        density = self._density()
        return self._by_blocks(table, lambda values: (density(values),), ())[0]

    def _total(self, X: ArrayLike, sample_weight: ArrayLike | None) -> tuple[float, Table]:
        table, density = self._table(X, sample_weight), self._density()

        def part(values: Matrix, weights: Vector) -> float:
            return weighted_sum(density(values), weights)

        with workers(self.n_jobs) as pool:
            return table.scan(pool, part, add), table

    def score_samples(self, X: ArrayLike) -> Vector:
        """Return the log density of each row's observed cells."""
        return self._logs(self._table(X))

    def log_likelihood(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Return the total over the rows of their log density."""
        return self._total(X, sample_weight)[0]

    def score(self, X: ArrayLike, y: None = None, sample_weight: ArrayLike | None = None) -> float:
        """Return the mean over the rows of their log density."""
        total, table = self._total(X, sample_weight)
        return total / table.source.total_weight

    def aic(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Return -2 log likelihood + 2 p, for p free parameters."""
        return -2 * self._total(X, sample_weight)[0] + 2 * self._n_free()

    def bic(self, X: ArrayLike, *, sample_weight: ArrayLike | None = None) -> float:
        """Return -2 log likelihood + p log n, where n counts the rows that have a value."""
        total, table = self._total(X, sample_weight)
        return -2 * total + self._n_free() * math.log(table.useful_weight or 1)
