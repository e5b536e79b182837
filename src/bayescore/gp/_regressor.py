"""Gaussian process regression on every row."""

import warnings
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from bayescore._core.copies import without_copies
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows, check_rows
from bayescore._core.validation import Seed, as_generator, check_number
from bayescore._core.workers import Workers, workers
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.gp import _integration
from bayescore.gp import _other_likelihoods as other
from bayescore.gp._approximate import ApproximateEvidence, evidences, learn
from bayescore.gp._base import Outcome, Problem
from bayescore.gp._evidence import EvidenceGradient, Hyperparameters, named_gradient
from bayescore.gp._exact import ExactEvidence, require_exact_memory
from bayescore.gp._integration import Hyperprior
from bayescore.gp._options import TIGHT, tol_a_row
from bayescore.gp._posterior import column_squares
from bayescore.gp._predictions import GeneralGPRegressor
from bayescore.gp._search import Search, exact_evidences
from bayescore.gp._space import ROWS_PER_HYPERPARAMETER, warn_if_too_few_rows
from bayescore.kernels import Kernel
from bayescore.likelihoods._named import named
from bayescore.linalg import _tiled


def _in_closed_form(model: "GPRegressor") -> bool:
    if model.likelihood != "gaussian" or model.integrate or not model._plain:
        raise AttributeError("It needs a fit with likelihood='gaussian' and integrate=False.")
    return True


