"""The relevance vector machine for classification."""

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.labels import check_labelled_rows
from bayescore.inference._classifier import Classifier
from bayescore.kernels import Kernel
from bayescore.likelihoods._binary import Logit
from bayescore.likelihoods._softmax import Softmax
from bayescore.linear._rvm_base import BaseRVM
from bayescore.linear._rvm_laplace import LaplaceFit, latent_covariances


class RVMClassifier(Classifier, BaseRVM):
    """P(y = 1) = logistic(intercept + Σ_j w_j kernel(x, x_j)), with w_j ~ N(0, γ_j).

    The sum is over the training rows. Maximising Laplace's evidence sets most γ_j to 0, and the
    rows that remain are the relevance vectors. More than two classes have a sum each, in one
    softmax with one evidence. With a kernel that decays, only the intercept is left far from the
    data, so the probabilities there say nothing of how far away it is.

    Parameters
    ----------
    kernel : Kernel, optional
        The default is ``RBF()``, with a length scale for each column.
    optimize : bool
        Learn the kernel's hyperparameters. The γ_j are always learned.
    fit_intercept, max_iter, tol, n_jobs, verbose
        As for :class:`RVMRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        Below, k is 1 for two classes, and else their number.
    relevance_ : ndarray of shape (m,)
        The row indices of the relevance vectors of any class, in order. There may be none.
    relevance_vectors_ : ndarray of shape (m, n_features)
    dual_coef_, prior_variance_ : ndarray of shape (k, m)
        The posterior mode of each w_j, and its γ_j. Both are 0 where a class does without it.
    intercept_ : ndarray of shape (k,)
    covariance_ : ndarray of shape (k (m + 1), k (m + 1))
        The posterior covariance of the intercept and then the weights, class by class.
    log_evidence_ : float
        The log probability of the labels given ``kernel_`` and the γ_j.
    evidence_kind_ : str
        "Laplace".
    kernel_, data_fingerprint_, history_, n_iter_, converged_
        As for :class:`RVMRegressor`.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        optimize: bool = True,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.optimize = optimize
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the relevance vectors. A ``sample_weight`` of 3 counts as three equal rows."""
        self._check_options()
        with all_or_nothing(self):
            rows, indices = check_labelled_rows(self, X, y, sample_weight)
            n_outputs = 1 if len(self.classes_) == 2 else len(self.classes_)
            empty = partial(LaplaceFit.empty, n_outputs=n_outputs)
            fit = self._select(rows, indices, empty, real_copies=True)
            self.intercept_ = self._level - self.dual_coef_ @ self._offsets
            self.log_evidence_, self.evidence_kind_ = fit.value, "Laplace"
            self.data_fingerprint_ = rows.fingerprint()
        warn_unless_converged(self)
        return self

    def _moments(self, X: Matrix, corrected: bool = False) -> Matrix:
        """For each row, the outputs' means, with their covariance matrix below."""
        design = self._design(X)
        means = ((self._corrected @ design).T if corrected else self._means(design))[:, None]
        return np.concatenate([means, latent_covariances(self._root, design)], axis=1)

    def _width(self) -> int:
        return max(self._root.shape) * len(self._level)

    def predict_latent(self, X: ArrayLike) -> tuple[Matrix, Matrix]:
        """Return the mean and the sd of the log odds or, a column a class, the softmax's inputs."""

        def predict(block: Matrix) -> Matrix:
            moments = self._moments(block)
            return np.stack([moments[:, 0], np.sqrt(moments[:, 1:].diagonal(0, 1, 2))], axis=1)

        result = self._in_blocks(self._inputs(X), predict, (2, len(self._level)), self._width())
        result = result[..., 0] if len(self._level) == 1 else result
        return result[:, 0].copy(), result[:, 1].copy()

    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        """Return the log probability of each of ``classes_``, averaged over the posterior."""

        def predict(block: Matrix) -> Matrix:
            moments = self._moments(block, corrected=True)
            result = np.full((len(block), len(self.classes_)), np.nan)
            moments = moments[finite := np.isfinite(moments).all(axis=(1, 2))]
            if len(self._level) == 1:
                result[finite] = Logit().log_probabilities(*moments[..., 0].T)
            else:
                result[finite] = Softmax().log_probabilities(moments[:, 0], moments[:, 1:])
            return result

        return self._in_blocks(self._inputs(X), predict, (len(self.classes_),), self._width())
