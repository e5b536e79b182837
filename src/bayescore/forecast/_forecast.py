"""Forecasts that feed each step's distribution, and not only its mean, into the next."""

import copy
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import norm
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import Seed, as_generator, check_choice, check_count
from bayescore._core.workers import workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.distributions._mixture_predictive import MixturePredictive
from bayescore.forecast._lags import Lags, check_exogenous, check_lags, check_series
from bayescore.forecast._moments import Model, expand, obstacle


@dataclass(frozen=True)
class _Task:
    """A checked request. ``window`` is the end of the series, newest first."""

    model: Model
    window: Vector
    lags: Indices
    exogenous: Matrix  # a row for each step ahead

    def simulate(self, shocks: Matrix) -> tuple[Matrix, Matrix]:
        """Each step's mean and sd along each path, given its standard normal draws."""
        n_steps, n_draws = shocks.shape
        order = len(self.window)
        values = np.empty((order + n_steps, n_draws))
        values[:order] = self.window[::-1, None]
        means, sds = np.empty((2, n_steps, n_draws))
        for step, known in enumerate(self.exogenous):
            X = np.hstack([values[order + step - self.lags].T, np.tile(known, (n_draws, 1))])
            try:
                with np.errstate(over="ignore", invalid="ignore"):
                    means[step], sds[step] = self.model.predict(X, return_std=True)
            except ValueError as error:
                if step == 0:
                    raise
                raise ValueError(
                    f"The forecast diverges, and overflows at step {step + 1}. Ask for fewer "
                    "steps, or use a bounded kernel such as RBF."
                ) from error
            values[order + step] = means[step] + sds[step] * shocks[step]
        return means, sds

    def match_moments(self) -> Predictive:
        """Carry a joint Gaussian of the window forward."""
        window, picks = self.window.copy(), self.lags - 1
        n_lags, n_columns = len(picks), self.model.n_features_in_
        joint, inputs = np.zeros((len(window),) * 2), np.zeros((n_columns, n_columns))
        means, variances = np.empty((2, len(self.exogenous)))
        with workers(self.model.n_jobs) as pool:
            expansion = expand(self.model, pool)
            for step, known in enumerate(self.exogenous):
                inputs[:n_lags, :n_lags] = joint[np.ix_(picks, picks)]
                mean, latent, slope = expansion.propagate(
                    np.append(window[picks], known), inputs, pool
                )
                means[step], variances[step] = mean, latent + self.model.noise_variance_
                with_past = joint[:-1, picks] @ slope[:n_lags]
                window[1:], joint[1:, 1:] = window[:-1], joint[:-1, :-1]
                joint[0, 1:] = joint[1:, 0] = with_past
                window[0], joint[0, 0] = mean, variances[step]
        return NormalPredictive(means, np.sqrt(variances))


def _check_model(model: Model) -> Model:
    if not isinstance(model, Model):
        raise TypeError(
            "model must be a fitted GPRegressor, SparseGPRegressor or RVMRegressor; "
            f"got a {type(model).__name__}."
        )
    check_is_fitted(model)
    if (likelihood := getattr(model, "_likelihood_name", "gaussian")) != "gaussian":
        raise ValueError(
            f"A forecast needs a model with likelihood='gaussian'; got {likelihood!r}. "
            "Transform the series, and fit it with Gaussian noise."
        )
    # The inputs are built here, by position, so they have no names to check.
    model = copy.copy(model)
    if hasattr(model, "feature_names_in_"):
        del model.feature_names_in_
    return model