class GPRegressor(GeneralGPRegressor):
    """y = intercept + f(x) + ε, with f ~ GP(0, kernel) and ε ~ N(0, noise_variance).

    Inference is exact, in O(n³) time and O(n²) memory. Past about 10,000 rows, use
    :class:`SparseGPRegressor`. Under another likelihood y depends on intercept + f(x) through
    that, and inference is by Laplace's method.

    Parameters
    ----------
    kernel : Kernel, optional
        The default is ``RBF()``, with a length scale for each column.
    noise_variance : float, optional
        Where the noise starts. None starts from the data, and 0 stays 0. It is the squared
        scale of a t, and a gamma's variance over its squared mean.
    noise_bounds : (low, high), optional
        The default is relative to the variance of the targets.
    fixed_noise : bool
        Learn the kernel but leave the noise at its start.
    likelihood : {"gaussian", "student_t", "gamma", "poisson", "binomial"}
        The gamma and the Poisson have a log link, and the binomial a logit. The sparse model
        takes only the first.
    df : float
        The t's degrees of freedom.
    optimize : bool
        Maximise the evidence over the hyperparameters. False keeps their starting values.
    fit_intercept : bool
        Take the mean of the targets as the prior mean, rather than zero.
    integrate : bool
        Draw the hyperparameters by MCMC, and average the predictions over the draws.
    hyperprior : dict, optional
        Log-normal priors for that, as ``{"noise_variance": (median, sd of the log)}``.
    n_draws : int
        The draws of each of four chains.
    n_averaged : int
        How many of all the draws, evenly spaced, the predictions use.
    n_init : int
        Starts of the search, which run on at most 1,024 rows. The first is the given one.
    max_iter : int
        The most steps of one ascent.
    tol : float or "auto"
        An ascent ends when a step gains less than this many nats; "auto" is 1e-6 for each row.
    random_state : int, Generator or None
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    kernel_, noise_variance_, intercept_
        The fitted hyperparameters, in the user's units. Counts have no noise variance: None.
    log_evidence_ : float
        The log density of the targets given those.
    evidence_kind_ : str
        "exact" or "Laplace". If ``log_evidence_`` is None, it says why.
    trace_ : Trace or None
        The draws of the hyperparameters, with ``integrate=True``.
    data_fingerprint_ : str
        A digest of the targets and weights that the evidence covers.
    jitter_ : float
        The share by which the diagonal was raised so that it would factorize; usually 0.
    history_ : ndarray
        The evidence at each step of the last ascent, of which there were ``n_iter_``.
    converged_ : bool
    """

    _likelihoods = other.NAMES
    # For models that were saved before there were these options.
    df, integrate, n_draws, n_averaged = 4.0, False, 400, 100
    hyperprior: Hyperprior = None

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise_variance: float | None = None,
        noise_bounds: tuple[float, float] | None = None,
        fixed_noise: bool = False,
        likelihood: str = "gaussian",
        df: float = 4.0,
        optimize: bool = True,
        fit_intercept: bool = True,
        integrate: bool = False,
        hyperprior: Hyperprior = None,
        n_draws: int = 400,
        n_averaged: int = 100,
        n_init: int = 3,
        max_iter: int = 300,
        tol: float | Literal["auto"] = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.noise_variance = noise_variance
        self.noise_bounds = noise_bounds
        self.fixed_noise = fixed_noise
        self.likelihood = likelihood
        self.df = df
        self.optimize = optimize
        self.fit_intercept = fit_intercept
        self.integrate = integrate
        self.hyperprior = hyperprior
        self.n_draws = n_draws
        self.n_averaged = n_averaged
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.n_jobs = n_jobs
        self.verbose = verbose

    def _check_options(self) -> None:
        super()._check_options()
        check_number("df", self.df)
        _integration.check_options(self)
        if self.likelihood in ("poisson", "binomial"):
            for name in ("noise_variance", "noise_bounds"):
                if getattr(self, name) is not None:
                    raise ValueError(
                        f"likelihood={self.likelihood!r} has no {name}; leave it as None."
                    )
        elif self.likelihood != "gaussian" and self.noise_variance is not None:
            check_number("noise_variance", self.noise_variance)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.likelihood in ("poisson", "gamma")
        return tags

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        row_noise_variance: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> Self:
        """Learn the hyperparameters, unless ``optimize`` is False, and the posterior.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_features)
        y : array of shape (n_rows,)
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        row_noise_variance : float or array of shape (n_rows,), optional
            Known Gaussian noise of each row, added to the shared ``noise_variance_``. Construct
            with ``noise_variance=0`` if it is all the noise there is.
        exposure, trials : float or array of shape (n_rows,), optional
            What multiplies each Poisson rate, and each binomial's trials. Both default to 1.
        """
        self._check_options()
        with all_or_nothing(self):
            self._likelihood_name, self._df = self.likelihood, float(self.df)
            self.trace_, self._draws = None, None
            amounts = {"exposure": exposure, "trials": trials}
            self._amounts = [key for key, value in amounts.items() if value is not None]
            if self.likelihood == "gaussian":
                named("gaussian", 0, exposure=exposure, trials=trials)  # refuses both
                self._fit_gaussian(X, y, sample_weight, row_noise_variance)
            else:
                checked = check_rows(self, X, y, sample_weight, row_noise_variance, reset=True)
                self._fit_by_laplace(*checked, len(np.asarray(y)), exposure=exposure, trials=trials)
        warn_unless_converged(self)
        return self

    def _fit_by_laplace(self, rows: Rows, kept: np.ndarray, n_rows: int, **extras: Any) -> None:
        self._rows = rows = rows[np.arange(len(rows))]
        targets = other.targets_of(self.likelihood, rows, kept, n_rows, df=self._df, **extras)
        self.intercept_ = other.intercept_of(targets) if self.fit_intercept else 0.0
        tol = tol_a_row(self, rows.weight.sum()) or TIGHT
        table = replace(other.table_of(rows, targets, self.intercept_), tol=tol)
        space, generator = other.space_of(self, rows, table), as_generator(self.random_state)
        if self.integrate:
            _integration.log_normals(space, self.hyperprior)  # fail before the search
        lessons = other.lessons_of(rows, table, space)
        if self.optimize and lessons is not None:
            warn_if_too_few_rows(len(lessons), len(space.start))
        with workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            search = Search(space, self.n_init, self.max_iter, pool, generator, progress)
            evidence, history, converged = learn(table, lessons if self.optimize else None, search)
            self._adopt(Outcome(evidence, "Laplace", rows.fingerprint(), history, converged))
            if self.likelihood == "poisson":
                other.warn_if_rates_are_inflated(evidence, kept)
            fitted = evidence.hyperparameters
            del evidence
            if self.integrate:
                self.trace_, self._draws = _integration.integrate(
                    self, search, fitted, evidences(lessons or table, pool), evidences(table, pool)
                )
        if targets.likelihood.variance is None:
            self.noise_variance_ = None
        if not targets.likelihood.supports(rows.y).all():
            self.log_evidence_ = None
            self.evidence_kind_ = "none: y has values that are not whole numbers"

    def evidence_gradient(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        row_noise_variance: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
        trials: ArrayLike | None = None,
    ) -> EvidenceGradient:
        """Return the log evidence of these rows, and its gradient, at the fitted values.

        The intercept is the fitted one too. The model is not changed.
        """
        check_is_fitted(self)
        name, noise = self._likelihood_name, self.noise_variance_
        extras: dict[str, Any] = {"exposure": exposure, "trials": trials}
        if name == "gaussian":
            named(name, 0, **extras)  # refuses both
            known = row_noise_variance
            return super().evidence_gradient(X, y, sample_weight, row_noise_variance=known)
        rows, kept = check_rows(self, X, y, sample_weight, row_noise_variance, reset=False)
        targets = other.targets_of(name, rows, kept, len(np.asarray(y)), df=self._df, **extras)
        table = other.table_of(rows, targets, self.intercept_)
        fitted = Hyperparameters(self._posterior.kernel, noise or 0.0)
        with workers(self.n_jobs) as pool:
            evidence = ApproximateEvidence(table, fitted, pool)
            return named_gradient(evidence, noise=noise is not None)

    def _evidence(
        self, rows: Rows, hyperparameters: Hyperparameters, pool: Workers
    ) -> ExactEvidence:
        require_exact_memory(len(rows), 2)
        return ExactEvidence(rows, hyperparameters, pool)

    def _fit(self, problem: Problem, search: Search) -> Outcome:
        require_exact_memory(len(problem.rows), 1 if problem.lessons is None else 2)
        if self.integrate:
            _integration.log_normals(search.space, self.hyperprior)  # fail before the search
        point, history, converged = None, [], True
        if problem.lessons is not None:
            ascent = search.exact(problem.lessons, tol_a_row(self, problem.weight) or TIGHT)
            point, history, converged = ascent.point, ascent.history, ascent.converged
        # The model outlives the call, so it must not share memory with the caller's arrays.
        self._rows = problem.rows[np.arange(len(problem.rows))]
        centred = self._rows.centred(self.intercept_)
        fitted = search.space.at(point)
        if self.integrate:
            lessons = problem.lessons or (
                without_copies(centred) if search.space.free[-1] else centred
            )
            each = exact_evidences(lessons, search.workers)
            self.trace_, self._draws = _integration.integrate(self, search, fitted, each)
        evidence = ExactEvidence(centred, fitted, search.workers)
        return Outcome(evidence, "exact", self._rows.fingerprint(), history, converged)

    @available_if(_in_closed_form)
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
        with all_or_nothing(self, adding=True, learning=False), workers(self.n_jobs) as pool:
            self._rows = self._rows.followed_by(new)
            self.intercept_ = self._intercept(self._rows)
            evidence = ExactEvidence(
                self._rows.centred(self.intercept_),
                Hyperparameters(self._posterior.kernel, self.noise_variance_),
                pool,
                earlier=(self._posterior.factor, self.jitter_),
            )
            fingerprint = self._rows.fingerprint()
            self._adopt(Outcome(evidence, "exact", fingerprint, [], self.converged_))
        return self

    @available_if(_in_closed_form)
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
