"""What every classifier derives from its log probabilities."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from bayescore._core.arrays import Matrix
from bayescore._core.cluster import loaded
from bayescore._core.estimator import Estimator
from bayescore._core.labels import as_labels, check_known_labels
from bayescore._core.scoring import total_of_rows
from bayescore._core.validation import require_one_a_row, row_weights
from bayescore.distributions import Predictive
from bayescore.distributions._mixture_predictive import categorical


class Classifier(ClassifierMixin, Estimator, ABC):
    classes_: np.ndarray

    @abstractmethod
    def predict_log_proba(self, X: ArrayLike) -> Matrix:
        """Return the log probability of each of ``classes_``, averaged over the posterior."""

    def predict_proba(self, X: ArrayLike) -> Matrix:
        """Return the probability of each of ``classes_``, averaged over the posterior."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return the most probable class of each row."""
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]

    def predict_distribution(self, X: ArrayLike) -> Predictive:
        """Return the distribution of each row's place in ``classes_``."""
        return categorical(self.predict_proba(X))

    def _read_labels(self, y: ArrayLike, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The labels, and which rows have one. By default all must."""
        require_one_a_row(labels := as_labels(self, y), n_rows)
        return labels, np.ones(n_rows, bool)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy of ``predict``, on the rows that have a label."""
        predicted = self.predict(X)
        labels, known = self._read_labels(y, len(predicted))
        weight = row_weights(loaded(sample_weight), len(predicted))[known]
        if not weight.any():
            raise ValueError("y has no labelled row of positive weight, so there is no accuracy.")
        truth = labels[known].tolist() if labels.dtype == object else labels[known]
        return float(accuracy_score(truth, predicted[known], sample_weight=weight))

    def log_likelihood(
        self, X: ArrayLike, y: ArrayLike, *, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return the total over the rows of the log predictive probability of ``y``."""
        logs = self.predict_log_proba(X)
        own = logs[np.arange(len(logs)), check_known_labels(self, y, len(logs))]
        return total_of_rows(own, sample_weight)
