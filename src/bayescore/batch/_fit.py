"""Fit any estimator as a batch job."""

import inspect
import platform
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np
import scipy
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_info

from bayescore import _native
from bayescore._core.checkpoint import Journal, recording
from bayescore._core.checkpoint_file import Checkpoint
from bayescore._core.cluster import using
from bayescore._core.config import __version__
from bayescore._core.description import describe
from bayescore._core.encoding import is_ours
from bayescore._core.files import FilePath

Model = TypeVar("Model")

_NO_EFFECT = ("n_jobs", "verbose")


def _owners(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A model, and the kernels and estimators among its options."""
    yield prefix, model
    for name, value in model.get_params(deep=False).items():
        if hasattr(value, "get_params") and not isinstance(value, type):
            yield from _owners(value, f"{prefix}{name}__")


def _job(model: Any, X: Any, y: Any, arguments: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """All that decides a fit, and the names of the options that are at their defaults."""
    job: dict[str, Any] = {"the model": type(model)}
    defaults = set()
    for prefix, owner in _owners(model):
        options, declared = owner.get_params(deep=False), inspect.signature(type(owner)).parameters
        for name, value in options.items():
            if name in _NO_EFFECT:
                continue
            job[prefix + name] = type(value) if hasattr(value, "get_params") else value
            default = declared[name].default if name in declared else inspect.Parameter.empty
            if type(value) is type(default) and value == default:
                defaults.add(prefix + name)
        if options.get("warm_start"):
            fitted = {name: value for name, value in vars(owner).items() if name not in options}
            job[f"the {prefix}warm start"] = dict(sorted(fitted.items())) or None
    given = {
        name: value for name, value in {"X": X, "y": y, **arguments}.items() if value is not None
    }
    return job | {
        f"fit's {name}" if name in job else name: v for name, v in given.items()
    }, defaults


def _labelling(*tables: Any) -> str:
    """What a model keeps of its data beside their values: names of columns, and kinds of label."""

    def kinds(table: Any) -> list[str]:
        if hasattr(table, "iloc") and table.ndim == 2:
            return sorted({each.kind for each in table.dtypes})
        cell = table[0] if isinstance(table, list | tuple) and table else None
        return [getattr(getattr(table, "dtype", None), "kind", type(cell).__name__)]

    return describe([[list(map(str, getattr(t, "columns", ()))), kinds(t)] for t in tables])


def _build() -> str:
    """Whatever can change the bits of a step."""
    blas = {
        f"{pool.get('version')} {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    parts = (__version__, _native.BUILD, np.__version__, scipy.__version__, platform.machine())
    return describe([*parts, *sorted(blas)])[-12:]


@contextmanager
def _seeded(model: Any, seed: int) -> Iterator[None]:
    """Use a seed for each ``random_state=None``, and put generators back on failure."""
    owners = [
        owner for _, owner in _owners(model) if "random_state" in owner.get_params(deep=False)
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
        job, defaults = _job(model, X, y, fit_arguments)
        with Checkpoint(checkpoint, job, defaults=defaults) as file:
            labelling = _labelling(*data)
            if file.get("labelling") == labelling and type(kept := file.get("model")) is type(
                model
            ):
                _adopt(model, kept)
                return model
            journal = Journal(file, _build())
            with _seeded(model, file.seed), recording(journal):
                estimator.fit(*data, **fit_arguments)
            # A model that no file can hold leaves its journal instead.
            with suppress(TypeError):
                if is_ours(model):
                    file.put("model", model)
                    file.put("labelling", labelling)
                    journal.forget()
                    file.commit(compact=True)
    return model
