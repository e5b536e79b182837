"""The prior of a Gaussian process's inducing values, in the form that EP and Laplace take.

With L L' = K(Z, Z) and v_i = L⁻¹ k(Z, x_i), the function at row i is v_i' w with w ~ N(0, I), plus
a remainder of variance k(x_i, x_i) - |v_i|². That is a linear model, but its design may be too
large to hold: blocks past a budget are computed anew whenever they are needed.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense
from bayescore.gp._evidence import fill_lower
from bayescore.gp._posterior import Posterior, column_squares
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled

BLOCK_ROWS = 1024
# Far below a likelihood's own unit of noise, and enough to keep rounding out of the gradient.
_LEAST_JITTER = 1e-10


class Whitened:
    def __init__(
        self, kernel: Kernel, points: Matrix, X: Matrix, workers: Workers, budget: int
    ) -> None:
        self.kernel, self.points, self.X, self.workers = kernel, points, X, workers
        self.factor, self.jitter = _tiled.factorize_with_jitter(
            lambda out: fill_lower(kernel, points, out, workers),
            len(points),
            workers,
            _LEAST_JITTER,
        )
        self.blocks = blocks(len(X), BLOCK_ROWS)
        self._held: dict[int, Matrix] = {}

        def left_over(rows: slice) -> Vector:
            basis = self.basis(rows)
            if 8 * len(points) * rows.stop <= budget:
                self._held[rows.start] = basis
            return np.maximum(kernel._diagonal(X[rows]) - column_squares(basis), 0)

        self.left_over = self.by_row(left_over)

    def basis(self, rows: slice) -> Matrix:
        """The v_i of one of ``blocks``, as columns. It must not be changed."""
        if (basis := self._held.get(rows.start)) is None:
            basis = self.kernel._block(self.points, self.X[rows])
            _tiled.substitute(self.factor, basis)
        return basis

    def by_row(self, function: Callable[[slice], Vector]) -> Vector:
        result = np.empty(len(self.X))
        self.workers.each(lambda rows: np.copyto(result[rows], function(rows)), self.blocks)
        return result

    def zero(self) -> Vector:
        return np.zeros(len(self.points))

    def moved(self, point: Vector) -> Vector:
        return self.by_row(lambda rows: point @ self.basis(rows))

    def product(self, first: Vector, second: Vector, moved: Vector) -> float:
        return float(first @ second)

    def given(self, curvature: Vector) -> "Inner":
        def part(rows: slice) -> Matrix:
            gram = np.zeros_like(self.factor)
            dense.gram(self.basis(rows) * np.sqrt(curvature[rows]), gram, beta=1)
            return gram

        inner = self.workers.total(part, lambda a, b: np.add(a, b, out=a), self.blocks)
        _tiled.diagonal(inner)[:] += 1
        if not _tiled.factorize(inner, self.workers):
            raise np.linalg.LinAlgError("The precision of the inducing values is singular.")
        return Inner(self, inner)


class Inner:
    """The Gaussian of w, whose precision is factor factor'."""

    def __init__(self, prior: Whitened, factor: Matrix) -> None:
        self.prior, self.factor = prior, factor

    @cached_property
    def inverse(self) -> Matrix:
        return _tiled.invert(self.factor, self.prior.workers)

    def step(self, point: Vector, slope: Vector) -> Vector:
        prior = self.prior
        pull = prior.workers.total(lambda b: prior.basis(b) @ slope[b], np.add, prior.blocks)
        return self.inverse.T @ (self.inverse @ (pull - point))

    def log_determinant(self) -> float:
        return float(2 * np.log(self.factor.diagonal()).sum())

    def variances(self) -> Vector:
        inverse = self.inverse

        def part(rows: slice) -> Vector:
            dense.apply_triangle(inverse, spread := self.prior.basis(rows).copy())
            return column_squares(spread)

        return self.prior.by_row(part)

    def posterior(self, mean: Vector) -> Posterior:
        prior = self.prior
        coefficients = _tiled.solve(prior.factor, mean, prior.workers, transpose=True)
        return Posterior(prior.kernel, prior.points, coefficients, prior.factor, self.factor)
