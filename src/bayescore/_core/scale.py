"""The location and size of data, which starting values and limits are relative to."""

import numpy as np

from bayescore._core.arrays import Vector

# Squares, their reciprocals and sums of them must stay inside float64.
_USABLE_SCALES = (1e-100, 1e100)


def centre(values: Vector, weight: Vector) -> float:
    """The weighted mean, exact for a constant."""
    return float(values[0] + np.average(values - values[0], weights=weight))


def spread(name: str, values: Vector, weight: Vector, origin: float) -> float | None:
    """The root mean square about ``origin``, or None if that is no more than rounding."""
    gaps = np.abs(values - origin)
    largest = gaps.max()
    if largest <= 4 * np.finfo(float).eps * abs(origin):
        return None
    return check_scale(name, largest * np.sqrt(np.average((gaps / largest) ** 2, weights=weight)))


def check_scale(name: str, size: float) -> float:
    low, high = _USABLE_SCALES
    if not low <= size <= high:
        raise ValueError(
            f"{name} varies on a scale of {size:.3g}, outside {low:g} to {high:g}. Rescale it."
        )
    return float(size)
