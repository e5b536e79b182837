"""The contract between kernels and models."""

from abc import ABC, abstractmethod
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.memory import require_memory
from bayescore._core.validation import as_finite
from bayescore._core.workers import blocks
from bayescore.kernels._slot import Slot
from bayescore.kernels._start import Start


class Kernel(BaseEstimator, ABC):
    """A covariance function k(a, b).

    Use it for type checks. Methods with a leading underscore are the private contract between
    kernels and models, so subclasses outside the library are not supported. They take
    finite, C-ordered float64 points with all the model's columns. Gradients are with respect to
    the logarithms of the hyperparameters, in the order of the slots.
    """

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> Matrix:
        """Return the matrix k(X[i], Y[j]); Y defaults to X."""
        a = self._points("X", X)
        b = a if Y is None else self._points("Y", Y)
        if a.shape[1] != b.shape[1]:
            raise ValueError(f"X has {a.shape[1]} columns and Y has {b.shape[1]}.")
        require_memory(len(a) * len(b), "This kernel matrix", "Compute it in blocks of rows.")
        result = np.empty((len(a), len(b)))
        for rows in blocks(len(a), 256):
            self._fill(a[rows], b, result[rows])
        return result

    def diag(self, X: ArrayLike) -> Vector:
        """Return k(X[i], X[i]) for each row."""
        return self._diagonal(self._points("X", X))

    def _points(self, name: str, X: ArrayLike) -> Matrix:
        points = as_finite(name, X, 2)
        self._check_ready(points.shape[1])
        return points

    def _block(self, a: Matrix, b: Matrix) -> Matrix:
        result = np.empty((len(a), len(b)))
        self._fill(a, b, result)
        return result

    def __add__(self, other: "Kernel | float") -> "Kernel":
        return _combine("Sum", self, other)

    def __radd__(self, other: float) -> "Kernel":
        # The built-in sum starts from 0.
        return self if isinstance(other, Real) and other == 0 else _combine("Sum", other, self)

    def __mul__(self, other: "Kernel | float") -> "Kernel":
        return _combine("Product", self, other)

    def __rmul__(self, other: float) -> "Kernel":
        return _combine("Product", other, self)

    @abstractmethod
    def _check_ready(self, n_columns: int) -> None:
        """Raise unless every hyperparameter has a value that suits this many columns."""

    @abstractmethod
    def _resolve(self, start: Start) -> tuple["Kernel", list[Slot]]:
        """A copy with a value for every hyperparameter, and its slots."""

    @abstractmethod
    def _sizes(self) -> dict[str, int]:
        """The number of values of each hyperparameter, by its name in ``set_params``."""

    @abstractmethod
    def _with_values(self, values: Vector) -> "Kernel":
        """A copy with these hyperparameter values."""

    @abstractmethod
    def _fill(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        """Write k(a[i], b[j]) to ``out``, whose rows are contiguous."""

    @abstractmethod
    def _diagonal(self, a: Matrix) -> Vector:
        """k(a[i], a[i])."""

    @abstractmethod
    def _contract(self, a: Matrix, b: Matrix, weights: Matrix) -> tuple[Vector, Matrix]:
        """The gradient of sum(weights * k(a, b)), for the hyperparameters and for ``a``."""

    @abstractmethod
    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        """The gradient of weights @ diagonal(a) for the hyperparameters."""


def _combine(operation: str, left: Any, right: Any) -> Kernel:
    from bayescore import kernels  # the subclasses import this file

    if not all(isinstance(term, Kernel | Real) for term in (left, right)):
        return NotImplemented
    terms = (term if isinstance(term, Kernel) else kernels.Constant(term) for term in (left, right))
    return getattr(kernels, operation)(*terms)
