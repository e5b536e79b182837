"""Exact Gaussian process regression."""

import warnings
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.estimator import all_or_nothing
from bayescore._core.rows import Rows, check_rows
from bayescore._core.validation import Seed, check_number
from bayescore._core.workers import Workers, workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.gp._base import ROWS_PER_HYPERPARAMETER, BaseGPRegressor, Outcome, Problem
from bayescore.gp._evidence import Hyperparameters
from bayescore.gp._exact import ExactEvidence, require_exact_memory
from bayescore.gp._posterior import column_squares
from bayescore.gp._search import Search
from bayescore.kernels import Kernel
from bayescore.linalg import _tiled


class GPRegressor(BaseGPRegressor):
    """y = intercept + f(x) + ε, with f ~ GP(0, kernel) and ε ~ N(0, noise_variance).

    Inference is exact, in O(n³) time and O(n²) memory. Past about 10,000 rows, use
    :class:`SparseGPRegressor`.

    Parameters
    ----------
    kernel : Kernel, optional
        The default is ``RBF()``, with a length scale for each column.
    noise_variance : float, optional
        Where the noise starts. None starts from the data, and 0 stays 0.
    noise_bounds : (low, high), optional
        The default is relative to the variance of the targets.
    fixed_noise : bool
        Learn the kernel but leave the noise at its start.
    likelihood : {"gaussian"}
    optimize : bool
        Maximise the evidence over the hyperparameters. False keeps their starting values.
    fit_intercept : bool
        Take the mean of the targets as the prior mean, rather than zero.
    n_init : int
        Starts of the search, which run on at most 1,024 rows. The first is the given one.
    max_iter : int
        The most steps of one ascent.
    tol : float
        An ascent ends when a step gains less than this many nats a row.
    random_state : int, Generator or None
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    kernel_, noise_variance_, intercept_
        The fitted hyperparameters, in the user's units.
    log_evidence_ : float
        The log density of the targets given those.
    evidence_kind_ : str
        "exact".
    data_fingerprint_ : str
        A digest of the targets and weights that the evidence covers.
    jitter_ : float
        The share by which the diagonal was raised so that it would factorize; usually 0.
    history_ : ndarray
        The evidence at each step of the last ascent, of which there were ``n_iter_``.
    converged_ : bool
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise_variance: float | None = None,
        noise_bounds: tuple[float, float] | None = None,
        fixed_noise: bool = False,
        likelihood: str = "gaussian",
        optimize: bool = True,
        fit_intercept: bool = True,
        n_init: int = 3,
        max_iter: int = 300,
        tol: float = 1e-6,
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.noise_variance = noise_variance
        self.noise_bounds = noise_bounds
        self.fixed_noise = fixed_noise
        self.likelihood = likelihood
        self.optimize = optimize
        self.fit_intercept = fit_intercept
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_options(self) -> None:
        super()._check_options()
        check_number("tol", self.tol)

    def _evidence(
        self, rows: Rows, hyperparameters: Hyperparameters, pool: Workers
    ) -> ExactEvidence:
        require_exact_memory(len(rows), 2)
        return ExactEvidence(rows, hyperparameters, pool)

    def _fit(self, problem: Problem, search: Search) -> Outcome:
        require_exact_memory(len(problem.rows), 1 if problem.lessons is None else 2)
        point, history, converged = None, [], True
        if problem.lessons is not None:
            ascent = search.exact(problem.lessons, self.tol)
            point, history, converged = ascent.point, ascent.history, ascent.converged
        # The model outlives the call, so it must not share memory with the caller's arrays.
        self._rows = problem.rows[np.arange(len(problem.rows))]
        centred = self._rows.centred(self.intercept_)
        evidence = ExactEvidence(centred, search.space.at(point), search.workers)
        return Outcome(evidence, "exact", self._rows, history, converged)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        row_noise_variance: ArrayLike | None = None,
    ) -> Self:
        """Add k rows to the n already seen, in O(n² k), by growing the Cholesky factor.

        The first call is :meth:`fit`. Later calls keep the kernel and the noise, and give the
        posterior, intercept and evidence of a fit to all rows with those.
        """
        if not self.__sklearn_is_fitted__():
            self.fit(X, y, sample_weight, row_noise_variance=row_noise_variance)
            enough = ROWS_PER_HYPERPARAMETER * (sum(self.kernel_._sizes().values()) + 1)
            if self.optimize and len(self._rows) < enough:
                warnings.warn(
                    f"Later calls keep the hyperparameters of these first {len(self._rows)} rows. "
                    f"Start with {enough} or more, or give the values with optimize=False.",
                    UserWarning,
                    stacklevel=2,
                )
            return self
        new, _ = check_rows(self, X, y, sample_weight, row_noise_variance, reset=False)
        require_exact_memory(len(self._rows) + len(new), 2)
        with all_or_nothing(self), workers(self.n_jobs) as pool:
            self._rows = self._rows.followed_by(new)
            self.intercept_ = self._intercept(self._rows)
            evidence = ExactEvidence(
                self._rows.centred(self.intercept_),
                Hyperparameters(self._posterior.kernel, self.noise_variance_),
                pool,
                earlier=(self._posterior.factor, self.jitter_),
            )
            self._adopt(Outcome(evidence, "exact", self._rows, [], self.converged_))
        return self

    def leave_one_out(self) -> Predictive:
        """Return the distribution of each training target given all the others, in closed form.

        The hyperparameters and the intercept stay as fitted. A weighted row is left out whole,
        and rows of weight zero are not among the results.
        """
        check_is_fitted(self)
        rows = self._rows
        require_exact_memory(len(rows), 2)
        with workers(self.n_jobs) as pool:
            precision = column_squares(_tiled.invert(self._posterior.factor, pool))
        noise = self.noise_variance_ + rows.noise
        latent = np.maximum(1 / precision - noise / rows.weight, 0)
        mean = rows.y - self._posterior.coefficients / precision
        return NormalPredictive(mean, np.sqrt(latent + noise))
