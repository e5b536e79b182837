"""The prior of a linear model: independent Gaussian weights on the columns of a design."""

import operator
from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.workers import Workers, blocks
from bayescore.inference._latent import Approximation

_WEAK = 1e-4  # a pivot, as a share of its column's length. Below it, squaring loses too much.


def block_rows(n_columns: int, n_classes: int) -> int:
    return max(2**17 // max(n_columns * max(n_classes, 1), 1), 256)


def scatter(X: Matrix, q: np.ndarray) -> Matrix:
    """X'WX for the curvatures q, which are a softmax's if they have a column for each class."""
    if q.ndim == 1:
        return (scaled := X * np.sqrt(q)[:, None]).T @ scaled
    shares, n_classes = q / np.sqrt(q.sum(axis=1, keepdims=True)), q.shape[1]
    scaled = (X[:, :, None] * shares[:, None]).reshape(len(X), -1)
    result = -(scaled.T @ scaled)
    for c in range(n_classes):
        own = q[:, c] - shares[:, c] ** 2
        result[c::n_classes, c::n_classes] = (X.T * own) @ X
    return result


def stacked_rows(X: Matrix, q: np.ndarray) -> Matrix:
    """A root of :func:`scatter`, with a row for each row and class."""
    if q.ndim == 1:
        return X * np.sqrt(q)[:, None]
    p, n_classes = q / q.sum(axis=1, keepdims=True), q.shape[1]
    scaled = X[:, None] * np.sqrt(q)[:, :, None]
    scaled = scaled[..., None] * (np.eye(n_classes) - p[:, None])[:, :, None]
    return scaled.reshape(-1, X.shape[1] * n_classes)


def factorize(hessian: Matrix, stacked_root: Callable[[], Matrix]) -> Matrix:
    """An upper triangular root: Cholesky's, or the one from a QR if that loses too much."""
    if not np.isfinite(lengths := np.sqrt(hessian.diagonal())).all():
        raise np.linalg.LinAlgError("The Hessian is not finite.")
    try:
        root = np.asarray(np.linalg.cholesky(hessian).T, np.float64)
        if (root.diagonal() > _WEAK * lengths).all():
            return root
    except np.linalg.LinAlgError:
        pass
    if not (np.abs((root := stacked_root()).diagonal()) > 1e-13 * lengths).all():
        raise np.linalg.LinAlgError("The Hessian is singular.")
    return root * np.sign(root.diagonal())[:, None]


class Design:
    """u = X b, with b ~ N(0, diag(1 / precision)). A precision of 0 is a flat prior.

    With ``n_classes``, b and u have a column for each, and W is a softmax's.
    """

    def __init__(
        self, X: Matrix, precision: Vector, n_classes: int = 0, workers: Workers | None = None
    ) -> None:
        self.X, self.n_classes, self.workers = X, n_classes, workers or Workers()
        self.precision = precision[:, None] if n_classes else precision
        self.blocks = blocks(max(len(X), 1), block_rows(X.shape[1], n_classes))

    def zero(self) -> np.ndarray:
        return np.zeros((self.X.shape[1], self.n_classes) if self.n_classes else self.X.shape[1])

    def moved(self, point: np.ndarray) -> np.ndarray:
        return self.X @ point

    def product(self, first: np.ndarray, second: np.ndarray, moved: np.ndarray) -> float:
        return float(np.vdot(first * self.precision, second))

    def gradient(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return self.X.T @ slope - self.precision * point

    @property
    def diagonal(self) -> Vector:
        return np.broadcast_to(self.precision, self.zero().shape).ravel()

    def hessian(self, curvature: np.ndarray) -> Matrix:
        def part(rows: slice) -> Matrix:
            return scatter(self.X[rows], curvature[rows])

        return self.workers.total(part, operator.add, self.blocks) + np.diag(self.diagonal)

    def _stacked_root(self, curvature: np.ndarray) -> Matrix:
        root = np.diag(np.sqrt(self.diagonal))
        for rows in self.blocks:
            scaled = stacked_rows(self.X[rows], curvature[rows])
            root = np.asarray(np.linalg.qr(np.vstack([root, scaled]), "r"))
        return root

    def given(self, curvature: np.ndarray) -> "Weights":
        root = factorize(self.hessian(curvature), lambda: self._stacked_root(curvature))
        return Weights(self, root)


class Weights:
    """The Gaussian of the weights, whose precision is root' root when they are flattened."""

    def __init__(self, design: Design, root: Matrix) -> None:
        self.design, self.root = design, root

    def step(self, point: np.ndarray, slope: np.ndarray) -> np.ndarray:
        return self.solve(self.design.gradient(point, slope))

    def solve(self, force: np.ndarray) -> np.ndarray:
        """The covariance times a gradient in the weights."""
        step = cho_solve((self.root, False), force.ravel(), check_finite=False).reshape(force.shape)
        # No data move all the classes together, but under a wide prior rounding would.
        return step - step.mean(axis=1, keepdims=True) if self.design.n_classes else step

    def log_determinant(self) -> float:
        proper = (diagonal := self.design.diagonal)[diagonal > 0]
        return float(2 * np.log(self.root.diagonal()).sum() - np.log(proper).sum())

    @cached_property
    def factor(self) -> Matrix:
        """The covariance is factor factor'."""
        return solve_triangular(self.root, np.eye(len(self.root)), check_finite=False)

    def variances(self) -> np.ndarray:
        design = self.design
        parts = design.workers.map(
            lambda rows: latent_variances(design.X[rows], self.factor), design.blocks
        )
        return np.concatenate(list(parts))

    def prior_slopes(self, fit: Approximation) -> Vector:
        """The evidence's derivative in the log of each column's prior variance."""
        return self.slopes(fit.point, self.step(self.design.zero(), fit.pull()))

    def slopes(self, b: np.ndarray, shift: np.ndarray) -> Vector:
        """The same at the mean b, which the pull of the determinant would move by ``shift``."""
        variances = np.vecdot(self.factor, self.factor).reshape(b.shape)
        slopes = self.design.precision * ((b * b + variances) / 2 + shift * b) - 0.5
        return slopes.reshape(len(b), -1).sum(axis=1)


def latent_variances(X: Matrix, factor: Matrix) -> np.ndarray:
    """Each row's variance or, if the factor is for several classes, its covariance."""
    spread = X @ factor.reshape(X.shape[1], -1)
    if len(factor) == X.shape[1]:
        return np.vecdot(spread, spread)
    spread = spread.reshape(len(X), -1, len(factor))
    return spread @ spread.swapaxes(1, 2)
