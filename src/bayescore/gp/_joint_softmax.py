"""A latent function for each class, all with one kernel, coupled by a softmax.

With q the rows' weighted probabilities, let E[c] = (K + diag(q[c])⁻¹)⁻¹ and Σ E[c] = M M'. The
block of (K + W⁻¹)⁻¹ for classes c and d is then δ E[c] - E[c] (M M')⁻¹ E[d] (Rasmussen and
Williams 2006, section 3.5), so the cost is linear in the classes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import cho_solve

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore._native import dense
from bayescore.gp._covariance import Conditioned, Covariance
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


def _covariances(own: Matrix, shared: np.ndarray) -> np.ndarray:
    """A matrix for each row, from variances (class, row) and roots (class, any, row)."""
    by_row = np.ascontiguousarray(shared.transpose(2, 0, 1))
    result = by_row @ by_row.swapaxes(1, 2)
    np.einsum("icc->ic", result)[:] += own.T
    return result


def _fill_precision(alone: Conditioned, out: Matrix, rows: slice) -> None:
    out[rows, : rows.stop] = alone.precision_rows(rows)


@dataclass(frozen=True)
class SoftmaxPosterior:
    """``precisions`` are the E[c], and ``factor`` is M. ``corrected`` is for probabilities."""

    kernel: Kernel
    points: Matrix
    coefficients: Matrix
    corrected: Matrix
    precisions: np.ndarray
    factor: Matrix

    def each_block(
        self, X: Matrix, workers: Workers, then: Callable[[slice, Matrix, np.ndarray], Any]
    ) -> None:
        """Hand on each block of rows, with its latent means and covariances between classes."""

        def predict(rows: slice) -> None:
            block = self.kernel._block(self.points, X[rows])
            with np.errstate(over="ignore", invalid="ignore"):
                shared = self.precisions @ block
                own = self.kernel._diagonal(X[rows]) - np.einsum("cji,ji->ci", shared, block)
                for part in shared:
                    _tiled.substitute(self.factor, part)
                moments = block.T @ self.coefficients, _covariances(np.maximum(own, 0), shared)
            then(rows, *moments)

        workers.each(predict, blocks(len(X), max(2**19 // self.coefficients.size, 64)))


class SoftmaxCovariance(Covariance):
    def given(self, curvature: np.ndarray) -> Any:
        return Coupled(self, curvature)


class Coupled:
    """The Gaussian of all the classes' functions. It factorizes when it first has to."""

    def __init__(self, prior: Covariance, curvature: Matrix) -> None:
        self.prior, self.curvature = prior, prior.floored(curvature)
        self.jitter, self._untouched = 0.0, True

    @cached_property
    def _parts(self) -> tuple[np.ndarray, Matrix, Matrix, float]:
        """The E[c], M, each class's variances if it stood alone, and log |I + K W|."""
        (size, n_classes), workers = self.curvature.shape, self.prior.workers
        precisions, own = np.empty((n_classes, size, size)), np.empty((n_classes, size))
        total, self._untouched = -np.log(self.curvature.sum(axis=1)).sum(), False
        for precision, variances, curvature in zip(precisions, own, self.curvature.T, strict=True):
            alone = Conditioned(self.prior, curvature)
            variances[:], total = alone.variances(), total + alone.log_determinant()
            workers.each(partial(_fill_precision, alone, precision), _tiled.tiles(size))
            dense.mirror(precision)
            self.jitter = max(self.jitter, alone.jitter)

        def fill(out: Matrix) -> None:
            precisions.sum(axis=0, out=out)

        factor, jitter = _tiled.factorize_with_jitter(fill, size, workers)
        self.jitter = max(self.jitter, jitter)
        return precisions, factor, own, float(total + 2 * np.log(factor.diagonal()).sum())

    @cached_property
    def _whitened(self) -> tuple[Matrix, list[Matrix]]:
        """M⁻¹, and each M⁻¹ E[c]."""
        (precisions, factor, _, _), workers = self._parts, self.prior.workers
        inverse = _tiled.invert(factor, workers)
        return inverse, [
            _tiled.multiply_triangle(inverse, each, workers, transpose=False) for each in precisions
        ]

    def step(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        prior, gradient = self.prior, slope - point
        if prior.iterative and self._untouched:
            self._untouched, roots = False, np.sqrt(self.curvature)
            shares = self.curvature / self.curvature.sum(axis=1, keepdims=True)
            step = prior.iterated_step(
                self.curvature,
                gradient,
                lambda x: roots * x - shares * np.vecdot(roots, x)[:, None],
                lambda x: roots * (x - np.vecdot(shares, x)[:, None]),
            )
            if step is not None:
                return step
        precisions, factor, _, _ = self._parts
        alone = (precisions @ np.ascontiguousarray(prior.moved(gradient).T)[:, :, None])[:, :, 0]
        shared: Vector = cho_solve((factor.T, False), alone.sum(axis=0), check_finite=False)
        return gradient - (alone - precisions @ shared).T

    def log_determinant(self) -> float:
        return self._parts[3]

    def variances(self) -> np.ndarray:
        """E[c] K = I - E[c] / q[c] saves a product for each class."""
        (inverse, whitened), own, q = self._whitened, self._parts[2], self.curvature

        result = np.empty((*q.shape, q.shape[1]))

        def fill_rows(rows: slice) -> None:
            shared = [inverse[:, rows] - x[:, rows] / q[rows, c] for c, x in enumerate(whitened)]
            result[rows] = _covariances(own[:, rows], np.array(shared))

        self.prior.workers.each(fill_rows, blocks(len(q), 64))
        return result

    def prepare_gradient(self) -> None:
        _ = self._whitened

    def precision_rows(self, rows: slice) -> Matrix:
        """These rows of the sum of the diagonal blocks of (K + W⁻¹)⁻¹, to their diagonal tile."""
        band = self._parts[0][:, rows, : rows.stop].sum(axis=0)
        for x in self._whitened[1]:
            dense.multiply(x[:, rows], x[:, : rows.stop], band, transpose_a=True, alpha=-1, beta=1)
        return band

    def posterior(self, mode: Matrix, corrected: Matrix) -> SoftmaxPosterior:
        return SoftmaxPosterior(self.prior.kernel, self.prior.X, mode, corrected, *self._parts[:2])
