"""What is sampled: a log density in any of its forms, with its bounds and names."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import as_floats, check_choice
from bayescore._core.workers import count_workers
from bayescore._native import density as native
from bayescore.mcmc._names import (
    Bounds,
    Layout,
    Names,
    as_bounds,
    as_shapes,
    checked_limits,
    flat_name,
)
from bayescore.mcmc._trace import Trace

Density = native.Density
LogDensity = Any  # a callable, a scipy.LowLevelCallable or a Target

# The columns of a point's parts, as in _native/sampling.pxd.
BASE, TEMPERED, PLAIN, PARTS = range(4)


class Target:
    """A posterior whose log density is log_prior(x) + log_likelihood(x).

    Kept apart, they let tempering and the evidence move from the one to the other.

    Parameters
    ----------
    log_prior, log_likelihood : callable or scipy.LowLevelCallable
        With all their constants, if the evidence is wanted. The likelihood is not called where
        the prior is zero.
    sample_prior : callable, optional
        ``sample_prior(generator, n)`` returns n draws from the prior, of shape (n, size).
    gradient : callable or scipy.LowLevelCallable, optional
        The gradient of their sum.
    vectorized : bool
        Whether the Python functions take a matrix of points, and return a value for each row.
    bounds, names
        As for :func:`metropolis`.
    """

    def __init__(
        self,
        log_prior: Any,
        log_likelihood: Any,
        sample_prior: Callable[[np.random.Generator, int], ArrayLike] | None = None,
        *,
        gradient: Any = None,
        vectorized: bool = False,
        bounds: Bounds = None,
        names: Names = None,
    ) -> None:
        if not (sample_prior is None or callable(sample_prior)):
            raise TypeError(
                f"sample_prior must be a function (generator, n); got {sample_prior!r}."
            )
        self.log_prior, self.log_likelihood = log_prior, log_likelihood
        self.sample_prior, self.gradient = sample_prior, gradient
        self.vectorized, self.bounds, self.names = vectorized, bounds, names
        for name, function in self._parts().items():
            _function(name, function, 1, False)

    def __call__(self, x: ArrayLike) -> float | Vector:
        """The log density at a point, or at each row of a matrix."""
        points = np.atleast_2d(as_floats("x", x))
        values = Posterior(self, points.shape[-1], transform=False).density().evaluate(points)
        return values[:, PLAIN] if np.ndim(x) == 2 else float(values[0, PLAIN])

    def _parts(self) -> dict[str, Any]:
        """The prior and the likelihood, in the form that is quickest to call."""
        return {"log_prior": self.log_prior, "log_likelihood": self.log_likelihood}

    def _ceiling(self) -> LowLevelCallable | None:
        """A quick function that is never below the log density, if one is known."""
        return None

    def _data(self) -> Any:
        """The data that it is known to hold, which a checkpoint compares exactly."""
        return "a function"

    def _size(self) -> int | None:
        return None

    def _starts(self, generator: np.random.Generator, n: int) -> Matrix:
        """Points among which n good starts are likely."""
        return prior_draws(self, generator, 100 * n, "With no x0")

    def _point(self, values: Mapping[str, Any], generator: np.random.Generator) -> Vector:
        raise TypeError("Only a Model takes x0 as a dict. Give one vector.")

    def _layout(self) -> Layout | None:
        """What traces hold, if that is not the points themselves."""
        return None

    def _reported(self, points: Matrix) -> Matrix:
        return points

    def _sampled(self, trace: Trace) -> Trace:
        """The points behind a trace."""
        return trace

    def _improper(self) -> str:
        """Why the prior is known to have no finite mass, if it is."""
        # The prior may be a method of an object that knows, as Jeffreys' priors do.
        return getattr(getattr(self.log_prior, "__self__", None), "_why_improper", "")


def prior_draws(target: Any, generator: np.random.Generator, n: int, purpose: str) -> Matrix:
    if not isinstance(target, Target) or target.sample_prior is None:
        raise ValueError(f"{purpose}, a Target(log_prior, log_likelihood, sample_prior) is needed.")
    draws = as_floats("sample_prior's result", target.sample_prior(generator, n))
    if draws.ndim not in (1, 2) or len(draws) != n or not draws.size:
        raise ValueError(
            f"sample_prior(generator, {n}) must return shape ({n}, size); got {draws.shape}."
        )
    if np.isnan(draws).any():
        raise ValueError("sample_prior returned NaN.")
    return draws.reshape(n, -1)


def _function(
    name: str, source: Any, size: int, vectorized: bool, paired: bool = False
) -> native.Function:
    if isinstance(source, LowLevelCallable):
        slope = name == "gradient"
        allowed = [each for each in native.SIGNATURES if each.startswith("void") == slope]
        if source.signature not in allowed:
            raise ValueError(
                f"{name} must have a signature among {allowed}; got {source.signature!r}."
            )
        return native.Function(name, tuple.__getitem__(source, 0), size, False, False, source)
    if not callable(source):
        raise TypeError(
            f"{name} must be a callable or a scipy.LowLevelCallable; got {source!r:.200}."
        )
    return native.Function(name, source, size, vectorized, paired)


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
            _function(name, source, self.size, self.vectorized, paired)
            for name, source in self._parts().items()
        )
        if self._gradient is not None and not paired:
            slope = _function("gradient", self._gradient, self.size, self.vectorized)
        low, high = self.limits
        return native.Density(
            prior[0] if prior else None, likelihood, slope, low, high, self.transform
        )

    def give_ceiling(self, density: native.Density) -> None:
        if isinstance(self.source, Target) and (ceiling := self.source._ceiling()) is not None:
            density.set_ceiling(_function("ceiling", ceiling, self.size, False))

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


def total(parts: Matrix, beta: float | Vector = 1.0) -> Vector:
    """The log density of unconstrained points, at an inverse temperature."""
    if isinstance(beta, float) and beta:
        return parts[..., BASE] + beta * parts[..., TEMPERED]
    return parts[..., BASE] + beta * np.where(np.equal(beta, 0), 0.0, parts[..., TEMPERED])
