"""Class labels, as scikit-learn's classifiers take them."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from bayescore._core.arrays import Indices
from bayescore._core.rows import Rows, check_rows
from bayescore._core.validation import check_finite, unmasked


def _labels(estimator: Any, y: ArrayLike | None) -> np.ndarray:
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    labels = column_or_1d(unmasked(y), warn=True)
    if labels.dtype.kind == "f":
        check_finite("y", labels)
    for row, label in enumerate(labels if labels.dtype == object else ()):
        if label is None or str(label) == "<NA>" or label != label:
            raise ValueError(f"y has no label at row {row}. Drop that row or fill in the label.")
    return labels


def check_labelled_rows(
    estimator: Any, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[Rows, Indices]:
    """The rows of positive weight, with each label's place in ``classes_``, and their indices."""
    check_classification_targets(labels := _labels(estimator, y))
    estimator.classes_, codes = np.unique(labels, return_inverse=True)
    rows, indices = check_rows(estimator, X, codes, sample_weight, None, reset=True)
    if not np.ptp(rows.y):
        only = estimator.classes_[int(rows.y[0])]
        raise ValueError(f"y has only one class, {only}. A classifier needs rows of two or more.")
    seen, codes = np.unique(rows.y.astype(np.intp), return_inverse=True)
    estimator.classes_ = estimator.classes_[seen]
    return replace(rows, y=codes.astype(np.float64)), indices


def check_known_labels(estimator: Any, y: ArrayLike | None, n_rows: int) -> Indices:
    """Each label's place in the fitted ``classes_``."""
    labels = _labels(estimator, y)
    if len(labels) != n_rows:
        raise ValueError(f"X has {n_rows} rows and y has {len(labels)}; they must be equal.")
    for row in np.flatnonzero(~np.isin(labels, estimator.classes_))[:1]:
        raise ValueError(
            f"y has {labels[row]} at row {row}, which is not among {estimator.classes_.tolist()}."
        )
    return np.searchsorted(estimator.classes_, labels)
