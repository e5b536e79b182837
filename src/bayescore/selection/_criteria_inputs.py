"""Whether X is that of the fit. A fingerprint covers only y, so the model's state must tell."""

import copy
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._core.scale import Moments
from bayescore.likelihoods._likelihood import Likelihood

_ROUNDING = 1e-6  # of a column's spread
_OFF_MODE = 0.05  # posterior sds, far more than a converged fit leaves


def require_fitted(model: Any, same: Any, what: str = "The rows of X") -> None:
    if not same:
        raise ValueError(
            f"{what} are not those that this {type(model).__name__} was fitted to. A criterion "
            "corrects the loss of the training rows, so pass those, in their order. For other "
            "rows, use the model's log_likelihood."
        )


def has_statistics(model: Any, rows: Rows) -> bool:
    """A linear regression's means, spreads and covariances with y, which no batching changes."""
    from bayescore.linear._regression_statistics import centred

    origin, shift, design = centred(model._statistics)
    total = model._statistics.weight
    spreads = design.norms() / np.sqrt(total)
    units = spreads + np.abs(shift)
    units[units == 0] = 1.0
    table = np.column_stack([rows.X, rows.y])
    targets = design.columns(slice(-1, None)).ravel() / (units[-1] * total)
    shares = rows.weight / total
    with np.errstate(over="ignore", invalid="ignore"):
        table -= origin
        table -= shift
        table /= units
        gaps = [
            shares @ table,
            np.einsum("i,ij,ij->j", shares, table, table) - (spreads / units) ** 2,
            (shares * table[:, -1]) @ table - design.transpose_times(targets) / units,
        ]
    return bool(abs(shares.sum() - 1) < 1e-9 and np.abs(gaps).max() < _ROUNDING)


def has_columns(model: Any, rows: Rows) -> bool:
    """The centre and scale that a GLM found for each column that it uses."""
    (again := copy.copy(model))._measure(Moments.of(rows.X, rows.weight))
    gaps = np.abs([again._centres - model._centres, again._scales - model._scales])
    used = np.isfinite(model._scales)
    return bool((gaps[:, used] <= _ROUNDING * model._scales[used]).all())


def is_at_mode(model: Any, rows: Rows, likelihood: Likelihood, latent: np.ndarray) -> bool:
    """Whether the rows' pull on each of a GLM's weights balances the prior's."""
    used = np.flatnonzero(np.isfinite(model._scales))
    if not (model.converged_ and used.size):
        return True
    X, point = model._scaled(rows.X)[:, used], model._point[used].reshape(len(used), -1)
    precisions = 1 / (model.prior_variance_[used] * model._scales[used] ** 2)
    with np.errstate(over="ignore", invalid="ignore"):
        slopes, curvatures = likelihood.derivatives(rows.y, latent)[:2]
        # A softmax's curvature is at most 1.
        bends: Vector = rows.weight * (np.abs(curvatures) if latent.ndim == 1 else 1.0)
        pulls = X.T @ (rows.weight[:, None] * slopes.reshape(len(X), -1))
        gaps = np.abs(pulls - precisions[:, None] * point).max(axis=1)
        rounding = 8 * np.spacing(np.abs(latent).max()) * (bends @ np.abs(X))
        return bool((gaps <= _OFF_MODE * np.sqrt(bends @ X**2 + precisions) + rounding).all())


def has_points(rows: Rows, kept: Indices, places: Indices, points: Matrix) -> bool:
    """Whether the points that a model kept are at their ``places`` in the user's table."""
    found = np.searchsorted(kept, places).clip(max=len(kept) - 1)
    return np.array_equal(rows.X[found], points)
