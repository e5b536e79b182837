"""A saved model and a new table: which columns the model reads there, found by name."""

import argparse
import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from bayescore._core.archive import load
from bayescore._core.workers import count_workers
from bayescore.cli import _traits as traits
from bayescore.cli._fit_columns import kernel_strings, target_names
from bayescore.cli._models import command_name, kind
from bayescore.cli._schema import Column, Schema, features, reads_items, text_column
from bayescore.cli._tables import (
    add_drop_argument,
    add_names,
    add_table_argument,
    column_or_number,
    has_column,
    is_fasta,
)
from bayescore.cli._wording import flag, in_flags
from bayescore.io._tables import Source

# Arguments of a prediction, and whether it needs the column that the fit had.
_PER_ROW = {
    "row_noise_variance": (False, "each row's known noise variance [none]"),
    "exposure": (True, "what multiplies each Poisson rate [as in the fit]"),
    "trials": (True, "each binomial's number of trials [as in the fit]"),
}
PER_ROW = tuple(_PER_ROW)


def add_model_and_table(parser: argparse.ArgumentParser) -> Any:
    """Return the group of flags that name columns."""
    parser.usage = "%(prog)s model table [options]"
    parser.add_argument("model", help="a file from bayescore fit or bayescore.save")
    add_table_argument(parser)
    parser.add_argument("--n-jobs", type=int, metavar="N", help="threads [every usable core]")
    parser.add_argument(
        "--ignore-unknown",
        action="store_true",
        help="take an input's category as missing if the fit never saw it [refuse it]",
    )
    group = parser.add_argument_group("columns", "A model from bayescore fit knows its columns.")
    add_names(group, "--columns", "the model's inputs in order, if their names are not the model's")
    add_names(group, "--covariates", "the same for the covariates of a sequence model")
    group.add_argument(
        "--sequence", metavar="COLUMN", help='the id of each row\'s sequence, or "" if all are one'
    )
    add_drop_argument(group)
    for name, (_, text) in _PER_ROW.items():
        group.add_argument(flag(name), metavar="COLUMN", help=f"{text}; a column or a number")
    return group


def inner(model: Any) -> Any:
    """The estimator that reads the rows."""
    return getattr(model, "estimator_", model)


def load_model(arguments: argparse.Namespace) -> Any:
    model = load(arguments.model)
    if command_name(inner(model)) is None or not hasattr(model, "n_features_in_"):
        fault = "is not fitted" if command_name(model) else "does not read tables"
        raise ValueError(
            f"{arguments.model} holds a {kind(model)}, which {fault}. Use it from Python."
        )
    try:
        count_workers(arguments.n_jobs)
    except ValueError as error:
        raise ValueError(in_flags(str(error), ["n_jobs"])) from None
    inner(model).n_jobs, inner(model).verbose = arguments.n_jobs, False
    return model


def expected_names(model: Any, arguments: argparse.Namespace) -> list[Any]:
    if arguments.columns:
        return list(arguments.columns)
    if schema := Schema.kept_by(inner(model)):
        return [each.name for each in schema.inputs]
    return list(getattr(model, "feature_names_in_", ()))


def _network_column(model: Any, variable: Any) -> Column:
    states = model.states[variable]
    if all(isinstance(state, int | float) and not isinstance(state, bool) for state in states):
        return Column(str(variable))
    return text_column(str(variable), states)


def _item_columns(model: Any, names: list[str]) -> list[Column]:
    """A tagger's feature "word:the" comes from a text column, and "size" from one of numbers."""
    columns = []
    for name in names:
        texts = [a[len(name) + 1 :] for a in model.attributes_ if a.startswith(f"{name}:")]
        if texts or name in model._vocabulary:
            columns.append(text_column(name, texts) if texts else Column(name))
    if not columns:
        raise ValueError(
            f"No column is named for the model's features, such as {model.attributes_[0]!r}."
        )
    found = {column.name for column in columns}
    starts = tuple(f"{name}:" for name in found)
    for feature in model.attributes_:
        if feature not in found and not feature.startswith(starts):
            message = f"Features that have no column count as 0; the first is {feature!r}."
            warnings.warn(message, stacklevel=1)
            break
    return columns


def _python_inputs(model: Any, source: Source, given: list[str], taken: list[str]) -> list[Column]:
    """The inputs of a model that keeps no schema."""
    if traits.is_network(model):
        hidden = getattr(model, "hidden_", ())
        return [_network_column(model, each) for each in model.variables if each not in hidden]
    if reads_items(model):
        return _item_columns(model, given or source.others(taken))
    if is_fasta(source) and traits.takes_symbols(model):
        if np.shape(getattr(model, "emissionprob_", ()))[-1:] != (4,):
            raise ValueError("The model knows no letters, and has not the four symbols of ACGT.")
        return [replace(text_column("symbol", "ACGT"), encoding="values")]
    names = list(getattr(model, "feature_names_in_", ())) or given or source.others(taken)
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"The model was fitted without column names, so {source.label} must have just its "
            f"{model.n_features_in_} inputs, in order; it has {len(names)} columns. Choose them "
            "with --columns."
        )
    columns = [Column(name) for name in names]
    if kind(model) == "NaiveBayes":
        categorical = np.flatnonzero(model.distributions_ == "categorical").tolist()
        for j, known in zip(categorical, model.categories_, strict=True):
            if isinstance(known[0], str):
                columns[j] = text_column(names[j], known)
    for j in kernel_strings(getattr(model, "kernel_", None), names, len(names)):
        columns[j] = text_column(names[j], ())
    return columns


