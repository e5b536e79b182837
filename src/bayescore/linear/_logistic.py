"""Linear classification."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Matrix, Vector
from bayescore._core.estimator import all_or_nothing, warn_unless_converged
from bayescore._core.labels import known_places, open_labelled, present, survey_labelled
from bayescore._core.scale import Moments
from bayescore._core.scoring import any_stored, checked_parts, weighted_sum
from bayescore._core.source import Block
from bayescore._core.validation import check_choice, require_weight
from bayescore._core.workers import workers
from bayescore.inference._classifier import Classifier
from bayescore.inference._sites import expectation_propagation, variational_bound
from bayescore.likelihoods._binary import Logit, Probit
from bayescore.likelihoods._likelihood import Typical
from bayescore.likelihoods._softmax import Softmax
from bayescore.linear._glm_base import BaseGLM
from bayescore.linear._glm_rows import Surveyed
from bayescore.linear._glm_search import Method

_METHODS: dict[str, tuple[Method | None, str]] = {
    "laplace": (None, "Laplace"),
    "ep": (expectation_propagation, "EP"),
    "variational": (variational_bound, "lower bound"),
}


def _columns(block: Block) -> Moments:
    return Moments.of(block.X, block.weight)


class BayesianLogisticRegression(Classifier, BaseGLM):
    """P(y = 1) = logistic(intercept + X coef), or a softmax, with a Gaussian prior.

    The parameters and attributes that are not listed are those of :class:`BayesianGLM`.

    Parameters
    ----------
    inference : {"laplace", "ep", "variational"}
        A Gaussian at the mode; one with the posterior's moments, by expectation propagation; or
        Jaakkola and Jordan's lower bound. The last two are for two classes and a proper prior,
        and hold every row in memory.
    likelihood : {"logit", "probit"}
        The probit is for two classes, and has no variational bound.

    Attributes
    ----------
    classes_ : ndarray
    coef_ : ndarray of shape (1, n_features), or (n_classes, n_features) for more than two
    intercept_, intercept_std_ : ndarray, with a value for each row of ``coef_``
    covariance_ : ndarray
        That of ``coef_.ravel()``.
    """

    def __init__(
        self,
        *,
        inference: str = "laplace",
        likelihood: str = "logit",
        prior: str = "ridge",
        prior_variance: ArrayLike | None = None,
        standardize: bool = True,
        fit_intercept: bool = True,
        max_iter: int = 300,
        tol: float = 1e-4,
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.inference = inference
        self.likelihood = likelihood
        self.prior = prior
        self.prior_variance = prior_variance
        self.standardize = standardize
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = not self._for_two_classes()
        return tags

    def _for_two_classes(self) -> str:
        """An option that is set and rules out more classes, if there is one."""
        limited = {
            "inference": ("ep", "variational"),
            "likelihood": ("probit",),
            "prior": ("flat",),
        }
        return next(
            (f"{k}={getattr(self, k)!r}" for k in limited if getattr(self, k) in limited[k]), ""
        )

    def _check_options(self) -> None:
        super()._check_options()
        check_choice("inference", self.inference, _METHODS)
        check_choice("likelihood", self.likelihood, ("logit", "probit"))
        if self.inference == "variational" and self.likelihood == "probit":
            raise ValueError("The variational bound is for likelihood='logit'. Use inference='ep'.")
        if self.inference != "laplace" and self.prior == "flat":
            raise ValueError(
                f"inference={self.inference!r} needs a proper prior, or use 'laplace'."
            )

    def _likelihood(self) -> Logit | Probit | Softmax:
        return (
            Softmax() if len(self.classes_) > 2 else Probit() if self._name == "probit" else Logit()
        )

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Learn the prior variance, unless it was given, and the posterior.

        ``sample_weight`` holds frequencies: a weight of 3 counts as three equal rows.
        """
        self._check_options()
        with all_or_nothing(self), workers(self.n_jobs) as pool:
            source, counts, columns = survey_labelled(
                self, (X, y, sample_weight), _columns, Moments.merged, pool
            )
            n_classes, self._name = len(self.classes_), self.likelihood
            if n_classes > 2 and (option := self._for_two_classes()):
                raise ValueError(
                    f"Only binary classification is supported with {option}, and y has "
                    f"{n_classes} classes. Leave that option at its default."
                )
            table = Surveyed(source, counts, columns, self._likelihood(), Typical(0.0, 1.0))
            self._fit(table, *_METHODS[self.inference], pool, n_classes=n_classes * (n_classes > 2))
        warn_unless_converged(self, "it")
        return self

    def _logs(self, inputs: Any, first: int = 0) -> Matrix:
        logs = self._likelihood().log_probabilities
        return self._latent(inputs, lambda *moments: [logs(*moments)], True, first)[0]

    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        return self._logs(self._inputs(X))

    def _in_parts(self, *arguments: Any) -> Iterator[tuple[int, Matrix, np.ndarray, Vector]]:
        """Each part's first row, log probabilities, labels and weights."""
        check_is_fitted(self)
        source, labels = open_labelled(self, *arguments, reset=False)
        for first, (X, _, weight, _) in checked_parts(source):
            yield first, self._logs(X, first), labels[first : first + len(X)], weight

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the rows whose most probable class is right."""
        if not any_stored(X, y, sample_weight):
            return float(super().score(X, y, sample_weight))
        right, total = 0.0, 0.0
        for first, logs, labels, weight in self._in_parts(X, y, sample_weight):
            present(labels, first)
            if weight.any():
                predicted = self.classes_[logs.argmax(axis=1)]
                right += accuracy_score(labels, predicted, normalize=False, sample_weight=weight)
                total += weight.sum()
        require_weight(total)
        return float(right / total)

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total over the rows of the log predictive probability of ``y``."""
        return sum(
            weighted_sum(
                logs[np.arange(len(logs)), known_places(self.classes_, labels, first)], weight
            )
            for first, logs, labels, weight in self._in_parts(X, y, sample_weight)
        )
