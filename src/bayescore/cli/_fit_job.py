"""What ``bayescore fit`` does once it has its flags."""

import argparse
import time
import warnings
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from bayescore import batch
from bayescore._core.archive import save
from bayescore._core.cluster import connect
from bayescore.cli import _traits as traits
from bayescore.cli._encoding import as_inputs, as_text, loaded, per_sequence, stored
from bayescore.cli._fit_columns import (
    adapt_options,
    choose_roles,
    count_states,
    encode_roles,
    fixed_readings,
    kernel_strings,
    named_columns,
    respell_options,
)
from bayescore.cli._models import MODELS, kind
from bayescore.cli._options import given_options
from bayescore.cli._report import aligned, on_terminal, print_json
from bayescore.cli._schema import Column, Schema, features, label_text
from bayescore.cli._tables import (
    check_output,
    counting,
    open_table,
    warn_of_dropped_rows,
    warn_of_empty_rows,
)
from bayescore.cli._wording import InputError, Wording
from bayescore.io._tables import Table, spool

_SPREADS = {"gamma": "relative_sd", "student_t": "noise_scale"}


def _read(model: Any, arguments: argparse.Namespace, wording: Wording) -> tuple[Table, Schema]:
    source = open_table(
        arguments, named_columns(arguments), can_drop=not traits.is_sequential(model)
    )
    with source, counting("reading") as count:
        roles = choose_roles(model, source, arguments)
        wording.source = source.label
        wording.targets = [each.name for each in roles.targets]
        names = [each.name for each in roles.inputs]
        respell_options(model, source, names)
        with wording.applied():
            strings = kernel_strings(getattr(model, "kernel", None), names, len(names))
        declared = (*source.options.categorical, *(names[j] for j in strings))
        source.options = replace(source.options, categorical=declared)
        table = spool(
            source,
            [each.name for each in roles.columns],
            schema=fixed_readings(model, roles),
            sequence=roles.sequence,
            drop=_needed(model, roles) if arguments.drop_incomplete else (),
            progress=count,
        )
    if traits.is_sequential(model):
        warn_of_empty_rows(source, "The rows around them count as neighbours.")
    warn_of_dropped_rows(source)
    return table, roles


def _needed(model: Any, schema: Schema) -> list[str]:
    """The columns in which the model takes no gap."""
    needed = [name for name in schema.per_row.values() if isinstance(name, str)]
    needed += [each.name for each in schema.covariates]
    has_text = any(each.encoding == "text" for each in schema.inputs)
    gaps = has_text if traits.is_tagger(model) else traits.takes_gaps(model)
    needed += [] if gaps else [each.name for each in schema.inputs]
    needed += [] if traits.takes_target_gaps(model) else [each.name for each in schema.targets]
    return needed


def _require_exact(labels: np.ndarray, column: Column) -> None:
    if (np.abs(labels) >= 2**53).any():
        raise InputError(
            f"Column {column.name!r} has labels too long to tell apart as numbers. Name it in "
            "--categorical."
        )


def _targets(model: Any, table: Table, schema: Schema) -> Any:
    if not schema.targets or traits.is_network(model):
        return None
    names = [each.name for each in schema.targets]
    y = table.codes(names if len(names) > 1 else names[0])
    if not (traits.takes_unlabelled_rows(model) or traits.is_tagger(model)):
        return y
    labels = np.asarray(y)
    if schema.targets[0].categories:
        return as_text(labels, schema.targets[0])
    _require_exact(labels, schema.targets[0])
    return labels.astype(np.int64) if (labels == labels.round()).all() else labels


def _data(model: Any, table: Table, schema: Schema) -> tuple[Any, Any, dict[str, Any]]:
    """X, y and the other arguments of the fit, on disk where they are numbers."""
    y, lengths = _targets(model, table, schema), table.lengths
    rest: dict[str, Any] = {
        name: table[value] if isinstance(value, str) else np.broadcast_to(value, len(table))
        for name, value in schema.per_row.items()
    }
    if schema.covariates:
        rest["covariates"] = stored(table, schema.covariates)
    if traits.is_tagger(model) and "sample_weight" in rest:
        name = str(schema.per_row["sample_weight"])
        rest["sample_weight"] = per_sequence(rest["sample_weight"], lengths, name, table.place)
    has_text = any(each.encoding == "text" for each in schema.inputs)
    items = traits.is_tagger(model) and has_text
    if has_text or traits.is_network(model):
        values = loaded(table, schema.inputs)
        X = as_inputs(model, values, schema.inputs, lengths, items=items, mix=False)
    else:
        X = stored(table, schema.inputs)
    if items:
        y = [part.tolist() for part in np.split(y, np.cumsum([len(s) for s in X])[:-1])]
    elif traits.is_tagger(model):
        X, rest["lengths"] = np.asarray(X), [len(table)] if lengths is None else lengths
    elif lengths is not None:
        rest["lengths"] = lengths
    return X, y, rest


def _name_classes(model: Any, schema: Schema) -> None:
    """Give back their own labels to classes that were fitted as codes, or as floats."""
    if traits.is_classifier(model) and model.classes_.dtype.kind == "f":
        _require_exact(model.classes_, schema.targets[0])
        codes = model.classes_.astype(np.int64)
        categories = np.array(schema.targets[0].categories, object)
        model.classes_ = categories[codes] if len(categories) else codes


