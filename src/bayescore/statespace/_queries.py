"""What can be asked of a linear Gaussian model whose parameters are known."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, MaybeArray
from bayescore._core.columns import one_column
from bayescore._core.inputs import column_names
from bayescore._core.memory import require_memory
from bayescore._core.validation import Seed, check_count, generator_for
from bayescore._core.workers import workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.inference._sequences import ImpossibleSequenceError
from bayescore.statespace._kalman import GaussianStates, Passes
from bayescore.statespace._online import Forecast, OnlineKalmanFilter
from bayescore.statespace._rows import Data, check_covariates, check_data, refuse_target
from bayescore.statespace._system import AXES, REQUIRED, System


class Queries(BaseEstimator):
    """The fitted attributes are the model: they are read at every call."""

    n_jobs: int | None
    random_state: Seed

    def __sklearn_is_fitted__(self) -> bool:
        return all(hasattr(self, f"{name}_") for name in REQUIRED)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.one_d_array = True
        return tags

    def _system(self) -> System:
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return System({name: getattr(self, f"{name}_", None) for name in AXES})

    def _checked(
        self, system: System | None, X: ArrayLike, lengths: MaybeArray, covariates: MaybeArray
    ) -> Data:
        count = system.sizes.get("k", 0) if system else None
        data = check_data(self, X, lengths, covariates, count)
        if system and (found := data.values.shape[1]) != system.n_columns:
            raise ValueError(
                f"X has {found} features, but {type(self).__name__} is expecting "
                f"{system.n_columns} features as input, with one row a step."
            )
        return data

    def _blank(self, system: System, n_rows: int, covariates: MaybeArray, name: str) -> Data:
        inputs = check_covariates(self, name, covariates, n_rows, system.sizes.get("k", 0))
        return Data(np.broadcast_to(np.nan, (n_rows, system.n_columns)), inputs, np.array([n_rows]))

    @contextmanager
    def _passes(
        self, X: ArrayLike, lengths: MaybeArray, covariates: MaybeArray
    ) -> Iterator[Passes]:
        with workers(self.n_jobs) as pool:
            system = self._system()
            yield Passes(system, self._checked(system, X, lengths, covariates), pool)

    def log_likelihood(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> float:
        """Return the log density of the observed cells; -inf if they are impossible.

        A cell that earlier cells and rows determine exactly adds nothing.
        """
        try:
            with self._passes(X, lengths, covariates) as passes:
                return passes.forward()
        except ImpossibleSequenceError:
            return -math.inf

    def score(
        self,
        X: ArrayLike,
        y: None = None,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> float:
        """Return the total log likelihood."""
        refuse_target(y)
        return self.log_likelihood(X, lengths=lengths, covariates=covariates)

    def filter(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> GaussianStates:
        """Return each row's state, given that row and the earlier ones."""
        with self._passes(X, lengths, covariates) as passes:
            return passes.states(smooth=False)

    def smooth(
        self, X: ArrayLike, *, lengths: MaybeArray = None, covariates: MaybeArray = None
    ) -> GaussianStates:
        """Return each row's state, given its whole sequence."""
        with self._passes(X, lengths, covariates) as passes:
            return passes.states(smooth=True)

    def impute(
        self,
        X: ArrayLike,
        *,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
        return_std: bool = False,
    ) -> Matrix | tuple[Matrix, Matrix]:
        """Return X as a matrix, with each missing cell's mean given its whole sequence.

        The standard deviations include the observation error, and are 0 at observed cells.
        """
        with self._passes(X, lengths, covariates) as passes:
            filled, variances = (passes.empty(passes.system.n_columns) for _ in range(2))
            passes.smooth(filled=filled, variances=variances)
        return (filled, np.sqrt(variances)) if return_std else filled

    def sample_paths(
        self,
        X: ArrayLike,
        *,
        n_draws: int = 1,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
        random_state: Seed = None,
    ) -> Matrix:
        """Draw paths of states from their posterior, of shape (n_draws, n_rows, n_states)."""
        with self._passes(X, lengths, covariates) as passes:
            return passes.paths(check_count("n_draws", n_draws), generator_for(self, random_state))

    def predict_distribution(
        self,
        X: ArrayLike,
        *,
        column: int | str | None = None,
        lengths: MaybeArray = None,
        covariates: MaybeArray = None,
    ) -> Predictive:
        """Return the distribution of each row given the rows before it, for one ``column``."""
        with self._passes(X, lengths, covariates) as passes:
            index = one_column(column, passes.system.n_columns, column_names(X))
            means, stds = passes.predictions()
        return NormalPredictive(means[:, index], stds[:, index])

    def online_filter(self) -> OnlineKalmanFilter:
        """Return a filter at the start of a sequence, to be given rows as they arrive."""
        return OnlineKalmanFilter(self)

    def forecast(
        self,
        X: ArrayLike,
        n_steps: int = 1,
        *,
        covariates: MaybeArray = None,
        future_covariates: MaybeArray = None,
    ) -> Forecast:
        """Return the distribution of each of the ``n_steps`` rows that follow the sequence X."""
        follower = self.online_filter()
        with self._passes(X, None, covariates) as passes:
            carry = passes.system.start.copy()
            follower._adopt(carry, passes.forward(carry), passes.n_rows)
        return follower.forecast(n_steps, future_covariates=future_covariates)

    def sample(
        self, n_samples: int = 1, *, covariates: MaybeArray = None, random_state: Seed = None
    ) -> tuple[Matrix, Matrix]:
        """Simulate one sequence, and return its rows and its states."""
        system, generator = self._system(), generator_for(self, random_state)
        size = check_count("n_samples", n_samples) * (system.n_states + 4 * system.n_columns)
        require_memory(size, f"{n_samples:,} rows", "Simulate fewer at a time.")
        data, rows = self._blank(system, n_samples, covariates, "covariates"), slice(0, n_samples)
        with workers(1) as pool:
            states = Passes(system, data, pool).paths(1, generator)[0]
        matrices = system.at(system.parameters["observation_matrix"], data, rows)
        normals = generator.standard_normal((n_samples, 1, system.n_columns))
        values = states[:, None] @ matrices.swapaxes(1, 2)
        values += normals @ system.at(system.error, data, rows)
        return (values + system.offsets("observation", data, rows))[:, 0], states
