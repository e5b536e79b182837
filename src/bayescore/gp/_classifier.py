"""Gaussian process classification."""

import copy
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.inputs import check_inputs
from bayescore._core.labels import check_known_labels, check_labelled_rows
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.rows import Rows, check_rows
from bayescore._core.validation import Seed, as_generator, check_choice
from bayescore._core.workers import Workers, blocks, workers
from bayescore.gp import _integration
from bayescore.gp._approximate import ApproximateEvidence, Table, evidences, learn
from bayescore.gp._evidence import EvidenceGradient, Hyperparameters, named_gradient
from bayescore.gp._integration import Hyperprior
from bayescore.gp._joint_softmax import SoftmaxPosterior
from bayescore.gp._mixed_moments import MixedMoments
from bayescore.gp._options import TIGHT, check_search_options, tol_a_row
from bayescore.gp._search import Search
from bayescore.gp._space import LINK_VARIANCES, make_space, warn_if_too_few_rows
from bayescore.inference._classifier import Classifier
from bayescore.inference._latent import Targets
from bayescore.kernels import Kernel
from bayescore.likelihoods._binary import Logit, Probit, probit_of_share
from bayescore.likelihoods._softmax import Softmax

LIKELIHOODS: dict[str, Any] = {"logit": Logit, "probit": Probit, "softmax": Softmax}
_KINDS = {"ep": "EP", "laplace": "Laplace"}


