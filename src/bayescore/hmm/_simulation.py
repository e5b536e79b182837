"""Rows drawn along given paths of states."""

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore.hmm._model import Model


def simulate(
    model: Model, states: Indices, covariates: Matrix, lags: Vector, generator: np.random.Generator
) -> tuple[np.ndarray, Matrix]:
    """Values along paths of ``states``, of shape (paths, steps), and their lags and covariates.

    ``lags`` has the rows before the first, latest first, one after another.
    """
    (n_paths, n_steps), size = states.shape, len(lags)
    inputs = np.zeros((n_paths, n_steps, size + covariates.shape[1]))
    inputs[..., size:] = covariates
    flat = inputs.reshape(states.size, inputs.shape[-1])
    values = model.family.sample(states.ravel(), flat, generator).reshape(n_paths, n_steps, -1)
    if size:
        coef = model.family.parameters()["coef"][..., :size]
        with np.errstate(over="ignore", invalid="ignore"):
            for t in range(n_steps):
                inputs[:, t, :size] = lags
                values[:, t] += np.vecdot(coef[states[:, t]], inputs[:, t, None, :size])
                lags = np.concatenate([values[:, t], inputs[:, t]], axis=1)[:, :size]
        if not np.isfinite(values).all():
            raise ValueError(f"The autoregression is explosive, and overflows in {n_steps} steps.")
    return values, inputs
