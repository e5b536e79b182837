"""Sparse Gaussian process classification: the informative vector machine."""

import copy
import hashlib
import warnings
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.inputs import check_inputs
from bayescore._core.labels import check_known_labels, check_labelled_rows
from bayescore._core.memory import require_memory
from bayescore._core.overflow import check_overflow
from bayescore._core.progress import Progress
from bayescore._core.rows import check_rows
from bayescore._core.scoring import new_inputs
from bayescore._core.validation import Seed, as_generator, check_choice, check_number
from bayescore._core.workers import workers
from bayescore.gp._approximate import explaining_failure
from bayescore.gp._evidence import EvidenceGradient, named_gradient
from bayescore.gp._label_evidence import LabelEvidence, Labels
from bayescore.gp._label_learning import LabelLearner, LabelPlan
from bayescore.gp._options import check_search_options
from bayescore.gp._search import Search
from bayescore.gp._space import LINK_VARIANCES, make_space, warn_if_too_few_rows
from bayescore.gp._sparse_options import given_points, make_plan
from bayescore.gp._whitened import Whitened
from bayescore.inference._classifier import Classifier
from bayescore.kernels import Kernel
from bayescore.likelihoods._binary import Logit, Probit

_LIKELIHOODS = {"logit": Logit(), "probit": Probit()}


