"""Kalman filtering as rows arrive, and forecasts."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix
from bayescore._core.inputs import as_row
from bayescore._core.memory import require_memory
from bayescore._core.validation import check_count
from bayescore._core.workers import Workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.distributions._by_column import ByColumn
from bayescore.statespace._kalman import GaussianStates, Passes
from bayescore.statespace._rows import Data
from bayescore.statespace._system import System


@dataclass(frozen=True, eq=False)
class Forecast(ByColumn):
    """The coming steps: their ``states``, and a ``Predictive`` for each column."""

    states: GaussianStates
    distributions: tuple[Predictive, ...]


class OnlineKalmanFilter:
    """Follows one sequence as its rows arrive. Get one from a model's ``online_filter()``.

    It keeps its own copy of the model, and can be saved or pickled between updates.

    Attributes
    ----------
    mean, covariance : array, or None before any row
        Of the state at the latest row, given the rows so far.
    log_likelihood : float
    n_rows : int
    """

    # What is in a slot is not saved.
    __slots__ = ("__dict__", "_prepared")

    def __init__(self, estimator: Any) -> None:
        self._estimator = copy.deepcopy(estimator)
        n = self._system().n_states
        self._state = np.zeros((1 + n, n))  # the mean above a root
        self.log_likelihood = 0.0
        self.n_rows = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    @property
    def mean(self) -> Matrix | None:
        return self._state[0].copy() if self.n_rows else None

    @property
    def covariance(self) -> Matrix | None:
        return self._state[1:].T @ self._state[1:] if self.n_rows else None

    def _system(self) -> System:
        if not hasattr(self, "_prepared"):
            self._prepared: System = self._estimator._system()
        return self._prepared

    def _carry(self) -> Matrix:
        carry = np.zeros_like(self._system().start)
        carry[:, : self._state.shape[1]] = self._state
        return carry

    def _passes(self, data: Data) -> Passes:
        following = Data(data.values, data.covariates, data.ends, self.n_rows)
        return Passes(self._system(), following, Workers())

    def _adopt(self, carry: Matrix, log_likelihood: float, n_rows: int) -> None:
        self._state = carry[:, : len(carry) - 1].copy()
        self.log_likelihood += log_likelihood
        self.n_rows += n_rows

    def update(self, X: ArrayLike, *, covariates: ArrayLike | None = None) -> GaussianStates:
        """Take the next rows, and return their filtered states and their own log likelihood.

        A number, or a vector for a model of several columns, is one row. If rows are refused, the
        filter is as it was.
        """
        system, carry = self._system(), self._carry()
        if np.shape(X)[:1] == (0,):
            n = system.n_states
            return GaussianStates(np.empty((0, n)), np.empty((0, n, n)), 0.0)
        if np.ndim(X) < min(system.n_columns, 2):
            X = as_row(X)
        if np.shape(X)[0] == 1 and covariates is not None and np.ndim(covariates) < 2:
            covariates = as_row(covariates)
        data = self._estimator._checked(system, X, None, covariates)
        states = self._passes(data).states(False, carry)
        self._adopt(carry, states.log_likelihood, len(data.values))
        return states

    def forecast(self, n_steps: int = 1, *, future_covariates: ArrayLike | None = None) -> Forecast:
        """Return the distribution of each of the next ``n_steps`` rows."""
        system, n_steps = self._system(), check_count("n_steps", n_steps)
        size = 5 * system.n_columns + (system.n_states + 1) ** 2
        require_memory(n_steps * size, "This forecast", "Lower n_steps.")
        blank = self._estimator._blank(system, n_steps, future_covariates, "future_covariates")
        passes = self._passes(blank)
        means, stds = passes.predictions(self._carry())
        distributions = tuple(map(NormalPredictive, means.T, stds.T))
        return Forecast(passes.states(False, self._carry()), distributions)
