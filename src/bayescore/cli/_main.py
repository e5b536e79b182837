"""Parse the command line, run the command, and turn bad input into one line and status 2."""

import argparse
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from typing import Any, NoReturn

# Each has a module `_name` with `add_arguments` and `run`, imported only when it is asked for.
_COMMANDS = {
    "fit": "fit a model to a table or to sequences, and save it",
    "predict": "write a saved model's predictions for each row of a table",
    "score": "measure how well a saved model predicts a table",
    "compare": "weigh saved models of the same data by their evidence",
    "show": "describe a saved model",
    "detect": "look for a periodic signal in each series of a table",
    "demo": "fit models to real data that ship with the package",
}
_EXAMPLES = """examples:
  bayescore fit --help
  bayescore fit sparse-gp train.csv --target y --output model.bayes
  bayescore score model.bayes test.csv
  bayescore predict model.bayes new.parquet --id key --output predictions.parquet

The exit status is 0 on success, and 2 for bad input."""


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a like-named option arrives.
        super().__init__(allow_abbrev=False, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Refuse unknown words here, so that the message points at this command's own help."""
        found, unknown = super().parse_known_args(args, namespace)
        if unknown:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return found, unknown

    def error(self, message: str) -> NoReturn:
        _report("error", f"{message} (see {self.prog} --help)")
        self.exit(2)


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = Parser(
        prog="bayescore",
        description="Bayesian machine learning from the shell.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"bayescore {version('bayescore')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if words and words[0] == name:
            module = import_module(f"bayescore.cli._{name}")
            command.set_defaults(run=module.run, words=words[1:])
            module.add_arguments(command)
    return parser.parse_args(words)


def _report(kind: str, message: object) -> None:
    print(f"bayescore: {kind}: {' '.join(str(message).split())}", file=sys.stderr)


@contextmanager
def _unwinding_when_told_to_end() -> Iterator[None]:
    """Make a scheduler's signal an exit that removes scratch files and drafts on its way out."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup, SIGHUP is ignored and must stay so.
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]
    if threading.current_thread() is not threading.main_thread():
        numbers = []

    def end(number: int, _: object) -> NoReturn:
        signal.signal(number, signal.SIG_DFL)  # a second one ends the process at once
        raise SystemExit(128 + number)

    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:  # a job may be started with either closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
    said: set[str] = set()

    def warn(message: object, *_: object, **__: object) -> None:
        if str(message) not in said:  # once, however many blocks give rise to it
            said.add(str(message))
            _report("warning", message)

    try:
        try:
            arguments = _parse(sys.argv[1:] if argv is None else argv)
            with warnings.catch_warnings(), _unwinding_when_told_to_end():
                warnings.showwarning = warn
                arguments.run(arguments)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough. Python's own last flush must not complain either.
        _silence_output()
    except KeyboardInterrupt:
        return 130
    except OSError as error:
        reason = error.strerror or error
        _report("error", f"{error.filename}: {reason}" if error.filename else reason)
        try:
            sys.stdout.flush()
        except OSError:
            _silence_output()
        return 2
    except (ValueError, MemoryError, ImportError) as error:
        _report("error", str(error) or "There is not enough memory.")
        return 2
    return 0


def _silence_output() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
