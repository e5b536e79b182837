"""The classifier in which each class is one Gaussian."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.memory import require_memory
from bayescore._core.validation import check_choice
from bayescore.generative._base import GenerativeClassifier, Part, group_of
from bayescore.generative._data import Data, check_numbers
from bayescore.generative._learning import Learner


@dataclass(eq=False, repr=False, kw_only=True)
class GaussianClassifier(GenerativeClassifier):
    """A row of class k is N(means_[k], covariances_[k]), under a normal-inverse-Wishart prior.

    Predictions integrate the means and covariances out, so each class is a Student t.

    Parameters
    ----------
    covariance_type : "full", "tied" or "diag"
        Quadratic discriminant analysis, linear discriminant analysis, or naive Bayes. With K
        classes and D columns, ``covariances_`` has shape (K, D, D), (D, D) or (K, D). It is the
        inverse of the posterior mean of the precision.
    """

    covariance_type: str = "full"

    def _table(self, X: ArrayLike, *, reset: bool, sample_weight: ArrayLike | None = None) -> Any:
        return check_numbers(self, X, reset=reset, sparse=False)

    def _parts(self, table: Any, data: Data) -> list[Part]:
        check_choice("covariance_type", self.covariance_type, ("full", "tied", "diag"))
        if self.covariance_type != "diag":
            size = 16 * data.n_classes * table.shape[1] ** 2
            require_memory(size, "A covariance matrix a class", "Use covariance_type='diag'.")
        group = group_of("gaussian", table, np.arange(table.shape[1]))
        return self._gaussian_parts(self.covariance_type, group, data)

    def _publish(self, learner: Learner) -> None:
        self._publish_gaussians(self.covariance_type, np.arange(self.n_features_in_), learner)
