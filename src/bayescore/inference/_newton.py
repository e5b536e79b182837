"""Newton's method with a line search: when to take a step, and when to stop.

How steps are found and tried is up to a :class:`Place`. Where a likelihood is not log-concave, the
first steps are ``bounded``: they use the curvature of a parabola that touches it from below.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol, Self, TypeVar

import numpy as np

_NEAR = 0.01  # nats left to gain, at which steps on a bound give way to Newton's
HALVINGS = 40


class Line(NamedTuple):
    """A step. At a length t, the log prior falls by t across + t² along / 2."""

    step: np.ndarray
    rise: float  # the log posterior's slope along it
    across: float
    along: float
    size: float  # the sum of the log likelihood's terms' sizes, which sets the rounding
    norm: float  # and the root of the sum of their squares


class Place(Protocol):
    """A point, with what is known of the log likelihood there."""

    def line(self, bounded: bool) -> Line: ...

    def trials(
        self, line: Line, settled: bool, bounded: bool
    ) -> Iterator[tuple[float, float, Self]]:
        """Ever shorter lengths, each with the log likelihood's gain and the place reached.

        ``bounded`` is for the step after this one.
        """


Somewhere = TypeVar("Somewhere", bound=Place)


def climb(
    place: Somewhere, height: float, *, bounded: bool, tolerance: float, max_iter: int
) -> tuple[Somewhere, list[float], bool]:
    """Climb the log posterior until the gain left is under ``tolerance``. It never goes down.

    Return the last place, the heights on the way, and whether it converged.
    """
    history = [height]
    for _ in range(max_iter):
        _, rise, across, along, size, norm = line = place.line(bounded)
        # What a step gains cannot be told from rounding once it is this small.
        settled = not bounded and rise / 2 < max(tolerance, 1e-16 * norm)
        stays_bounded = bounded and rise > _NEAR and len(history) + 1 < max_iter // 2
        for length, gain, there in place.trials(line, settled, stays_bounded):
            with np.errstate(over="ignore"):
                gain -= length * (across + length / 2 * along)
            if gain > 1e-4 * length * rise or (settled and gain > -abs(rise) - 1e-13 * size):
                place, bounded = there, stays_bounded
                history.append(history[-1] + max(float(gain), 0.0))
                break
            if settled:
                break
        else:
            if not bounded:
                return place, history, bool(settled or rise < 1e-12 * size + 1e-7)
            bounded = False
        if settled:
            return place, history, True
    return place, history, False


def conjugate_gradients(
    apply: Callable[[np.ndarray], np.ndarray],
    residual: np.ndarray,
    product: Callable[[np.ndarray, np.ndarray], float] = np.dot,
) -> np.ndarray:
    """Solve apply(z) = residual. It stops early at a direction where ``apply`` is not positive."""
    z, direction, size = np.zeros_like(residual), residual, product(residual, residual)
    enough = 1e-20 * size
    for _ in range(200):
        if size <= max(enough, 0):
            break
        image = apply(direction)
        if (height := product(direction, image)) <= 1e-8 * abs(product(direction, direction)):
            break
        z, residual = z + size / height * direction, residual - size / height * image
        direction, size = residual + (new := product(residual, residual)) / size * direction, new
    return z
