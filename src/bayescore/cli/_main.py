"""Parse the command line, run the command, and turn bad input into one line and status 2."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import NoReturn

# Each has a module `_name` with `add_arguments` and `run`, imported only when it is asked for.
_COMMANDS = {
    "demo": "fit models to real data that ship with the package",
    "fit": "fit a model to a CSV file and save it",
    "predict": "write the mean and sd for each row of a CSV file",
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: object) -> None:
        # An abbreviation that works today would break when a like-named option arrives.
        super().__init__(allow_abbrev=False, **options)  # type: ignore[arg-type]

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"bayescore: error: {message} (see {self.prog} --help)\n")


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = Parser(prog="bayescore", description="Bayesian machine learning from the shell.")
    parser.add_argument("--version", action="version", version=f"bayescore {version('bayescore')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if words and words[0] == name:
            module = import_module(f"bayescore.cli._{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser.parse_args(words)


def _report(kind: str, message: object) -> None:
    print(f"bayescore: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _report("warning", message)
            arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough. Python's own last flush must not complain either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 2
    except (ValueError, MemoryError, ImportError) as error:
        _report("error", error)
        return 2
    return 0
