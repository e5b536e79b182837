"""Markov chains: their paths, their ranks, and their draws in pairs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import check_count
from bayescore.mcmc import Trace
from bayescore.mcmc import _diagnostics as diagnostics
from bayescore.plot import _canvas as canvas

Names = str | Sequence[str] | None

_MOST_PANELS, _MOST_PAIRED = 40, 10
_MOST_DOTS = 4000
_BINS = 30


def _chosen(trace: Trace, names: Names, most: int) -> dict[str, Matrix]:
    """The draws of each value, by chain. A variable's name stands for all of its elements."""
    if not isinstance(trace, Trace):
        raise TypeError(
            f"trace must be a Trace, as the samplers return; got a {type(trace).__name__}. "
            "mcmc.Trace(draws) makes one from an array."
        )
    known, found = {name: j for j, name in enumerate(trace.names)}, []
    for name in trace if names is None else [names] if isinstance(names, str) else names:
        if not isinstance(name, str) or name not in trace:
            raise ValueError(f"names has {name!r}, which is not among {list(trace)!s:.300}.")
        found += [name] if name in known else trace.select(name).names
    if not 0 < len(found) <= most:
        raise ValueError(
            f"This picture holds 1 to {most} values; got {len(found):,}. Choose some, as in "
            f"names={trace.names[:3]}."
        )
    return {canvas.plain(name): trace.draws[:, :, known[name]] for name in found}


def _diverged(trace: Trace) -> np.ndarray:
    return np.asarray(trace.stats.get("diverging", np.zeros(trace.draws.shape[:2])), bool)


