"""The two-loop recursion of L-BFGS, for searches that bring their own preconditioner."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from scipy.linalg.blas import daxpy

from bayescore._core.arrays import Vector


class Secant(NamedTuple):
    """A step, the change that it made in a loss's gradient, and their product, above zero."""

    step: Vector
    change: Vector
    curvature: float


def two_loop(vector: Vector, memory: Sequence[Secant], solve: Callable[[Vector], Vector]) -> Vector:
    """H⁻¹ vector, where ``solve`` is a first guess at H⁻¹ and ``memory`` has the oldest first.

    It overwrites ``vector``, and what ``solve`` returns.
    """
    shares = []
    for step, change, curvature in reversed(memory):
        shares.append(step @ vector / curvature)
        vector = daxpy(change, vector, a=-shares[-1])
    vector = solve(vector)
    for step, change, curvature in memory:
        vector = daxpy(step, vector, a=shares.pop() - change @ vector / curvature)
    return vector