class GPClassifier(Classifier):
    """P(y = 1 | x) = link(intercept + f(x)), with f ~ GP(0, kernel).

    More than two classes have a function each, with one kernel, under a joint softmax. Time is
    O(n³) and memory O(n²), times the classes. Past about 5,000 rows, use
    :class:`SparseGPClassifier`.

    Parameters
    ----------
    kernel : Kernel, optional
        The default is ``RBF()``, with a length scale for each column.
    inference : {"auto", "ep", "laplace"}
        "auto" is expectation propagation for two classes, and Laplace's method for more.
    likelihood : {"logit", "probit"}
        The logit of more than two classes is the softmax. The probit takes only two.
    optimize : bool
        Maximise the evidence over the hyperparameters. False keeps their starting values.
    fit_intercept : bool
        Take the link of the classes' shares as the prior mean, rather than zero.
    integrate : bool
        Draw the hyperparameters by MCMC, and average the predictions over the draws.
    hyperprior : dict, optional
        Log-normal priors for that, as ``{"kernel__length_scale": (median, sd of the log)}``.
    n_draws : int
        The draws of each of four chains.
    n_averaged : int
        How many of all the draws, evenly spaced, the predictions use.
    n_init : int
        Starts of the search, which run on at most 600 rows. The first is the given one.
    max_iter : int
        The most steps of one ascent.
    tol : float or "auto"
        An ascent ends when a step gains less than this many nats; "auto" is 1e-6 for each row.
        EP's error in the evidence is about a hundredth of it.
    random_state : int, Generator or None
    n_jobs : int, optional
        Threads. The default is every usable core. The results do not depend on it.
    verbose : bool
        Show progress on standard error.

    Attributes
    ----------
    classes_ : ndarray
    kernel_ : Kernel
    intercept_ : float, or ndarray of shape (n_classes,) for more than two
    log_evidence_ : float
        The log probability of all the labels, given those two.
    evidence_kind_ : str
        "EP" or "Laplace".
    trace_ : Trace or None
        The draws of the hyperparameters, with ``integrate=True``.
    data_fingerprint_, history_, n_iter_, converged_
        As for :class:`GPRegressor`.
    """

    _READ_AFTER_FIT = ("optimize",)

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        inference: str = "auto",
        likelihood: str = "logit",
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
        self.inference = inference
        self.likelihood = likelihood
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

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self.inference != "ep" and self.likelihood != "probit"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posterior")

    def _check_options(self) -> None:
        check_search_options(self)
        check_choice("inference", self.inference, ("auto", *_KINDS))
        check_choice("likelihood", self.likelihood, ("logit", "probit"))
        _integration.check_options(self)

    def _choose_model(self, rows: Rows) -> None:
        """Settle the likelihood, the method and the intercept."""
        many = (n_classes := len(self.classes_)) > 2
        for name, value in [("inference", "ep"), ("likelihood", "probit")]:
            if many and getattr(self, name) == value:
                raise ValueError(
                    f"Only binary classification is supported. y has {n_classes} classes, and "
                    f"{name}={value!r} takes two. Leave {name} at its default."
                )
        self._likelihood_name = "softmax" if many else self.likelihood
        self.evidence_kind_ = _KINDS.get(self.inference, "Laplace" if many else "EP")
        counts = np.bincount(rows.y.astype(np.intp), rows.weight, n_classes) + 0.5
        logs = np.log(counts) if self.fit_intercept else np.zeros(n_classes)
        self.intercept_: Any = logs - logs.mean() if many else float(logs[1] - logs[0])
        if self.likelihood == "probit" and self.fit_intercept:
            self.intercept_ = float(probit_of_share(counts[1], counts[0]))

    def _table(self, rows: Rows) -> Table:
        offset = np.broadcast_to(self.intercept_, (len(rows), *np.shape(self.intercept_)))
        targets = Targets(LIKELIHOODS[self._likelihood_name](), rows.y, rows.weight, offset)
        tol = tol_a_row(self, rows.weight.sum()) or TIGHT
        # The model outlives the call, so it must not share memory with the caller's arrays.
        table = Table(rows.X.copy(), targets, self.evidence_kind_, tol)
        table.require_memory("Use SparseGPClassifier.")
        return table

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the hyperparameters, unless ``optimize`` is False, and the posterior.

        Parameters
        ----------
        X : array or data frame of shape (n_rows, n_features)
        y : array of shape (n_rows,)
            Labels of any kind.
        sample_weight : array of shape (n_rows,), optional
            Frequencies: a weight of 3 counts as three equal rows.
        """
        self._check_options()
        generator = as_generator(self.random_state)
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            rows, _ = check_labelled_rows(self, X, y, sample_weight)
            self._choose_model(rows)
            table = self._table(rows)
            space = make_space(self, rows, LINK_VARIANCES[self._likelihood_name], None)
            if self.integrate:
                _integration.log_normals(space, self.hyperprior)  # fail before the search
            search = Search(space, self.n_init, self.max_iter, pool, generator, progress)
            lessons = table if self.optimize and space.free.any() else None
            if lessons is not None:
                warn_if_too_few_rows(len(rows), len(space.start))
            evidence, history, self.converged_ = learn(table, lessons, search)
            self._posterior, fitted = evidence.posterior(), evidence.hyperparameters
            self.kernel_ = copy.deepcopy(fitted.kernel)
            self.log_evidence_ = evidence.value
            self.data_fingerprint_ = rows.fingerprint()
            self.history_ = np.array(history or [evidence.value])
            self.n_iter_ = len(self.history_)
            del evidence
            self.trace_, self._draws = None, None
            if self.integrate:
                each = evidences(table, pool)
                self.trace_, self._draws = _integration.integrate(self, search, fitted, each, each)
        warn_unless_converged(self)
        return self

    def _by_draw(
        self, X: ArrayLike, then: Callable[[np.ndarray, np.ndarray], np.ndarray], corrected: bool
    ) -> Iterator[np.ndarray]:
        """For each draw, the rows that ``then`` makes of the latent means and (co)variances."""
        check_is_fitted(self)
        inputs, fitted = check_inputs(self, X, reset=False), self._posterior

        def mapped(posterior: Any, pool: Workers) -> np.ndarray:
            parts = {}

            def finish(rows: slice, mean: np.ndarray, second: np.ndarray) -> None:
                check_overflow(second, first=rows.start)
                parts[rows.start] = then(mean + self.intercept_, second)

            if isinstance(posterior, SoftmaxPosterior):
                means = posterior.corrected if corrected else posterior.coefficients
                replace(posterior, coefficients=means).each_block(inputs, pool, finish)
            else:
                mean, variance = posterior.marginals(inputs, pool)
                pool.each(lambda b: finish(b, mean[b], variance[b]), blocks(len(inputs), 4096))
            return np.concatenate([parts[start] for start in sorted(parts)])

        with workers(self.n_jobs) as pool:
            if self._draws is None:
                yield mapped(fitted, pool)
            else:
                for posterior in self._draws.posteriors(fitted.kernel, fitted.points, pool):
                    yield mapped(posterior, pool)

    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        """Return the log probability of each of ``classes_``, averaged over the posterior."""
        check_is_fitted(self)
        likelihood = LIKELIHOODS[self._likelihood_name]()
        total = np.array(-np.inf)
        for logs in self._by_draw(X, likelihood.log_probabilities, corrected=True):
            total = np.logaddexp(total, logs)
        return total if self._draws is None else np.minimum(total - np.log(len(self._draws)), 0)

    def predict_latent(self, X: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the sd of intercept + f, with a column for each class past two.

        Under Laplace's method the mean is the mode: penalised kernel logistic regression.
        """

        def pairs(mean: np.ndarray, second: np.ndarray) -> np.ndarray:
            return np.stack([mean, second.diagonal(0, 1, 2) if mean.ndim == 2 else second], axis=1)

        moments = MixedMoments()
        for both in self._by_draw(X, pairs, corrected=False):
            moments.add(both[:, 0], both[:, 1])
        return moments.mean, np.sqrt(moments.second)

    def evidence_gradient(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> EvidenceGradient:
        """Return the log evidence of these rows, and its gradient, at the fitted values.

        The intercept is the fitted one too. The model is not changed.
        """
        check_is_fitted(self)
        codes = check_known_labels(self, y, len(check_inputs(self, X, reset=False)))
        rows, _ = check_rows(self, X, codes, sample_weight, None, reset=False)
        fitted = Hyperparameters(self._posterior.kernel, 0.0)
        with workers(self.n_jobs) as pool:
            return named_gradient(ApproximateEvidence(self._table(rows), fitted, pool), noise=False)
