"""What the pictures ask of a fitted model, through any pipeline."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from bayescore.decision._beliefs import Law
from bayescore.distributions import NormalPredictive, Predictive
from bayescore.selection._models import is_sequence_model, last_step, unwrap
from bayescore.signal import PeriodicDetection


def classes(model: Any) -> Any:
    """A classifier's labels, or None. A ``Comparison`` spells the name without an underscore."""
    return getattr(model, "classes_", getattr(model, "classes", None))


def require(model: Any, attributes: tuple[str, ...], wanted: str) -> None:
    """Refuse a model that is not fitted, or has none of the attributes."""
    if isinstance(model, BaseEstimator) and hasattr(model, "fit"):
        check_is_fitted(model)
    if not any(hasattr(model, name) for name in attributes):
        raise TypeError(f"model must be {wanted}; got a {type(model).__name__}.")


def require_regressor(model: Any) -> None:
    core = last_step(model)
    require(core, ("predict_distribution",), "a regressor with predict_distribution")
    name = type(core).__name__
    if classes(model) is not None:
        raise TypeError(f"{name} is a classifier. Try plot.calibration or plot.error_reject.")
    if is_sequence_model(core):
        raise TypeError(f"{name} is a model of sequences. Try plot.states.")
    if hasattr(core, "fit_predict"):
        raise TypeError(f"{name} is a model of X, with no target. Try plot.ellipses.")


def distribution(model: Any, X: Any, options: dict[str, Any]) -> Predictive:
    core, X = unwrap(model, X)
    if isinstance(core, PeriodicDetection):
        # The quantiles of its mixture of thousands of models would take a minute.
        return NormalPredictive(*core.predict(np.ravel(X), return_std=True, **options))
    return core.predict_distribution(X, **options)


def is_discrete(found: Predictive) -> bool:
    return Law(found, len(found)).discrete
