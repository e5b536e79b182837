"""The part that each column of a table has in a fit, and the form in which the model sees it."""

import argparse
import copy
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from bayescore._core.columns import positions
from bayescore._core.workers import blocks
from bayescore.cli import _traits as traits
from bayescore.cli._schema import Column, Schema, features
from bayescore.cli._tables import column_or_number, has_column, is_fasta, split_names
from bayescore.cli._wording import InputError, flag
from bayescore.io._tables import Source, Table


def named_columns(arguments: argparse.Namespace) -> list[Any]:
    """Every name that the flags give."""
    lists = (arguments.columns, arguments.exclude, arguments.id, arguments.covariates)
    return [arguments.target, arguments.sequence, *(n for each in lists for n in each or ())]


def target_names(model: Any, source: Source, text: str | None) -> list[str]:
    if text is None:
        return []
    many = traits.has_many_outputs(model) and not has_column(source, text)
    return [source.find(name) for name in (split_names(text) if many else [text])]


def _variables(model: Any) -> list[str]:
    """Those that a network's options name, if they give its arcs."""
    if not (traits.is_network(model) and isinstance(model.parents, Mapping)):
        return []
    parents = [np.atleast_1d(np.array(each, object)) for each in model.parents.values()]
    hidden = model.categories if isinstance(model.categories, Mapping) else ()
    return list(dict.fromkeys(map(str, [*model.parents, *np.hstack([[], *parents]), *hidden])))


def choose_roles(model: Any, source: Source, arguments: argparse.Namespace) -> Schema:
    """The columns by name. What they hold is not known yet."""
    targets = target_names(model, source, arguments.target)
    covariates = list(map(source.find, arguments.covariates or ()))
    given = {name: getattr(arguments, name) for name in traits.row_arguments(model)}
    given = {name: text for name, text in given.items() if isinstance(text, str)}
    per_row = {name: column_or_number(source, text) for name, text in given.items()}
    if is_fasta(source) and not traits.is_sequential(model):
        raise ValueError(f"{source.label} holds sequences of letters. Fit a categorical-hmm.")
    sequence = source.sequence if arguments.sequence is None else source.find(arguments.sequence)
    ids = list(dict.fromkeys(map(source.find, arguments.id or ())))
    # A network's target is one of its variables.
    apart = covariates + ([] if traits.is_network(model) else targets)
    variables = _variables(model)
    if arguments.columns:
        spelled = {source.find(each): each for each in variables if has_column(source, each)}
        inputs = [spelled.get(name, name) for name in map(source.find, arguments.columns)]
    elif variables:
        left_out = set(map(source.find, arguments.exclude or ()))
        inputs = [v for v in variables if has_column(source, v) and source.find(v) not in left_out]
    else:
        used = [name for name in (*per_row.values(), sequence) if isinstance(name, str)]
        inputs = source.others([*apart, *used, *ids, *(arguments.exclude or ())])
    repeated = [name for name, count in Counter(inputs + apart).items() if count > 1]
    if not inputs or repeated:
        besides = " besides the target" * bool(targets) + " and no covariate" * bool(covariates)
        fault = f"{repeated[0]!r} is given twice" if repeated else f"{source.label} has none left"
        raise ValueError(f"The inputs must be one or more columns{besides}, each once; {fault}.")
    if traits.is_network(model) and targets:
        targets = [name for name in inputs if source.find(name) in targets]
        if not targets:
            raise ValueError(f"--target {arguments.target} must be one of the network's variables.")
    for name in arguments.categorical or ():
        if source.find(name) in per_row.values() or (
            source.find(name) in targets and traits.is_regressor(model)
        ):
            raise ValueError(f"Column {name!r} must hold numbers, so it cannot be --categorical.")
    columns = ([Column(name) for name in names] for names in (inputs, covariates, targets))
    return Schema(*columns, sequence, ids, per_row)  # type: ignore[call-arg, arg-type]


def respell_options(model: Any, source: Source, inputs: list[str]) -> None:
    """Give the columns that a kernel or ``distributions`` names the table's own spelling."""

    def spelled(option: str, wanted: Any) -> Any:
        if isinstance(wanted, list | tuple):
            return type(wanted)(spelled(option, each) for each in wanted)
        if not isinstance(wanted, str):
            return wanted
        if not (has_column(source, wanted) and source.find(wanted) in inputs):
            known = ", ".join(inputs[:20]) + ", ..." * (len(inputs) > 20)
            raise InputError(f"{option} names {wanted!r}, which is not among the inputs: {known}.")
        return source.find(wanted)

    if (kernel := getattr(model, "kernel", None)) is not None:
        for leaf in kernel._leaves():
            leaf.columns = spelled("--kernel", leaf.columns)
    if isinstance(kinds := getattr(model, "distributions", None), Mapping):
        model.distributions = {k: spelled("--distributions", v) for k, v in kinds.items()}


