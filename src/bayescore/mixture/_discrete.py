"""Mixtures for bits, symbols and counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse

from bayescore._core.arrays import Matrix, MaybeArray, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats, check_count
from bayescore.distributions._categories import Categories
from bayescore.distributions._discrete import Bernoulli, Multinomial
from bayescore.distributions._family import Family, Setting, shaped
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.distributions._poisson import Poisson
from bayescore.inference._starts import filled, projected
from bayescore.inference._table import Table
from bayescore.mixture._base import BaseMixture, Parameters

_COMMON_SYMBOLS = 16  # of each column, which are all that a start tells apart
_NARROW = 32  # columns, beyond the number of clusters, that k-means takes as they are


def _is_wide(values: Any, n_clusters: int) -> bool:
    return bool(values.shape[1] > _NARROW + n_clusters)


def _points(values: Any, n_clusters: int, attempt: int) -> tuple[Matrix, np.ndarray]:
    """What a start clusters: the values with their gaps filled, or their projection if wide.

    Over many columns, distances between rows are mostly noise, and k-means picks out single rows.
    """
    wide = _is_wide(values, n_clusters)
    if not (wide and issparse(values)):
        values = values.toarray() if issparse(values) else values
        values, seen = filled(values), ~np.isnan(values)
        if not wide:
            return values, seen
    values = projected(values.tocsr() if issparse(values) else values, n_clusters + 1, attempt)
    return values, np.ones(values.shape, bool)


def _require_values(table: Table, given: Mapping[str, Any]) -> None:
    """Refuse a column that was never seen, as its probabilities would be made up."""
    if table.has_gaps and "probabilities" not in given:
        table.columns()


@dataclass(eq=False, repr=False, kw_only=True)
class _WithProbabilities(BaseMixture):
    probabilities_init: MaybeArray = None
    probabilities_prior: MaybeArray = None

    _PARAMETERS = ("probabilities",)
    _DOUBT = 0.2

    @classmethod
    def from_parameters(
        cls, *, weights: ArrayLike, probabilities: ArrayLike, **options: Any
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        return cls._ready(options, weights=weights, probabilities=probabilities)

    def _summary(self, table: Table) -> dict[str, Any]:
        return {}


@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliMixture(_WithProbabilities):
    """Independent columns of 0 and 1, where P(1 in column d | k) = probabilities_[k, d].

    Parameters
    ----------
    probabilities_init : array of shape (n_components, n_columns), optional
    probabilities_prior : float or array, optional
        The beta prior's concentrations, for a 0 and then a 1 along the last axis.
    """

    _SPARSE = True

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        return Bernoulli(self.n_components, parameters["probabilities"], setting, "probabilities")

    def _check_values(self, table: Table, family: Any) -> None:
        table.require_counts("0 or 1", 1)

    def _pooled(self, table: Table, setting: Setting, given: Mapping[str, Any]) -> Parameters:
        _require_values(table, given)
        return {"probabilities": np.full((self.n_components, table.n_columns), 0.5)}

    def _view(self, values: Matrix, attempt: int) -> tuple[Matrix, np.ndarray]:
        return _points(values, self.n_components, attempt)


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalMixture(_WithProbabilities):
    """Latent classes: columns of symbols 0, 1, ..., with P(x[d] = s | k) = probabilities_[k, d, s].

    ``impute`` gives the most probable symbol, and as its deviation the root of the chance that it
    is wrong.

    Parameters
    ----------
    n_symbols : int, or one for each column, optional
        The default is what the starting values have, or else each column's largest plus one.
    probabilities_init : array of shape (n_components, n_columns, most symbols), optional
        A column of fewer symbols is padded with zeros.
    probabilities_prior : float or array, optional
        Dirichlet concentrations.
    """

    n_symbols: MaybeArray = None

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        values = as_floats("probabilities", parameters["probabilities"], 3)
        values = shaped("probabilities", values, (self.n_components, *values.shape[1:]))
        return Categories(values, setting, "probabilities")

    def _check_values(self, table: Table, family: Any) -> None:
        if family is None:
            table.require_counts("symbols 0, 1, 2, ...")
        else:
            most = family.n_symbols - 1
            table.require_counts(f"symbols from 0 to {most} (n_symbols allows more)", most)

    def _pooled(self, table: Table, setting: Setting, given: Mapping[str, Any]) -> Parameters:
        _require_values(table, given)
        sizes = table.column_maxima() + 1
        if self.n_symbols is not None:
            if np.shape(self.n_symbols) not in [(), sizes.shape]:
                raise ValueError(
                    f"n_symbols must be a number, or one for each of {len(sizes)} columns; got "
                    f"{self.n_symbols!r}."
                )
            wanted = np.broadcast_to(self.n_symbols, sizes.shape).tolist()
            for j, size in enumerate(wanted):
                sizes[j] = check_count(f"n_symbols, for column {j},", size, int(sizes[j]))
        elif "probabilities" in given:
            sizes[:] = as_floats("probabilities", given["probabilities"], 3).shape[-1]
        size = 16 * self.n_components * len(sizes) * sizes.max()
        require_memory(size, f"A table of {sizes.max():,.0f} symbols", "Number them 0, 1, 2, ...")
        even = (np.arange(sizes.max()) < sizes[:, None]) / sizes[:, None]
        return {"probabilities": np.tile(even, (self.n_components, 1, 1))}

    def _view(self, values: Matrix, attempt: int) -> tuple[Matrix, np.ndarray]:
        codes = []
        for column in values.T:
            symbols, counts = np.unique(column, return_counts=True)
            common = symbols[np.argsort(-counts, kind="stable")[:_COMMON_SYMBOLS]]
            codes.append(np.where(np.isnan(column[:, None]), np.nan, column[:, None] == common))
        return _points(np.hstack(codes), self.n_components, attempt)

    def _guesses(self, cells: MixturePredictive) -> tuple[Vector, Vector]:
        chances = cells._weights
        return chances.argmax(axis=1).astype(float), np.sqrt(np.maximum(1 - chances.max(axis=1), 0))


@dataclass(eq=False, repr=False, kw_only=True)
class MultinomialMixture(_WithProbabilities):
    """Rows of counts, which in component k share out their total as probabilities_[k].

    Parameters
    ----------
    n_trials : int, optional
        The total of every row. Without it totals may differ, but a row must be whole or wholly
        missing, and counts cannot be simulated or imputed.
    probabilities_init : array of shape (n_components, n_columns), optional
    probabilities_prior : float or array, optional
        Dirichlet concentrations.
    """

    n_trials: int | None = None

    _SPARSE = True

    def _trials(self) -> int | None:
        return None if self.n_trials is None else check_count("n_trials", self.n_trials)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        chances = parameters["probabilities"]
        return Multinomial(self.n_components, chances, self._trials(), setting, "probabilities")

    def _check_values(self, table: Table, family: Any) -> None:
        table.require_counts()
        table.require_totals(self._trials())

    def _pooled(self, table: Table, setting: Setting, given: Mapping[str, Any]) -> Parameters:
        return {"probabilities": np.full((self.n_components, table.n_columns), 1 / table.n_columns)}

    def _view(self, values: Matrix, attempt: int) -> tuple[Matrix, np.ndarray]:
        totals = self._trials() or np.fmax(values.sum(axis=1), 1)[:, None]
        if not _is_wide(values, self.n_components):
            return _points((values * (1 / totals)) ** 0.5, self.n_components, attempt)
        # Correspondence analysis: every cell has about the same noise, but rare columns have less.
        sums = values.sum(axis=0) if issparse(values) else np.nansum(values, axis=0)
        even = values * totals**-0.5 * np.fmax(sums + sums.mean(), 1) ** -0.5
        points, seen = _points(even, self.n_components, attempt)
        return points * totals**-0.5, seen


@dataclass(eq=False, repr=False, kw_only=True)
class PoissonMixture(BaseMixture):
    """Independent columns of counts, whose rates in component k are rates_[k].

    Parameters
    ----------
    rates_init : array of shape (n_components, n_columns), optional
    rates_prior, rates_weight : float or array, optional
        The shape and rate of a gamma prior. By default its shape is 2, and its mean the column's.
    """

    rates_init: MaybeArray = None
    rates_prior: MaybeArray = None
    rates_weight: MaybeArray = None

    _PARAMETERS = ("rates",)
    _SPARSE = True

    @classmethod
    def from_parameters(cls, *, weights: ArrayLike, rates: ArrayLike, **options: Any) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        return cls._ready(options, weights=weights, rates=rates)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        return Poisson(self.n_components, parameters["rates"], setting, "rates")

    def _check_values(self, table: Table, family: Any) -> None:
        table.require_counts()

    def _pooled(self, table: Table, setting: Setting, given: Mapping[str, Any]) -> Parameters:
        return {"rates": np.tile(setting.data.mean, (self.n_components, 1))}

    def _view(self, values: Matrix, attempt: int) -> tuple[Matrix, np.ndarray]:
        return _points(values**0.5, self.n_components, attempt)  # the root evens out the variance
