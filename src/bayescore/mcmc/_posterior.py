"""A log density in any of its forms, checked and mapped to unconstrained values."""

import math
from typing import Any

import numpy as np

from bayescore._core.arrays import Matrix
from bayescore._core.validation import check_choice
from bayescore._core.workers import count_workers
from bayescore._native import density as native
from bayescore.mcmc._density import PLAIN, native_function
from bayescore.mcmc._names import (
    Bounds,
    Layout,
    Names,
    as_bounds,
    as_shapes,
    checked_limits,
    flat_name,
)
from bayescore.mcmc._target import LogDensity, Target, prior_draws


class Posterior:
    """A checked log density. Options not given are the target's own, and bounds add to its."""

    def __init__(
        self,
        log_density: LogDensity,
        size: int,
        *,
        gradient: Any = None,
        vectorized: bool = False,
        bounds: Bounds = None,
        names: Names = None,
        transform: bool = True,
    ) -> None:
        check_choice("vectorized", vectorized, (True, False))
        self.source, layout = log_density, None
        own: dict[str, Any] = {}
        if isinstance(log_density, Target):
            own = {
                k: getattr(log_density, k) for k in ("gradient", "vectorized", "bounds", "names")
            }
            if (layout := log_density._layout()) and not (bounds is None and names is None):
                raise ValueError("A Model has its own names and bounds, so give neither.")
            if log_density._size() not in (None, size):
                raise ValueError(
                    f"The target has {log_density._size()} parameters; got points of {size}."
                )
        self._gradient = own.get("gradient") if gradient is None or gradient is False else gradient
        if self._gradient is True and (own or not callable(log_density)):
            raise ValueError(
                "gradient=True is for a Python function that returns (value, gradient)."
            )
        self.size, self.transform = size, transform
        self.shapes = as_shapes(own.get("names") if names is None else names, size)
        given = as_bounds(bounds, self.shapes)
        kept = as_bounds(own.get("bounds"), as_shapes(own.get("names") or names, size))
        both = np.array([np.maximum(given[0], kept[0]), np.minimum(given[1], kept[1])])
        self.limits = checked_limits(both, self.shapes)
        self.layout = layout or Layout(self.shapes, self.limits, [])
        self.reported = log_density._reported if layout else None
        functions = [*self._parts().values(), self._gradient]
        self.in_python = any(map(callable, functions))
        self.vectorized = bool(vectorized or own.get("vectorized")) and self.in_python

    def _parts(self) -> dict[str, Any]:
        source = self.source
        return source._parts() if isinstance(source, Target) else {"log_density": source}

    def density(self) -> native.Density:
        """A new evaluator, as each thread needs its own."""
        paired, slope = self._gradient is True, None
        *prior, likelihood = (
            native_function(name, source, self.size, self.vectorized, paired)
            for name, source in self._parts().items()
        )
        if self._gradient is not None and not paired:
            slope = native_function("gradient", self._gradient, self.size, self.vectorized)
        low, high = self.limits
        return native.Density(
            prior[0] if prior else None, likelihood, slope, low, high, self.transform
        )

    def ceiling(self) -> native.Function | None:
        if isinstance(self.source, Target) and (ceiling := self.source._ceiling()) is not None:
            return native_function("ceiling", ceiling, self.size, False)
        return None

    def threads(self, n_jobs: int | None) -> int:
        """Python functions only slow each other down, and may not be safe to share."""
        return 1 if self.in_python and n_jobs is None else count_workers(n_jobs)

    def unconstrained(self, points: Matrix, name: str = "Point") -> Matrix:
        low, high = self.limits
        outside = (
            (points <= low) | (points >= high)
            if self.transform
            else (points < low) | (points > high)
        )
        for row, j in np.argwhere(outside)[:1]:
            raise ValueError(
                f"{name} {row} has {flat_name(self.shapes, j)} = {points[row, j]}, which is not "
                f"strictly inside its bounds ({low[j]}, {high[j]})."
            )
        result = np.array(points, order="C")
        if self.transform:
            below, above = np.isfinite(self.limits)
            result[:, below | above] = 0.0
            result[:, below] = np.log(points[:, below] - low[below])
            gaps = np.log(high[above] - points[:, above])
            result[:, above] += np.where(below[above], -gaps, gaps)
        return result

    def inside(self, points: Matrix) -> Matrix:
        """The unconstrained form of those points that a sampler could reach."""
        low, high = self.limits
        result = self.unconstrained(points[((low < points) & (points < high)).all(axis=1)])
        return result[self.density().allows(result)]

    def prior_share(self, generator: np.random.Generator) -> tuple[float, float]:
        """The log of the prior's mass that a sampler can reach, and its standard error.

        Bounds may cut the prior short, and half of a vague gamma's draws round to zero. Moves then
        see a truncated prior, whose evidence is too high by this factor.
        """
        kept, n = 0, 0
        while np.isfinite(self.limits).any() and n < (10_000 if kept == n else 400_000):
            kept, n = (
                kept + len(self.inside(prior_draws(self.source, generator, 2000, ""))),
                n + 2000,
            )
        if kept < n / 1000:
            raise ValueError(
                f"Only {kept} of {n:,} draws from sample_prior lie inside the bounds. Give a prior "
                "and a sample_prior that keep to them."
            )
        return (math.log(kept / n), math.sqrt(1 / kept - 1 / n)) if n else (0.0, 0.0)

    def constrained(self, points: Matrix) -> Matrix:
        result = np.array(points, order="C")
        self.density().constrain(result)
        return result

    def starts(self, points: Matrix) -> Matrix:
        """The unconstrained points, each of which must have a finite density."""
        result = self.unconstrained(points, name := "The start of chain")
        values = self.density().evaluate(result, False)[:, PLAIN]
        for row in np.flatnonzero(~np.isfinite(values))[:1]:
            raise ValueError(
                f"{name} {row}, {points[row].tolist()!r:.600}, has log density {values[row]}. "
                "Start where it is finite."
            )
        return result
