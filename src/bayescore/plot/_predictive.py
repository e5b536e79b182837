"""A regressor's predictive bands along one input."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Vector
from bayescore._core.columns import one_column
from bayescore._core.validation import as_finite, check_count
from bayescore.distributions import Predictive
from bayescore.plot import _canvas as canvas
from bayescore.plot import _inputs as inputs
from bayescore.plot import _models as models
from bayescore.plot._canvas import Axes
from bayescore.selection._models import last_step, unwrap
from bayescore.selection._scores import take

_MOST_MOVED = 2000  # each takes a quantile, which may be a search
_MOST_RINGS = 50
_TAIL = 1e-9


def _typical(values: Any) -> Any:
    """A value that occurs, so that an indicator or a count stays one."""
    if values.dtype.kind not in "iuf":
        return values.mode().iloc[0]
    return np.nanquantile(inputs.numbers("X", values), 0.5, method="lower")


def _slice(table: Any, j: int, x: Vector) -> Any:
    """Rows that take the values ``x`` in column j, and typical values in the others."""
    if not inputs.is_frame(table):
        rows = np.tile([_typical(column) for column in table.T], (len(x), 1))
        rows[:, j] = x
        return rows
    rows = table.iloc[np.zeros(len(x), int)].reset_index(drop=True)
    for k in range(table.shape[1]):
        column = table.iloc[:, k]
        rows.isetitem(k, x if k == j else np.full(len(x), _typical(column)))
    return rows


def _moved(y: Vector, source: Predictive, destination: Predictive) -> Vector:
    """The values that lie at the same quantiles of ``destination`` as y does of ``source``."""
    discrete = models.is_discrete(source)
    quantiles = (source.cdf(y) + source.cdf(y - 1)) / 2 if discrete else source.cdf(y)
    kept = quantiles.clip(_TAIL, 1 - _TAIL)
    moved = destination.ppf(kept)
    if (far := kept != quantiles).any():  # an outlier keeps its distance past the last quantile
        moved[far] += (y - source.ppf(kept))[far]
    return moved


def _on_axis(x: inputs.Column, times: inputs.Column, points: Vector) -> Vector:
    """The times of these values of x: between the rows' own, and at their mean rate beyond."""
    order = np.lexsort((times.values, x.values))
    known, shown = x.values[order], times.values[order]
    if not known[-1] > known[0] or (np.diff(shown) < 0).any():
        raise ValueError(f"times must rise with the column that is drawn, {x.name}.")
    beyond = points - points.clip(known[0], known[-1])
    return np.interp(points, known, shown) + beyond * np.ptp(shown) / np.ptp(known)


def _active_set(model: Any, table: Any, j: int) -> tuple[str, Vector, Indices | None]:
    """Its name, its values in column j, and its rows if it is made of rows of this table."""
    core = last_step(model)
    name, points, rows = "relevance vectors", "relevance_vectors_", "relevance_"
    if not hasattr(core, points):
        name, points, rows = "active points", "inducing_points_", "active_set_"
    found, indices = getattr(core, points, None), getattr(core, rows, None)
    if found is None or not len(found):
        return name, np.empty(0), None
    if indices is not None and indices.max() < len(table):
        own = take(table, indices)
        if np.array_equal(unwrap(model, own)[1], found):
            return name, inputs.column_of(own, j, None).values, indices
    # A pipeline's points are in other units than X.
    return name, found[:, j] if core is model else np.empty(0), None


def _grid(x: inputs.Column, span: ArrayLike | None, n_points: int) -> Vector:
    if np.isnan(x.values).any():
        row = np.isnan(x.values).argmax()
        raise ValueError(f"X has NaN at row {row} of {x.name}. Drop that row or fill in the value.")
    ends = (
        np.array([x.values.min(), x.values.max()]) if span is None else as_finite("span", span, 1)
    )
    if span is None and ends[0] == ends[1]:
        raise ValueError(f"X has only one value of {x.name}. Give span=(low, high).")
    if ends.shape != (2,) or not ends[0] < ends[1]:
        raise ValueError(f"span must be (low, high), in the units of {x.name}; got {span!r}.")
    return np.linspace(ends[0], ends[1], check_count("n_points", n_points, 2))


