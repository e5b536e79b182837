"""A hyperparameter's starting value and limits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayescore._core.arrays import Vector
from bayescore._core.validation import as_floats


@dataclass(frozen=True)
class Slot:
    """One hyperparameter, a number or one a column, ready for a search."""

    value: Vector
    typical: Vector  # what the data suggest
    low: Vector
    high: Vector  # equal to `low` if the value is fixed
    role: str  # "length", "period", "noise" or "size": how restarts vary it
    unit: Vector  # the change in its logarithm that counts as one step of a search


def make_slot(
    name: str, given: Any, typical: Vector, bounds: Any, reach: Any, *, fixed: bool, role: str
) -> Slot:
    """Settle a hyperparameter's start and limits. A zero has no logarithm, so it stays fixed."""
    value = typical if given is None else np.atleast_1d(as_floats(name, given))
    if bounds is None:
        # Leave room around a given value, however far from the data's scale it is.
        low = np.minimum(typical * reach[0], value / 100)
        high = np.maximum(typical * reach[1], value * 100)
    else:
        low, high = check_bounds(name, bounds, len(value))
        if given is None:
            value = np.clip(value, low, high)
        elif ((value < low) | (value > high)).any():
            raise ValueError(f"{name}={given!r} lies outside its bounds, {bounds!r}.")
    if fixed or not value.all():
        low = high = value
    return Slot(value, np.clip(typical, low, high), low, high, role, np.ones(len(value)))


def check_bounds(name: str, bounds: Any, size: int | None = None) -> tuple[Vector, Vector]:
    try:
        low, high = np.broadcast_arrays(*(np.atleast_1d(as_floats(name, end)) for end in bounds))
        if size is not None:
            low, high = np.broadcast_to(low, size), np.broadcast_to(high, size)
        valid = bool(((low >= 0) & (low <= high) & (high > 0) & np.isfinite(low)).all())
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ValueError(
            f"The bounds of {name} must be a pair (low, high) with 0 <= low <= high, each a "
            f"number or one for each value; got {bounds!r}."
        )
    return low, high
