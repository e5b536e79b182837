"""A Gaussian process at the training rows, as the prior that Laplace's method and EP take.

A point is α = K⁻¹(u - offset). Everything goes through B = I + √W K √W, whose eigenvalues are at
least 1, so K may be singular and W may have zeros.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers
from bayescore._native import dense
from bayescore.gp._evidence import fill_lower
from bayescore.gp._posterior import Posterior
from bayescore.inference._design import Design
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled

_LEAST_CURVATURE = 1e-30  # over the prior variance. It stands for zero, and can be divided by.
_ITERATIVE_SIZE = 500  # latent values, below which a factorization is as quick
_MOST_ITERATIONS = 40
_STEP_ERROR = 3e-3  # as a share of a Newton step's length under the Hessian


class Covariance:
    """u ~ N(offset, kernel(X, X)).

    If ``iterative``, a Newton step that needs no factorization is found without one. If
    ``inverting``, every factor's inverse will be wanted too.
    """

    def __init__(
        self,
        kernel: Kernel,
        X: Matrix,
        workers: Workers,
        n_classes: int = 0,
        *,
        iterative: bool = False,
        inverting: bool = False,
    ) -> None:
        self.kernel, self.X, self.workers, self.n_classes = kernel, X, workers, n_classes
        self.iterative = iterative and len(X) * max(n_classes, 1) >= _ITERATIVE_SIZE
        self.inverting = inverting or n_classes > 0
        self.matrix = np.empty((len(X), len(X)))
        fill_lower(kernel, X, self.matrix, workers)
        dense.mirror(self.matrix)
        self.diagonal = self.matrix.diagonal().copy()
        if not np.isfinite(self.diagonal).all():
            raise np.linalg.LinAlgError("The kernel overflows.")

    def zero(self) -> np.ndarray:
        return np.zeros((len(self.X), self.n_classes) if self.n_classes else len(self.X))

    def moved(self, point: np.ndarray) -> np.ndarray:
        # The symmetric product reads half as much memory.
        return self.matrix @ point if point.ndim == 2 else blas.dsymv(1.0, self.matrix.T, point)

    def product(self, first: np.ndarray, second: np.ndarray, moved: np.ndarray) -> float:
        return float(np.vdot(first, moved))

    def floored(self, curvature: np.ndarray) -> np.ndarray:
        if not np.isfinite(curvature).all():
            raise np.linalg.LinAlgError("The likelihood's curvature is not finite.")
        return np.maximum(curvature, _LEAST_CURVATURE / (self.diagonal.max() or 1.0))

    def given(self, curvature: np.ndarray) -> "Conditioned":
        return Conditioned(self, curvature)

    @cached_property
    def _sketch(self) -> Design:
        """The linear model on the first columns of K's pivoted Cholesky factor."""
        size = len(self.X)
        columns = np.zeros((min(96, size // 8 + 1, 384 // max(self.n_classes, 1) + 1), size))
        left = self.diagonal.copy()
        for rank, column in enumerate(columns):
            if left[pivot := left.argmax()] <= 1e-10 * self.diagonal[pivot]:
                break
            column[:] = self.matrix[pivot] - columns[:rank, pivot] @ columns[:rank]
            column /= np.sqrt(left[pivot])
            left -= column**2
        return Design(np.ascontiguousarray(columns.T), np.ones(len(columns)), self.n_classes)

    def iterated_step(
        self,
        curvature: np.ndarray,
        gradient: np.ndarray,
        root: Callable[[np.ndarray], np.ndarray],
        transposed: Callable[[np.ndarray], np.ndarray],
    ) -> np.ndarray | None:
        """g - S z, where W = S S' and (I + S'K S) z = S'K g, by conjugate gradients.

        The sketch of K is the preconditioner. None means that factorizing is the better way.
        """
        sketch, pulled = self._sketch, self.moved(gradient)
        rough = sketch.given(curvature)
        target, height = transposed(pulled), np.vdot(gradient, pulled)
        z, residual, direction, size = np.zeros_like(target), target, np.zeros_like(target), 1.0
        for _ in range(_MOST_ITERATIONS):
            # The residual bounds the step's error, and the bracket is its squared length.
            if np.vdot(residual, residual) <= _STEP_ERROR**2 * (height - np.vdot(target, z)):
                return gradient - root(z)
            eased = residual - transposed(sketch.moved(rough.step(sketch.zero(), root(residual))))
            if not (new := np.vdot(residual, eased)) > 0:
                break
            direction, size = eased + new / size * direction, new
            image = direction + transposed(self.moved(root(direction)))
            length = size / np.vdot(direction, image)
            z, residual = z + length * direction, residual - length * image
        self.iterative = False
        return None


class Conditioned:
    """The Gaussian of one latent function. It factorizes B = L L' when it first has to."""

    def __init__(self, prior: Covariance, curvature: Vector) -> None:
        self.prior, self.curvature = prior, prior.floored(curvature)
        self.roots = np.sqrt(self.curvature)
        self.jitter, self._untouched = 0.0, True

    def _fill(self, out: Matrix) -> None:
        def fill_rows(rows: slice) -> None:
            band = out[rows, : rows.stop]
            np.multiply(self.prior.matrix[rows, : rows.stop], self.roots[: rows.stop], out=band)
            band *= self.roots[rows, None]

        self.prior.workers.each(fill_rows, _tiled.tiles(len(out)))
        _tiled.diagonal(out)[:] += 1

    @cached_property
    def factor(self) -> Matrix:
        size, self._untouched = len(self.roots), False
        if self.prior.inverting:
            factor, inverse = np.empty((size, size)), np.zeros((size, size))
            self._fill(factor)
            if _tiled.factorize_and_invert(factor, inverse, self.prior.workers):
                self.inverse = inverse
                return factor
        factor, self.jitter = _tiled.factorize_with_jitter(self._fill, size, self.prior.workers)
        return factor

    @cached_property
    def inverse(self) -> Matrix:
        return _tiled.invert(self.factor, self.prior.workers)

    def step(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        """(I + W K)⁻¹ (slope - point). Only the first may be inexact."""
        prior, roots, gradient = self.prior, self.roots, slope - point
        if prior.iterative and self._untouched:
            self._untouched = False
            step = prior.iterated_step(self.curvature, gradient, roots.__mul__, roots.__mul__)
            if step is not None:
                return step
        # Two forms of the same solve. Each row takes the one in which it does not cancel.
        weak = np.where(self.curvature * prior.diagonal < 1, gradient, 0.0)
        target, upper = (gradient - weak) / roots - roots * prior.moved(weak), self.factor.T
        return weak + roots * blas.dtrsv(upper, blas.dtrsv(upper, target, trans=1))

    def log_determinant(self) -> float:
        return float(2 * np.log(self.factor.diagonal()).sum())

    def variances(self) -> np.ndarray:
        """(1 - B⁻¹[i, i]) / W[i], with the 1 taken out by hand, since W[i] may be tiny."""
        factor, inverse = self.factor, self.inverse
        before, after = np.empty(len(factor)), np.zeros(len(factor))
        pivots = factor.diagonal().copy()
        _tiled.diagonal(factor)[:] = _tiled.diagonal(inverse)[:] = 0.0
        for rows in _tiled.tiles(len(factor)):
            before[rows] = np.vecdot(band := factor[rows, : rows.stop], band)
            after[: rows.stop] += np.einsum("ij,ij->j", band := inverse[rows, : rows.stop], band)
        _tiled.diagonal(factor)[:], _tiled.diagonal(inverse)[:] = pivots, 1 / pivots
        own = self.curvature * self.prior.diagonal
        excess = np.where(own < 1, own - before, pivots**2 - 1)
        return np.maximum(excess / pivots**2 - after, 0) / self.curvature

    def precision_rows(self, rows: slice) -> Matrix:
        """These rows of (K + W⁻¹)⁻¹, as far as the end of their diagonal tile."""
        band = _tiled.precision_rows(self.inverse, rows)
        band *= self.roots[: rows.stop]
        band *= self.roots[rows, None]
        return band

    def prepare_gradient(self) -> None:
        """Compute what the threads that call ``precision_rows`` will share."""
        _ = self.inverse

    def posterior(self, coefficients: Vector) -> Posterior:
        factor = self.factor / self.roots[:, None]  # of K + W⁻¹
        return Posterior(self.prior.kernel, self.prior.X, coefficients, factor)
