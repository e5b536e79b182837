"""``bayescore fit``."""

import argparse
import time

from bayescore._core.archive import save
from bayescore.cli._options import add_estimator_options, build_estimator
from bayescore.cli._tables import add_table_arguments, as_frame, check_output
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.io._numbers import read_numbers
from bayescore.io._table import TextTable

_MODELS = {
    "sparse-gp": (SparseGPRegressor, "sparse Gaussian process regression, for large tables"),
    "gp": (GPRegressor, "exact Gaussian process regression, up to about 10,000 rows"),
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    models = parser.add_subparsers(required=True, metavar="MODEL")
    for name, (estimator, summary) in _MODELS.items():
        model = models.add_parser(name, help=summary, description=f"Fit {summary}.")
        add_table_arguments(model)
        model.add_argument(
            "--target", required=True, metavar="COLUMN", help="the column to predict"
        )
        model.add_argument(
            "--output", required=True, metavar="FILE", help="the model file to write"
        )
        inputs = model.add_mutually_exclusive_group()
        for flag, text in (("--columns", "the inputs [all others]"), ("--exclude", "not inputs")):
            inputs.add_argument(flag, type=_names, action="extend", metavar="A,B", help=text)
        model.add_argument("--sample-weight", metavar="COLUMN", help="the column of frequencies")
        add_estimator_options(model, estimator)
        model.set_defaults(estimator=estimator)


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.table)
    table = TextTable(arguments.table, arguments.target)
    named = {
        "y": arguments.target,
        "sample_weight": arguments.sample_weight,
        "row_noise_variance": arguments.row_noise_variance,
    }
    roles = {role: table.position(name) for role, name in named.items() if name is not None}
    if arguments.columns:
        inputs = [table.position(name) for name in arguments.columns]
    else:
        inputs = table.others([*roles.values(), *map(table.position, arguments.exclude or ())])
    if not inputs or len({*inputs, roles["y"]}) <= len(inputs):
        raise ValueError("The inputs must be one or more columns besides the target, each once.")
    columns = read_numbers(table, [*inputs, *roles.values()], arguments.decimal)
    names = [table.names[position] for position in inputs]
    del table

    model = build_estimator(arguments.estimator, arguments)
    start = time.perf_counter()
    model.fit(
        as_frame(columns[: len(inputs)], names),
        **dict(zip(roles, columns[len(inputs) :], strict=True)),
    )
    seconds = time.perf_counter() - start
    save(model, arguments.output)
    print(f"rows           {len(columns[0]):,}")
    print(f"inputs         {', '.join(names)}")
    if hasattr(model, "n_active_"):
        print(f"active points  {model.n_active_:,}")
    if model.noise_variance_ is not None:
        print(f"noise sd       {model.noise_variance_**0.5:.4g}")
    if model.log_evidence_ is not None:
        print(f"log evidence   {model.log_evidence_:,.2f} ({model.evidence_kind_})")
    print(f"time           {seconds:.1f} s")