def _panels(ax: Any, count: int, across: int, size: tuple[float, float], label: str) -> np.ndarray:
    """An axes for each value. Those with none under them get the label."""
    if ax is None:
        across = min(across, count)
        down = -(-count // across)
        ax = canvas.grid(None, (down, across), (size[0] * across, size[1] * down + 0.5)).ravel()
        for spare in ax[count:]:
            spare.remove()
        ax = ax[:count]
    axes = canvas.grid(ax, (count,), size)
    for each in {round(each.get_position().x0, 3): each for each in axes}.values():
        each.set_xlabel(label)
    return axes


def _title(ax: canvas.Axes, name: str, draws: Matrix) -> None:
    ax.set_title(name, loc="left", fontsize="medium")
    if draws.shape[1] < 4:
        return
    note = "never moved"
    if not diagnostics.is_stuck(draws):
        rhat, ess = diagnostics.rhat_and_ess(draws)
        note = f"R-hat {rhat:.3f}, ESS {ess:,.0f}"
    ax.set_title(note, loc="right", fontsize="small")


def traces(trace: Trace, names: Names = None, *, ax: Any = None) -> np.ndarray:
    """Draw each chain's path, with R-hat and the bulk ESS. Black ticks mark divergences.

    Parameters
    ----------
    trace : Trace
    names : str or sequence of str, optional
        Variables, or elements such as ``"beta[2]"``; at most 40 values. By default, all.
    ax : array of matplotlib Axes, optional
        One for each value.

    Returns
    -------
    array of Axes, of shape (values,)
    """
    chosen = _chosen(trace, names, _MOST_PANELS)
    n_chains, n_draws, _ = trace.draws.shape
    across, width = (1, 7.5) if len(chosen) <= 4 else (2, 4.2)
    axes = _panels(ax, len(chosen), across, (width, 1.4), "draw")
    steps = np.arange(n_draws, dtype=float)
    diverged = np.flatnonzero(_diverged(trace).any(axis=0))
    for each, (name, draws) in zip(axes, chosen.items(), strict=True):
        for chain, colour in enumerate(canvas.colours(n_chains)):
            style = {"linewidth": 0.5, "alpha": 0.7, "label": f"chain {chain}"}
            canvas.curve(each, steps, draws[chain], color=colour, **style)
        if len(diverged):
            marked = steps[diverged[canvas.shown_rows(len(diverged), canvas.MOST_STEPS)]]
            canvas.rug(each, marked, color="black", markeredgewidth=1.2, label="divergence")
        each.margins(x=0, y=0.1)
        canvas.mend_offsets(each)
        _title(each, name, draws)
    return axes


def ranks(trace: Trace, names: Names = None, *, n_bins: int = 20, ax: Any = None) -> np.ndarray:
    """Draw a histogram for each chain of its draws' ranks among those of all the chains.

    Chains that have mixed give flat histograms, at the dashed line. Equal draws share their ranks
    evenly, so discrete values can be read in the same way.

    Parameters
    ----------
    trace : Trace
    names : str or sequence of str, optional
        Variables, or elements such as ``"beta[2]"``; at most 40 values. By default, all.
    n_bins : int
    ax : array of matplotlib Axes, optional
        One for each value.

    Returns
    -------
    array of Axes, of shape (values,)
    """
    chosen = _chosen(trace, names, _MOST_PANELS)
    n_chains, n_draws, _ = trace.draws.shape
    if n_chains < 2:
        raise ValueError("Ranks compare chains, and this trace has one. Sample with n_chains=4.")
    edges = np.linspace(0, 1, check_count("n_bins", n_bins) + 1)
    across = 2 if len(chosen) in (2, 4) else 3
    size = 3.0, float(np.clip(0.45 * n_chains, 1.6, 5))
    axes = _panels(ax, len(chosen), across, size, "rank, as a share of all draws")
    for each, (name, draws) in zip(axes, chosen.items(), strict=True):
        values, which, counts = np.unique(draws, return_inverse=True, return_counts=True)
        ends, shares = np.r_[0, counts.cumsum()] / draws.size, []
        for own in which.reshape(draws.shape):
            below = np.r_[0, np.bincount(own, minlength=len(values)).cumsum()] / n_draws
            shares.append(np.diff(np.interp(edges, ends, below)))
        scale = 0.9 / max(np.max(shares), 1.5 / n_bins)
        for chain, colour in enumerate(canvas.colours(n_chains)):
            heights = chain + scale * shares[chain]
            each.stairs(heights, edges, baseline=chain, fill=True, color=colour, alpha=0.75)
        flat = np.arange(n_chains) + scale / n_bins
        each.hlines(flat, 0, 1, colors=canvas.DATA_COLOUR, linestyles="--", linewidths=0.8)
        named = np.arange(0, n_chains, -(-n_chains // 10))
        each.set_yticks(flat[named], map(str, named))
        each.set(xlim=(0, 1), ylim=(0, n_chains), ylabel="chain")
        _title(each, name, draws)
    return axes


def _histogram(values: Vector) -> tuple[Indices, Vector]:
    """Counts and edges, with a bin for each whole number if the values are a few of those."""
    low, span = values.min(), np.ptp(values)
    if span <= 2 * _BINS and (values == np.rint(values)).all():
        edges = np.arange(span + 2) - 0.5
    else:
        edges = np.linspace(0, span, _BINS + 1) if span else abs(low) * np.array([-0.01, 0.01])
    # Subtract first: the spread may be near the rounding of the values.
    return np.histogram(values - low, edges)[0], low + edges


def pairs(trace: Trace, names: Names = None, *, ax: Any = None) -> np.ndarray:
    """Draw every pair of values below the diagonal, and each one's histogram on it.

    Draws that followed a divergence are red. The pairs show up to 4,000 others.

    Parameters
    ----------
    trace : Trace
    names : str or sequence of str, optional
        Variables, or elements such as ``"beta[2]"``; at most 10 values. By default, all.
    ax : array of matplotlib Axes, of shape (values, values), optional

    Returns
    -------
    array of Axes, of shape (values, values)
        Those above the diagonal are hidden.
    """
    chosen = {name: draws.ravel() for name, draws in _chosen(trace, names, _MOST_PAIRED).items()}
    count, diverged = len(chosen), _diverged(trace).ravel()
    side = max(1.5 * count + 0.8, 4.5)
    axes = canvas.grid(ax, (count, count), (side, side))
    sound, failed = (
        rows[canvas.shown_rows(len(rows), _MOST_DOTS)]
        for rows in (np.flatnonzero(~diverged), np.flatnonzero(diverged))
    )
    histograms = [_histogram(values) for values in chosen.values()]
    limits = [edges[[0, -1]] + np.ptp(edges) * np.array([-0.04, 0.04]) for _, edges in histograms]
    labels, columns = list(chosen), list(chosen.values())
    for (i, j), each in np.ndenumerate(axes):
        if j > i:
            each.set_visible(False)
            continue
        each.locator_params(nbins=3)
        if i == j:
            each.stairs(*histograms[i], fill=True, color="C0", alpha=0.75)
            each.set_yticks([])
        else:
            canvas.dots(each, columns[j][sound], columns[i][sound], color="C0", alpha=0.3)
            if len(failed):
                style: dict[str, Any] = {"color": "red", "s": 8, "label": "divergence"}
                canvas.dots(each, columns[j][failed], columns[i][failed], alpha=0.9, **style)
            each.set(ylim=limits[i], ylabel="" if j else labels[i])
        last = i == count - 1
        each.set(xlim=limits[j], xlabel=labels[j] if last else "")
        each.tick_params(labelbottom=last, labelleft=not j, labelsize="small")
        each.tick_params("x", labelrotation=30)
        canvas.mend_offsets(each)
        for axis, shown in ((each.xaxis, last), (each.yaxis, not j)):
            axis.get_offset_text().set(visible=shown, fontsize="small")
    return axes
