"""Fit any estimator as a batch job."""

from typing import Any, TypeVar

from bayescore._core.files import FilePath

Model = TypeVar("Model")


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    checkpoint: FilePath | None = None,
    client: Any = None,
    **fit_arguments: Any,
) -> Model:
    """Fit ``model`` in place, as its own ``fit`` does, and return it."""
    if checkpoint is not None or client is not None:
        raise NotImplementedError("checkpoint and client are not supported yet.")
    estimator: Any = model
    return estimator.fit(X, *(() if y is None else (y,)), **fit_arguments)
