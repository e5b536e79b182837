"""Whether probabilities and intervals come true as often as they say."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from bayescore._core.arrays import Vector
from bayescore._core.validation import check_count
from bayescore.plot import _canvas as canvas
from bayescore.plot import _inputs as inputs
from bayescore.plot import _models as models
from bayescore.plot._canvas import Axes
from bayescore.selection._models import last_step

_LEVELS = np.linspace(0, 1, 101)
_SIZE = 4.5, 4.3


def _forecasts(model: Any, X: Any, y: Any, options: dict[str, Any]) -> tuple[Vector, Vector, str]:
    """A probability for each row, whether it came true, and what it is of."""
    classes, probabilities = np.asarray(models.classes(model)), model.predict_proba(X, **options)
    labels = inputs.one_a_row("y", np.asarray(y), len(probabilities))
    matches = labels[:, None] == classes
    for row in np.flatnonzero(~matches.any(axis=1))[:1]:
        raise ValueError(
            f"y has {labels.tolist()[row]!r} at row {row}, which is not among the model's "
            f"classes, {classes.tolist()!s:.200}. Leave out rows without a label."
        )
    if len(classes) == 2:
        return probabilities[:, 1], matches[:, 1], f"class {canvas.plain(classes[1])}"
    chosen = np.arange(len(labels)), probabilities.argmax(axis=1)
    return probabilities[chosen], matches[chosen], "the predicted class"


def _reliability(ax: Axes, forecasts: Vector, outcomes: Vector, n_bins: int, label: str) -> None:
    bins = np.searchsorted(np.linspace(0, 1, n_bins + 1)[1:-1], forecasts)
    used = np.unique(bins)
    rows, hits, sums = (np.bincount(bins, each)[used] for each in (None, outcomes, forecasts))
    ends = [
        stats.binomtest(int(k), int(n)).proportion_ci(0.95, "wilson")
        for k, n in zip(hits, rows, strict=True)
    ]
    colour = canvas.next_colour(ax)
    low, high = np.transpose(ends)
    ax.vlines(sums / rows, low, high, colors=colour, linewidths=1, alpha=0.6)
    ax.plot(sums / rows, hits / rows, "o-", color=colour, markersize=4, label=label, gid="model")


def _coverage(model: Any, X: Any, y: Vector, options: dict[str, Any]) -> tuple[Vector, int]:
    """The share of y inside the central interval of each of _LEVELS, and the number of rows."""
    found = models.distribution(model, X, options)
    # A model with lags predicts only some of the rows.
    y = y[found.rows] if len(found) != len(y) and hasattr(found, "rows") else y
    seen = ~np.isnan(inputs.one_a_row("y", y, len(found)))
    if not seen.any():
        raise ValueError("y has no value that is not NaN.")
    filled = np.where(seen, y, y[seen][0])
    high, count = found.cdf(filled)[seen], int(seen.sum())
    if not models.is_discrete(found):
        distances = np.sort(np.abs(2 * high - 1))
        return np.searchsorted(distances, _LEVELS, "right") / count, count
    # A count covers a range of quantiles, and is inside an interval by the share of that range.
    low = found.cdf(filled - 1)[seen]
    width = np.maximum(high - low, 1e-12)
    low = low.clip(0, 1 - width)

    def below(quantile: float) -> float:
        return ((quantile - low) / width).clip(0, 1).mean()

    return np.array([below((1 + level) / 2) - below((1 - level) / 2) for level in _LEVELS]), count


def calibration(
    model: Any,
    X: ArrayLike,
    y: ArrayLike,
    *,
    n_bins: int = 10,
    output: int | str | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
    **options: Any,
) -> Axes:
    """Draw how often a model's claims come true on held-out rows. The diagonal is perfect.

    For a classifier, rows are binned by the probability of the second class, or with more classes
    by that of the predicted one. Each bin has a 95% Wilson interval.

    For a regressor, it is the share of y inside each central predictive interval. A calibrated
    model lies in the grey band at 95% of levels, and below it the intervals are too narrow.

    Parameters
    ----------
    model : fitted model
        Any classifier with ``predict_proba``, or any model with ``predict_distribution``.
    X, y : array-like or pandas
        For a regressor, NaN in y is a gap.
    n_bins : int
        A classifier's bins, which are equally wide.
    output : int or str, optional
        The column of y, for a model with several.
    label : str, optional
        The legend's entry, for several models on one ``ax``. By default, the model's class.
    ax : matplotlib Axes, optional
    **options
        For the model's own method, such as ``exposure``.
    """
    core, n_bins = last_step(model), check_count("n_bins", n_bins)
    method = "predict_distribution" if models.classes(model) is None else "predict_proba"
    models.require(core, (method,), "one with predict_proba or predict_distribution")
    label = canvas.plain(type(core).__name__) if label is None else label
    if method == "predict_proba":
        forecasts, outcomes, subject = _forecasts(model, X, y, options)
        ax = canvas.single(ax, _SIZE)
        _reliability(ax, forecasts, outcomes, n_bins, label)
        ax.set(xlabel=f"probability of {subject}", ylabel="share of rows where it is right")
    else:
        values, picked = inputs.target(y, len(np.atleast_1d(y)), output)
        shares, count = _coverage(model, X, values.values, options | picked)
        ax = canvas.single(ax, _SIZE)
        if not ax.lines:
            ends = np.array(stats.binom.interval(0.95, count, _LEVELS)) / count
            style: dict[str, Any] = {"color": "0.5", "alpha": 0.2, "linewidth": 0}
            ax.fill_between(_LEVELS, *ends, label=f"by chance, in {count:,} rows", **style)
        ax.plot(_LEVELS, shares, color=canvas.next_colour(ax), label=label, gid="model")
        ax.set(xlabel="probability of the central interval", ylabel="share of rows inside it")
    ax.plot([0, 1], [0, 1], "--", color=canvas.DATA_COLOUR, linewidth=0.8, zorder=1)
    ax.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    canvas.legend(ax)
    return ax
