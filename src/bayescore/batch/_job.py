"""What a checkpoint must know of a fit, to tell it from any other."""

import inspect
import platform
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import scipy
from threadpoolctl import threadpool_info

from bayescore import _native
from bayescore._core.config import __version__
from bayescore._core.description import describe
from bayescore._core.plain import digest

_NO_EFFECT = ("n_jobs", "verbose")


def _has_options(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def owners_in(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A model, and the kernels and estimators among its options."""
    yield prefix, model
    for name, value in model.get_params(deep=False).items():
        if _has_options(value):
            yield from owners_in(value, f"{prefix}{name}__")


def _as_array(table: Any) -> Any:
    """Lists of numbers, or a list of labels, as the array that holds the same."""
    if isinstance(table, list | tuple):
        with suppress(ValueError):  # ragged
            array = np.asarray(table)
            if array.dtype.kind in "biuf" or all(isinstance(cell, str) for cell in table):
                return array
    return table


def _names(table: Any) -> list[str]:
    return [name for name in getattr(table, "columns", ()) if isinstance(name, str)]


def job_of(
    model: Any, X: Any, y: Any, arguments: dict[str, Any]
) -> tuple[dict[str, Any], set[str]]:
    """All that decides a fit, and those of its entries that the same fit might lack."""
    job: dict[str, Any] = {"the model": type(model)}
    defaults = set()
    for prefix, owner in owners_in(model):
        options, declared = owner.get_params(deep=False), inspect.signature(type(owner)).parameters
        for name, value in options.items():
            if name in _NO_EFFECT:
                continue
            job[prefix + name] = type(value) if _has_options(value) else value
            default = declared[name].default if name in declared else inspect.Parameter.empty
            if type(value) is type(default) and value == default:
                defaults.add(prefix + name)
        # An estimator among the options may be used as it was fitted.
        fitted = {name: value for name, value in sorted(vars(owner).items()) if name not in options}
        if (prefix or options.get("warm_start")) and any(name.endswith("_") for name in fitted):
            job[f"the fitted {prefix.removesuffix('__') or 'start'}"] = fitted
    for name, value in {"X": X, "y": y, **arguments}.items():
        if value is not None:
            job[f"fit's {name}" if name in job else name] = _as_array(value)
    if names := _names(X):
        job["the header of X"] = names
        defaults.add("the header of X")
    return job, defaults


def labelling_of(*tables: Any) -> str:
    """What a model keeps of its data beside their values: names of columns, and kinds of label."""

    def kinds(table: Any) -> list[str]:
        framed = hasattr(table, "iloc") and table.ndim == 2
        types = table.dtypes if framed else [getattr(table, "dtype", None)]
        return sorted({getattr(each, "kind", "") for each in types})

    return describe([[_names(table), kinds(_as_array(table))] for table in tables])


def build_of(X: Any) -> str:
    """A short name for whatever else could change a step's result."""
    blas = {
        f"{pool.get('version')} {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    code = [__version__, _native.BUILD, np.__version__, scipy.__version__, platform.machine()]
    # Some models find their columns by name if there are names, and otherwise by place.
    return str(digest([*code, *sorted(blas), bool(_names(X))]))[:12]
