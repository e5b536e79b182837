"""Fit any estimator as a batch job."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bayescore._core.checkpoint import Journal, recording
from bayescore._core.checkpoint_file import Checkpoint
from bayescore._core.cluster import using
from bayescore._core.encoding import is_ours
from bayescore._core.files import FilePath
from bayescore.batch._job import build_of, job_of, labelling_of

Model = TypeVar("Model")


@contextmanager
def _seeded(model: Any, seed: int) -> Iterator[None]:
    """Use a seed for each ``random_state=None``, and put generators back on failure."""
    options = model.get_params()
    owners = [
        model if name == "random_state" else options[name.removesuffix("__random_state")]
        for name in sorted(options)
        if name.rpartition("__")[2] == "random_state"
    ]
    given = [owner.random_state for owner in owners]
    before = deepcopy(given)
    try:
        for number, owner in enumerate(owners):
            if owner.random_state is None:
                owner.random_state = (seed + number) % 2**32
        yield
    except BaseException:
        for state, earlier in zip(given, before, strict=True):
            _set_state(state, earlier)
        raise
    finally:
        for owner, state in zip(owners, given, strict=True):
            owner.random_state = state


def _set_state(generator: Any, source: Any) -> None:
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = source.bit_generator.state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(source.get_state(legacy=False))


def _adopt(model: Any, finished: Any) -> None:
    """Give ``model`` the fitted attributes of its equal."""
    options = model.get_params(deep=False)
    _set_state(options.get("random_state"), getattr(finished, "random_state", None))
    vars(model).clear()
    vars(model).update(vars(finished) | options)
    if not np.all(getattr(model, "converged_", True)):
        warnings.warn(
            f"The checkpoint holds a {type(model).__name__} that stopped before it converged.",
            ConvergenceWarning,
            stacklevel=3,
        )


def fit(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    checkpoint: FilePath | None = None,
    client: Any = None,
    **fit_arguments: Any,
) -> Model:
    """Fit ``model`` in place, as its own ``fit`` does, and return it.

    Parameters
    ----------
    model : estimator
        Any of this library's estimators.
    X, y, **fit_arguments
        As for ``model.fit``.
    checkpoint : path, optional
        A file that keeps the fit's progress. If the job is killed, the same call goes on from
        there to the result of an unbroken run. The file stays, and then holds the fitted model.
        One from other data or options is refused with a ``ValueError``.
    client : distributed.Client, optional
        The Dask cluster that runs the passes over the rows.
    """
    estimator: Any = model
    if isinstance(model, type) or not hasattr(model, "fit") or not hasattr(model, "get_params"):
        raise TypeError(f"model must be an estimator, such as GaussianMixture(3); got {model!r}.")
    data = (X,) if y is None else (X, y)
    with using(client):
        if checkpoint is None:
            estimator.fit(*data, **fit_arguments)
            return model
        given = {"X": X, "y": y, **fit_arguments}
        tables = {name: table for name, table in given.items() if table is not None}
        (job, defaults), labelling = job_of(model, tables), labelling_of(tables)
        with Checkpoint(checkpoint, job, defaults=defaults) as file:
            kept = file.get("model") if file.get("labelling") == labelling else None
            if type(kept) is type(model):
                _adopt(model, kept)
                return model
            journal = Journal(file, build_of(labelling))
            with _seeded(model, file.seed), recording(journal):
                estimator.fit(*data, **fit_arguments)
            # A model that no file can hold leaves its journal instead.
            with suppress(TypeError, MemoryError):
                if is_ours(model):
                    file.put("model", model)
                    file.put("labelling", labelling)
                    journal.forget()
                    file.commit(compact=True)
    return model
