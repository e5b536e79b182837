"""What an HMM answers once it has parameters."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted, validate_data

from bayescore._core.arrays import Indices, Matrix, MaybeArray, Vector
from bayescore._core.columns import one_column
from bayescore._core.estimator import Estimator, as_fitted, require_fitted_options
from bayescore._core.inputs import column_names, record_columns
from bayescore._core.memory import require_memory
from bayescore._core.stored import Stored
from bayescore._core.validation import Seed, as_floats, check_count, generator_for
from bayescore._core.workers import workers
from bayescore.distributions import Predictive
from bayescore.distributions._dirichlet import Probabilities
from bayescore.distributions._family import Family, Setting, shaped
from bayescore.hmm._data import Data, check_covariates, check_known_states
from bayescore.hmm._model import Model
from bayescore.hmm._online import Forecast, OnlineFilter
from bayescore.hmm._simulation import simulate
from bayescore.inference._options import fixed_names
from bayescore.inference._passes import BestPath, Passes
from bayescore.inference._sequences import ImpossibleSequenceError, Sequences, sequence_ends
from bayescore.inference._views import as_matrix

# Each estimator's last model, with what it was made from. Checking costs as much as 20,000 steps.
_CHECKED: WeakKeyDictionary[Any, tuple[Any, Model]] = WeakKeyDictionary()


class Queries(Estimator, ABC):
    """The fitted attributes are the model: they are read at every call."""

    #: The emissions' parameters. The first is the one that tells the states apart.
    _EMISSIONS: ClassVar[tuple[str, ...]]
    _SHAPING = "n_components", "covariance_type", "n_mix", "n_lags", "n_symbols"
    _READ_AFTER_FIT = *_SHAPING, "fixed"
    n_components: int
    n_jobs: int | None
    fixed: Any
    random_state: Seed

    @abstractmethod
    def _family(self, parameters: Mapping[str, Any], setting: Setting) -> Family: ...

    def _check_values(self, data: Data, family: Any) -> None:
        """Refuse values that the emissions cannot produce. ``family`` is None before a fit."""

    def _n_lags(self) -> int:
        return 0

    def _names(self) -> tuple[str, ...]:
        return "startprob", "transmat", *self._EMISSIONS

    def _fixed(self) -> list[str]:
        return fixed_names(self.fixed, self._names())

    def _model(self, parameters: Mapping[str, Any], setting: Setting) -> Model:
        n = check_count("n_components", self.n_components)
        return Model(
            Probabilities("startprob", shaped("startprob", parameters["startprob"], (n,)), setting),
            Probabilities("transmat", shaped("transmat", parameters["transmat"], (n, n)), setting),
            self._family(parameters, setting),
        )

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, f"{name}_") for name in self._names())

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.one_d_array = True
        return tags

    def _fitted_model(self) -> Model:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        require_fitted_options(self, *self._SHAPING)
        arrays = {name: as_floats(f"{name}_", getattr(self, f"{name}_")) for name in self._names()}
        options = [
            value for value in vars(self).values() if isinstance(value, int | str | np.integer)
        ]
        key = options, [(array.shape, array.tobytes()) for array in arrays.values()]
        if (kept := _CHECKED.get(self)) is None or kept[0] != key:
            copies = {name: array.copy() for name, array in arrays.items()}
            kept = _CHECKED[self] = key, self._model(copies, Setting())
        return kept[1]

    def _data(
        self,
        X: ArrayLike,
        y: MaybeArray,
        lengths: MaybeArray,
        covariates: MaybeArray,
        checked: bool = True,
    ) -> Data:
        values, n_states = as_matrix(X, "X"), check_count("n_components", self.n_components)
        inputs = check_covariates(
            covariates, len(values), getattr(self, "covariate_names_in_", None)
        )
        width = values.shape[1] * (1 + self._n_lags()) + inputs.shape[1]
        return Data(
            values,
            inputs,
            Sequences(sequence_ends(lengths, len(values)), n_states, width),
            check_known_states(y, len(values), n_states),
            self._n_lags(),
            column_names(values if isinstance(values, Stored) else X),
            checked,
        )

    def _name_columns(self, X: ArrayLike, data: Data, *, reset: bool) -> None:
        """Record the names of the columns, or check them."""
        if isinstance(data.values, Stored):
            record_columns(self, data.values, reset=reset)
        else:
            validate_data(self, X, reset=reset, skip_check_array=True, ensure_2d=False)

    def _match_covariates(self, family: Family, found: int, name: str = "covariates") -> None:
        needed = family.n_covariates - self._n_lags() * family.n_columns
        if needed < 0:
            raise ValueError(f"coef has too few columns for n_lags={self._n_lags()}.")
        if found != needed:
            wanted = f"needs {name}= with {needed} column(s)" if needed else f"takes no {name}"
            raise ValueError(f"This {type(self).__name__} {wanted}; got {found}.")

    def _covariates(self, model: Model, covariates: MaybeArray, n_rows: int, name: str) -> Matrix:
        names = getattr(self, "covariate_names_in_", None)
        table = check_covariates(covariates, n_rows, names, name)
        self._match_covariates(model.family, table.shape[1], name)
        return np.asarray(table)

    def _match(self, data: Data, family: Family) -> None:
        self._check_values(data, family)
        if data.n_columns != family.n_columns:
            raise ValueError(
                f"X has {data.n_columns} features, but {type(self).__name__} is expecting "
                f"{family.n_columns} features as input, with one row a step."
            )
        self._match_covariates(family, data.covariates.shape[1])

    def _checked(
        self,
        model: Model,
        X: ArrayLike,
        y: MaybeArray,
        lengths: MaybeArray,
        covariates: MaybeArray,
        checked: bool = True,
    ) -> Data:
        data = self._data(X, y, lengths, covariates, checked)
        if hasattr(self, "feature_names_in_"):
            self._name_columns(X, data, reset=False)
        self._match(data, model.family)
        return data

    @contextmanager
    def _passes(
        self,
        X: ArrayLike,
        y: MaybeArray,
        lengths: MaybeArray,
        covariates: MaybeArray,
        *,
        smooths: bool = False,
    ) -> Iterator[Passes]:
        model = self._fitted_model()
        # Where an infinity makes the data impossible, they need not be read twice.
        data = self._checked(model, X, y, lengths, covariates, not model.family.defers)
        try:
            with workers(self.n_jobs, blas=smooths or not model.family.defers) as pool:
                yield model.passes(data, pool)
        except ImpossibleSequenceError:
            data.check()
            raise

    def log_likelihood(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> float:
        """Return the log probability of X and of any known states; -inf if they are impossible."""
        model = self._fitted_model()
        return self._log_likelihood(model, self._checked(model, X, y, lengths, covariates))

    def _log_likelihood(self, model: Model, data: Data) -> float:
        try:
            with workers(self.n_jobs) as pool:
                return model.log_likelihood(data, pool)
        except ImpossibleSequenceError:
            return -math.inf

    def score(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> float:
        """Return the total log likelihood."""
        return self.log_likelihood(X, y, lengths=lengths, covariates=covariates)

    def decode(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> BestPath:
        """Return the log probability of the data with the most probable path, and that path."""
        with self._passes(X, y, lengths, covariates) as passes:
            return passes.viterbi()

    def predict(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Indices:
        """Return the most probable path of states."""
        return self.decode(X, y=y, lengths=lengths, covariates=covariates).states

    def predict_proba(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Matrix:
        """Return each row's state probabilities, given its whole sequence."""
        with self._passes(X, y, lengths, covariates, smooths=True) as passes:
            return passes.smooth().probabilities

    def filter(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Matrix:
        """Return each row's state probabilities, given that row and the earlier ones."""
        with self._passes(X, y, lengths, covariates) as passes:
            return passes.filter().probabilities

    def sample_paths(
        self,
        X: ArrayLike,
        *,
        n_draws: int = 1,
        y: MaybeArray = None,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
        random_state: Seed = None,
    ) -> Indices:
        """Draw paths of states from their posterior, as an array of shape (n_draws, n_rows)."""
        with self._passes(X, y, lengths, covariates) as passes:
            return passes.sample_paths(n_draws, generator_for(self, random_state))

    def predict_distribution(
        self,
        X: ArrayLike,
        *,
        column: int | str | None = None,
        y: MaybeArray = None,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Predictive:
        """Return the distribution of each row given the rows before it, for one ``column``.

        An autoregression leaves out the rows that lack any of their lags, and the result's
        ``rows`` are the indices of the rest.
        """
        model = self._fitted_model()
        data = self._checked(model, X, y, lengths, covariates)
        index = one_column(column, data.n_columns, data.names)
        with workers(self.n_jobs) as pool:
            filtered = model.passes(data, pool).filter().probabilities
        weights = np.empty_like(filtered)
        np.matmul(filtered[:-1], model.transitions.values, out=weights[1:])
        weights[data.sequences.starts] = model.start.values
        if not data.n_lags:
            return model.family.marginal(weights, np.asarray(data.covariates), index)
        inputs = np.asarray(data.block(slice(None)).covariates)
        rows = np.flatnonzero(~np.isnan(inputs).any(axis=1))
        predictive = model.family.marginal(weights[rows], inputs[rows], index)
        predictive.rows = rows
        return predictive

    def online_filter(self) -> OnlineFilter:
        """Return a filter at the start of a sequence, to be given rows as they arrive."""
        return OnlineFilter(self)

    def forecast(
        self,
        X: ArrayLike,
        n_steps: int = 1,
        *,
        y: MaybeArray = None,
        covariates: MaybeArray = None,
        future_covariates: MaybeArray = None,
        n_draws: int = 1000,
        random_state: Seed = None,
    ) -> Forecast:
        """Return the distribution of each of the ``n_steps`` rows that follow the sequence X.

        It is exact, but for an autoregression past one step, which averages ``n_draws`` paths.
        """
        follower = self.online_filter()
        follower._advance(self._checked(follower._chain()[0], X, y, None, covariates), None)
        return follower.forecast(
            n_steps, future_covariates=future_covariates, n_draws=n_draws, random_state=random_state
        )

    def sample(
        self, n_samples: int = 1, *, covariates: MaybeArray = None, random_state: Seed = None
    ) -> tuple[np.ndarray, Indices]:
        """Simulate one sequence, and return its rows and its states.

        An autoregression starts from the level at which its first state would rest.
        """
        model, generator = self._fitted_model(), generator_for(self, random_state)
        n_samples, family = check_count("n_samples", n_samples), model.family
        size = 3 + family.n_columns * (3 + family.n_covariates)
        require_memory(n_samples * size, f"{n_samples:,} rows", "Simulate fewer at a time.")
        inputs = self._covariates(model, covariates, n_samples, "covariates")
        states = model.walk(model.start.values, np.zeros(n_samples, np.uint8), generator)
        lags = np.empty(0)
        if n_lags := self._n_lags():
            coef, intercept = (
                family.parameters()[name][states[0]] for name in ("coef", "intercept")
            )
            own, other = np.hsplit(coef, [n_lags * family.n_columns])
            kept = np.eye(family.n_columns) - sum(np.hsplit(own, n_lags))
            lags = np.tile(np.linalg.lstsq(kept, intercept + other @ inputs[0])[0], n_lags)
        return simulate(model, states[None], inputs, lags, generator)[0][0], states

    def stationary_distribution(self) -> Vector:
        """Return the long-run share of each state. Where it depends on the start, that is used."""
        return self._fitted_model().long_run()

    def _penalised(
        self, X: ArrayLike, y: MaybeArray, lengths: MaybeArray, covariates: MaybeArray
    ) -> tuple[float, int, Data]:
        setting = Setting(fixed=as_fitted(self)._fixed(), structure=self._zeros())
        model = self._model(self._fitted_model().parameters(), setting)
        data = self._checked(model, X, y, lengths, covariates)
        deviance = -2 * self._log_likelihood(self._fitted_model(), data)
        return deviance, model.n_free(), data

    def _zeros(self) -> dict[str, Matrix]:
        """Values whose zeros are structural, and not merely learned."""
        now = self._fitted_model().parameters()
        kept = getattr(self, "_structure", now)
        return {name: kept[name] for name in kept if kept[name].shape == now[name].shape}

    def aic(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> float:
        """Return -2 log likelihood + 2 p. Fixed parameters and structural zeros are not in p."""
        deviance, n_free, _ = self._penalised(X, y, lengths, covariates)
        return deviance + 2 * n_free

    def bic(
        self,
        X: ArrayLike,
        y: MaybeArray = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> float:
        """Return -2 log likelihood + p log n, where n counts the rows that have a value."""
        deviance, n_free, data = self._penalised(X, y, lengths, covariates)
        return deviance + n_free * math.log(max(data.n_observed, 1))
