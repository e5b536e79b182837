"""Class labels, as scikit-learn's classifiers take them."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from bayescore._core.arrays import Indices, Vector
from bayescore._core.rows import Rows, check_rows
from bayescore._core.source import Block, Derived, Source, Values, open_source, open_vector
from bayescore._core.stored import Stored
from bayescore._core.validation import (
    as_distributions,
    check_finite,
    is_gap,
    require_target,
    unmasked,
)
from bayescore._core.workers import Workers

Total = TypeVar("Total")


def as_labels(estimator: Any, y: ArrayLike | None) -> np.ndarray:
    require_target(estimator, y)
    return present(column_or_1d(unmasked(y), warn=True))


def present(labels: np.ndarray, first: int = 0) -> np.ndarray:
    if labels.dtype.kind == "f":
        check_finite("y", labels, first=first)
    for row, label in enumerate(labels if labels.dtype == object else (), first):
        if is_gap(label):
            raise ValueError(f"y has no label at row {row}. Drop that row or fill in the label.")
    return labels


def _refuse_one_class(only: Any) -> None:
    raise ValueError(f"y has only one class, {only}. A classifier needs rows of two or more.")


def open_labelled(
    estimator: Any, X: Any, y: Any, sample_weight: Any, *, reset: bool
) -> tuple[Source, Values]:
    """A source whose targets are all zero, and the labels. Nothing is read."""

    def zeros(estimator: Any, y: Any, n_rows: int) -> Values:
        return np.broadcast_to(0.0, n_rows)

    source = open_source(estimator, X, y, sample_weight, ("", None, 0), reset=reset, targets=zeros)
    return source, open_vector(estimator, y, len(source))


def _places(classes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.searchsorted(classes, labels).astype(np.float64)


def survey_labelled(
    estimator: Any,
    arguments: tuple[Any, Any, Any],
    statistics: Callable[[Block], Total],
    merge: Callable[[Total, Total], Total],
    workers: Workers,
) -> tuple[Source, list[int], Total]:
    """Check X, y and sample_weight, and find ``classes_``, in one pass that also takes a total.

    The targets of the source are the labels' places in ``classes_``. The counts are those of
    ``Source.survey``.
    """
    source, labels = open_labelled(estimator, *arguments, reset=True)
    if not isinstance(labels, Stored):
        check_classification_targets(present(labels))

    def look(block: Block, first: int) -> tuple[np.ndarray, Total]:
        own = labels[first : first + len(block.y)]
        if isinstance(labels, Stored):
            present(own, first)
            if own.dtype.kind == "f" and (own != np.floor(own)).any():
                check_classification_targets(own)  # refuses them
        return np.unique(own[block.weight > 0]), statistics(block.weighted())

    counts, (classes, total) = source.survey(
        look, lambda a, b: (np.union1d(a[0], b[0]), merge(a[1], b[1])), workers
    )
    if len(classes) == 1:
        _refuse_one_class(classes[0])
    estimator.classes_ = classes
    places = Derived(labels, partial(_places, classes), (), np.float64)
    return replace(source, y=places), counts, total


def check_labelled_rows(
    estimator: Any, X: ArrayLike, y: ArrayLike | None, sample_weight: ArrayLike | None
) -> tuple[Rows, Indices]:
    """The rows of positive weight, with each label's place in ``classes_``, and their indices."""
    check_classification_targets(labels := as_labels(estimator, y))
    estimator.classes_, codes = np.unique(labels, return_inverse=True)
    rows, indices = check_rows(estimator, X, codes, sample_weight, None, reset=True)
    if not np.ptp(rows.y):
        _refuse_one_class(estimator.classes_[int(rows.y[0])])
    seen, codes = np.unique(rows.y.astype(np.intp), return_inverse=True)
    estimator.classes_ = estimator.classes_[seen]
    return replace(rows, y=codes.astype(np.float64)), indices


def check_known_labels(estimator: Any, y: ArrayLike | None, n_rows: int) -> Indices:
    """Each label's place in the fitted ``classes_``."""
    labels = np.asarray(open_vector(estimator, y, n_rows))
    return known_places(estimator.classes_, labels)


def known_places(classes: np.ndarray, labels: np.ndarray, first: int = 0) -> Indices:
    for row in np.flatnonzero(~np.isin(present(labels, first), classes))[:1]:
        raise ValueError(
            f"y has {labels[row]} at row {first + row}, which is not among {classes.tolist()}."
        )
    return np.searchsorted(classes, labels)


def places_among(classes: ArrayLike, labels: Iterable[Any]) -> Indices:
    """Each label's place in ``classes``, which need not be sorted, or -1."""
    places = {label: place for place, label in enumerate(np.asarray(classes).tolist())}
    return np.array([places.get(label, -1) for label in labels], np.intp)


def check_class_prior(class_prior: Any, classes: np.ndarray) -> Vector:
    given = as_distributions("class_prior", class_prior, 1)
    if len(given) != len(classes) or not given.all():
        raise ValueError(
            "class_prior must have a positive probability for each of the classes "
            f"{classes.tolist()}; got {given.tolist()}."
        )
    return given
