"""What a Dirichlet process mixture answers once it has its partitions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.columns import one_column
from bayescore._core.memory import require_memory
from bayescore._core.scoring import weighted_sum
from bayescore._core.validation import (
    Seed,
    as_floats,
    check_count,
    generator_for,
    require_weight,
)
from bayescore._core.workers import blocks, workers
from bayescore._native import partitions_predictive
from bayescore.distributions import Predictive
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.inference._table import Table, check_table
from bayescore.mixture._bulk import require_near


class ProcessQueries(DensityMixin, BaseEstimator):
    """Clusters are rows of doubles, over the ``_used`` columns less ``_origin``, in ``_units``."""

    random_state: Seed
    n_jobs: int | None
    n_components_: int
    weights_: Vector
    _used: Indices
    _origin: Vector  # for every column
    _units: Vector
    _prior: tuple[Matrix, float, float]  # the scale's factor, the mean's weight, and the dof
    _central: Matrix  # the clusters of the point partition
    _clusters: Matrix  # those of all the kept partitions, and last a new one
    _weights: Vector

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _scaled(self, values: ArrayLike) -> Matrix:
        x, origin = as_floats("X", values).take(self._used, axis=1), self._origin[self._used]
        require_near("X", x, origin, self._units)
        return (x - origin) / self._units

    def _widened(self, x: Matrix) -> Matrix:
        """In the user's units, with zeros for the columns that are not used."""
        wide = np.zeros((*x.shape[:-1], len(self._origin)))
        wide[..., self._used] = x * self._units
        return wide

    def _students(self, central: bool) -> partitions_predictive.Students:
        if central:
            return partitions_predictive.Students(
                self._central, np.log(self.weights_), *self._prior
            )
        return partitions_predictive.Students(self._clusters, np.log(self._weights), *self._prior)

    def _table(self, X: ArrayLike, sample_weight: MaybeArray = None) -> Table:
        check_is_fitted(self)
        return check_table(self, X, 1, sample_weight, reset=False)

    def _each(self, table: Table, answer: Callable[[Matrix], Any]) -> np.ndarray:
        pieces = blocks(table.n_rows, max(2**26 // self._clusters.size, 16))
        with workers(self.n_jobs) as pool:
            parts = pool.map(lambda rows: answer(self._scaled(table.values[rows])), pieces)
            return np.concatenate(list(parts))

    def _shares(self, x: Matrix) -> Matrix:
        self._students(True).weigh(x, shares := np.empty((len(x), self.n_components_)))
        return shares

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return each row's chance of joining each cluster of the point partition, if any."""
        size = (table := self._table(X)).n_rows * 2 * self.n_components_
        require_memory(size, f"An answer for {table.n_rows:,} rows", "Ask for fewer at a time.")
        return self._each(table, self._shares)

    def predict(self, X: ArrayLike) -> Indices:
        """Return each row's most probable cluster of the point partition."""
        return self._each(self._table(X), lambda x: self._shares(x).argmax(axis=1))

    def _logs(self, x: Matrix) -> Vector:
        return self._students(False).weigh(x) - ~np.isnan(x) @ np.log(self._units)

    def score_samples(self, X: ArrayLike) -> Vector:
        """Return the log posterior predictive density of each row's seen cells."""
        return self._each(self._table(X), self._logs)

    def log_likelihood(self, X: ArrayLike, *, sample_weight: MaybeArray = None) -> float:
        """Return the total of :meth:`score_samples`."""
        table = self._table(X, sample_weight)
        return weighted_sum(self._each(table, self._logs), table.weights(slice(None)))

    def score(self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None) -> float:
        """Return the mean of :meth:`score_samples`."""
        table = self._table(X, sample_weight)
        require_weight(table.total_weight)
        return (
            weighted_sum(self._each(table, self._logs), table.weights(slice(None)))
            / table.total_weight
        )

    def impute(self, X: ArrayLike, *, return_std: bool = False) -> Matrix | tuple[Matrix, Matrix]:
        """Return a copy of X with its predictive mean in each gap, and perhaps each cell's sd."""

        def moments(x: Matrix) -> Matrix:
            variances = np.zeros_like(x)
            self._students(False).expect(x, variances if return_std else None)
            return self._widened(np.stack([x, np.sqrt(variances)], axis=1))

        found = self._each(table := self._table(X), moments)
        filled = np.where(np.isnan(table.values), found[:, 0] + self._origin, table.values)
        return (filled, found[:, 1].copy()) if return_std else filled

    def predict_distribution(self, X: ArrayLike, *, column: int | str | None = None) -> Predictive:
        """Return the distribution of one ``column`` in each row, given the row's other cells."""
        table = self._table(X)
        index = one_column(column, table.n_columns, table.names)
        if index not in self._used:
            raise ValueError(
                f"{table.label(index)} was always {self._origin[index]:g} in fit, so it has no "
                "distribution. Choose another column, or give covariances_prior."
            )
        size = 12 * table.n_rows * len(self._clusters)
        require_memory(size, f"{table.n_rows:,} distributions", "Ask for fewer at a time.")
        own = int(self._used.searchsorted(index))

        def laws(x: Matrix) -> Matrix:
            x[:, own] = np.nan
            return self._students(False).conditionals(x, own).swapaxes(0, 1)

        shares, dof, centres, scales = self._each(table, laws).swapaxes(0, 1)
        centres, scales = (
            self._origin[index] + centres * self._units[own],
            scales * self._units[own],
        )
        return MixturePredictive(shares.copy(), stats.t, dof, centres, scales)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Matrix, Indices]:
        """Draw rows from the posterior predictive, and return them and their likeliest clusters."""
        check_is_fitted(self)
        generator = generator_for(self, random_state)
        size = check_count("n_samples", n_samples) * (3 * self.n_features_in_ + self.n_components_)
        require_memory(size, f"{n_samples:,} rows", "Simulate fewer at a time.")
        x, students = np.full((n_samples, len(self._used)), np.nan), self._students(False)
        for rows in blocks(n_samples, max(2**22 // self._clusters.size, 1)):
            students.draw(x[rows], generator)
        return self._origin + self._widened(x), self._shares(x).argmax(axis=1)
