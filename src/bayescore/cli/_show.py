"""``bayescore show``."""

import argparse
import inspect
import shlex
from typing import Any

import numpy as np

from bayescore._core.archive import load
from bayescore._core.estimator import TABLE_SCHEMA
from bayescore.cli._models import command_name, kind
from bayescore.cli._report import MOST_CELLS, add_json_argument, aligned, print_json
from bayescore.cli._schema import Column, Schema
from bayescore.cli._wording import flag

# Said elsewhere in the description, or of no use outside the library.
_UNLISTED = (TABLE_SCHEMA, "feature_names_in_", "covariate_names_in_", "n_features_in_")
_HEADLINE = ("log_evidence_", "evidence_kind_", "converged_")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file from bayescore fit or bayescore.save")
    add_json_argument(parser, "print JSON, with every array in full")


def _learned(model: Any) -> dict[str, Any]:
    """An estimator's fitted attributes, and the public ones of anything else."""
    if not hasattr(model, "fit"):
        return {name: value for name, value in vars(model).items() if not name.startswith("_")}
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    found = {}
    for name in names:
        try:
            value = getattr(model, name)
        except (AttributeError, ValueError, MemoryError):
            continue  # a property that this fit does not have, or cannot afford
        if name not in _UNLISTED + _HEADLINE:
            found[name.removesuffix("_")] = value.toarray() if hasattr(value, "toarray") else value
    return found


def _options(model: Any) -> dict[str, Any]:
    names = inspect.signature(type(model)).parameters if hasattr(model, "fit") else ()
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def _changed(model: Any) -> str:
    """The options that are not at their defaults, as flags."""
    parameters, words = inspect.signature(type(model)).parameters, []
    for name, value in _options(model).items():
        if repr(value) == repr(parameters[name].default):
            continue
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        else:
            text = str(value.tolist() if isinstance(value, np.ndarray) else value)
            words.append(
                f"{flag(name)} {shlex.quote(text) if len(text) < 200 else text[:200] + '...'}"
            )
    return "\n".join(words)


def _column(column: Column) -> str:
    shown = ", ".join(column.categories[:8]) + ", ..." * (len(column.categories) > 8)
    if column.categories:
        return f"{column.name} ({len(column.categories):,} categories: {shown})"
    return column.name if column.kind == "number" else f"{column.name} ({column.kind})"


def _columns(model: Any) -> dict[str, Any]:
    if (schema := Schema.kept_by(model)) is None:
        names = {"inputs": "feature_names_in_", "covariates": "covariate_names_in_"}
        return {role: list(getattr(model, name, ())) for role, name in names.items()}
    roles = {"inputs": schema.inputs, "covariates": schema.covariates, "target": schema.targets}
    found = {role: ", ".join(map(_column, columns)) for role, columns in roles.items()}
    return found | {"sequence": schema.sequence, "ids": schema.ids, **schema.per_row}


def _weights(model: Any, learned: dict[str, Any]) -> str | None:
    """A linear model with one row of weights: each beside its input's name, with its error."""
    count, coef = getattr(model, "n_features_in_", 0), learned.get("coef", ())
    if not (
        command_name(model) in ("linear", "glm", "logistic")
        and "intercept_std" in learned
        and np.size(coef) == count <= MOST_CELLS
        and np.size(learned.get("covariance", ())) == count**2
    ):
        return None
    names = ["(intercept)", *getattr(model, "feature_names_in_", map("x{}".format, range(count)))]
    values = np.append(learned["intercept"], coef)
    variances = np.reshape(learned["covariance"], (count, count)).diagonal()
    errors = np.append(learned["intercept_std"], np.sqrt(variances))
    rows = {name: f"{v:>12.6g}{e:>12.4g}" for name, v, e in zip(names, values, errors, strict=True)}
    return aligned({"": f"{'coef':>12}{'error':>12}"} | rows)


def run(arguments: argparse.Namespace) -> None:
    model = load(arguments.model)
    headline = {name.removesuffix("_"): getattr(model, name, None) for name in _HEADLINE}
    if arguments.json:
        schema = Schema.kept_by(model)
        return print_json(
            {"model": command_name(model), "class": kind(model)}
            | {"inputs": getattr(model, "feature_names_in_", None)}
            | {"schema": schema and schema.plain(), "options": _options(model)}
            | headline
            | {"fitted": _learned(model)}
        )
    name = command_name(model)
    facts = {"model": f"{name} ({kind(model)})" if name else kind(model)}
    facts |= {role: value for role, value in _columns(model).items() if value}
    if hasattr(model, "fit") and (changed := _changed(model)):
        facts["options"] = changed
    facts |= {key.replace("_", " "): fact for key, fact in headline.items() if fact is not None}
    print(aligned(facts))
    learned = {name: value for name, value in _learned(model).items() if value is not None}
    if weights := _weights(model, learned):
        print(f"\n{weights}")
    if kind(model) == "Trace":
        print(f"\n{model.summary()}")
    elif learned:
        print(f"\n{aligned(learned)}")
