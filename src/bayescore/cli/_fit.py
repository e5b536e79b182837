"""``bayescore fit``: choose a model. Only then is anything slow imported."""

import argparse
import difflib

from bayescore.cli._models import MODELS, listing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL table --output FILE [options]"
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = f"{listing()}\n\nbayescore fit MODEL --help lists a model's options."
    words = parser.get_default("words")
    if not words or (words[0].startswith("-") and not {"-h", "--help"} & set(words)):
        parser.error("name a MODEL first, such as sparse-gp")
    if (name := words[0]) in MODELS:
        from bayescore.cli._fit_arguments import add_model_arguments

        models = parser.add_subparsers(prog=parser.prog)
        add_model_arguments(models.add_parser(name), name)
    elif not name.startswith("-"):
        near = [each for each in MODELS if name.lower() in each]
        near = near or difflib.get_close_matches(name.lower(), MODELS)
        parser.error(f"there is no model {name!r}" + f"; try {', '.join(near)}" * bool(near))


def run(arguments: argparse.Namespace) -> None:
    from bayescore.cli._fit_job import fit_and_save

    fit_and_save(arguments)
