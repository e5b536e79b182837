"""What a mixture answers once it has parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.base import DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.columns import one_column
from bayescore._core.estimator import Estimator, as_fitted, require_fitted_options
from bayescore._core.memory import require_memory
from bayescore._core.validation import (
    Seed,
    check_count,
    generator_for,
    require_weight,
)
from bayescore._core.workers import blocks, workers
from bayescore.distributions import Predictive
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Block, Family, Setting, shaped
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.inference._options import fixed_names
from bayescore.inference._responsibilities import Assigned, Mixture, require_possible
from bayescore.inference._sparse_table import check_sparse_table
from bayescore.inference._table import Table, check_table

_CELLS = 2**18  # columns × components, in the rows whose gaps are predicted at a time


class Queries(DensityMixin, Estimator, ABC):
    """The fitted attributes are the model: they are read at every call."""

    _READ_AFTER_FIT = ("n_components", "covariance_type", "fixed")
    #: The components' parameters. The first is the one that tells them apart.
    _PARAMETERS: ClassVar[tuple[str, ...]]
    #: Whether the family takes sparse blocks.
    _SPARSE: ClassVar[bool] = False
    n_components: int
    n_jobs: int | None
    fixed: Any
    random_state: Seed

    @abstractmethod
    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family: ...

    def _check_values(self, table: Table, family: Any) -> None:
        """Refuse values that no component can produce. ``family`` is None before a fit."""

    def _names(self) -> tuple[str, ...]:
        return "weights", *self._PARAMETERS

    def _fixed(self) -> list[str]:
        return fixed_names(self.fixed, self._names())

    def _model(self, parameters: Mapping[str, Any], setting: Setting) -> Mixture:
        shape = (check_count("n_components", self.n_components),)
        weights = Probabilities("weights", shaped("weights", parameters["weights"], shape), setting)
        return Mixture(weights, self._family(parameters, setting))

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, f"{name}_") for name in self._names())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.input_tags.sparse = True, self._SPARSE
        return tags

    def _parameters(self) -> dict[str, Matrix]:
        check_is_fitted(self)
        require_fitted_options(self, "n_components", "covariance_type")
        return {name: getattr(self, f"{name}_") for name in self._names()}

    def _predictor(self) -> Mixture:
        return self._model(self._parameters(), Setting())

    def _read(
        self, X: ArrayLike, sample_weight: MaybeArray, *, reset: bool, load: bool = False
    ) -> Table:
        if self._SPARSE and issparse(X):
            return check_sparse_table(self, X, self.n_components, sample_weight, reset=reset)
        return check_table(self, X, self.n_components, sample_weight, reset=reset, load=load)

    def _checked(self, model: Mixture, X: ArrayLike, sample_weight: MaybeArray = None) -> Table:
        table = self._read(X, sample_weight, reset=False)
        self._check_values(table, model.family)
        return table

    def _by_row(
        self, X: ArrayLike, answer: Callable[[Assigned], np.ndarray], kind: Any, possible: bool
    ) -> np.ndarray:
        model = self._predictor()
        table = self._checked(model, X)
        size = table.n_rows * np.dtype(kind).itemsize / 8
        require_memory(size, f"An answer for {table.n_rows:,} rows", "Ask for fewer at a time.")
        out = np.empty(table.n_rows, kind)

        def fill(rows: slice) -> None:
            assigned = model.assign(table.block(rows))
            if possible:
                require_possible(assigned.log_densities, table, rows)
            out[rows] = answer(assigned)

        with workers(self.n_jobs) as pool:
            pool.each(fill, table.pieces)
        return out

    def predict(self, X: ArrayLike) -> Indices:
        """Return each row's most probable component."""
        return self._by_row(X, lambda each: each.shares.argmax(axis=1), np.intp, True)

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return P(component | the row's seen cells), of shape (n_rows, n_components)."""
        return self._by_row(X, lambda each: each.shares, (float, (self.n_components,)), True)

    def score_samples(self, X: ArrayLike) -> Vector:
        """Return the log density of each row's seen cells."""
        return self._by_row(X, lambda each: each.log_densities, float, False)

    def _total(self, X: ArrayLike, sample_weight: MaybeArray) -> tuple[float, Table]:
        model = self._predictor()
        table = self._checked(model, X, sample_weight)
        with workers(self.n_jobs) as pool:
            return model.log_likelihood(table, pool), table

    def log_likelihood(self, X: ArrayLike, *, sample_weight: MaybeArray = None) -> float:
        """Return the total of :meth:`score_samples`."""
        return self._total(X, sample_weight)[0]

    def score(self, X: ArrayLike, y: None = None, sample_weight: MaybeArray = None) -> float:
        """Return the mean of :meth:`score_samples`."""
        total, table = self._total(X, sample_weight)
        require_weight(table.total_weight)
        return total / table.total_weight

    def _zeros(self) -> dict[str, Matrix]:
        """Values whose zeros are structural, and not merely learned."""
        now = self._parameters()
        kept = getattr(self, "_structure", {})
        return {name: kept[name] for name in kept if kept[name].shape == np.shape(now[name])}

    def _n_free(self) -> int:
        setting = Setting(fixed=as_fitted(self)._fixed(), structure=self._zeros())
        return self._model(self._parameters(), setting).n_free()

    def aic(self, X: ArrayLike, *, sample_weight: MaybeArray = None) -> float:
        """Return -2 log likelihood + 2 p. Fixed parameters and structural zeros are not in p."""
        return -2 * self._total(X, sample_weight)[0] + 2 * self._n_free()

    def bic(self, X: ArrayLike, *, sample_weight: MaybeArray = None) -> float:
        """Return -2 log likelihood + p log n, where n counts the rows that have a value."""
        total, table = self._total(X, sample_weight)
        return -2 * total + self._n_free() * math.log(table.informative().total_weight)

    def sample(self, n_samples: int = 1, *, random_state: Seed = None) -> tuple[Matrix, Indices]:
        """Simulate independent rows, and return them and their components."""
        model, generator = self._predictor(), generator_for(self, random_state)
        size = check_count("n_samples", n_samples) * (3 + 3 * model.family.n_columns)
        require_memory(size, f"{n_samples:,} rows", "Simulate fewer at a time.")
        components = generator.choice(self.n_components, n_samples, p=model.weights.values)
        return model.family.sample(components, np.empty((n_samples, 0)), generator), components

    def _pieces(self, table: Table) -> list[slice]:
        return blocks(table.n_rows, _CELLS // (table.n_columns * self.n_components) + 1)

    @staticmethod
    def _gaps(model: Mixture, block: Block, table: Table, rows: slice) -> MixturePredictive:
        assigned = model.assign(block)
        require_possible(assigned.log_densities, table, rows)
        return model.family.missing(block, assigned.shares[block.gaps()[0]])

    def _guesses(self, cells: MixturePredictive) -> tuple[Vector, Vector]:
        return cells.mean(), cells.std()

    def impute(self, X: ArrayLike, *, return_std: bool = False) -> Matrix | tuple[Matrix, Matrix]:
        """Return a copy of X with each gap filled by its mean, given the rest of its row.

        With ``return_std``, return each cell's standard deviation too, which is 0 where it is seen.
        """
        model = self._predictor()
        table = self._checked(model, X)
        size = table.n_rows * table.n_columns * (2 if return_std else 1)
        require_memory(size, f"A dense copy of {table.n_rows:,} rows", "Impute fewer at a time.")
        filled = np.empty((table.n_rows, table.n_columns))
        stds = np.zeros(filled.shape if return_std else 0)

        def fill(rows: slice) -> None:
            filled[rows] = table.dense(rows)
            block = Block(filled[rows])
            if len((cells := block.gaps())[0]):
                filled[rows][cells], spreads = self._guesses(self._gaps(model, block, table, rows))
                if return_std:
                    stds[rows][cells] = spreads

        with workers(self.n_jobs) as pool:
            pool.each(fill, self._pieces(table))
        return (filled, stds) if return_std else filled

    def predict_distribution(self, X: ArrayLike, *, column: int | str | None = None) -> Predictive:
        """Return the distribution of one ``column`` in each row, given the row's other cells."""
        model = self._predictor()
        table = self._checked(model, X)
        index = one_column(column, table.n_columns, table.names)
        size = 8 * table.n_rows * self.n_components
        require_memory(size, f"{table.n_rows:,} distributions", "Ask for fewer at a time.")

        def part(rows: slice) -> MixturePredictive:
            block = Block(table.dense(rows))
            block.values[:, index] = np.nan
            own = np.flatnonzero(block.gaps()[1] == index)
            return self._gaps(model, block, table, rows)._taken(own)

        with workers(self.n_jobs) as pool:
            return MixturePredictive._joined(list(pool.map(part, self._pieces(table))))