def _count_unlabelled(model: Any, y: Any, column: Column, given: Mapping[str, Any]) -> int:
    """The rows that a classifier took as having no label. A label of -1 may have been a class."""
    counts = Counter(map(label_text, y[y == y]))
    mark = getattr(model, "unlabeled_value", -1)
    marked = 0 if mark is None else counts[label_text(mark)]
    if label_text(mark) in map(label_text, model.classes_):
        marked = 0
    if marked and "unlabeled_value" not in given:
        has_flag = hasattr(model, "unlabeled_value")
        remedy = "give --unlabeled-value none" if has_flag else "give it another name"
        warnings.warn(
            f"The {marked:,} rows with -1 in column {column.name!r} count as unlabelled. If it is "
            f"a class, {remedy}.",
            stacklevel=1,
        )
    return len(y) - counts.total() + marked


def _summary(model: Any, table: Table, schema: Schema, unlabelled: int | None) -> dict[str, Any]:
    noise = getattr(model, "noise_variance_", None) if traits.is_regressor(model) else None
    # A gamma's noise is a share of its mean, and a t's is a scale.
    spread = _SPREADS.get(str(getattr(model, "likelihood", "")), "noise_sd")
    texts = schema.inputs + schema.covariates
    return {
        "rows": len(table),
        "sequences": None if table.lengths is None else len(table.lengths),
        "inputs": [each.name for each in schema.inputs],
        "categories": {c.name: len(c.categories) for c in texts if c.categories} or None,
        "covariates": [each.name for each in schema.covariates] or None,
        "classes": getattr(model, "classes_", None),
        "unlabelled": unlabelled,
        "active_points": getattr(model, "n_active_", None),
        spread: None if noise is None else np.sqrt(noise),
        "log_evidence": getattr(model, "log_evidence_", None),
        "evidence_kind": getattr(model, "evidence_kind_", None),
        "converged": getattr(model, "converged_", None),
    }


def _print_summary(facts: dict[str, Any], seconds: float) -> None:
    lines = dict(facts)
    evidence_kind, converged = lines.pop("evidence_kind"), lines.pop("converged")
    if facts["categories"]:
        lines["categories"] = [f"{size:,} in {name}" for name, size in facts["categories"].items()]
    if facts["classes"] is not None:
        lines["classes"] = list(map(label_text, facts["classes"]))
    for name in ("noise_sd", *_SPREADS.values()):
        if facts.get(name) is not None:
            lines[name] = [f"{each:.4g}" for each in np.ravel(facts[name])]
    if facts["log_evidence"] is not None:
        lines["log_evidence"] = f"{facts['log_evidence']:,.2f} ({evidence_kind})"
    elif evidence_kind:
        lines["evidence"] = evidence_kind
    if converged is not None and not np.all(converged):
        lines["converged"] = False
    lines["time"] = f"{seconds:.1f} s"
    print(aligned({k.replace("_", " "): v for k, v in lines.items() if v is not None}, 15))


def fit_and_save(arguments: argparse.Namespace) -> None:
    if arguments.output == "-":
        raise ValueError("--output must name a file, as the summary goes to standard output.")
    if arguments.workers is not None and arguments.workers < 1:
        raise ValueError(f"--workers must be at least 1; got {arguments.workers}.")
    check_output(arguments.output, arguments.table, arguments.checkpoint)
    check_output(arguments.checkpoint, arguments.table, name="--checkpoint")
    options = given_options(arguments)
    model = MODELS[arguments.name].estimator(**options)
    wording = Wording([*arguments.flags, *traits.row_arguments(model), "checkpoint"])
    with ExitStack() as stack:
        # A wrong address should not wait for a long table to be read.
        client = stack.enter_context(connect(arguments.scheduler, arguments.workers))
        table, roles = _read(model, arguments, wording)
        stack.enter_context(table)
        schema = encode_roles(model, roles, table)
        table.require_complete(_needed(model, schema))
        with wording.applied():
            wording.place, wording.inputs = table.place, schema.input_names
            wording.covariates = features(schema.covariates)
            adapt_options(model, schema)
            if traits.package(model) == "hmm" and schema.targets:
                count_states(model, table, schema.targets[0], options)
            X, y, rest = _data(model, table, schema)
            if watched := hasattr(model, "verbose") and "verbose" not in options:
                model.verbose = on_terminal()
            start = time.perf_counter()
            batch.fit(model, X, y, checkpoint=arguments.checkpoint, client=client, **rest)
            seconds = time.perf_counter() - start
        if watched:
            model.verbose = False
        _name_classes(model, schema)
        if traits.is_network(model):
            schema.inputs = [each for each in schema.inputs if each.name in model.variables]
        schema.keep_in(model)
        save(model, arguments.output)
        unlabelled = None
        if traits.takes_unlabelled_rows(model):
            unlabelled = _count_unlabelled(model, y, schema.targets[0], options)
        facts = _summary(model, table, schema, unlabelled)
    if arguments.json:
        print_json({"model": arguments.name, "class": kind(model)} | facts | {"seconds": seconds})
    else:
        _print_summary(facts, seconds)