class SparseGPClassifier(Classifier):
    """Gaussian process classification through d active points, in O(n d²) time.

    Points are chosen greedily from the rows, each by an EP update, in turn with the learning of
    hyperparameters. The posterior and the evidence then come from EP on every row. With more than
    two classes, each has a function against the rest; they share the kernel and the points.
    Parameters and attributes that are not listed here are those of :class:`SparseGPRegressor`.

    Parameters
    ----------
    n_active : int or "auto"
        The number of active points, at most the number of rows. "auto" doubles the set, from 64,
        until a doubling raises the evidence by less than 0.002 nats a row.
    selection : {"information", "variance", "random"}
        The next point is the one whose marginal its own label changes most, in relative entropy;
        the one whose variance it shrinks by the largest factor; or any.
    memory_budget : int
        Bytes for selection, and then for EP, which each need 8 for each row and point. If that is
        too few, candidates are a sample, and EP computes the rest anew in each round.
    n_learning_rows : int or "auto"
        Hyperparameters are learned on a sample of at most this many rows, with rare classes
        favoured. "auto" is 16 a point, and at least 8,192.
    likelihood : {"logit", "probit"}
    fit_intercept : bool
        Take the link of the classes' shares as the prior mean, rather than zero.
    tol : float or "auto"
        Learning ends when a step gains less than this many nats over all the rows; a sample gets
        its share. "auto" runs from 1e-6 a row where a pass is cheap to 2e-4.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    intercept_ : float, or ndarray of shape (n_classes,) for more than two
    log_evidence_ : float
        Of every row's label. With more than two classes it is the sum of the functions' own
        evidences, which compares only with others of its kind.
    evidence_kind_ : {"FITC EP", "one-vs-rest FITC EP"}
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_active: int | Literal["auto"] = "auto",
        max_active: int = 1024,
        selection: Literal["information", "variance", "random"] = "information",
        inducing_points: ArrayLike | None = None,
        selection_batch: int | Literal["auto"] = "auto",
        memory_budget: int = 2**30,
        n_learning_rows: int | Literal["auto"] = "auto",
        likelihood: Literal["logit", "probit"] = "logit",
        optimize: bool = True,
        fit_intercept: bool = True,
        n_init: int = 3,
        max_iter: int = 300,
        tol: float | Literal["auto"] = "auto",
        random_state: Seed = None,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.kernel = kernel
        self.n_active = n_active
        self.max_active = max_active
        self.selection = selection
        self.inducing_points = inducing_points
        self.selection_batch = selection_batch
        self.memory_budget = memory_budget
        self.n_learning_rows = n_learning_rows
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
        check_search_options(self)
        check_number("memory_budget", self.memory_budget)
        check_choice("selection", self.selection, ("information", "variance", "random"))
        check_choice("likelihood", self.likelihood, _LIKELIHOODS)

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Choose the points, learn the hyperparameters unless ``optimize`` is False, and run EP.

        Weights are frequencies: a weight of 3 counts as three equal rows.
        """
        self._check_options()
        generator = as_generator(self.random_state)
        with all_or_nothing(self), workers(self.n_jobs) as pool, Progress(self.verbose) as progress:
            rows, indices = check_labelled_rows(self, X, y, sample_weight)
            points, n_classes = given_points(self), len(self.classes_)
            plan = LabelPlan(**vars(make_plan(self, len(rows), rows.weight.sum(), points, "fitc")))
            require_memory(
                (6 + 3 * n_classes + pool.count) * float(plan.size) ** 2
                + min(plan.memory_budget / 8, len(rows) * plan.size)
                + (40.0 + 8 * n_classes) * len(rows),
                f"A sparse classifier of {n_classes:,} classes on {plan.size:,} points",
                "Lower n_active, max_active or memory_budget.",
            )
            space = make_space(self, rows, LINK_VARIANCES[self.likelihood], None)
            if learn := bool(self.optimize and space.free.any()):
                warn_if_too_few_rows(len(rows), len(space.start))
            labels = Labels(_LIKELIHOODS[self.likelihood], n_classes, self.fit_intercept)
            search = Search(space, self.n_init, self.max_iter, pool, generator, progress)
            learner = LabelLearner(rows, labels, plan, search, learn)
            self.active_set_: Indices | None = None
            if points is None:
                active = learner.active_set()
                points, self.active_set_ = rows.X[active], indices[active]
            else:
                learner.learn_with(points)
            with explaining_failure("EP", space.at(learner.point).kernel):
                evidence = learner.finish(points)
            self._adopt(learner, evidence)
        if evidence.converged:
            warn_unless_converged(self)
        else:
            message = f"EP did not settle with {self.kernel_!r}. Lower the kernel's variance."
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _adopt(self, learner: LabelLearner, evidence: LabelEvidence) -> None:
        self._posteriors, self._likelihood_name = evidence.posterior(), self.likelihood
        self.kernel_ = copy.deepcopy(evidence.hyperparameters.kernel)
        self.inducing_points_ = self._posteriors[0].points.copy()
        self.n_active_ = len(self.inducing_points_)
        intercepts = evidence.intercepts
        self.intercept_: Any = intercepts if len(intercepts) > 1 else float(intercepts[0])
        self.jitter_ = evidence.jitter
        self.log_evidence_ = evidence.value
        self.evidence_kind_, self.data_fingerprint_ = "FITC EP", learner.rows.fingerprint()
        if len(self._posteriors) > 1:
            # This evidence is of a yes or no for every class, which is more than a label says.
            self.evidence_kind_ = "one-vs-rest FITC EP"
            covered = f"one-vs-rest {self.data_fingerprint_}"
            self.data_fingerprint_ = hashlib.sha256(covered.encode()).hexdigest()
        self.history_ = np.array(learner.history or [evidence.value])
        self.n_iter_ = len(self.history_)
        self.converged_ = learner.converged and evidence.converged

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_posteriors")

    def _marginals(self, X: ArrayLike) -> tuple[Matrix, Matrix]:
        """Means and variances, with a column for each function."""
        check_is_fitted(self)
        inputs = new_inputs(self, X)
        with workers(self.n_jobs) as pool:
            means, variances = np.stack([p.marginals(inputs, pool) for p in self._posteriors], 2)
        check_overflow(means, variances)
        return means + self.intercept_, variances

    def predict_latent(self, X: ArrayLike) -> tuple[Matrix, Matrix]:
        """Return the mean and the sd of intercept + f, which is high for ``classes_[1]``.

        With more than two classes, both have a column for each.
        """
        means, variances = self._marginals(X)
        if means.shape[1] == 1:
            return means[:, 0], np.sqrt(variances[:, 0])
        return means, np.sqrt(variances)

    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        """Return the log probability of each of ``classes_``, averaged over the posterior."""
        means, variances = self._marginals(X)
        likelihood = _LIKELIHOODS[self._likelihood_name]
        logs = [
            likelihood.log_probabilities(*pair) for pair in zip(means.T, variances.T, strict=True)
        ]
        if len(logs) == 1:
            return logs[0]
        return log_softmax(np.column_stack([both[:, 1] for both in logs]), axis=1)

    def evidence_gradient(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> EvidenceGradient:
        """Return the log evidence of these rows, and its gradient, at the fitted values.

        The intercept and the points are the fitted ones too. The model is not changed.
        """
        check_is_fitted(self)
        codes = check_known_labels(self, y, len(check_inputs(self, X, reset=False)))
        rows, _ = check_rows(self, X, codes, sample_weight, None, reset=False)
        labels = Labels(_LIKELIHOODS[self._likelihood_name], len(self.classes_), False)
        fitted, intercepts = self._posteriors[0], np.atleast_1d(self.intercept_)
        with workers(self.n_jobs) as pool:
            prior = Whitened(fitted.kernel, fitted.points, rows.X, pool, self.memory_budget)
            return named_gradient(LabelEvidence(prior, rows, labels, intercepts, 1e-6), noise=False)
