"""The hidden states of a sequence model, over its series."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from bayescore._core.arrays import Indices, Vector
from bayescore._core.columns import one_column
from bayescore.plot import _canvas as canvas
from bayescore.plot import _inputs as inputs
from bayescore.plot._canvas import Axes
from bayescore.plot._models import require
from bayescore.selection._scores import sequence_lengths

_MOST_RUNS = 500  # narrower stripes would be lost between pixels
_POOLS = 200
_STRIP = 0.2  # of the height


def _axis(X: Any, times: Any, firsts: Indices, n_rows: int) -> inputs.Column:
    """The given times, or a pandas index that rises, or the rows' numbers."""
    index = X.index if hasattr(X, "iloc") else None
    if times is None and index is not None and index.is_monotonic_increasing and index.is_unique:
        counts = index.name is None and index.dtype.kind in "iu"
        if hasattr(index, "to_timestamp") or (index.dtype.kind in "iufmM" and not counts):
            times = index
    if times is None:
        return inputs.Column(np.arange(n_rows, dtype=float), "row")
    found = inputs.as_times(times, n_rows)
    for row in np.flatnonzero(np.diff(found.values) < 0)[:1] + 1:
        remedy = "Draw one sequence at a time." if row in firsts else "Sort the rows."
        raise ValueError(f"times must not fall, but do at row {row}. {remedy}")
    return found


def _edges(x: Vector) -> Vector:
    """Where each row's stripe begins, and where the last one ends."""
    halves = np.diff(x) / 2 if len(x) > 1 else np.array([0.5])
    return np.r_[x[0] - halves[0], x[:-1] + halves[: len(x) - 1], x[-1] + halves[-1]]


def _shade(ax: Axes, x: Vector, path: Indices, n_states: int) -> None:
    """A stripe for each run of one state. Too many are pooled in a strip under the series."""
    starts = np.r_[0, np.flatnonzero(np.diff(path)) + 1]
    height, alpha = 1.0, 0.3
    if len(starts) > _MOST_RUNS:
        starts, height, alpha = np.arange(_POOLS) * len(path) // _POOLS, _STRIP, 0.7
        low, high = ax.get_ylim()
        ax.set_ylim(high - (high - low) / (1 - _STRIP), high)
    cuts = np.r_[starts, len(path)]
    edges, bottom = _edges(x)[cuts], np.zeros(len(starts))
    for state, colour in enumerate(canvas.colours(n_states)):
        top = bottom + height * np.add.reduceat(path == state, starts) / np.diff(cuts)
        corners = [(edges[:-1], bottom), (edges[1:], bottom), (edges[1:], top), (edges[:-1], top)]
        boxes = np.transpose(corners, (2, 0, 1))[top > bottom]
        bottom = top
        if len(boxes):
            style = {"facecolors": colour, "alpha": alpha, "linewidths": 0, "antialiased": False}
            stripes = canvas.library("collections").PolyCollection(
                boxes, transform=ax.get_xaxis_transform(), label=f"state {state}", **style
            )
            ax.add_collection(stripes, autolim=False)


def _part(model: Any, X: Any, state: Any, options: dict[str, Any]) -> tuple[Vector, Vector]:
    """The mean and sd of one part of a structural model."""
    found = model.decompose(X, **options)
    parts = {name: getattr(found, name) for name in ("signal", "level", "slope", "regression")}
    for k, season in enumerate(found.seasonal):
        parts["seasonal" if len(found.seasonal) == 1 else f"seasonal[{k}]"] = season
    parts = {name: part for name, part in parts.items() if part is not None}
    if (name := "signal" if state is None else state) not in parts:
        raise ValueError(f"state must be one of {list(parts)}; got {state!r}.")
    return parts[name].mean(), parts[name].std()


def _smoothed(
    model: Any, X: Any, j: int, state: Any, options: dict[str, Any]
) -> tuple[Vector, Vector]:
    """The mean and sd of one state, or else of column j without its noise."""
    if hasattr(model, "decompose"):
        return _part(model, X, state, options)
    found = model.smooth(X, **options)
    n_rows, n_states = found.means.shape
    if state is not None:
        if isinstance(state, bool) or state not in range(n_states):
            raise ValueError(f"state must be a number from 0 to {n_states - 1}; got {state!r}.")
        return found.means[:, state], np.sqrt(found.covariances[:, state, state])

    def each_row(values: np.ndarray, ndim: int) -> np.ndarray:
        """Column j's part of a parameter, which may vary in time."""
        return values[:n_rows, j] if values.ndim > ndim else values[j]

    weights = each_row(model.observation_matrix_, 2)
    mean = np.vecdot(found.means, weights)
    if model.observation_offset_ is not None:
        mean += each_row(model.observation_offset_, 1)
    if model.observation_coef_ is not None:
        covariates = np.asarray(options["covariates"], float).reshape(n_rows, -1)
        mean += covariates @ model.observation_coef_[j]
    variance = np.einsum("...i,...ij,...j->...", weights, found.covariances, weights)
    return mean, np.sqrt(variance.clip(0))


