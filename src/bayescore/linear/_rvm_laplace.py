"""Laplace's approximation for a relevance vector classifier.

At the mode the model is a regression whose rows have the precision W, the likelihood's curvature,
so the same steps apply. Two classes have one latent output, and more have one each.
"""

from functools import cached_property

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore.inference._centring import corrected_mean
from bayescore.inference._design import Design, Weights
from bayescore.inference._laplace import laplace
from bayescore.inference._latent import Targets
from bayescore.likelihoods._binary import Logit
from bayescore.likelihoods._softmax import Softmax
from bayescore.linear._rvm_basis import Basis
from bayescore.linear._rvm_sequential import Fit


def softmax_gram(values: Matrix, outputs: Indices, curvature: Matrix) -> Matrix:
    """B for functions that each feed one class, where a row's W is diag(q) - q q' / Σq."""
    shares = curvature.T[outputs] / np.sqrt(curvature.sum(axis=1))
    result = -((scaled := values * shares) @ scaled.T)
    for output in np.unique(outputs):
        own, q = np.flatnonzero(outputs == output), curvature[:, output]
        result[np.ix_(own, own)] = values[own] * (q - shares[own[0]] ** 2) @ values[own].T
    return result


def latent_covariances(root: np.ndarray, design: Matrix) -> np.ndarray:
    """Each row's covariance of the outputs, for a root of shape (rank, outputs, functions)."""
    spread = np.tensordot(design, root.swapaxes(0, 1), (0, 2))
    return spread @ spread.swapaxes(1, 2)


class _ClassWeights(Weights):
    design: "_ClassDesign"

    def variances(self) -> np.ndarray:
        design = self.design
        root = self.factor.T[:, None] * design.feeds.T
        return np.concatenate([latent_covariances(root, design.X[b].T) for b in design.blocks])


class _ClassDesign(Design):
    """A softmax's design in which each column has one weight, and feeds one class."""

    def __init__(self, X: Matrix, precision: Vector, outputs: Indices, n_outputs: int) -> None:
        super().__init__(X, precision)
        self.outputs, self.feeds = outputs, np.eye(n_outputs)[outputs]

    def moved(self, point: Vector) -> Matrix:
        return self.X @ (point[:, None] * self.feeds)

    def gradient(self, point: Vector, slope: Matrix) -> Vector:
        return np.vecdot(self.X.T @ slope, self.feeds) - self.precision * point

    def given(self, curvature: Matrix) -> Weights:
        hessian = softmax_gram(self.X.T, self.outputs, curvature) + np.diag(self.precision)
        return _ClassWeights(self, np.asarray(np.linalg.cholesky(hessian).T, np.float64))


class LaplaceFit(Fit):
    def __init__(
        self, basis: Basis, n_outputs: int, active: Indices, variance: Vector, start: Vector
    ) -> None:
        self.basis, self.n_outputs, self.active, self.variance = basis, n_outputs, active, variance
        self._outputs, self._functions = np.divmod(active, len(basis))
        self._values, rows = basis[self._functions], basis.rows
        if n_outputs == 1:
            self._prior = Design(self._values.T, 1 / variance)
        else:
            self._prior = _ClassDesign(self._values.T, 1 / variance, self._outputs, n_outputs)
        likelihood = Logit() if n_outputs == 1 else Softmax()
        # Where classes separate, log odds at the kernels' centres move by thousands, harmlessly.
        likelihood.reach = np.inf
        self._laplace = laplace(self._prior, Targets(likelihood, rows.y, rows.weight), start)
        if not self._laplace.converged:
            raise np.linalg.LinAlgError("Newton's method did not reach the mode.")
        assert isinstance(self._laplace.gaussian, Weights)
        self.root = np.ascontiguousarray(self._laplace.gaussian.factor.T)
        self.mean, self.value = self._laplace.point, self._laplace.log_evidence

    @classmethod
    def empty(cls, basis: Basis, n_outputs: int) -> "LaplaceFit":
        active = np.arange(n_outputs * basis.intercept) * len(basis)
        return cls(basis, n_outputs, active, np.ones(len(active)), np.zeros(len(active)))

    def corrected(self) -> Vector:
        return corrected_mean(self._laplace)

    def moved(self, active: Indices, variance: Vector) -> "LaplaceFit":
        start = np.zeros(self.n_outputs * len(self.basis))
        start[self.active] = self.mean
        return LaplaceFit(self.basis, self.n_outputs, active, variance, start[active])

    def rebased(self, basis: Basis, active: Indices) -> "LaplaceFit":
        return LaplaceFit(basis, self.n_outputs, active, self.variance, self.mean)

    @cached_property
    def _derivatives(self) -> tuple[Matrix, Matrix]:
        """The weighted slopes and curvatures at the mode, with a row for each output."""
        targets = self._laplace.targets
        slope, curvature = targets.likelihood.derivatives(targets.y, self._laplace.latent)
        return np.atleast_2d(slope.T * targets.weights), np.atleast_2d(
            curvature.T * targets.weights
        )

    def _coupling(self, output: int) -> Matrix:
        """The rows' W between each output and this one."""
        q = self._derivatives[1]
        if self.n_outputs == 1:
            return q
        return q * ((np.arange(len(q)) == output)[:, None] - q[output] / self.basis.rows.weight)

    def survey(self) -> tuple[Matrix, Vector, Vector]:
        shape = self.n_outputs, len(self.basis)
        cross, diagonal, own = np.empty((len(self.active), *shape)), np.empty(shape), []
        for output in range(self.n_outputs):
            coupling = self._coupling(output)
            cross[:, output] = self.basis.products(self._values * coupling[self._outputs])
            own.append(coupling[output])
        curvatures = np.array(own)
        self.basis.each(
            lambda part, values: np.copyto(diagonal[:, part], curvatures @ np.square(values).T)
        )
        slope = self.basis.products(np.ascontiguousarray(self._derivatives[0]))
        return cross.reshape(len(cross), diagonal.size), diagonal.ravel(), slope.ravel()

    def gram(self, which: Indices) -> Matrix:
        outputs, functions = np.divmod(which, len(self.basis))
        values, curvature = self.basis[functions], self._derivatives[1]
        if self.n_outputs > 1:
            return softmax_gram(values, outputs, curvature.T)
        return (scaled := values * np.sqrt(curvature)) @ scaled.T

    def gradient(self) -> Vector:
        """A regression's gradient, and the change in the determinant as the mode moves."""
        slope, pull = self._derivatives[0], self._laplace.pull()
        shift = self._laplace.gaussian.step(self._prior.zero(), pull)
        slopes = (self.mean + shift)[:, None] * slope[self._outputs]
        slopes += self.mean[:, None] * np.atleast_2d(pull.T)[self._outputs]
        second = self.covariance() + np.outer(self.mean, shift)
        for output in range(self.n_outputs):
            own = self._outputs == output
            slopes -= second[:, own] @ self._values[own] * self._coupling(output)[self._outputs]
        return self.basis.kernel_gradient(self._functions, slopes)
