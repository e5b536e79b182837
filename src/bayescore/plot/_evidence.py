"""The evidences of several models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayescore.plot import _canvas as canvas
from bayescore.plot._canvas import Axes
from bayescore.selection import Comparison, compare

_LINEAR_RANGE, _WIDE = 10, 200  # nats: one hopeless model must not hide a close call


def evidence(models: Comparison | Mapping[Any, Any], *, ax: "Axes | None" = None) -> Axes:
    """Draw each model's log evidence less that of the most probable, with its probability.

    Bars reach two Monte Carlo errors each way. A lower bound is an arrowhead, and an approximation
    of unknown error a hollow point. A range of over 200 nats is drawn on a log scale past 10.

    Parameters
    ----------
    models : Comparison or dict
        The result of ``selection.compare``, or the dict of models by name that it takes.
    ax : matplotlib Axes, optional
    """
    found = models if isinstance(models, Comparison) else compare(models)
    names = list(found.kinds)
    factors = np.array([found.log_bayes_factors[name] for name in names])
    errors = np.array([found.standard_errors[name] or 0.0 for name in names])
    kinds = np.array([found.kinds[name] for name in names])
    rows, finite = np.arange(len(names)), np.isfinite(factors)

    ax = canvas.single(ax, (6.5, 1.3 + 0.32 * len(names)))
    ax.axvline(0, color=canvas.DATA_COLOUR, linewidth=0.8)
    ax.hlines(rows[finite], factors[finite], 0, colors="0.5", linewidths=0.8, linestyles=":")
    for kind in dict.fromkeys(kinds[finite].tolist()):
        own, colour = finite & (kinds == kind), canvas.next_colour(ax)
        known = kind == "exact" or "bound" in kind or errors[own].any()
        marker, face = ">" if "bound" in kind else "o", colour if known else "none"
        ax.plot(factors[own], rows[own], marker, color=colour, mfc=face, label=kind, gid="model")
        if (own := own & (errors > 0)).any():
            bars: dict[str, Any] = {"fmt": "none", "ecolor": colour, "capsize": 4}
            ax.errorbar(factors[own], rows[own], xerr=2 * errors[own], **bars)
    for row in rows[~finite]:
        ax.text(0.01, row, "zero evidence", transform=ax.get_yaxis_transform(), va="center")
    if np.ptp(factors[finite]) > _WIDE:
        ax.set_xscale("symlog", linthresh=_LINEAR_RANGE)
    ax.set_yticks(rows, map(canvas.plain, names))
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.set_xlabel(f"log evidence, less that of {canvas.plain(found.best)} (nats)")
    side = ax.secondary_yaxis("right")
    side.set_ticks(rows, [canvas.probability(found.probabilities[name]) for name in names])
    side.set_ylabel("probability")
    side.tick_params(length=0)
    canvas.legend(ax, above=True)
    return ax
