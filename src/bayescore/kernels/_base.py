"""The contract between kernels and models."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.columns import split_columns
from bayescore._core.inputs import column_names
from bayescore._core.memory import require_memory
from bayescore._core.text import own_width, pack
from bayescore._core.validation import as_finite
from bayescore._core.workers import blocks
from bayescore._native import dense
from bayescore.kernels._slot import Slot
from bayescore.kernels._start import Start


class Shortcut(NamedTuple):
    """``_contract(a, b, weights)`` is ``finish((weights * k(a, b)) @ powers)``."""

    powers: Matrix
    finish: Callable[[Matrix], tuple[Vector, Matrix]]


class Kernel(BaseEstimator, ABC):
    """A covariance function k(a, b).

    Use it for type checks. Methods with a leading underscore are the private contract between
    kernels and models, so subclasses outside the library are not supported. They take
    finite, C-ordered float64 points with all the model's columns. Gradients are with respect to
    the logarithms of the hyperparameters, in the order of the slots. If a kernel reads strings,
    they are packed into the points, and two tables of points may differ in width.
    """

    def __call__(self, X: ArrayLike, Y: ArrayLike | None = None) -> Matrix:
        """Return the matrix k(X[i], Y[j]); Y defaults to X."""
        kernel, a = self._ready("X", X)
        b = a if Y is None else kernel._ready("Y", Y)[1]
        if self._width(a) != self._width(b):
            raise ValueError(f"X has {self._width(a)} columns and Y has {self._width(b)}.")
        require_memory(len(a) * len(b), "This kernel matrix", "Compute it in blocks of rows.")
        result = np.empty((len(a), len(b)))
        # Each block reads the strings of Y anew, so those are taller.
        for rows in blocks(len(a), 1024 if "strings" in self._kinds() else 256):
            stop = rows.stop if Y is None else len(b)
            kernel._fill(a[rows], b[:stop], result[rows, :stop])
        if Y is None:
            dense.mirror(result)
        return result

    def diag(self, X: ArrayLike) -> Vector:
        """Return k(X[i], X[i]) for each row."""
        kernel, points = self._ready("X", X)
        return kernel._diagonal(points)

    def _ready(self, name: str, X: ArrayLike) -> tuple["Kernel", Matrix]:
        """X as points, and this kernel checked and bound to their columns."""
        names, kinds = column_names(X), self._kinds()
        if "strings" in kinds:
            columns = split_columns(X, vector=True)
            points = pack(columns, self._text_columns(len(columns), names), names)
        elif "row numbers" in kinds and np.ndim(X) == 1:
            points = as_finite(name, X, 1)[:, None]
        else:
            points = as_finite(name, X, 2)
        kernel = self._bound(self._width(points), names)
        kernel._check_ready(self._width(points))
        return kernel, points

    def _kinds(self) -> set[str]:
        """What its parts read: "numbers", "strings", "row numbers" or "nothing"."""
        return {leaf._reads for leaf in self._leaves()}

    def _width(self, points: Matrix) -> int:
        """How many columns the user gave."""
        return own_width(points) if "strings" in self._kinds() else points.shape[1]

    def _claims(self, n_columns: int, names: Any) -> dict[int, str]:
        """The columns that hold something other than numbers, and what."""
        return {
            int(leaf._indices(n_columns, names)[0]): leaf._reads
            for leaf in self._leaves()
            if leaf._reads not in ("numbers", "nothing")
        }

    def _text_columns(self, n_columns: int, names: Any) -> list[int]:
        return [j for j, kind in self._claims(n_columns, names).items() if kind == "strings"]

    def _bound(self, n_columns: int, names: Any) -> Self:
        """If some columns are not numbers, a copy in which each part lists the ones it reads."""
        claims = self._claims(n_columns, names)
        return self._with_columns(n_columns, names, claims) if claims else self

    def _block(self, a: Matrix, b: Matrix) -> Matrix:
        result = np.empty((len(a), len(b)))
        self._fill(a, b, result)
        return result

    def _shortcut(self, a: Matrix, b: Matrix) -> Shortcut | None:
        """A quicker way to ``_contract`` for these points, if there is one."""
        return None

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
    def _leaves(self) -> list[Any]:
        """The single kernels that it is made of."""

    @abstractmethod
    def _with_columns(self, n_columns: int, names: Any, claims: dict[int, str]) -> Self:
        """The copy for ``_bound``."""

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


def check_kernel(kernel: object) -> None:
    if not isinstance(kernel, Kernel | None):
        raise ValueError(f"kernel must come from bayescore.kernels; got {kernel!r}.")
