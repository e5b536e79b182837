"""What is sampled: a prior and a likelihood, with their bounds and names."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import as_floats
from bayescore.mcmc._density import PLAIN, native_function
from bayescore.mcmc._names import Bounds, Layout, Names
from bayescore.mcmc._trace import Trace

LogDensity = Any  # a callable, a scipy.LowLevelCallable or a Target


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
            native_function(name, function, 1, False)

    def __call__(self, x: ArrayLike) -> float | Vector:
        """The log density at a point, or at each row of a matrix."""
        from bayescore.mcmc._posterior import Posterior  # which imports this module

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
