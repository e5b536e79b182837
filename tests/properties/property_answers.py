"""Every answer of a fitted model, found by calling all its public methods."""

import inspect
import warnings
from dataclasses import fields, is_dataclass
from numbers import Real

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator

from bayescore.distributions import Predictive
from bayescore.mcmc import SamplingWarning, Trace
from bayescore.selection import information_criteria

_NOT_ANSWERS = ("_", "fit", "partial_fit", "from_", "set_", "get_params", "get_metadata")
_ARGUMENTS = {
    "random_state": 1,
    "return_std": True,
    "n_samples": 3,
    "n_draws": 5,
    "n_warmup": 2,
    "n_chains": 2,
    "n_steps": 2,
    "column": 0,
    "variable": 1,
    "variables": [0, 1],
    "first": 0,
    "second": 2,
}


def takes(function, name):
    return name in inspect.signature(function).parameters


def call(function, data, **more):
    """Give a function those of the arguments that it takes."""
    known = inspect.signature(function).parameters
    return function(**{key: value for key, value in (data | more).items() if key in known})


def methods(model):
    members = inspect.getmembers(type(model), inspect.isfunction)
    return [n for n, _ in members if not n.startswith(_NOT_ANSWERS) and hasattr(model, n)]


def ask(model, name, data):
    """Call one method, with what it needs beside the data."""
    more = dict(_ARGUMENTS)
    if "covariates" in data:
        more["future_covariates"] = np.asarray(data["covariates"])[: more["n_steps"]]
        if name == "sample":
            more["n_samples"] = len(data["covariates"])
    if name == "inverse_transform":
        more["X"] = model.transform(data["X"])
        more["labels"] = model.predict(data["X"]) if hasattr(model, "predict") else None
    if name == "online_filter":
        return call(model.online_filter().update, data)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", SamplingWarning)  # the runs are short
        return call(getattr(model, name), data, **more)


def criteria(model, data):
    """The information criteria, or the words in which they are refused."""
    with warnings.catch_warnings(action="ignore"):
        try:
            return information_criteria(model, **data)
        except (TypeError, ValueError) as error:
            return str(error)


def flattened(value, path=""):
    """Pairs of a path and an array."""
    if isinstance(value, Predictive):
        value = {"mean": value.mean(), "std": value.std()}
    elif isinstance(value, Trace):
        value = value.draws
    elif isinstance(value, BaseEstimator):
        value = value.get_params(deep=False) | fitted(value)
        value.pop("n_jobs", None)
    elif isinstance(value, pd.DataFrame):
        value = value.to_numpy(float)
    elif sparse.issparse(value):
        value = vars(sparse.csr_array(value))
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    elif hasattr(value, "log_partition"):
        value = value.log_partition()
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if hasattr(value, "items"):
        for key, item in value.items():
            # Labels keep the type that they came in.
            label = [float(k) if isinstance(k, Real) else k for k in np.array(key, object).flat]
            yield from flattened(item, f"{path}{label}")
    else:
        yield path, np.asarray(value)


def fitted(model):
    """The public attributes that ``fit`` sets, but for the names of the columns."""
    names = [
        name
        for name in [*dir(type(model)), *vars(model)]
        if name.endswith("_") and not name.startswith("_")
    ]
    return {n: getattr(model, n) for n in names if n != "feature_names_in_" and hasattr(model, n)}


def answers(model, data, names=None):
    names = methods(model) if names is None else names
    return dict(flattened(fitted(model) | {name: ask(model, name, data) for name in names}))


def assert_same_bits(found, expected, note=""):
    assert found.keys() == expected.keys(), note
    for path, value in expected.items():
        if not np.array_equal(found[path], value):  # which is quick, but takes no NaN for another
            np.testing.assert_array_equal(found[path], value, err_msg=f"{path} {note}")
