"""The flags of ``bayescore fit MODEL``, which follow from the estimator."""

import argparse
from typing import Any

from bayescore.cli import _traits as traits
from bayescore.cli._docstrings import describe, headline
from bayescore.cli._models import MODELS
from bayescore.cli._options import add_options
from bayescore.cli._report import add_json_argument
from bayescore.cli._tables import (
    add_drop_argument,
    add_names,
    add_reading_options,
    add_table_argument,
)
from bayescore.cli._wording import flag, in_flags


def _add_target(group: Any, model: Any) -> str:
    """Return what the usage line says of it."""
    if traits.is_supervised(model):
        text = "the column to predict"
        text += ", or several: A,B" * traits.has_many_outputs(model)
        text += "; empty where a row has no label" * traits.takes_unlabelled_rows(model)
        group.add_argument("--target", required=True, metavar="COLUMN", help=text)
        return " --target COLUMN"
    if traits.is_network(model):
        text = "the variable that predict and score answer for, unless told otherwise"
        group.add_argument("--target", metavar="COLUMN", help=text)
    elif traits.package(model) == "hmm":
        text = "the known states, as numbers from 0 or as names; empty where unknown"
        group.add_argument("--states", dest="target", metavar="COLUMN", help=text)
    return ""


def _add_columns(parser: argparse.ArgumentParser, model: Any) -> str:
    group = parser.add_argument_group("columns")
    usage = _add_target(group, model)
    inputs = group.add_mutually_exclusive_group()
    role = "inputs" if traits.is_supervised(model) else "columns to model"
    add_names(inputs, "--columns", f"the {role} [all that have no other use]")
    add_names(inputs, "--exclude", "columns to leave out")
    add_names(group, "--id", "columns to leave out, which predict copies to its output")
    if traits.is_sequential(model):
        group.add_argument(
            "--sequence",
            metavar="COLUMN",
            help="each run of rows with the same id in this column is a sequence [all are one]",
        )
    else:
        add_drop_argument(group)
    for name in (names := traits.row_arguments(model)):
        text = in_flags(describe(model.fit, name, with_form=False), names).replace("%", "%%")
        if name == "covariates":
            add_names(group, flag(name), "the columns of known inputs at each row")
        else:
            group.add_argument(flag(name), metavar="COLUMN", help=text)
    parser.set_defaults(target=None, sequence=None, covariates=None, drop_incomplete=False)
    return usage


def _add_job_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("long jobs")
    group.add_argument(
        "--checkpoint",
        metavar="FILE",
        help="keep progress in this file, so that the same command goes on after a kill",
    )
    cluster = group.add_mutually_exclusive_group()
    cluster.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on the Dask cluster of this scheduler"
    )
    cluster.add_argument(
        "--workers", type=int, metavar="N", help="run on N Dask workers, started on this machine"
    )


def add_model_arguments(parser: argparse.ArgumentParser, name: str) -> None:
    estimator = MODELS[name].estimator
    parser.description = f"{estimator.__name__}: {MODELS[name].summary}. {headline(estimator)}"
    add_table_argument(parser)
    parser.add_argument("--output", required=True, metavar="FILE", help="the model file to write")
    add_json_argument(parser, "print the summary as JSON")
    target = _add_columns(parser, estimator())
    add_options(parser, estimator)
    _add_job_options(parser)
    add_reading_options(parser)
    parser.usage = f"%(prog)s table{target} --output FILE [options]"
    parser.set_defaults(name=name)
