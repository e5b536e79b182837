"""Posteriors that are compiled in, with their gradients. They run without the GIL."""

import threading
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import LowLevelCallable

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.validation import (
    as_finite,
    as_floats,
    check_choice,
    check_finite,
    check_number,
)
from bayescore._native import glm
from bayescore.inference._irls import irls
from bayescore.likelihoods._binary import Binary
from bayescore.likelihoods._named import check_supported, named
from bayescore.likelihoods._regression import Gaussian
from bayescore.mcmc._ceiling import Terms, ceiling_terms, is_cheap
from bayescore.mcmc._target import Target

__all__ = ["GLM"]


def _each(name: str, values: ArrayLike, count: int, of: str) -> Vector:
    array = as_floats(name, values)
    if array.shape not in [(), (count,), (count, 1)]:
        raise ValueError(f"{name} must have one value for each of {count} {of}; got {array.shape}.")
    check_finite(name, array := np.broadcast_to(array.ravel(), count).copy())
    return array


class GLM(Target):
    """The posterior of b, where y[i] ~ likelihood(X[i] @ b + offset[i]) and b has a Gaussian prior.

    Parameters
    ----------
    X : array or data frame of shape (n_rows, size)
        Used as it is: add a column of ones for an intercept. A frame's columns name the values.
    y : array of shape (n_rows,)
    likelihood : "logit", "probit", "poisson" or "gaussian"
        The Poisson's link is the log, so the log of an exposure is an ``offset``.
    prior_variance, prior_mean : float or array of shape (size,)
    offset : float or array of shape (n_rows,)
    noise_variance : float
        The known variance of the Gaussian likelihood.
    """

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        likelihood: str = "logit",
        prior_variance: ArrayLike,
        prior_mean: ArrayLike = 0.0,
        offset: ArrayLike = 0.0,
        noise_variance: float | None = None,
    ) -> None:
        check_choice("likelihood", likelihood, glm.LINKS)
        if (likelihood == "gaussian") != (noise_variance is not None):
            raise ValueError("noise_variance goes with likelihood='gaussian', which needs it.")
        columns = list(getattr(X, "columns", ()))
        self._X = as_floats("X", X, 2).copy()
        check_finite("X", self._X, columns or None)
        if not self._X.size:
            raise ValueError(f"X must have rows and columns; got shape {self._X.shape}.")
        n_rows, size = self._X.shape
        self._y = _each("y", np.atleast_1d(as_floats("y", y)), n_rows, "rows")
        self._offset = _each("offset", offset, n_rows, "rows")
        self._mean = _each("prior_mean", prior_mean, size, "columns")
        self._variance = _each("prior_variance", prior_variance, size, "columns")
        check_number("prior_variance", self._variance.min())
        self._link = likelihood
        noise = None if noise_variance is None else check_number("noise_variance", noise_variance)
        self._likelihood, _ = named(likelihood, n_rows, variance=noise)
        check_supported(likelihood, self._likelihood, self._y)
        self._compile()
        labelled = columns and all(isinstance(name, str) for name in columns)
        names = columns if labelled else {"beta": size}
        super().__init__(self._log_prior, self._log_likelihood, self._sample_prior, names=names)

    def _compile(self) -> None:
        factor = np.ones(len(self._y))
        if isinstance(self._likelihood, Binary):
            factor = 2 * self._y - 1
        elif isinstance(self._likelihood, Gaussian):
            factor /= np.sqrt(self._likelihood.variance)
        constant = self._likelihood.log_constant(self._y).sum()
        self._native = (
            glm.GaussianPrior(self._mean, self._variance),
            glm.Likelihood(self._X, self._y, self._offset, factor, self._link, constant),
        )
        self._native_lock = threading.Lock()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("log_prior", "log_likelihood") and name in vars(self):
            raise AttributeError(f"A GLM's {name} is compiled in. Make a Target to change it.")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_native")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._compile()

    def __repr__(self) -> str:
        return f"GLM({self._link}, {len(self._X):,} rows, {self._size()} columns)"

    def _log_prior(self, x: ArrayLike) -> float:
        squares = (as_finite("x", x, 1) - self._mean) ** 2 / self._variance
        return float(-(squares + np.log(2 * np.pi * self._variance)).sum() / 2)

    def _log_likelihood(self, x: ArrayLike) -> float:
        factors = self._likelihood.log_factor(
            self._y, self._X @ as_finite("x", x, 1) + self._offset
        )
        return float((factors + self._likelihood.log_constant(self._y)).sum())

    def _sample_prior(self, generator: np.random.Generator, n: int) -> Matrix:
        return generator.normal(self._mean, np.sqrt(self._variance), (n, self._size()))

    def _parts(self) -> dict[str, Any]:
        prior, likelihood = (LowLevelCallable(part.capsule) for part in self._native)
        return {"log_prior": prior, "log_likelihood": likelihood}

    def _new_ceiling(self) -> Terms | None:
        if not is_cheap(*self._X.shape):
            return None
        data, prior = (self._X, self._y, self._offset), (self._mean, self._variance)
        try:
            with np.errstate(all="ignore"):
                return ceiling_terms(self._link, self._likelihood, data, prior, *self._peak())
        except np.linalg.LinAlgError:
            return None  # the curvature overflows, but a chain can still go from a given start

    def _ceiling(self) -> LowLevelCallable | None:
        with self._native_lock:  # a second one would free the first under another chain's thread
            if "_ceiling_terms" not in vars(self):
                self._ceiling_terms = self._new_ceiling()  # these pickle, for a cluster's workers
            if "_native_ceiling" not in vars(self):
                self._native_ceiling = self._ceiling_terms and glm.Ceiling(*self._ceiling_terms)
        return self._native_ceiling and LowLevelCallable(self._native_ceiling.capsule)

    def _data(self) -> Any:
        prior = self._mean, self._variance
        return self._X, self._y, self._offset, *prior, self._link, self._likelihood.variance

    def _size(self) -> int:
        return len(self._mean)

    def _peak(self) -> tuple[Vector, Matrix]:
        """The mode, and an upper triangular root of the curvature there."""
        X, y, precision = self._X, self._y, 1 / self._variance
        given: dict[str, Any] = {
            "offset": self._offset,
            "prior_mean": self._mean,
            "prior_precision": precision,
        }
        mode, _ = irls(self._likelihood, X, y, np.ones(len(y)), np.zeros(self._size()), **given)
        _, curvature = self._likelihood.derivatives(y, X @ mode + self._offset)
        rows = np.vstack([X * np.sqrt(curvature)[:, None], np.diag(np.sqrt(precision))])
        return mode, np.asarray(np.linalg.qr(rows, mode="r"))

    def _starts(self, generator: np.random.Generator, n: int) -> Matrix:
        """Twice as wide as Laplace's Gaussian. The prior may be far too wide for raw columns."""
        mode, root = self._peak()
        return mode + 2 * np.linalg.solve(root, generator.standard_normal((len(mode), 100 * n))).T
