"""Any probabilistic classifier, made to act on a loss matrix."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.cluster import loaded
from bayescore._core.labels import check_known_labels, present
from bayescore._core.validation import row_weights, unmasked
from bayescore.decision._choices import check_loss, check_reject_cost, decide, incurred


def _as_labels(values: Any) -> np.ndarray:
    """NumPy would turn numbers into text to join the two."""
    kept = np.array(values, dtype=object)
    mixed = len({isinstance(each, str) for each in kept.flat}) > 1
    return kept if mixed else np.asarray(values)


def _check_order(loss: Any, axis: str, labels: Any) -> None:
    """A frame is read by position, so the same labels in another order would be misread."""
    if hasattr(loss, "columns") and hasattr(loss, "index"):
        given, wanted = list(getattr(loss, axis)), np.asarray(labels, object).ravel().tolist()
        if given != wanted and set(given) == set(wanted):
            raise ValueError(f"loss has the {axis} {given}. Put it in the order {wanted}.")


class DecisionClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Predicts the action of least expected loss under a classifier's ``predict_proba``.

    The options other than ``estimator`` are read at prediction, so changing them needs no refit.

    Parameters
    ----------
    estimator : classifier
        ``fit`` fits a clone. Put one that is already fitted in ``sklearn.frozen.FrozenEstimator``.
    loss : array of shape (classes, actions), optional
        Rows are true classes, in the order of ``classes_``. By default an error costs 1.
    reject_cost : float, optional
        A row is rejected unless some action's expected loss is below this.
    actions : sequence, optional
        A label for each column of ``loss``. By default they are ``classes_``.
    reject_label : optional
        What ``predict`` gives for a rejection: by default -1, or "reject" among text labels.

    Attributes
    ----------
    estimator_ : the fitted classifier
    classes_ : array
    """

    def __init__(
        self,
        estimator: Any,
        *,
        loss: ArrayLike | None = None,
        reject_cost: float | None = None,
        actions: ArrayLike | None = None,
        reject_label: Any = None,
    ) -> None:
        self.estimator = estimator
        self.loss = loss
        self.reject_cost = reject_cost
        self.actions = actions
        self.reject_label = reject_label

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = inner.input_tags
        if inner.classifier_tags is not None:
            tags.classifier_tags.multi_class = inner.classifier_tags.multi_class
            tags.classifier_tags.poor_score = inner.classifier_tags.poor_score
        return tags

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, **options: Any
    ) -> Self:
        """Fit the classifier, which is also given ``sample_weight`` and ``options``."""
        if not hasattr(self.estimator, "predict_proba"):
            raise ValueError(
                f"estimator must have predict_proba; got {self.estimator!r}. "
                "sklearn.calibration.CalibratedClassifierCV gives one to any classifier."
            )
        check_reject_cost(self.reject_cost)
        if sample_weight is not None:
            options["sample_weight"] = sample_weight
        labels = None if y is None else column_or_1d(unmasked(y), warn=True)
        fitted = clone(self.estimator).fit(X, labels, **options)
        self._labels(classes := np.asarray(fitted.classes_))
        self.estimator_, self.classes_ = fitted, classes
        return self

    def _labels(self, classes: np.ndarray) -> np.ndarray:
        """The label of each action, and last that of a rejection if there can be one."""
        loss = check_loss(self.loss, len(classes))
        _check_order(self.loss, "index", classes)
        _check_order(self.loss, "columns", classes if self.actions is None else self.actions)
        count = len(classes) if loss is None else loss.shape[1]
        labels = classes if self.actions is None else _as_labels(self.actions)
        if labels.shape != (count,):
            raise ValueError(
                f"actions must have a label for each of the {count} columns of the loss; got "
                f"{self.actions!r}."
            )
        if self.reject_cost is None:
            return labels
        text = any(isinstance(each, str) for each in labels)
        rejected = ("reject" if text else -1) if self.reject_label is None else self.reject_label
        if rejected in labels.tolist():
            raise ValueError(f"reject_label {rejected!r} is also a label. Choose another.")
        joined = [*labels.tolist(), rejected]
        return np.array(joined, dtype=object) if labels.dtype == object else _as_labels(joined)

    def predict_proba(self, X: Any) -> Matrix:
        """The classifier's probabilities, unchanged."""
        check_is_fitted(self)
        return self.estimator_.predict_proba(X)

    def _decide(self, X: Any) -> Indices:
        check_reject_cost(self.reject_cost)
        return decide(self.predict_proba(X), loss=self.loss, reject_cost=self.reject_cost)

    def predict(self, X: Any) -> np.ndarray:
        """The label of each row's best action, or ``reject_label``."""
        actions = self._decide(X)
        return self._labels(self.classes_)[actions]

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy, in which a rejection is an error. Tune costs by ``mean_loss`` instead."""
        predicted = self.predict(X).astype(object)
        if len(truth := np.asarray(loaded(y), dtype=object).ravel()) != len(predicted):
            raise ValueError(
                f"y must have a label for each of {len(predicted)} rows; got {len(truth)}."
            )
        right = predicted == present(truth)
        return float(np.average(right, weights=row_weights(sample_weight, len(right))))

    def mean_loss(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The mean loss of the decisions when the truth is ``y``, with the cost of rejections."""
        actions = self._decide(X)
        truth = check_known_labels(self, y, len(actions))
        losses = incurred(check_loss(self.loss, len(self.classes_)), truth, actions)
        losses[actions < 0] = check_reject_cost(self.reject_cost)
        return float(np.average(losses, weights=row_weights(sample_weight, len(losses))))