def _check_task(
    model: Model, series: ArrayLike, n_steps: int, lags: Lags | None, exogenous: ArrayLike | None
) -> _Task:
    model, values = _check_model(model), check_series(series)
    known = check_exogenous(exogenous, check_count("n_steps", n_steps), "steps ahead", gaps=False)
    n_columns = model.n_features_in_
    offsets = check_lags(max(n_columns - known.shape[1], 1) if lags is None else lags)
    if len(offsets) + known.shape[1] != n_columns:
        raise ValueError(
            f"The model has {n_columns} inputs, but there are {len(offsets)} lags and "
            f"{known.shape[1]} exogenous columns. Give those that lag_table was given."
        )
    order = int(offsets.max())
    if len(values) < order:
        raise ValueError(f"series has {len(values)} values, and a lag of {order} needs {order}.")
    read = (len(values) + np.arange(min(n_steps, order))[:, None] - offsets).ravel()
    for row in np.intersect1d(read, np.flatnonzero(np.isnan(values)))[:1]:
        raise ValueError(
            f"series has NaN at row {row}, which the forecast starts from. Fill in the value, or "
            "forecast from before it."
        )
    return _Task(model, values[::-1][:order], offsets, known)


def _shocks(n_steps: int, n_draws: int, random_state: Seed) -> Matrix:
    require_memory(
        6.0 * n_steps * check_count("n_draws", n_draws),
        f"Drawing {n_draws:,} paths of {n_steps:,} steps",
        "Lower n_draws.",
    )
    return as_generator(random_state).standard_normal((n_steps, n_draws))


def forecast(
    model: Model,
    series: ArrayLike,
    n_steps: int,
    *,
    lags: Lags | None = None,
    exogenous: ArrayLike | None = None,
    method: str = "auto",
    n_draws: int = 1000,
    random_state: Seed = None,
) -> Predictive:
    """Return the distribution of each of the next ``n_steps`` values, noise included.

    Parameters
    ----------
    model : GPRegressor, SparseGPRegressor or RVMRegressor
        Fitted to a :func:`lag_table`.
    series : array of shape (n,)
        The values so far, oldest first. Only the last few are read.
    n_steps : int
    lags : int or list of int, optional
        As given to :func:`lag_table`. The default is 1, 2, ..., as many as the model has room for.
    exogenous : array of shape (n_steps,) or (n_steps, d), optional
        The other inputs at each step ahead, if the table had any.
    method : {"auto", "moments", "sampling", "mean"}
        "moments" treats the lagged values as jointly Gaussian, and computes each step's mean and
        variance exactly given that; it needs an RBF kernel. "sampling" gives a mixture over
        simulated paths. "auto" is the first where possible, and else the second. "mean" feeds
        each mean back as if it were known, so its intervals are too narrow.
    n_draws : int
        The number of paths, when sampling.
    random_state : int, Generator or None
    """
    check_choice("method", method, ("auto", "moments", "sampling", "mean"))
    check_count("n_draws", n_draws)
    generator = as_generator(random_state)
    task = _check_task(model, series, n_steps, lags, exogenous)
    if method == "mean":
        means, sds = task.simulate(np.zeros((n_steps, 1)))
        return NormalPredictive(means[:, 0], sds[:, 0])
    if method != "sampling" and not obstacle(model):
        return task.match_moments()
    if method == "moments":
        raise ValueError(
            f'method="moments" cannot serve this model: {obstacle(model)}. Use "sampling".'
        )
    means, sds = task.simulate(_shocks(n_steps, n_draws, generator))
    # A model with no noise can be certain, and SciPy's normal law cannot.
    sds = np.maximum(sds, np.spacing(np.abs(means)))
    return MixturePredictive(np.full(means.shape, 1 / n_draws), norm, means, sds)


def sample_paths(
    model: Model,
    series: ArrayLike,
    n_steps: int,
    *,
    lags: Lags | None = None,
    exogenous: ArrayLike | None = None,
    n_draws: int = 1000,
    random_state: Seed = None,
) -> Matrix:
    """Draw whole futures, as an array of shape (n_draws, n_steps).

    Use them for whatever spans several steps, such as a total or a peak. The arguments are those
    of :func:`forecast`.
    """
    task = _check_task(model, series, n_steps, lags, exogenous)
    shocks = _shocks(n_steps, n_draws, random_state)
    means, sds = task.simulate(shocks)
    return np.ascontiguousarray((means + sds * shocks).T)