def fixed_readings(model: Any, roles: Schema) -> dict[str, Any]:
    """The columns that must be numbers, whatever their first cell is."""
    names = [name for name in roles.per_row.values() if isinstance(name, str)]
    names += [each.name for each in roles.targets if traits.is_regressor(model)]
    return {name: {"kind": "number"} for name in names}


def kernel_strings(kernel: Any, names: list[str] | None, count: int) -> list[int]:
    """The inputs that a kernel reads as strings."""
    reads = hasattr(kernel, "_kinds") and "strings" in kernel._kinds()
    return kernel._text_columns(count, names) if reads else []


def _encoded(name: str, table: Table, encoding: str) -> Column:
    reading = table.schema[name]
    if reading["kind"] != "category":
        return Column(name, reading)
    if not reading["categories"]:
        raise InputError(f"Column {name!r} has no value. Leave it out with --exclude.")
    return Column(name, reading, encoding)


def encode_roles(model: Any, roles: Schema, table: Table) -> Schema:
    """Codes would put categories in a false order, so only a model of symbols gets them."""
    spread = "indicators but first" if traits.needs_reference(model) else "indicators"
    usual = "text" if traits.takes_text(model) else spread
    usual = "values" if traits.takes_symbols(model) else usual
    names = [each.name for each in roles.inputs]
    strings = kernel_strings(getattr(model, "kernel", None), names, len(names))
    schema = replace(
        roles,
        inputs=[_encoded(n, table, "text" if j in strings else usual) for j, n in enumerate(names)],
        covariates=[_encoded(c.name, table, "indicators but first") for c in roles.covariates],
        targets=[_encoded(each.name, table, "text") for each in roles.targets],
    )
    for role, columns in (("inputs", schema.inputs), ("covariates", schema.covariates)):
        if columns and not features(columns):
            raise InputError(f"The {role} never vary: {columns[0].name!r} has a single category.")
        for name, count in Counter(features(columns)).items():
            if count > 1:
                raise InputError(f"{name!r} is both a column and an indicator. Rename it.")
    for column in schema.targets:
        if column.kind == "date":
            raise InputError(f"Column {column.name!r} holds dates, which cannot be labels.")
        if traits.is_classifier(model) and len(column.categories) == 1:
            raise InputError(
                f"Column {column.name!r} has only one class, {column.categories[0]!r}. A "
                "classifier needs rows of two or more."
            )
    return schema


def _places(option: str, wanted: Any, schema: Schema) -> list[int]:
    """Where the model's inputs are that come from these columns of the table."""
    names = [each.name for each in schema.inputs]
    ends = np.cumsum([0, *(len(each.features) for each in schema.inputs)]).tolist()
    return [
        k for j in positions(option, wanted, len(names), names) for k in range(*ends[j : j + 2])
    ]


def adapt_options(model: Any, schema: Schema) -> None:
    """Make the options that name columns agree with the encoding."""
    has_text = any(each.categories for each in schema.inputs)
    if has_text and getattr(model, "kernel", None) is not None:
        model.kernel = copy.deepcopy(model.kernel)
        for leaf in model.kernel._leaves():
            if leaf.columns is not None:
                leaf.columns = _places("--kernel", leaf.columns, schema)
    if isinstance(kinds := getattr(model, "distributions", None), Mapping):
        model.distributions = {
            k: _places(flag("distributions"), v, schema) for k, v in kinds.items()
        }
    groups = getattr(model, "groups", None)
    if has_text and isinstance(groups, list | tuple) and len(groups) == len(schema.inputs):
        pairs = zip(groups, schema.inputs, strict=True)
        model.groups = [group for group, column in pairs for _ in column.features]


def count_states(model: Any, table: Table, column: Column, given: Mapping[str, Any]) -> None:
    """An HMM has as many states as the column of known ones shows, unless it is told."""
    count = len(column.categories)
    if "n_components" not in given:
        if not count:
            states = table[column.name]
            tops = (np.nanmax(states[rows], initial=0) for rows in blocks(len(table), 2**16))
            count = int(max(tops)) + 1
        model.n_components = count
    elif isinstance(model.n_components, int) and model.n_components < count:
        raise InputError(
            f"--n-components is {model.n_components}, but column {column.name!r} names {count} "
            "states. Leave it out, or raise it."
        )
