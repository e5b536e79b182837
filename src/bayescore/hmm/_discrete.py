"""HMMs for symbols and counts."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, MaybeArray
from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats, check_count
from bayescore.distributions._discrete import Bernoulli, Categorical, Multinomial
from bayescore.distributions._family import Block, Family, Setting, share
from bayescore.distributions._poisson import Poisson
from bayescore.hmm._base import BaseHMM
from bayescore.hmm._data import Data
from bayescore.inference._starts import filled, standardised

_CODE_LENGTH = 32


@dataclass(eq=False, repr=False, kw_only=True)
class _WithProbabilities(BaseHMM):
    emissionprob_init: MaybeArray = None
    emissionprob_prior: MaybeArray = None

    _EMISSIONS = ("emissionprob",)
    _DOUBT = 0.3

    @classmethod
    def from_parameters(
        cls, *, startprob: ArrayLike, transmat: ArrayLike, emissionprob: ArrayLike, **options: Any
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        return cls._ready(
            options, startprob=startprob, transmat=transmat, emissionprob=emissionprob
        )

    def _summary(self, data: Data) -> dict[str, Any]:
        return {}

    def _views(self, sample: Block, generator: np.random.Generator) -> list[Matrix]:
        return [filled(self._points(sample.floats(), generator))]

    def _points(self, values: Matrix, generator: np.random.Generator) -> Matrix:
        return values


@dataclass(eq=False, repr=False, kw_only=True)
class CategoricalHMM(_WithProbabilities):
    """An HMM for one column of symbols 0, 1, ..., where P(symbol s | k) = emissionprob_[k, s].

    Parameters
    ----------
    n_symbols : int, optional
        The default is what the starting values have, or else the largest symbol plus one.
    emissionprob_init : array of shape (n_components, n_symbols), optional
    emissionprob_prior : float or array, optional
        Dirichlet concentrations.
    """

    n_symbols: int | None = None

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        family = Categorical(self.n_components, parameters["emissionprob"], setting)
        if self.n_symbols not in (None, family.n_symbols):
            raise ValueError(
                f"emissionprob has {family.n_symbols} columns, but n_symbols={self.n_symbols}."
            )
        return family

    def _check_values(self, data: Data, family: Any) -> None:
        if data.n_columns != 1:
            raise ValueError(
                f"CategoricalHMM takes one column of symbols; got {data.n_columns} columns. "
                "MultinomialHMM takes counts or one-hot rows."
            )
        if family is None:
            data.require_counts("symbols 0, 1, 2, ...")
        else:
            data.require_counts(f"symbols from 0 to {family.n_symbols - 1}", family.n_symbols - 1)

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        n_symbols = int(data.largest_count) + 1
        if self.n_symbols is not None:
            n_symbols = check_count("n_symbols", self.n_symbols)
        elif "emissionprob" in given:
            n_symbols = np.atleast_1d(as_floats("emissionprob", given["emissionprob"])).shape[-1]
        size = 16 * self.n_components * n_symbols
        require_memory(size, f"A table of {n_symbols:,} symbols", "Number them 0, 1, 2, ...")
        return {"emissionprob": np.ones((self.n_components, n_symbols)) / max(n_symbols, 1)}

    def _points(self, values: Matrix, generator: np.random.Generator) -> Matrix:
        """One-hot rows, or for many symbols random codes that keep their distances."""
        kinds, which = np.unique(values[:, 0], return_inverse=True)
        many = len(kinds) > _CODE_LENGTH
        codes = generator.normal(size=(len(kinds), _CODE_LENGTH)) if many else np.eye(len(kinds))
        codes[np.isnan(kinds)] = np.nan
        return codes[which]


@dataclass(eq=False, repr=False, kw_only=True)
class MultinomialHMM(_WithProbabilities):
    """An HMM for rows of counts, which in state k share out their total as emissionprob_[k].

    Parameters
    ----------
    n_trials : int, optional
        The total of every row. Without it totals may differ, but a row must be whole or wholly
        missing, and counts cannot be simulated or predicted.
    emissionprob_init : array of shape (n_components, n_columns), optional
    emissionprob_prior : float or array, optional
        Dirichlet concentrations.
    """

    n_trials: int | None = None

    _DOUBT = 0.1

    def _trials(self) -> int | None:
        return None if self.n_trials is None else check_count("n_trials", self.n_trials)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        return Multinomial(self.n_components, parameters["emissionprob"], self._trials(), setting)

    def _check_values(self, data: Data, family: Any) -> None:
        data.require_counts()
        if data.n_columns == 1:
            raise ValueError(
                "MultinomialHMM takes a column of counts for each outcome; got one column. "
                "CategoricalHMM takes a column of symbols."
            )
        data.require_totals(self._trials())

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        return {"emissionprob": np.full((self.n_components, data.n_columns), 1 / data.n_columns)}

    def _points(self, values: Matrix, generator: np.random.Generator) -> Matrix:
        return np.sqrt(share(values, np.nansum(values, axis=1, keepdims=True)))


@dataclass(eq=False, repr=False, kw_only=True)
class BernoulliHMM(_WithProbabilities):
    """An HMM for independent columns of 0 and 1, where P(1 in column d | k) = emissionprob_[k, d].

    Parameters
    ----------
    emissionprob_init : array of shape (n_components, n_columns), optional
    emissionprob_prior : float or array, optional
        The beta prior's concentrations, for a 0 and then a 1 along the last axis.
    """

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        return Bernoulli(self.n_components, parameters["emissionprob"], setting)

    def _check_values(self, data: Data, family: Any) -> None:
        data.require_counts("0 or 1", 1)

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        return {"emissionprob": np.full((self.n_components, data.n_columns), 0.5)}


@dataclass(eq=False, repr=False, kw_only=True)
class PoissonHMM(BaseHMM):
    """An HMM for independent columns of counts, whose rates in state k are lambdas_[k].

    Parameters
    ----------
    lambdas_init : array of shape (n_components, n_columns), optional
    lambdas_prior, lambdas_weight : float or array, optional
        The shape and rate of a gamma prior. By default its shape is 2, and its mean the column's.
    """

    lambdas_init: MaybeArray = None
    lambdas_prior: MaybeArray = None
    lambdas_weight: MaybeArray = None

    _EMISSIONS = ("lambdas",)

    @classmethod
    def from_parameters(
        cls, *, startprob: ArrayLike, transmat: ArrayLike, lambdas: ArrayLike, **options: Any
    ) -> Self:
        """A model ready for use. With ``warm_start=True``, ``fit`` goes on from these values."""
        return cls._ready(options, startprob=startprob, transmat=transmat, lambdas=lambdas)

    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family:
        return Poisson(self.n_components, parameters["lambdas"], setting)

    def _check_values(self, data: Data, family: Any) -> None:
        data.require_counts()

    def _pooled(self, data: Data, setting: Setting, given: Mapping[str, Any]) -> dict[str, Matrix]:
        return {"lambdas": np.tile(setting.data.mean, (self.n_components, 1))}

    def _views(self, sample: Block, generator: np.random.Generator) -> list[Matrix]:
        return [standardised(np.sqrt(sample.floats()))]  # the root evens out the variance
