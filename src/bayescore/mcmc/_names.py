"""The names and the bounds of the values in a parameter vector."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.validation import as_floats, check_count

Names = Sequence[str] | Mapping[str, int | tuple[int, ...]] | None
Bounds = Sequence[Any] | Mapping[str, Any] | np.ndarray | None
Shape = tuple[int, ...]
Shapes = dict[str, Shape]
Arrays = dict[str, np.ndarray]


class Layout(NamedTuple):
    """What a trace holds."""

    shapes: Shapes
    limits: Matrix
    may_rest: list[str]  # variables, such as labels, with values that need not move


def as_shapes(names: Names, size: int) -> Shapes:
    """Each variable's shape, in the order in which they fill the vector."""
    if names is None:
        return {"x": (size,)}
    listed = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) and name for name in listed) or len(set(listed)) < len(listed):
        raise ValueError(f"names must be distinct strings; got {names!r}.")
    shapes = {}
    for name in listed:
        sides = np.atleast_1d(names[name]).tolist() if isinstance(names, Mapping) else []
        shapes[str(name)] = tuple(check_count(f"The size of {name!r}", side) for side in sides)
    if (total := sum(map(math.prod, shapes.values()))) != size:
        raise ValueError(f"names cover {total} values, but a point has {size}.")
    return shapes


def spans(shapes: Shapes) -> dict[str, slice]:
    stops = np.cumsum([math.prod(shape) for shape in shapes.values()]).tolist()
    return dict(zip(shapes, map(slice, [0, *stops], stops), strict=False))


def flat_names(shapes: Shapes) -> list[str]:
    return [
        f"{name}[{', '.join(map(str, index))}]" if shape else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape)
    ]


def flat_name(shapes: Shapes, j: int | np.integer) -> str:
    """One of the flat names, without a string for each of what may be millions."""
    name, own = next(item for item in spans(shapes).items() if j < item[1].stop)
    index = ", ".join(map(str, np.unravel_index(j - own.start, shapes[name])))
    return f"{name}[{index}]" if shapes[name] else name


def _pair(pair: Any, count: int) -> Matrix:
    try:
        low, high = (None, None) if pair is None else pair
        ends = -np.inf if low is None else low, np.inf if high is None else high
        return np.array([np.broadcast_to(as_floats("bounds", end).ravel(), count) for end in ends])
    except (TypeError, ValueError):
        raise ValueError(
            f"A bound must be a pair (low, high), with None for no limit; got {pair!r}."
        ) from None


def as_bounds(bounds: Bounds, shapes: Shapes) -> Matrix:
    """A row of lower limits and a row of upper ones."""
    where, size = spans(shapes), sum(map(math.prod, shapes.values()))
    limits = _pair(None, size)
    if (
        isinstance(bounds, tuple)
        and len(bounds) == size == 2
        and all(isinstance(end, list | np.ndarray) for end in bounds)
    ):
        raise ValueError(
            f"bounds={bounds!r} could be two pairs, or the lows and the highs. Give a list of "
            "pairs (low, high), or a scipy.optimize.Bounds."
        )
    if hasattr(bounds, "lb") and hasattr(bounds, "ub"):
        limits = _pair((bounds.lb, bounds.ub), size)  # type: ignore[union-attr]
    elif isinstance(bounds, Mapping):
        if bounds.keys() - where.keys():
            where = {label: slice(j, j + 1) for j, label in enumerate(flat_names(shapes))} | where
        for name, pair in bounds.items():
            if name not in where:
                raise ValueError(
                    f"bounds has {name!r}, which is not among the names {list(shapes)}."
                )
            limits[:, where[name]] = _pair(pair, where[name].stop - where[name].start)
    elif bounds is not None:
        if not np.iterable(bounds) or not any(map(np.iterable, bounds)):
            limits = _pair(bounds, size)
        elif len(bounds) == size:
            limits = np.hstack([_pair(pair, 1) for pair in bounds])
        else:
            raise ValueError(
                f"bounds must have a pair for each of {size} values; got {len(bounds)}."
            )
    if np.abs(limits[np.isfinite(limits)]).max(initial=0) > 1e200:
        raise ValueError("A bound is beyond 1e200. Give None for no limit.")
    return checked_limits(limits, shapes)


def checked_limits(limits: Matrix, shapes: Shapes) -> Matrix:
    for j in np.flatnonzero(~(limits[0] < limits[1]))[:1]:
        raise ValueError(
            f"The bounds of {flat_name(shapes, j)} must have low < high; got "
            f"{limits[:, j].tolist()}."
        )
    return limits
