"""What a checkpoint must know of a fit, to tell it from any other."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import scipy
from threadpoolctl import threadpool_info

from bayescore import _native
from bayescore._core.config import __version__
from bayescore._core.description import at_defaults, describe
from bayescore._core.plain import digest

_NO_EFFECT = ("n_jobs", "verbose")


def _has_options(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def _owners_in(model: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """A model, and the kernels and estimators among its options."""
    yield prefix, model
    for name, value in model.get_params(deep=False).items():
        if _has_options(value):
            yield from _owners_in(value, f"{prefix}{name}__")


def _as_array(table: Any) -> Any:
    """Lists of numbers, or a list of labels, as the array that holds the same."""
    if isinstance(table, list | tuple):
        with suppress(ValueError):  # ragged
            array = np.asarray(table)
            if array.dtype.kind in "biuf" or all(isinstance(cell, str) for cell in table):
                return array
    return table


def _names(table: Any) -> list[Any]:
    """The labels of the columns, unless they only number them in order."""
    names = list(getattr(table, "columns", ()))
    return [] if names == list(range(len(names))) else names


def job_of(model: Any, tables: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """All that decides a fit, and those of its entries that the same fit might lack."""
    job: dict[str, Any] = {"the model": type(model)}
    defaults = set()
    for prefix, owner in _owners_in(model):
        options = owner.get_params(deep=False)
        for name, value in options.items():
            if name not in _NO_EFFECT:
                job[prefix + name] = type(value) if _has_options(value) else value
        defaults |= {prefix + name for name in at_defaults(type(owner), options)}
        # An estimator among the options may be used as it was fitted.
        fitted = {name: value for name, value in sorted(vars(owner).items()) if name not in options}
        if (prefix or options.get("warm_start")) and any(name.endswith("_") for name in fitted):
            job[f"the fitted {prefix.removesuffix('__') or 'start'}"] = fitted
    for name, value in tables.items():
        job[f"fit's {name}" if name in job else name] = _as_array(value)
        if names := _names(value):
            job[f"the header of {name}"] = names
            defaults.add(f"the header of {name}")
    return job, defaults


def _kinds(table: Any) -> list[Any]:
    """The type of each column, or the one that they share."""
    if isinstance(table, Mapping):
        return [_kinds(column) for column in table.values()]
    framed = hasattr(table, "iloc") and table.ndim == 2
    types: Any = table.dtypes if framed else [getattr(_as_array(table), "dtype", None)]
    kinds = [
        list(each.categories) if hasattr(each, "categories") else getattr(each, "kind", "")
        for each in types
    ]
    return kinds[:1] if all(kind == kinds[0] for kind in kinds) else kinds


def labelling_of(tables: dict[str, Any]) -> str:
    """What a model may take from its data beside their values: the columns' names and types."""
    return describe([[_names(table), _kinds(table)] for _, table in sorted(tables.items())])


def build_of(labelling: str) -> str:
    """A short name for whatever else could change a step's result."""
    blas = {
        f"{pool.get('version')} {pool.get('architecture')}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    code = [__version__, _native.BUILD, np.__version__, scipy.__version__, platform.machine()]
    # Some models find their columns by name, or choose a column's family by its type.
    return str(digest([*code, *sorted(blas), labelling]))[:12]
