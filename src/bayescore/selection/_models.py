"""What kind of model one is, seen through any pipelines and searches."""

from inspect import signature
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline


def last_step(model: Any) -> Any:
    """The estimator that predicts, inside any pipelines and fitted searches."""
    while isinstance(model, Pipeline) or hasattr(model, "best_estimator_"):
        model = model[-1] if isinstance(model, Pipeline) else model.best_estimator_
    return model


def is_search(model: Any) -> bool:
    return hasattr(model, "estimator") and hasattr(model, "refit")


def learner(model: Any) -> Any:
    """The :func:`last_step`, or what an unfitted search would tune."""
    while is_search(model := last_step(model)):
        model = model.estimator
    return model


def unwrap(model: Any, X: Any) -> tuple[Any, Any]:
    """The :func:`last_step`, and X as it reaches that step."""
    while model is not last_step(model):
        if not isinstance(model, Pipeline):
            model = model.best_estimator_
            continue
        for _, step in model.steps[:-1]:
            X = X if step is None or step == "passthrough" else step.transform(X)
        model = model[-1]
    return model, X


def takes(method: Any, name: str) -> bool:
    return callable(method) and name in signature(method).parameters


def is_sequence_model(model: Any) -> bool:
    return takes(getattr(learner(model), "log_likelihood", None), "lengths")


def lists_sequences(model: Any, y: Any) -> bool:
    """Whether each item of the data is a whole sequence, as a CRF may take them."""
    nested = isinstance(y, list) and len(y) > 0 and not np.isscalar(y[0])
    return nested and is_sequence_model(model)


def is_density_model(model: Any) -> bool:
    return hasattr(model, "score_samples") and not (
        hasattr(model, "classes_") or is_sequence_model(model)
    )