def _renamed(columns: list[Column], names: list[str] | None, option: str) -> list[Column]:
    if names and len(names) != len(columns):
        own = ", ".join(each.name for each in columns) or "none"
        raise ValueError(f"{option} gives {len(names)}, and the model has {len(columns)}: {own}.")
    return [replace(c, name=n) for c, n in zip(columns, names, strict=True)] if names else columns


def _targets(model: Any, own: list[Column], names: list[str]) -> list[Column]:
    if traits.is_network(model) and names:
        known = {str(each).casefold(): each for each in model.variables}
        if names[0].casefold() not in known:
            listed = ", ".join(map(str, model.variables[:20]))
            raise ValueError(f"--target must be one of the variables {listed}; got {names[0]!r}.")
        exact = names[0] in model.variables
        return [_network_column(model, names[0] if exact else known[names[0].casefold()])]
    if own:
        return _renamed(own, names, "--target")
    if traits.is_classifier(model) and np.asarray(model.classes_).dtype.kind not in "iuf":
        return [text_column(name, model.classes_) for name in names]
    return [Column(name) for name in names]


def _per_row(model: Any, own: Schema, source: Source, arguments: argparse.Namespace) -> dict:
    found: dict[str, str | float] = {}
    for name, (needed, _) in _PER_ROW.items():
        if (text := getattr(arguments, name)) is not None:
            if not traits.takes(inner(model).fit, name):
                raise ValueError(f"A {kind(model)} takes no {flag(name)}.")
            found[name] = column_or_number(source, text)
        elif needed and name in own.per_row:
            found[name] = kept = own.per_row[name]
            if isinstance(kept, str) and not has_column(source, kept):
                raise ValueError(
                    f"The fit had {flag(name)} {kept}, and {source.label} has no such column. Give "
                    f"{flag(name)} a column, or one number for every row."
                )
    if (text := getattr(arguments, "sample_weight", None)) is not None:
        if not traits.takes(model.fit, "sample_weight"):
            raise ValueError(f"A {kind(model)} takes no --sample-weight.")
        found["sample_weight"] = column_or_number(source, text)
    return found


def _sequence(model: Any, own: Schema, source: Source, given: str | None) -> str | None:
    if not traits.is_sequential(model):
        if given:
            raise ValueError(f"A {kind(model)} takes no --sequence, as its rows are independent.")
        return None
    if given is not None:
        return source.find(given) if given else source.sequence
    if not source.sequence and own.sequence and not has_column(source, own.sequence):
        raise ValueError(
            f"The fit had --sequence {own.sequence}, and {source.label} has no such column. Name "
            'another, or give --sequence "" if all the rows are one sequence.'
        )
    return source.sequence or own.sequence


def match_columns(model: Any, source: Source, arguments: argparse.Namespace) -> Schema:
    """The model's schema, with the names that this table and these flags give."""
    core = inner(model)
    own = (kept := Schema.kept_by(core)) or Schema()
    if traits.is_network(model):
        wanted = [arguments.target] if arguments.target else []
    else:
        wanted = target_names(model, source, arguments.target)
    given_ids = getattr(arguments, "id", None)
    ids = given_ids or [name for name in own.ids if has_column(source, name)]
    schema = Schema(
        targets=_targets(model, own.targets, wanted),
        sequence=_sequence(model, own, source, arguments.sequence),
        ids=[source.find(name) for name in ids if name or has_column(source, name)],
        per_row=_per_row(model, own, source, arguments),
    )
    names = list(getattr(core, "covariate_names_in_", ())) or arguments.covariates or ()
    covariates = own.covariates if kept else [Column(name) for name in names]
    schema.covariates = _renamed(covariates, arguments.covariates, "--covariates")
    taken = [each.name for each in schema.columns if has_column(source, each.name)]
    taken += [*schema.ids, *filter(None, [schema.sequence])]
    inputs = own.inputs or _python_inputs(core, source, arguments.columns or [], taken)
    if traits.is_network(model):
        seen = set(map(source.find, arguments.columns or ()))
        inputs = [c for c in inputs if c.name not in [each.name for each in schema.targets]]
        if seen:
            inputs = [
                c for c in inputs if has_column(source, c.name) and source.find(c.name) in seen
            ]
        if not inputs:
            raise ValueError(f"No column of {source.label} is left as evidence for the network.")
    elif is_fasta(source) and len(inputs) == 1:
        inputs = _renamed(inputs, ["symbol"], "--columns")
    elif not reads_items(core):
        inputs = _renamed(inputs, arguments.columns, "--columns")
    elif arguments.columns and kept:
        raise ValueError("This model's features are named for their columns, which cannot change.")
    schema.inputs = inputs
    if len(set(features(inputs))) < len(features(inputs)):
        raise ValueError("--columns must name each input once.")
    # The columns are matched now, and the model gets plain arrays.
    if not traits.is_network(core):
        vars(core).pop("feature_names_in_", None)
        vars(core).pop("covariate_names_in_", None)
    return schema
