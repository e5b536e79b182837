"""The relevance vector machine for regression."""

from dataclasses import replace
from functools import partial
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import RegressorMixin

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.cluster import loaded
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.rows import check_rows, check_targets
from bayescore._core.scale import centre, spread
from bayescore._core.scoring import total_of_rows
from bayescore._core.validation import check_choice, check_number
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.kernels import Kernel
from bayescore.linear._rvm_base import BaseRVM
from bayescore.linear._rvm_gaussian import GaussianFit

_NOISE_SHARE = 0.1


class RVMRegressor(RegressorMixin, BaseRVM):
    """y = intercept + Σ_j w_j kernel(x, x_j) + ε, with w_j ~ N(0, γ_j), ε ~ N(0, noise_variance).

    The sum is over the training rows. Maximising the evidence sets most γ_j to 0, and the rows that
    remain are the relevance vectors. With a kernel that decays, the error bars *shrink* far from
    the data, where every basis function is 0. ``augment=True`` mends that.

    Parameters
    ----------
    kernel : Kernel, optional
        The default is ``RBF()``, with a length scale for each column.
    noise_variance : float, optional
        Where the noise starts. None starts from the data, and is learned whatever ``optimize`` is.
    fixed_noise : bool
        Learn the kernel but leave the noise at its start.
    optimize : bool
        Learn the kernel's hyperparameters and a given noise. The γ_j are always learned.
    fit_intercept : bool
        Add a constant, which is never pruned and whose uncertainty is in the error bars.
    augment : bool
        Predict each row as if the model had one more basis function, centred on that row, with the
        targets' variance. The model then keeps its training rows, and a prediction reads them all.
    max_iter : int
        The most rounds of one ascent. A round scores every row and then takes many steps.
    tol : float
        The fit ends when no step gains this many nats.
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    relevance_ : ndarray of shape (m,)
        The relevance vectors' row indices, in order. There may be none.
    relevance_vectors_ : ndarray of shape (m, n_features)
    dual_coef_, prior_variance_ : ndarray of shape (m,)
        The posterior mean of each w_j, and its γ_j.
    intercept_ : float
    covariance_ : ndarray of shape (m + 1, m + 1)
        The posterior covariance of the intercept and then the weights.
    kernel_, noise_variance_
        The fitted hyperparameters, in the user's units.
    log_evidence_ : float
        The log density of the targets given those and the γ_j.
    evidence_kind_ : str
        "exact".
    data_fingerprint_ : str
        A digest of the targets and weights that the evidence covers.
    history_ : ndarray
        The evidence after each round of the last ascent, of which there were ``n_iter_``.
    converged_ : bool
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise_variance: float | None = None,
        fixed_noise: bool = False,
        optimize: bool = True,
        fit_intercept: bool = True,
        augment: bool = False,
        max_iter: int = 1000,
        tol: float = 1e-3,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.noise_variance = noise_variance
        self.fixed_noise = fixed_noise
        self.optimize = optimize
        self.fit_intercept = fit_intercept
        self.augment = augment
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_options(self) -> None:
        super()._check_options()
        if self.noise_variance is not None:
            check_number("noise_variance", self.noise_variance)
        for name in ("fixed_noise", "augment"):
            check_choice(name, getattr(self, name), (True, False))

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the relevance vectors. A ``sample_weight`` of 3 counts as three equal rows."""
        self._check_options()
        with all_or_nothing(self):
            rows, indices = check_rows(self, X, y, sample_weight, None, reset=True)
            origin = centre(rows.y, rows.weight) if self.fit_intercept else 0.0
            # A constant target has no scale to start from.
            scale = spread("y", rows.y, rows.weight, origin) or 1.0
            given = self.noise_variance
            held = self.fixed_noise or (given is not None and not self.optimize)
            noise = _NOISE_SHARE if given is None else given / scale**2
            empty = partial(GaussianFit.empty, noise=noise, learn_noise=not held)
            standard = replace(rows, y=(rows.y - origin) / scale)
            fit = cast(GaussianFit, self._select(standard, indices, empty, real_copies=False))

            self._level, self._root = origin + scale * self._level[0], scale * self._root
            self.dual_coef_ = scale * self.dual_coef_[0]
            self.prior_variance_ = scale**2 * self.prior_variance_[0]
            self.intercept_ = float(self._level - self._offsets @ self.dual_coef_)
            self.noise_variance_ = float(given if held and given else scale**2 * fit.noise)
            self.history_ -= rows.weight.sum() * np.log(scale)
            self.log_evidence_, self.evidence_kind_ = float(self.history_[-1]), "exact"
            self.data_fingerprint_ = rows.fingerprint()
            self._residuals = None
            self._target_variance = scale**2
            if self.augment:
                self._residuals = replace(fit.basis.rows, y=scale * fit.residual)
        warn_unless_converged(self)
        return self

    def _moments(self, X: Matrix) -> Matrix:
        design = self._design(X)
        whitened = self._root[:, 0] @ design
        return np.column_stack([self._means(design), np.einsum("ij,ij->j", whitened, whitened)])

    def _augmented_moments(self, X: Matrix, projector: Matrix) -> Matrix:
        """Add the function φ = kernel(., x) / kernel(x, x), as a step of the fit would.

        Its weight has the posterior N(q v, v), with 1 / v = 1 / prior + s. It reaches the
        prediction through e, the part of φ(x) that the other functions do not take over.
        """
        rows = self._residuals
        assert rows is not None
        design, heights = self._design(X), self.kernel_._diagonal(X)
        whitened = self._root[:, 0] @ design
        extra = self.kernel_._block(rows.X, X) / np.where(heights > 0, heights, np.inf)
        precision, overlap = rows.weight / self.noise_variance_, projector @ extra
        s = np.maximum(precision @ extra**2 - np.einsum("ij,ij->j", overlap, overlap), 0)
        q = (precision * rows.y) @ extra
        e = (heights > 0) - np.einsum("ij,ij->j", whitened, overlap)
        v = 1 / (1 / self._target_variance + s)
        variance = np.einsum("ij,ij->j", whitened, whitened) + e**2 * v
        return np.column_stack([self._means(design) + e * q * v, variance])

    def _latent(self, X: Matrix) -> tuple[Vector, Vector]:
        """The latent means and variances."""
        predict, width = self._moments, self._root.shape[-1]
        if self.augment:
            if (rows := self._residuals) is None:
                raise ValueError("augment=True needs the training rows. Set it, and fit again.")
            projector = self._root[:, 0] @ self._design(rows.X) * rows.weight / self.noise_variance_
            predict, width = partial(self._augmented_moments, projector=projector), len(rows)
        mean, variance = self._in_blocks(X, predict, (2,), width).T
        return mean.copy(), variance.copy()

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """Return the mean of new targets, or the mean and their sds, which include the noise."""
        inputs = self._inputs(X)
        if not (return_std or self.augment):
            width = self._root.shape[-1]
            return self._in_blocks(inputs, lambda x: self._means(self._design(x)), (), width)
        mean, variance = self._latent(inputs)
        return (mean, np.sqrt(variance + self.noise_variance_)) if return_std else mean

    def predict_latent(self, X: ArrayLike) -> tuple[Vector, Vector]:
        """Return the mean and the sd of the function without noise."""
        mean, variance = self._latent(self._inputs(X))
        return mean, np.sqrt(variance)

    def predict_distribution(self, X: ArrayLike) -> Predictive:
        """Return the distribution of each new target, noise included."""
        return NormalPredictive(*self.predict(X, return_std=True))

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the R² of ``predict``."""
        return float(super().score(X, loaded(y), loaded(sample_weight)))

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total over the rows of the log predictive density of ``y``."""
        predictive = self.predict_distribution(X)
        return total_of_rows(
            predictive.logpdf(check_targets(self, y, len(predictive))), sample_weight
        )
