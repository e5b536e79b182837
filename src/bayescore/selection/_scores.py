"""Each row's loss under any fitted model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import check_is_fitted

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.labels import places_among
from bayescore._core.stored import as_stored
from bayescore._core.validation import as_floats, check_choice, check_finite, is_gap
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.inference._sequences import sequence_ends
from bayescore.selection._models import (
    is_density_model,
    is_sequence_model,
    last_step,
    lists_sequences,
    takes,
    unwrap,
)

Loss = str | Callable[[Any, Any], ArrayLike]
LOSSES = ("log", "squared", "absolute", "zero_one")


def check_loss(loss: Loss) -> None:
    if not callable(loss):
        check_choice("loss, unless a function of (y, prediction),", loss, LOSSES)


def check_params(params: Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(params, Mapping | None):
        raise ValueError(f"params must be a dict, such as {{'exposure': ...}}; got {params!r}.")
    return {key: value for key, value in (params or {}).items() if value is not None}


def count_rows(X: Any) -> int:
    try:
        return int(X.shape[0]) if hasattr(X, "shape") else len(X)
    except (TypeError, IndexError):
        raise ValueError(f"Expected a table or an array with rows; got {X!r}.") from None


def take(values: Any, rows: Indices) -> Any:
    """The rows at these positions, of the same type as ``values``."""
    if (stored := as_stored(values)) is not None:
        return stored[rows]
    return None if values is None else _safe_indexing(values, rows)


def sequence_lengths(lengths: ArrayLike | None, n_rows: int) -> Indices:
    return np.diff(sequence_ends(lengths, n_rows), prepend=0)


def targets(y: Any, n_rows: int) -> Matrix:
    """Finite numbers, with a column for each output."""
    values = as_floats("y", y)
    check_finite("y", values)
    return values.reshape(n_rows, -1)


def class_log_probabilities(model: Any, X: Any, **params: Any) -> Matrix:
    with np.errstate(divide="ignore"):
        if hasattr(model, "predict_log_proba"):
            return as_floats("predict_log_proba(X)", model.predict_log_proba(X, **params), 2)
        if hasattr(model, "predict_proba"):
            return np.log(as_floats("predict_proba(X)", model.predict_proba(X, **params), 2))
    raise _no_density(model)


def class_places(classes: Any, y: Any) -> Indices:
    """Each label's place in ``classes``, or -1."""
    return places_among(classes, labels(y).tolist())


def labels(y: Any, name: str = "y") -> np.ndarray:
    found = np.asarray(y)
    if found.size != len(found):
        raise ValueError(f"{name} must have one label a row; got shape {found.shape}.")
    found = found.reshape(-1)
    for row, label in enumerate(found.tolist() if found.dtype.kind in "fO" else ()):
        if is_gap(label):
            raise ValueError(f"{name} has no label at row {row}. Drop that row or fill it in.")
    return found


def _check_comparable(given: np.ndarray, known: np.ndarray) -> None:
    """Text never equals a number, so every row would count as wrong."""
    ours, theirs = given[:1].tolist(), known[:1].tolist()
    if ours and isinstance(ours[0], str) != isinstance(theirs[0], str):
        raise ValueError(
            f"y has labels such as {ours[0]!r}, and the model such as {theirs[0]!r}. Give y in the "
            "type that the model was fitted to."
        )


def distributions(model: Any, X: Any, params: Mapping[str, Any]) -> list[Predictive]:
    """A regressor's predictive distribution for each output."""
    if hasattr(model, "predict_distribution"):
        if takes(model.predict_distribution, "column") and np.ndim(getattr(model, "coef_", 0)) == 2:
            outputs = range(len(model.coef_))
            return [model.predict_distribution(X, column=j, **params) for j in outputs]
        return [model.predict_distribution(X, **params)]
    if not takes(getattr(model, "predict", None), "return_std"):
        raise _no_density(model)
    moments = model.predict(X, return_std=True, **params)
    means, stds = (np.reshape(part, (count_rows(X), -1)).T for part in moments)
    return [NormalPredictive(mean, std) for mean, std in zip(means, stds, strict=True)]


def _no_density(model: Any) -> ValueError:
    return ValueError(
        f"loss='log' needs probabilities, and {type(model).__name__} gives none. Use "
        "loss='squared', 'absolute', 'zero_one' or a function of (y, prediction)."
    )


