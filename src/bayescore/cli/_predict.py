"""``bayescore predict``."""

import argparse
import sys
import warnings
from contextlib import nullcontext

import numpy as np
from sklearn.base import is_regressor

from bayescore._core.archive import load
from bayescore._core.files import atomic_write
from bayescore._core.workers import blocks
from bayescore.cli._tables import add_table_arguments, as_frame, check_output
from bayescore.io._numbers import read_numbers
from bayescore.io._table import TextTable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a file from bayescore fit or bayescore.save")
    add_table_arguments(parser)
    parser.add_argument("--output", metavar="FILE", help="the CSV file to write [standard output]")
    parser.add_argument("--n-jobs", type=int, metavar="N", help="threads [every usable core]")


def run(arguments: argparse.Namespace) -> None:
    if arguments.output:
        check_output(arguments.output, arguments.table, arguments.model)
    model = load(arguments.model)
    if not hasattr(model, "n_features_in_"):
        raise ValueError(
            f"{arguments.model} holds a {type(model).__name__} that is not a fitted model."
        )
    if not is_regressor(model):
        raise ValueError(
            f"{arguments.model} holds a {type(model).__name__}, and this command is for regression "
            "models. Use it from Python."
        )
    model.n_jobs = arguments.n_jobs
    names = list(getattr(model, "feature_names_in_", ()))
    table = TextTable(arguments.table, names[0] if names else None)
    noise = [table.position(arguments.row_noise_variance)] if arguments.row_noise_variance else []
    inputs = [table.position(name) for name in names] or table.others(noise)
    if len(inputs) != model.n_features_in_:
        raise ValueError(
            f"The model was fitted without column names, so {table.path} must have just its "
            f"{model.n_features_in_} inputs, in order; it has {len(inputs)} columns."
        )
    columns = read_numbers(table, inputs + noise, arguments.decimal)
    if len(gaps := np.flatnonzero(np.diff(table.lines) > 1)):
        warnings.warn(
            f"{table.path} has empty rows, first on line {table.lines[gaps[0]] + 1}. They get no "
            "prediction, so the output is shorter than the file.",
            stacklevel=1,
        )
    known_noise = columns.pop() if noise else None
    X = as_frame(columns, names) if names else np.column_stack(columns)
    mean, std = model.predict(X, return_std=True, row_noise_variance=known_noise)

    output = atomic_write(arguments.output) if arguments.output else nullcontext(sys.stdout.buffer)
    with output as stream:
        stream.write(b"mean,std\n")
        for rows in blocks(len(mean), 65536):
            pairs = zip(mean[rows].tolist(), std[rows].tolist(), strict=True)
            stream.write("".join(f"{m!r},{s!r}\n" for m, s in pairs).encode())
