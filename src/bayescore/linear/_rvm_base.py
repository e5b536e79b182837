"""What the relevance vector regressor and classifier share."""

import copy
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.copies import without_copies
from bayescore._core.estimator import Estimator
from bayescore._core.inputs import check_inputs
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows
from bayescore._core.validation import check_choice, check_count, check_number
from bayescore._core.workers import blocks, workers
from bayescore.kernels import RBF, Kernel
from bayescore.kernels._base import check_kernel
from bayescore.kernels._start import Start
from bayescore.linear._rvm_basis import Basis
from bayescore.linear._rvm_learning import Learner
from bayescore.linear._rvm_sequential import Fit


def merged(rows: Rows) -> Rows:
    """Sorted rows with each copy folded into a weight, so that order and copies change nothing."""
    table = np.column_stack([rows.X, rows.y]) + 0.0
    _, first, group = np.unique(table, axis=0, return_index=True, return_inverse=True)
    return replace(rows[first], weight=np.bincount(group.ravel(), rows.weight).astype(np.float64))


class BaseRVM(Estimator):
    """Output k is ``_level[k] + (kernel(x, vectors) - _offsets) @ dual_coef_[k]``.

    The posterior covariance of each output's level and weights, in turn, is ``_root.T @ _root``.
    """

    _READ_AFTER_FIT = ("optimize", "noise_variance", "fixed_noise")
    kernel: Kernel | None
    optimize: bool
    fit_intercept: bool
    max_iter: int
    tol: float
    n_jobs: int | None
    verbose: bool

    def _check_options(self) -> None:
        check_kernel(self.kernel)
        for name in ("optimize", "fit_intercept"):
            check_choice(name, getattr(self, name), (True, False))
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol)

    def _select(
        self, rows: Rows, indices: Indices, empty: Callable[[Basis], Fit], *, real_copies: bool
    ) -> Fit:
        """Learn the kernel and choose the relevance vectors.

        Unless copies of a row are known to be ``real_copies``, only the posterior counts them.
        """
        points, first = np.unique(rows.X + 0.0, axis=0, return_index=True)
        distinct = merged(rows)
        # With a function for each row, even one copy could reward interpolation.
        lessons = distinct if real_copies else without_copies(distinct, harmless=0)
        # Only one width is scanned, so a few wild inputs must not set their column's share of it.
        start = replace(Start.of(self, distinct, 1.0), trimmed=True)
        kernel, slots = (RBF() if self.kernel is None else self.kernel)._resolve(start)
        with workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            learner = Learner(empty, self.fit_intercept, self.tol, self.max_iter, pool, progress)
            try:
                if self.optimize:
                    climb = learner.learn(kernel, slots, points, lessons)
                else:
                    climb = learner.fit(kernel, points, lessons)
                fit, history = climb.fit, climb.history
                if lessons is not distinct:
                    basis = Basis(fit.basis.kernel, points, distinct, self.fit_intercept, pool)
                    fit = fit.rebased(basis, fit.active)
                    history = [fit.value]  # the ascent's values are of other rows
            except OverflowError:
                raise ValueError(
                    f"{kernel!r} overflows on X. Give hyperparameters nearer the scale of "
                    "the data, or leave them as None."
                ) from None
        self.history_, self.converged_ = np.array(history), climb.converged
        self.n_iter_ = len(self.history_)
        self._adopt(fit, indices[first])
        return fit

    def _adopt(self, fit: Fit, sources: Indices) -> None:
        """Keep the posterior, for the kernel's own values. ``sources`` are the points' rows."""
        basis = fit.basis
        outputs, functions = np.divmod(fit.active, len(basis))
        chosen = np.setdiff1d(functions, 0)
        chosen = chosen[np.argsort(sources[chosen - 1])]
        places = np.zeros(len(basis), np.intp)
        places[chosen] = np.arange(1, len(chosen) + 1)
        scales = basis.inverse_scales[functions]

        def spread_out(values: Matrix) -> Matrix:
            result = np.zeros((*values.shape[:-1], fit.n_outputs, len(chosen) + 1))
            result[..., outputs, places[functions]] = values * scales
            return result

        mean = spread_out(fit.mean)
        self.kernel_ = copy.deepcopy(basis.kernel)
        self.relevance_ = sources[chosen - 1]
        self.relevance_vectors_ = basis.points[chosen - 1]
        self.dual_coef_, self._level = mean[:, 1:].copy(), mean[:, 0].copy()
        self.prior_variance_ = spread_out(fit.variance * scales)[:, 1:].copy()
        self._offsets = basis.offsets[chosen]
        self._root, self._corrected = spread_out(fit.root), spread_out(fit.corrected())

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_root")

    @property
    def covariance_(self) -> Matrix:
        """The posterior covariance of the intercept and then the weights, output by output."""
        check_is_fitted(self)
        root = self._root.copy()
        root[..., 0] -= root[..., 1:] @ self._offsets
        root = root.reshape(len(root), root.shape[1] * root.shape[2])
        return root.T @ root

    def _inputs(self, X: ArrayLike) -> Matrix:
        check_is_fitted(self)
        return check_inputs(self, X, reset=False)

    def _design(self, X: Matrix) -> Matrix:
        """The constant and the centred basis functions, one a row."""
        design = np.ones((len(self._offsets) + 1, len(X)))
        if len(self._offsets):
            self.kernel_._fill(self.relevance_vectors_, X, design[1:])
        design[1:] -= self._offsets[:, None]
        return design

    def _in_blocks(
        self, X: Matrix, predict: Callable[[Matrix], Matrix], shape: tuple[int, ...], width: int
    ) -> Matrix:
        """Results of this shape a row, from a function that needs ``width`` values a row."""
        result = np.empty((len(X), *shape))

        def fill(rows: slice) -> None:
            with np.errstate(over="ignore", invalid="ignore"):
                result[rows] = predict(X[rows])

        with workers(self.n_jobs) as pool:
            pool.each(fill, blocks(len(X), max(2**18 // width, 64)))
        check_overflow(result)
        return result

    def _means(self, design: Matrix) -> Vector:
        return self._level + design[1:].T @ self.dual_coef_.T