def _sequence_log_losses(model: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Vector:
    if lists_sequences(model, y):
        return -np.array([model.log_likelihood([a], [b]) for a, b in zip(X, y, strict=True)])
    extras = dict(params) | ({} if y is None else {"y": y})
    lengths = sequence_lengths(extras.pop("lengths", None), count_rows(X))
    totals = []
    for rows in np.split(np.arange(lengths.sum()), np.cumsum(lengths)[:-1]):
        own = {name: take(values, rows) for name, values in extras.items()}
        totals.append(-model.log_likelihood(take(X, rows), **own))
    return np.repeat(totals / lengths, lengths)


def _log_losses(model: Any, X: Any, y: Any, params: Mapping[str, Any]) -> Vector:
    if is_sequence_model(model):
        return _sequence_log_losses(model, X, y, params)
    classifier = hasattr(model, "classes_")
    if is_density_model(model):
        if hasattr(model, "decision_function"):  # an outlier score is no log density
            raise _no_density(model)
        return -np.asarray(model.score_samples(X, **params), dtype=np.float64)
    if y is None:
        if not hasattr(model, "__sklearn_tags__") or is_classifier(model) or is_regressor(model):
            raise ValueError(f"{type(model).__name__} predicts y, so its loss needs y. Give y.")
        raise _no_density(model)
    if classifier:
        _check_comparable(labels(y), np.asarray(model.classes_))
        logs, places = class_log_probabilities(model, X, **params), class_places(model.classes_, y)
        return np.where(places < 0, np.inf, -logs[np.arange(len(logs)), places])
    found, Y = distributions(model, X, params), targets(y, count_rows(X))
    if Y.shape[1] != len(found):
        raise ValueError(f"y has {Y.shape[1]} outputs, but the model predicts {len(found)}.")
    return -np.sum([each.logpdf(column) for each, column in zip(found, Y.T, strict=True)], axis=0)


def point_losses(loss: Loss, y: Any, predicted: Any) -> Vector:
    """The loss of each point prediction, summed over the outputs."""
    n_rows = count_rows(y)
    if callable(loss):
        y, predicted = np.asarray(y), np.asarray(predicted)
        if y.size == predicted.size == n_rows:  # a column less a vector would make a square
            y, predicted = y.reshape(-1), predicted.reshape(-1)
        found = as_floats("The result of loss", loss(y, predicted))
        if found.shape != (n_rows,):
            raise ValueError(
                f"loss must return one value for each of {n_rows} rows; got shape {found.shape}."
            )
        return found
    if loss == "zero_one":
        _check_comparable(y := labels(y), predicted := labels(predicted))
        return np.asarray(y != predicted, dtype=np.float64)
    Y, P = targets(y, n_rows), as_floats("The prediction", predicted).reshape(n_rows, -1)
    if Y.shape != P.shape:
        raise ValueError(f"y has {Y.shape[1]} outputs, but the model predicts {P.shape[1]}.")
    return (np.abs(Y - P) ** (2 if loss == "squared" else 1)).sum(axis=1)


def _check_point_loss(model: Any, loss: Loss) -> None:
    name = type(model).__name__
    if loss == "log":
        return
    if not hasattr(model, "predict") or (is_density_model(model) and not callable(loss)):
        raise ValueError(f"loss={loss!r} needs predictions of y, and {name} makes none. Use 'log'.")
    if loss == "zero_one" and isinstance(model, BaseEstimator) and is_regressor(model):
        raise ValueError(
            f"loss='zero_one' needs labels, and {name} is a regressor. Use 'squared' or 'absolute'."
        )


def row_losses(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    loss: Loss = "log",
    params: Mapping[str, Any] | None = None,
) -> Vector:
    """Return the loss of each row under a fitted model, pipeline or search.

    Parameters
    ----------
    model : fitted estimator
    X, y : the rows, and their targets if the model predicts any
    loss : {"log", "squared", "absolute", "zero_one"} or callable
        "log" is -log p in nats: of y for a classifier or regressor, and of X for a density model.
        It is infinite for a class that the model has not seen. A sequence model shares each
        sequence's total evenly among its rows. The others judge ``predict(X)``, and a callable
        takes ``(y, prediction)`` and returns one loss a row. Several outputs add.
    params : dict, optional
        What else the prediction takes, such as ``exposure``, ``covariates`` or ``lengths``.
    """
    check_loss(loss)
    params, n_rows = check_params(params), count_rows(X)
    if y is not None and count_rows(y) != n_rows:
        raise ValueError(f"y must have one value for each of {n_rows} rows; got {count_rows(y)}.")
    if y is None and loss != "log":
        raise ValueError(f"loss={loss!r} compares predictions with y. Give y, or use loss='log'.")
    if loss != "log" and lists_sequences(model, y):
        raise ValueError(
            f"loss={loss!r} needs a label a row, and y is a list of sequences. Stack X and y, and "
            "give params={'lengths': ...}."
        )
    if isinstance(model, BaseEstimator):
        check_is_fitted(last_step(model))
    model, X = unwrap(model, X)
    _check_point_loss(model, loss)
    for name in getattr(model, "_amounts", ()):
        if name not in params:
            raise ValueError(f"The model was fitted with {name}. Give params={{{name!r}: ...}}.")
    if loss != "log":
        losses = point_losses(loss, y, model.predict(X, **params))
    else:
        losses = _log_losses(model, X, y, params)
    if np.isnan(losses).any():
        raise ValueError(
            f"The loss of row {np.isnan(losses).argmax()} is NaN under {type(model).__name__}. "
            "Check that row, or use another loss."
        )
    return losses
