"""The error that is left as a classifier rejects its least sure rows."""

import numpy as np
from numpy.typing import ArrayLike

from bayescore.decision import error_reject_curve
from bayescore.plot import _canvas as canvas
from bayescore.plot._canvas import Axes


def error_reject(
    probabilities: ArrayLike,
    y: ArrayLike | None = None,
    *,
    loss: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    label: str | None = None,
    ax: "Axes | None" = None,
) -> Axes:
    """Draw the error that is left against the share of rows that are rejected.

    The error is the loss on the accepted rows over the number of all rows. The dashed curve is
    what the probabilities expect, and a gap between the two shows poor calibration.

    Parameters
    ----------
    probabilities, y, loss, sample_weight
        As in ``decision.error_reject_curve``: y holds column numbers. Without y, only the
        expected error is drawn.
    label : str, optional
        The model's name in the legend, for several on one ``ax``.
    ax : matplotlib Axes, optional
    """
    if hasattr(probabilities, "predict_proba"):
        raise TypeError("error_reject takes probabilities: pass model.predict_proba(X).")
    truths = {"expected": None} if y is None else {"observed": y, "expected": None}
    curves = {
        name: error_reject_curve(probabilities, truth, loss=loss, sample_weight=sample_weight)
        for name, truth in truths.items()
    }
    ax = canvas.single(ax, (5.5, 3.75))
    colour = canvas.next_colour(ax)
    for k, (name, curve) in enumerate(curves.items()):
        count = len(curve.reject_rate)
        kept = np.union1d(canvas.pools(count), [count - 1])
        ax.plot(
            curve.reject_rate[kept],
            curve.error_rate[kept],
            "-" if name == "observed" else "--",
            marker="o" if count < 20 else "",
            color=colour,
            label=name if label is None else f"{label}, {name}",
            gid=None if k else "model",
        )
    ax.margins(x=0.01)
    ax.set_xlabel("share of rows rejected")
    ax.set_ylabel("share of rows accepted and wrong" if loss is None else "loss, over all rows")
    canvas.legend(ax)
    return ax
