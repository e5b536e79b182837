"""Axes, and the marks that several pictures share. matplotlib is imported on first use."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from bayescore._core.arrays import Indices, Vector
from bayescore._core.extras import import_extra
from bayescore._core.rows import sample_indices

if TYPE_CHECKING:
    import matplotlib.axes

Axes: TypeAlias = "matplotlib.axes.Axes"

DATA_COLOUR = "0.35"
MOST_POINTS = 20_000
#: More than a figure has pixels across, so that pooling rows into this many changes nothing seen.
MOST_STEPS = 2000
_MOST_ENTRIES = 12


def library(module: str) -> Any:
    return import_extra(f"matplotlib.{module}", "plot")


def grid(ax: Any, shape: tuple[int, ...], size: tuple[float, float]) -> np.ndarray:
    """The given axes in this shape, or those of a new figure of ``size`` inches."""
    if ax is None:
        _, ax = library("pyplot").subplots(*shape, figsize=size, layout="constrained")
    given = np.array(ax, dtype=object)
    if not all(isinstance(each, library("axes").Axes) for each in given.flat):
        raise TypeError(f"ax must be matplotlib axes, as from pyplot.subplots(); got {ax!r:.80}.")
    if given.size != np.prod(shape):
        raise ValueError(
            f"This picture needs {np.prod(shape)} axes, as from pyplot.subplots"
            f"({', '.join(map(str, shape))}); ax has {given.size}."
        )
    return given.reshape(shape)


def single(ax: Any, size: tuple[float, float] = (7.5, 3.75)) -> Axes:
    return grid(ax, (1,), size)[0]


def colours(count: int) -> list[Any]:
    """Those of the user's style, if it has enough."""
    matplotlib = import_extra("matplotlib", "plot")
    cycle = matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", [])
    if count <= len(cycle):
        return cycle[:count]
    return list(matplotlib.colormaps["turbo"](np.linspace(0.05, 0.95, count)))


def next_colour(ax: Axes) -> str:
    """A new colour for each curve that has a legend entry, so that models can share the axes."""
    return f"C{sum(line.get_gid() == 'model' for line in ax.lines)}"


def plain(text: object) -> str:
    """A name as it was written: two dollar signs would make matplotlib read a formula."""
    return str(text).replace("$", r"\$")


def percent(level: float) -> str:
    return f"{100 * level:.6g}%"


def probability(value: float) -> str:
    return "< 0.001" if value < 0.001 else "> 0.999" if value > 0.999 else f"{value:.3f}"


def legend(ax: Axes, *, above: bool = False) -> None:
    """With ``above`` it is outside the axes, for data that fill their whole width."""
    count = len(ax.get_legend_handles_labels()[0])
    if not 0 < count <= _MOST_ENTRIES:
        return
    place: dict[str, Any] = {"loc": "best", "edgecolor": "0.9"}
    if above:
        place = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 5, "frameon": False}
        place |= {"borderaxespad": 0.1, "columnspacing": 1.2}
    for handle in ax.legend(fontsize="small", handlelength=1.5, **place).legend_handles:
        if isinstance(handle, library("collections").PathCollection):
            handle.set(sizes=[18], alpha=1)


def mend_offsets(ax: Axes) -> None:
    """matplotlib prints ten digits of the ticks' offset, but may choose one that has more."""
    for axis in (ax.xaxis, ax.yaxis):
        (low, high), formatter = axis.get_view_interval(), axis.get_major_formatter()
        if abs(high - low) < 1e-8 * abs(low) and hasattr(formatter, "set_useOffset"):
            formatter.set_useOffset(float(f"{low:.9g}"))


def shown_rows(n_rows: int, most: int = MOST_POINTS) -> Indices:
    """All the rows, or the same random sample at every call."""
    return sample_indices(n_rows, most, np.random.default_rng(0))


def rows_label(shown: int, n_rows: int, name: str = "data") -> str:
    return name if shown == n_rows else f"{name} ({shown:,} of {n_rows:,} rows)"


def dots(ax: Axes, x: Vector, y: Vector, *, among: int = 0, **style: Any) -> None:
    """Points that get smaller and fainter as there are more, here or ``among`` all groups."""
    crowd = np.sqrt(max(len(x), among, 1))
    size, alpha = np.clip(160 / crowd, 2, 16), np.clip(30 / crowd, 0.2, 0.8)
    style = {"color": DATA_COLOUR, "s": size, "alpha": alpha} | style
    ax.scatter(x, y, linewidths=0, rasterized=bool(crowd > 70), **style)


def rug(ax: Axes, values: Vector, *, axis: str = "x", **style: Any) -> None:
    """Ticks along the bottom edge, or for ``axis="y"`` the left one."""
    edge = np.full(len(values), 0.02)
    style = {"linestyle": "none", "markersize": 7, "markeredgewidth": 0.7, **style}
    if axis == "x":
        ax.plot(values, edge, marker="|", transform=ax.get_xaxis_transform(), **style)
    else:
        ax.plot(edge, values, marker="_", transform=ax.get_yaxis_transform(), **style)


def pools(n_rows: int) -> Indices:
    """The first row of each of at most MOST_STEPS nearly equal runs of rows."""
    count = min(n_rows, MOST_STEPS)
    return np.arange(count) * n_rows // count


def pooled_mean(values: Vector, starts: Indices) -> Vector:
    seen = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return np.add.reduceat(np.where(seen, values, 0), starts) / np.add.reduceat(seen, starts)


def band(ax: Axes, x: Vector, low: Vector, high: Vector, **style: Any) -> None:
    """Fill between two curves. Long ones are pooled, and keep their extremes."""
    starts = pools(len(x))
    ends = np.fmin.reduceat(low, starts), np.fmax.reduceat(high, starts)
    ax.fill_between(pooled_mean(x, starts), *ends, linewidth=0, **style)


def curve(ax: Axes, x: Vector, y: Vector, *, color: Any, **style: Any) -> None:
    """A line that breaks at gaps. A long one becomes the mean and the range of each run of rows."""
    if len(x) > 2 * MOST_STEPS:
        band(ax, x, y, y, color=color, alpha=0.3)
        starts = pools(len(x))
        x, y = pooled_mean(x, starts), pooled_mean(y, starts)
    ax.plot(x, y, color=color, **style)
    # A line leaves out a value that has a gap on both sides.
    seen = np.r_[False, ~np.isnan(y), False]
    if (alone := seen[1:-1] & ~seen[:-2] & ~seen[2:]).any():
        ax.plot(x[alone], y[alone], ".", color=color, markersize=2.5)