def states(
    model: Any,
    X: ArrayLike,
    *,
    column: int | str = 0,
    times: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    state: int | str | None = None,
    level: float = 0.95,
    ax: "Axes | None" = None,
    **options: Any,
) -> Axes:
    """Draw one column of a series, with the hidden states that a model finds in it.

    A hidden Markov model's most probable path colours the background. A state-space model's
    smoothed signal, which is the column without its noise, is a line in a band.

    Parameters
    ----------
    model : fitted model from ``hmm`` or ``statespace``
    X : array-like or pandas
        One row a step. NaN is a gap.
    column : int or str
        The column to draw. The states are inferred from them all.
    times : array-like, optional
        Each row's time or date. By default, a pandas index of those, or else the row's number.
    lengths : array-like, optional
        The lengths of the sequences in X. A dotted line separates them.
    state : int or str, optional
        Draw this state of a state-space model, and no data: its number, or a part of a
        ``StructuralSSM`` such as "slope". The non-linear filters draw state 0 by default.
    level : float
        The probability inside the band, which is Gaussian.
    ax : matplotlib Axes, optional
    **options
        For the model's own method, such as ``covariates``.
    """
    require(model, ("transmat_", "decompose", "smooth"), "a hidden Markov or state-space model")
    table, names = inputs.as_table(X), inputs.names_of(X, model)
    n_rows, n_columns = table.shape
    j, level = one_column(column, n_columns, names), inputs.check_level(level)
    series = inputs.column_of(table, j, names, "value")
    firsts = sequence_lengths(lengths, n_rows).cumsum()[:-1]
    axis, options = _axis(X, times, firsts, n_rows), options | {"lengths": lengths}
    x, edges = axis.values, _edges(axis.values)

    if hasattr(model, "transmat_"):
        if state is not None:
            raise ValueError("state is for state-space models. An HMM's states are all drawn.")
        path = model.predict(X, **options)
        ax = canvas.single(ax, (7.5, 3.2))
        width = float(np.clip(15 / np.sqrt(n_rows), 0.5, 1.2))
        canvas.curve(ax, x, series.values, color=canvas.DATA_COLOUR, linewidth=width)
        _shade(ax, x, path, len(model.transmat_))
        ax.set_ylabel(series.name)
    else:
        if state is None and not (hasattr(model, "decompose") or hasattr(model, "impute")):
            state = 0
        mean, std = _smoothed(model, X, j, state, options)
        ax, reach = canvas.single(ax, (7.5, 3.2)), ndtri((1 + level) / 2) * std
        colour = canvas.next_colour(ax)
        name = state if isinstance(state, str) else "signal" if state is None else f"state {state}"
        if name == "signal":
            seen = np.flatnonzero(~np.isnan(series.values))
            rows = seen[canvas.shown_rows(len(seen))]
            label = canvas.rows_label(len(rows), len(seen))
            canvas.dots(ax, x[rows], series.values[rows], label=label)
        canvas.curve(ax, x, mean, color=colour, linewidth=1.2, label=name, gid="model")
        label = f"{canvas.percent(level)} interval"
        canvas.band(ax, x, mean - reach, mean + reach, color=colour, alpha=0.25, label=label)
        ax.set_ylabel(series.name if name == "signal" else name)
    if 0 < len(firsts) <= _POOLS:
        style: dict[str, Any] = {"colors": canvas.DATA_COLOUR, "linestyles": ":", "linewidths": 1}
        ax.vlines(edges[firsts], 0, 1, transform=ax.get_xaxis_transform(), **style)
    axis.label_x(ax)
    if edges[0] < edges[-1]:
        ax.set_xlim(edges[0], edges[-1])
    canvas.mend_offsets(ax)
    canvas.legend(ax, above=True)
    return ax
