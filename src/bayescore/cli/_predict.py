"""``bayescore predict``."""

import argparse
from dataclasses import replace

from bayescore.cli import _traits as traits
from bayescore.cli._answers import answerer, has_intervals
from bayescore.cli._models import kind
from bayescore.cli._saved import (
    add_model_and_table,
    expected_names,
    inner,
    load_model,
    match_columns,
)
from bayescore.cli._stream import Part, Stream
from bayescore.cli._tables import (
    add_names,
    add_output_options,
    add_reading_options,
    check_output,
    open_table,
    output_table,
    warn_of_empty_rows,
    with_ids,
    writes_to_terminal,
)

_OUTPUT = """Each row gets: mean,std from a regression; class and probabilities from a classifier;
component, probabilities and log_density from a mixture; factors and log_density from a latent
model; state and probabilities from an HMM; and from a state-space model, mean,std given the
earlier rows and then the smoothed state."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _OUTPUT
    columns = add_model_and_table(parser)
    add_names(columns, "--id", "columns to copy to the output [those of the fit that are there]")
    columns.add_argument("--target", metavar="NAME", help="the variable to ask a network about")
    add_output_options(parser, "write JSON Lines: an object a row")
    parser.add_argument(
        "--interval",
        type=float,
        metavar="P",
        help="add the ends of the central interval of this probability, such as 0.95",
    )
    add_reading_options(parser)


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.table, arguments.model)
    model = load_model(arguments)
    if arguments.target and not traits.is_network(model):
        raise ValueError(f"--target is for networks. To copy it, give --id {arguments.target}.")
    if (interval := arguments.interval) is not None:
        if not has_intervals(model):
            raise ValueError(f"A {kind(model)} predicts no number, so it takes no --interval.")
        if not 0 < interval < 1:
            raise ValueError(f"--interval must be between 0 and 1, as 0.95 is; got {interval:g}.")
    answer = answerer(model)
    output = output_table(arguments)
    names, can_drop = expected_names(model, arguments), not traits.is_sequential(inner(model))
    with open_table(arguments, names, can_drop=can_drop) as source, output as write:
        schema = match_columns(model, source, arguments)
        keep = list(dict.fromkeys([*filter(None, [schema.sequence]), *schema.ids]))
        allowances = arguments.ignore_unknown, arguments.drop_incomplete
        stream = Stream(model, source, replace(schema, targets=[]), keep, *allowances)

        def predict(part: Part) -> None:
            with stream.wording.applied():
                found = answer(model, schema, *stream.question(part), interval)
            for rows, kept in part.kept:
                write(with_ids(kept, {name: values[rows] for name, values in found.items()}))

        stream.each("predicting", predict, shown=not writes_to_terminal(arguments))
    warn_of_empty_rows(source, "They get no prediction, so the output is shorter than the file.")
