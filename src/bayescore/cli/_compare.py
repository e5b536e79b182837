"""``bayescore compare``."""

import argparse
import re
from typing import Any

from bayescore._core.archive import load
from bayescore.cli import _traits as traits
from bayescore.cli._models import kind
from bayescore.cli._report import add_json_argument, print_json
from bayescore.cli._schema import Schema
from bayescore.cli._wording import in_flags
from bayescore.selection import compare


def _probabilities(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give numbers such as 0.2,0.8; got {text!r}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The models may be of any families and have different inputs, but must have been fitted "
        "to the same targets, or to the same rows if they have none."
    )
    parser.add_argument("models", nargs="+", metavar="model", help="a saved model or evidence")
    parser.add_argument(
        "--prior",
        type=_probabilities,
        metavar="P,Q",
        help="each model's probability before the data [the same for all]",
    )
    add_json_argument(parser)


def _covered(models: dict[str, Any]) -> str:
    """Which columns each evidence is of, as a difference there is the usual cause of a refusal."""
    found: dict[str, str] = {}
    for path, model in models.items():
        if schema := Schema.kept_by(model):
            targets = [each.name for each in schema.targets if traits.is_supervised(model)]
            joint = not targets or traits.package(model) == "generative"
            names = [*(schema.input_names if joint else ()), *targets]
            found.setdefault(", ".join(names[:8]) + ", ..." * (len(names) > 8), path)
    if len(found) > 1:
        return f" Their columns: {'; '.join(f'{path} has {text}' for text, path in found.items())}."
    return (
        " Families that record the same data in different forms, as a network and a mixture do, "
        "compare only in Python, with data=."
    )


def run(arguments: argparse.Namespace) -> None:
    models = {}
    for path in arguments.models:
        if path in models:
            raise ValueError(f"{path} is given twice. Name each model once.")
        models[path] = model = load(path)
        if not hasattr(model, "log_evidence_") and kind(model) != "Evidence":
            raise ValueError(f"{path} holds a {kind(model)} that has no evidence to compare.")
    try:
        result = compare(models, arguments.prior)
    except ValueError as error:
        # There is no flag for the data, which saved models carry a digest of.
        message = re.sub(r" If they were, pass .*", lambda _: _covered(models), str(error))
        raise ValueError(in_flags(message, ["prior", "sample_weight"])) from None
    if not arguments.json:
        return print(result)
    rows = [
        {
            "file": path,
            "class": kind(model),
            "probability": result.probabilities[path],
            "log_probability": result.log_probabilities[path],
            "prior": result.prior[path],
            "log_bayes_factor": result.log_bayes_factors[path],
            "log_evidence": result.log_evidences[path],
            "standard_error": result.standard_errors[path],
            "evidence_kind": result.kinds[path],
        }
        for path, model in models.items()
    ]
    print_json({"best": result.best, "models": rows, "notes": result.notes})
