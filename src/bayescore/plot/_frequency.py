"""Where a search for a periodic signal puts the fundamental."""

from typing import Any

import numpy as np

from bayescore._core.validation import check_choice
from bayescore.plot import _canvas as canvas
from bayescore.plot._canvas import Axes
from bayescore.signal import PeriodicDetection

_FLOOR = 1e-12
_LEFT_OUT = 0.005  # of the probability, at each end of a view of the peak
_MARGIN = 8  # cells


def _index(found: PeriodicDetection, series: Any) -> tuple[int, ...]:
    shape, names = np.shape(found.valid), found.series_names or []
    if series is None and np.prod(shape) == 1:
        return (0,) * len(shape)
    index = (names.index(series),) if series in names else tuple(np.atleast_1d(series).tolist())
    fits = len(index) == len(shape) and all(
        isinstance(k, int) and -size <= k < size for k, size in zip(index, shape, strict=True)
    )
    if not fits:
        known = f"one of {names!s:.200}" if names else f"an index into the shape {shape}"
        raise ValueError(f"series must be {known if shape else None}; got {series!r}.")
    return index


def _with_error(value: float, error: float) -> str:
    """To the error's second digit."""
    if not error > 0:
        return f"{value:.6g}"
    digits = int(np.clip(np.floor(np.log10(value)) - np.floor(np.log10(error)) + 2, 2, 15))
    return f"{value:.{digits}g} ± {error:.2g}"


def frequency_posterior(
    detection: PeriodicDetection,
    *,
    series: Any = None,
    view: str = "all",
    unit: str = "unit of time",
    ax: "Axes | None" = None,
) -> Axes:
    """Draw the probability of each fundamental on the grid, given that there is a signal.

    Each number of harmonics has its own colour. The legend has the mode and its standard
    deviation, which may be finer than the grid.

    Parameters
    ----------
    detection : PeriodicDetection
        From ``signal.detect_periodic``. One of many series needs ``full=True``.
    series : label, int or tuple of int, optional
        Which series, if there are several.
    view : {"all", "peak"}
        The whole grid on a log scale down to 1e-12, where rival peaks show; or the range that
        holds 99% of the probability, on a linear scale.
    unit : str
        That of the times, such as "day", for the label.
    ax : matplotlib Axes, optional
    """
    if not isinstance(detection, PeriodicDetection):
        kind = type(detection).__name__
        raise TypeError(f"detection must be a result of signal.detect_periodic; got a {kind}.")
    check_choice("view", view, ("all", "peak"))
    if detection.posterior is None:
        raise ValueError("This result holds only summaries. Call detect_periodic with full=True.")
    index = _index(detection, series)
    valid, chance, mode, std = (
        np.asarray(getattr(detection, name))[index]
        for name in ("valid", "signal_probability", "frequency", "frequency_std")
    )
    if not (valid and chance > 0):
        reason = "no probability of a signal" if valid else "too few values, or no variation"
        raise ValueError(f"The series has {reason}, so there is no posterior to draw.")
    order = np.argsort(detection.frequencies)
    frequencies, posterior = (
        detection.frequencies[order],
        detection.posterior[index][order] / chance,
    )
    if view == "peak":
        first, last = np.searchsorted(posterior.sum(axis=1).cumsum(), [_LEFT_OUT, 1 - _LEFT_OUT])
        near = slice(max(first - _MARGIN, 0), last + _MARGIN + 1)
        frequencies, posterior = frequencies[near], posterior[near]

    ax = canvas.single(ax, (7.5, 3.4))
    starts, base = canvas.pools(len(frequencies)), _FLOOR if view == "all" else 0
    shares = posterior.sum(axis=0)
    for k, colour in enumerate(canvas.colours(len(shares))):
        # Of a long grid, the highest cell in each run is kept, so no peak is lost.
        runs = np.split(posterior[:, k], starts[1:])
        kept = starts + [run.argmax() for run in runs]
        if len(kept := kept[posterior[kept, k] > (base or 1e-4 * posterior.max())]):
            label = f"{k + 1} harmonic{'s' * (k > 0)}: {canvas.probability(shares[k])}"
            x, heights = frequencies[kept], posterior[kept, k]
            size, alpha = (4, 0.6) if len(kept) < 100 else (2, 0.1)
            ax.vlines(x, base, heights, colors=colour, linewidths=1, alpha=alpha, zorder=1)
            ax.plot(x, heights, "o", color=colour, markersize=size, label=label)
    label = f"mode {_with_error(mode, std)}, period {1 / mode:.5g}"
    ax.axvline(mode, color=canvas.DATA_COLOUR, linestyle=":", linewidth=1, label=label, zorder=1)
    ax.update_datalim([(each, posterior.max()) for each in frequencies[[0, -1]]])
    ax.margins(x=0.01)
    if view == "all":
        ax.set(yscale="log", ylim=(_FLOOR, 4))
    else:
        ax.set_ylim(0, 1.1 * posterior.max())
    ax.set_xlabel(f"fundamental frequency (cycles per {unit})")
    ax.set_ylabel("probability, given a signal")
    ax.set_title(
        f"probability of a signal: {canvas.probability(chance)}", loc="right", fontsize="small"
    )
    canvas.legend(ax)
    return ax