def predictive(
    model: Any,
    X: ArrayLike,
    y: ArrayLike | None = None,
    *,
    column: int | str | None = None,
    span: ArrayLike | None = None,
    level: float | ArrayLike = 0.95,
    times: ArrayLike | None = None,
    output: int | str | None = None,
    n_points: int = 1000,
    ax: "Axes | None" = None,
    **options: Any,
) -> Axes:
    """Draw a regressor's mean and predictive bands along one column, with its active set.

    The bands are equal-tailed intervals of ``predict_distribution``, so they include the noise.
    Other columns are held at their medians. Each point of y is then moved to that slice, at the
    quantile that it has in its own row's prediction, so the share inside a band is unchanged.

    Parameters
    ----------
    model : fitted regressor
        Any with ``predict_distribution``, a pipeline that ends in one, a ``Comparison`` or a
        ``PeriodicDetection``, whose bands are Gaussian.
    X, y : array-like or pandas
        The rows to show. Their names label the axes, and NaN in y is a gap.
    column : int or str, optional
        The input on the horizontal axis. It is needed if X has several.
    span : (low, high), optional
        The range of that column to predict over. By default, its range in X.
    level : float or sequence of floats
        The probability inside each band.
    times : array-like, optional
        Each row's date, to show in place of the column's numbers.
    output : int or str, optional
        The column of y, for a model with several.
    n_points : int
        How many values of the column to predict at.
    ax : matplotlib Axes, optional
    **options
        For ``predict_distribution``, such as ``exposure``. One with a value for each row is held
        at its median, like a column.
    """
    models.require_regressor(model)
    levels = sorted(map(inputs.check_level, np.ravel(level).tolist() or [level]), reverse=True)
    table, names = inputs.as_table(X), inputs.names_of(X, model)
    n_rows, n_columns = table.shape
    if column is None and n_columns > 1:
        listed = f"0 to {n_columns - 1}" if names is None else f"one of {names}"
        raise ValueError(f"X has {n_columns} columns. Choose the one to draw: column={listed}.")
    j = one_column(column, n_columns, names)
    x, (values, picked) = inputs.column_of(table, j, names), inputs.target(y, n_rows, output)
    per_row = {
        name: inputs.one_a_row(name, inputs.numbers(name, value), n_rows)
        for name, value in options.items()
        if np.ndim(value)
    }
    held = options | picked | {name: _typical(value) for name, value in per_row.items()}
    sliced = n_columns > 1 or any(np.ptp(value) for value in per_row.values())

    grid = _grid(x, span, n_points)
    found = models.distribution(model, _slice(table, j, grid), held)
    mean, bands = found.mean(), [found.interval(each) for each in levels]
    active_name, active, active_rows = _active_set(model, table, j)

    def heights(rows: Indices) -> Vector:
        if not (sliced and len(rows)):
            return values.values[rows]
        own = held | {name: value[rows] for name, value in per_row.items()}
        source = models.distribution(model, take(table, rows), own)
        destination = models.distribution(model, _slice(table, j, x.values[rows]), held)
        return _moved(values.values[rows], source, destination)

    def inside(points: Vector) -> np.ndarray:
        return (points >= grid[0]) & (points <= grid[-1])

    axis = x if times is None else inputs.as_times(times, n_rows)

    def shown(points: Vector) -> Vector:
        return points if times is None else _on_axis(x, axis, points)

    seen = np.flatnonzero(~np.isnan(values.values) & inside(x.values))
    rows = seen[canvas.shown_rows(len(seen), _MOST_MOVED if sliced else canvas.MOST_POINTS)]
    along, points = shown(grid), heights(rows)

    ax = canvas.single(ax)
    colour = canvas.next_colour(ax)
    if len(rows):
        name = "data, moved to this slice" if sliced else "data"
        label = canvas.rows_label(len(rows), len(seen), name)
        canvas.dots(ax, axis.values[rows], points, label=label, zorder=1.5)
    finite = np.where(np.isfinite(mean), mean, np.nan)
    ax.plot(along, finite, color=colour, linewidth=1.2, label="mean", gid="model")
    for k, (each, ends) in enumerate(zip(levels, bands, strict=True)):
        label = f"{canvas.percent(each)} interval"
        alpha = min(0.22 + 0.1 * k, 0.5)
        ax.fill_between(along, *ends, color=colour, alpha=alpha, linewidth=0, label=label)
    label = f"{len(active):,} {active_name}"
    if active_rows is not None and len(active) <= _MOST_RINGS and len(seen):
        rings = np.intersect1d(active_rows, seen)
        ring: dict[str, Any] = {"facecolors": "none", "edgecolors": "C3", "s": 60, "zorder": 3}
        ax.scatter(axis.values[rings], heights(rings), label=label, **ring)
    elif len(active):
        canvas.rug(ax, shown(active[inside(active)]), color="C3", label=label)
    axis.label_x(ax)
    ax.set_ylabel(values.name + ("\n(other inputs at their medians)" if sliced else ""))
    ax.margins(x=0.01, y=0.07)
    canvas.mend_offsets(ax)
    canvas.legend(ax)
    return ax
