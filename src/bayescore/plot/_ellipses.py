"""The Gaussian components of a model, in two of its columns."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix
from bayescore._core.columns import positions
from bayescore._core.estimator import as_fitted
from bayescore.plot import _canvas as canvas
from bayescore.plot import _inputs as inputs
from bayescore.plot._canvas import Axes
from bayescore.plot._models import require

#: A component of less weight, with no row of its own, is one that the fit switched off.
_SPARE = 0.01
_WANTED = "a mixture of Gaussians or of factor analysers, or a GaussianHMM"


def _covariances(model: Any, pair: list[int]) -> Matrix:
    """The 2 × 2 covariance of these columns in each component."""
    count, n_columns = model.means_.shape
    if hasattr(model, "components_"):
        loadings = model.components_[:, :, pair]
        noise = np.broadcast_to(model.noise_variance_, (count, n_columns))
        return loadings.mT @ loadings + noise[:, pair, None] * np.eye(2)
    values = model.covariances_ if hasattr(model, "covariances_") else model.covars_
    kind = getattr(as_fitted(model), "covariance_type", "full")
    if kind in ("full", "tied"):
        return np.broadcast_to(values[..., pair, :][..., pair], (count, 2, 2))
    return (values[:, pair, None] if kind == "diag" else values[:, None, None]) * np.eye(2)


def _outline(covariance: Matrix, level: float) -> Matrix:
    """Points about zero. An angle and two radii would be lost to rounding in unlike units."""
    sd = np.sqrt(np.diag(covariance))
    correlation = np.clip(covariance[0, 1] / sd[0] / sd[1], -1, 1) if sd.all() else 0
    angles = np.linspace(0, 2 * np.pi, 121)[:, None] - [0, np.arccos(correlation)]
    return np.sqrt(-2 * np.log1p(-level)) * sd * np.cos(angles)


def ellipses(
    model: Any,
    X: ArrayLike | None = None,
    *,
    columns: tuple[int | str, int | str] = (0, 1),
    level: float = 0.95,
    ax: "Axes | None" = None,
) -> Axes:
    """Draw each Gaussian component as an ellipse, over rows in the colours of their components.

    A row with a gap in one of the two columns is a tick on the other's axis. With X, a component
    that has under 1% of the weight and none of the rows is left out.

    Parameters
    ----------
    model : fitted model
        A ``GaussianMixture`` or ``BayesianGaussianMixture`` of any covariance type, a
        ``DirichletProcessMixture``, a ``MixtureOfFactorAnalyzers`` or a ``GaussianHMM``.
    X : array-like or pandas, optional
        Rows with all of the model's columns.
    columns : pair of int or str
        The two to draw. The others are integrated out.
    level : float
        The share of its component that each ellipse holds.
    ax : matplotlib Axes, optional
    """
    require(model, ("means_",), _WANTED)
    require(model, ("covariances_", "covars_", "components_"), _WANTED)
    if model.means_.ndim != 2 or not hasattr(model, "predict") or hasattr(model, "classes_"):
        raise TypeError(f"model must be {_WANTED}; got a {type(model).__name__}.")
    (count, n_columns), names = model.means_.shape, inputs.names_of(X, model)
    if n_columns < 2:
        raise ValueError("An ellipse needs two columns, and this model has one.")
    pair, level = positions("columns", columns, n_columns, names), inputs.check_level(level)
    if len(pair) != 2 or pair[0] == pair[1]:
        raise ValueError(f"columns must be two different columns; got {columns!r}.")
    weights, drawn = getattr(model, "weights_", None), np.arange(count)
    if X is not None:
        labels, table = model.predict(X), inputs.as_table(X)
        rows = canvas.shown_rows(len(table))
        x, y = (inputs.column_of(table, j, names).values[rows] for j in pair)
        if weights is not None:
            drawn = np.flatnonzero((weights >= _SPARE) | (np.bincount(labels, None, count) > 0))

    ax, covariances = canvas.single(ax, (5.5, 4.5)), _covariances(model, pair)
    for k, colour in zip(drawn, canvas.colours(len(drawn)), strict=True):
        if X is not None:
            own, no_x, no_y = labels[rows] == k, np.isnan(x), np.isnan(y)
            whole = own & ~no_x & ~no_y
            canvas.dots(ax, x[whole], y[whole], among=len(rows), color=colour)
            for axis, values, ticked in (("x", x, no_y & ~no_x), ("y", y, no_x & ~no_y)):
                if (own & ticked).any():
                    canvas.rug(ax, values[own & ticked], axis=axis, color=colour, alpha=0.6)
        centre = model.means_[k, pair]
        outline = (centre + _outline(covariances[k], level)).T
        label = f"state {k}" if weights is None else f"{k}: weight {weights[k]:.2g}"
        ax.fill(*outline, color=colour, alpha=0.08, linewidth=0)
        ax.plot(*outline, color=colour, linewidth=1.5, label=label)
        ax.plot(*centre, "X", color=colour, markersize=9, markeredgecolor="white")
    ax.set_xlabel(inputs.column_name(pair[0], n_columns, names))
    ax.set_ylabel(inputs.column_name(pair[1], n_columns, names))
    canvas.mend_offsets(ax)
    canvas.legend(ax)
    return ax
