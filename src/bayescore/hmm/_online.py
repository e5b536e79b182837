"""Filtering as data arrive, and forecasts."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.inputs import as_row
from bayescore._core.memory import require_memory
from bayescore._core.validation import Seed, check_count, generator_for
from bayescore._native import chain as native
from bayescore.distributions import Predictive
from bayescore.distributions._by_column import ByColumn
from bayescore.hmm._data import Data
from bayescore.hmm._model import Model
from bayescore.hmm._simulation import simulate
from bayescore.inference._sequences import ImpossibleSequenceError, Run, Sequences


@dataclass(frozen=True, eq=False)
class Forecast(ByColumn):
    """The coming steps: ``probabilities`` of the states, and a ``Predictive`` for each column."""

    probabilities: Matrix
    distributions: tuple[Predictive, ...]


class OnlineFilter:
    """Follows one sequence as its rows arrive. Get one from a model's ``online_filter()``.

    It keeps its own copy of the model, and can be saved or pickled between updates.

    Attributes
    ----------
    probabilities : array of shape (n_components,), or None before any row
        P(state at the latest row | the rows so far).
    log_likelihood : float
        That of the rows so far.
    n_rows : int
    """

    # What is in a slot is not saved.
    __slots__ = ("__dict__", "_prepared")

    def __init__(self, estimator: Any) -> None:
        self._estimator = copy.deepcopy(estimator)
        model, tables = self._chain()
        self._carry = tables.first_carry()[:, : len(model.start.values)]
        self._recent = np.full((estimator._n_lags(), model.family.n_columns), np.nan)
        self.probabilities: Vector | None = None
        self.log_likelihood = 0.0
        self.n_rows = 0

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __repr__(self) -> str:
        return f"OnlineFilter({type(self._estimator).__name__}, {self.n_rows} rows so far)"

    def _chain(self) -> tuple[Model, native.Chain]:
        if not hasattr(self, "_prepared"):
            model = self._estimator._fitted_model()
            self._prepared = model, native.Chain(model.start.values, model.transitions.values)
        return self._prepared

    def _advance(self, data: Data, out: Matrix | None) -> None:
        model, tables = self._chain()
        n_states, n_lags = self._carry.shape[1], len(self._recent)
        # The first rows of all have no lags to be joined to, and may be too many to load.
        joined, skip = data, n_lags if self.n_rows else 0
        if skip:
            values = np.vstack([self._recent, data.values[:]])
            before, known = (n_lags, 0), data.states(slice(None))
            joined = Data(
                values,
                np.pad(data.covariates[:], (before, (0, 0))),
                Sequences(np.array([len(values)]), n_states),
                None if known is None else np.pad(known, before, constant_values=-1),
                n_lags,
            )
        emissions, carry = model.emissions(joined), tables.first_carry()
        carry[:, :n_states] = self._carry
        run = Run(
            tables,
            lambda rows, room: emissions(slice(rows.start + skip, rows.stop + skip), room),
            data.sequences,
            slice(0, data.n_rows),
            carry=carry,
            ongoing=True,
        )
        for segment in run.forward():
            run.sweep.filtered(filtered := run.room(segment) if out is None else out[segment])
        self._carry, self.probabilities = run.carries[-1][:, :n_states], filtered[-1].copy()
        latest = data.values[max(data.n_rows - n_lags, 0) :]
        self._recent = np.vstack([self._recent[len(latest) :], latest], dtype=np.float64)
        self.log_likelihood += run.log_probability
        self.n_rows += data.n_rows

    def update(
        self, X: ArrayLike, *, y: ArrayLike | None = None, covariates: ArrayLike | None = None
    ) -> Matrix:
        """Take the next rows, and return their filtered state probabilities.

        A number, or a vector for a model of several columns, is one row. If rows are refused, the
        filter is as it was.
        """
        model, shape = self._chain()[0], np.shape(X)
        if shape[:1] == (0,):
            return np.empty((0, len(model.start.values)))
        if len(shape) < min(model.family.n_columns, 2):
            X = as_row(X)
        if np.shape(X)[0] == 1:
            y = None if y is None else np.reshape(y, -1)
            if covariates is not None and np.ndim(covariates) < 2:
                covariates = as_row(covariates)
        data = self._estimator._checked(model, X, y, None, covariates)
        out = np.empty((data.n_rows, data.sequences.n_states))
        try:
            self._advance(data, out)
        except ImpossibleSequenceError as error:
            error.add_note(f"The index counts from this update, which follows {self.n_rows} rows.")
            raise
        return out

    def forecast(
        self,
        n_steps: int = 1,
        *,
        future_covariates: ArrayLike | None = None,
        n_draws: int = 1000,
        random_state: Seed = None,
    ) -> Forecast:
        """Return the distribution of each of the next ``n_steps`` rows.

        It is exact, but for an autoregression past one step, which averages ``n_draws`` paths.
        """
        model, _ = self._chain()
        n_steps, n_draws = check_count("n_steps", n_steps), check_count("n_draws", n_draws)
        generator, matrix = generator_for(self._estimator, random_state), model.transitions.values
        inputs = self._estimator._covariates(model, future_covariates, n_steps, "future_covariates")
        n_paths = n_draws if len(self._recent) and n_steps > 1 else 1
        size = len(matrix) * (model.family.n_columns + 2) + model.family.n_covariates
        require_memory(2 * n_steps * n_paths * size, "This forecast", "Lower n_steps or n_draws.")
        weights = probabilities = np.empty((n_steps, len(matrix)))
        probabilities[0] = self._carry[0]
        for step in range(1, n_steps):
            probabilities[step] = probabilities[step - 1] @ matrix
        if len(self._recent):
            if np.isnan(self._recent).any():
                raise ValueError(
                    f"A forecast needs the last {len(self._recent)} rows complete, as its lags. "
                    "Fill their gaps, or forecast from an earlier row."
                )
            last = np.tile(np.arange(n_steps) == n_steps - 1, n_paths).astype(np.uint8)
            states = model.walk(probabilities[0], last, generator).reshape(n_paths, n_steps)
            _, inputs = simulate(model, states, inputs, self._recent[::-1].ravel(), generator)
            # Given a path so far, the next row is a mixture over the state that follows.
            first = np.tile(probabilities[0], (n_paths, 1))
            weights = np.vstack([first, matrix[states.T[:-1].ravel()]])
            inputs = inputs.transpose(1, 0, 2).reshape(len(weights), -1)
        columns = range(model.family.n_columns)
        mixtures = (model.family.marginal(weights.copy(), inputs, column) for column in columns)
        return Forecast(probabilities, tuple(each._averaged(n_paths) for each in mixtures))
