"""Kernels of the form (offset + Σ variance_d a_d b_d)^degree, and the constant."""

from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import as_floats, check_choice, check_count
from bayescore._native import dense
from bayescore.kernels._single import Bounds, Columns, Fixed, SingleKernel
from bayescore.kernels._start import Start


class _DotProduct(SingleKernel):
    _hyperparameters: ClassVar[tuple[str, ...]] = ("variance",)
    _per_column = ("variance", "origin")

    def __init__(
        self,
        variance: ArrayLike | None = None,
        *,
        origin: ArrayLike | None = None,
        ard: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.variance = variance
        self.origin = origin
        self.ard = ard
        self.columns = columns
        self.fixed = fixed
        self.bounds = bounds
        self._check()

    def _check(self) -> None:
        super()._check()
        check_choice("ard", self.ard, (True, False))
        origin = as_floats("origin", 0.0 if self.origin is None else self.origin)
        if origin.ndim > 1 or not np.isfinite(origin).all():
            raise ValueError(f"origin must be a finite number or one a column; got {origin!r}.")

    def _offset_and_degree(self) -> tuple[float, int]:
        return 0.0, 1

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        if self.origin is None and self.variance is None and start.centred:
            self.origin = start.centres(columns)
        squares = start.spreads(columns, self._origin(len(columns))) ** 2
        if self._is_per_column("variance"):
            squares = squares * np.count_nonzero(squares)
        else:
            squares = squares.sum(keepdims=True)
        share = start.variance ** (1 / self._offset_and_degree()[1]) / len(self._hyperparameters)
        return {
            "variance": share / np.where(squares > 0, squares, 1.0),
            "offset": np.array([share]),
        }

    def _origin(self, n_columns: int) -> Vector:
        return np.zeros(n_columns) if self.origin is None else self._by_column("origin", n_columns)

    def _scaled(self, points: Matrix) -> Matrix:
        n_columns = points.shape[1]
        return (points - self._origin(n_columns)) * np.sqrt(self._by_column("variance", n_columns))

    def _fill_chosen(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        self._power(a, b, self._offset_and_degree()[1], out)

    def _power(self, a: Matrix, b: Matrix, degree: int, out: Matrix) -> None:
        out[:] = self._offset_and_degree()[0]
        dense.multiply(self._scaled(a), self._scaled(b), out, transpose_b=True, beta=1)
        # np.power calls the scalar pow for all but the smallest exponents.
        base = out.copy() if degree > 2 else out
        for _ in range(degree - 1):
            out *= base

    def _contract_chosen(
        self, a: Matrix, b: Matrix, weights: Matrix
    ) -> tuple[dict[str, Vector], Matrix]:
        offset, degree = self._offset_and_degree()
        if degree > 1:
            slope = np.empty_like(weights)
            self._power(a, b, degree - 1, slope)
            slope *= weights
            weights = slope
        pulled = np.empty_like(a)
        dense.multiply(weights, self._scaled(b), pulled, alpha=degree)
        gradients = {
            "variance": np.einsum("id,id->d", pulled, self._scaled(a)),
            "offset": degree * offset * weights.sum(axis=1),
        }
        return gradients, pulled * np.sqrt(self._by_column("variance", a.shape[1]))

    def _diagonal(self, a: Matrix) -> Vector:
        offset, degree = self._offset_and_degree()
        return (offset + (self._scaled(self._chosen(a)) ** 2).sum(axis=1)) ** degree

    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        offset, degree = self._offset_and_degree()
        squares = self._scaled(self._chosen(a)) ** 2
        slope = weights * degree * (offset + squares.sum(axis=1)) ** (degree - 1)
        return self._flattened({"variance": slope @ squares, "offset": offset * slope})


class Linear(_DotProduct):
    """k(a, b) = Σ variance_d (a_d - origin_d) (b_d - origin_d): a linear function.

    The other parameters are as for :class:`RBF`.

    Parameters
    ----------
    variance : float or array of one a column, optional
        The prior variance of each slope. None starts from the data.
    origin : float or array of one a column, optional
        Where the function is zero; it is not learned. None means zero, except that when
        ``variance`` is None too and the model has an intercept, it is the mean of the inputs.
    ard : bool
        Whether a variance left as None is one a column.
    """


class Polynomial(_DotProduct):
    """k(a, b) = (offset + Σ variance_d (a_d - origin_d) (b_d - origin_d))^degree.

    The other parameters are as for :class:`Linear`.

    Parameters
    ----------
    offset : float, optional
        The weight of the lower powers. None starts from the data; 0 stays 0.
    degree : int
        It is not learned.
    """

    _hyperparameters = ("variance", "offset")
    _may_be_zero = ("offset",)

    def __init__(
        self,
        variance: ArrayLike | None = None,
        *,
        offset: float | None = None,
        degree: int = 2,
        origin: ArrayLike | None = None,
        ard: bool = True,
        columns: Columns = None,
        fixed: Fixed = (),
        bounds: Bounds = None,
    ) -> None:
        self.offset = offset
        self.degree = degree
        super().__init__(
            variance, origin=origin, ard=ard, columns=columns, fixed=fixed, bounds=bounds
        )

    def _check(self) -> None:
        super()._check()
        check_count("degree", self.degree)

    def _offset_and_degree(self) -> tuple[float, int]:
        return self.offset or 0.0, self.degree


class Constant(SingleKernel):
    """k(a, b) = variance: an unknown constant. The parameters are as for :class:`RBF`."""

    _hyperparameters = ("variance",)
    _reads = "nothing"

    def __init__(
        self, variance: float | None = None, *, fixed: Fixed = (), bounds: Bounds = None
    ) -> None:
        self.variance = variance
        self.fixed = fixed
        self.bounds = bounds
        self._check()

    def _typical(self, start: Start, columns: Indices) -> dict[str, Vector]:
        return {"variance": np.array([start.variance])}

    def _fill_chosen(self, a: Matrix, b: Matrix, out: Matrix) -> None:
        out[:] = self.variance

    def _diagonal(self, a: Matrix) -> Vector:
        return self._by_column("variance", len(a))

    def _contract_chosen(
        self, a: Matrix, b: Matrix, weights: Matrix
    ) -> tuple[dict[str, Vector], Matrix]:
        return {"variance": self._contract_diagonal(a, weights.sum(axis=1))}, np.zeros_like(a)

    def _contract_diagonal(self, a: Matrix, weights: Vector) -> Vector:
        return np.array([weights @ self._diagonal(a)])
