"""The flags, checks and progress bar of every command that reads or writes a table."""

import argparse
import csv
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tqdm import tqdm

from bayescore._core.files import check_writable
from bayescore.cli._report import add_json_argument, json_rows, on_terminal
from bayescore.cli._wording import flag
from bayescore.io._tables import OPTION_HELP, ReadOptions, Source, open_source, write_blocks

_METAVARS = {
    "delimiter": "MARK",
    "decimal": "MARK",
    "thousands": "MARK",
    "quote": "MARK",
    "encoding": "NAME",
    "date_format": "FORMAT",
    "scratch": "FOLDER",
}
_NOT_JSON = (".csv", ".tsv", ".parquet", ".gz", ".bz2", ".xz", ".zst")


def split_names(text: str) -> list[str]:
    """Names between commas. One that has a comma of its own goes in double quotes."""
    try:
        return [name.strip() for name in next(csv.reader([text], skipinitialspace=True)) or [""]]
    except csv.Error:
        return [text]


def add_names(parser: Any, name: str, text: str, **more: Any) -> None:
    parser.add_argument(name, type=split_names, action="extend", metavar="A,B", help=text, **more)


def add_table_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "table",
        help="CSV or TSV, compressed or not; a Parquet file or folder; .npy; FASTA; or - for "
        "standard input",
    )


def add_reading_options(parser: argparse.ArgumentParser) -> None:
    group, defaults = parser.add_argument_group("reading the table"), ReadOptions()
    for name, text in OPTION_HELP.items():
        text, default = text.replace("%", "%%"), getattr(defaults, name)
        if isinstance(default, tuple):
            add_names(group, flag(name), text)
        elif isinstance(default, bool):
            group.add_argument(flag(name), action="store_true", help=text)
        elif name == "header_line":
            group.add_argument(flag(name), type=int, metavar="N", help=text)
        else:
            group.add_argument(flag(name), metavar=_METAVARS.get(name, "TEXT"), help=text)


def add_drop_argument(group: Any) -> None:
    group.add_argument(
        "--drop-incomplete",
        action="store_true",
        help="leave out each row with a missing value that the model cannot take [refuse it]",
    )


def add_output_options(parser: argparse.ArgumentParser, json_help: str) -> None:
    parser.add_argument("--output", metavar="FILE", help="the file to write [standard output]")
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--format", choices=["csv", "tsv", "parquet"], help="[by the suffix of --output, or csv]"
    )
    add_json_argument(group, json_help)


def output_table(arguments: argparse.Namespace) -> AbstractContextManager[Callable[..., None]]:
    """A function that writes a block of named columns."""
    if arguments.json:
        if (arguments.output or "").lower().endswith(_NOT_JSON):
            raise ValueError(
                f"--json writes plain JSON Lines, which {arguments.output} is no name for. End it "
                "in .jsonl, or leave out --json."
            )
        return json_rows(arguments.output)
    return write_blocks(arguments.output, arguments.format)


def writes_to_terminal(arguments: argparse.Namespace) -> bool:
    """If so, a progress bar would be drawn among the rows."""
    return arguments.output in (None, "-") and sys.stdout.isatty()


def with_ids(ids: dict[str, Any], results: dict[str, Any]) -> dict[str, Any]:
    """The ids come first. One that is named like a result gets a name that no column has."""
    columns: dict[str, Any] = {}
    for name, cells in ids.items():
        if name in results:
            while name in results or name in ids or name in columns:
                name = f"input_{name}"
        columns[name] = cells
    return columns | results


def open_table(
    arguments: argparse.Namespace, expected: Sequence[Any], *, can_drop: bool = False
) -> Source:
    """The names that are ``expected`` help to find the header."""
    given = {name: getattr(arguments, name) for name in OPTION_HELP}
    if can_drop:
        given["gap_remedy"] = "Fill it in, remove the row or give --drop-incomplete"
    elif getattr(arguments, "drop_incomplete", False):
        raise ValueError("--drop-incomplete is not for sequences, whose rows must stay in step.")
    names = [name for name in [*expected, *(arguments.categorical or ())] if isinstance(name, str)]
    return open_source(arguments.table, ReadOptions(**given, flags=True), names)


def has_column(source: Source, name: str) -> bool:
    try:
        source.find(name)
    except ValueError:
        return False
    return True


def is_fasta(source: Source) -> bool:
    return source.sequence is not None and source.names == ["id", "symbol"]


def column_or_number(source: Source, text: str) -> str | float:
    """A column's name, or else one number for every row."""
    if not has_column(source, text):
        try:
            return float(text)
        except ValueError:
            pass
    return source.find(text)


def _overlaps(path: str, other: str) -> bool:
    if os.path.isfile(path) and os.path.isfile(other):
        return os.path.samefile(path, other)
    return os.path.realpath(path) == os.path.realpath(other) and not os.path.exists(path)


def check_output(path: str | None, *inputs: str | None, name: str = "--output") -> None:
    """Refuse, before any work, an output that cannot be written or would spoil an input."""
    if path is None or path == "-":
        return
    check_writable(path)
    for source in filter(None, inputs):
        if _overlaps(path, source):
            raise ValueError(f"{name} {path} would overwrite an input. Choose another name.")
        folder = os.path.join(os.path.realpath(source), "")
        if os.path.isdir(source) and os.path.realpath(path).startswith(folder):
            raise ValueError(
                f"{name} {path} would become part of the table {source}. Put it outside."
            )


def warn_of_empty_rows(source: Source, result: str) -> None:
    if source.first_gap is not None:
        warnings.warn(
            f"{source.label} has empty rows, first on line {source.first_gap}. {result} If they "
            "are missing values, give --keep-empty-rows.",
            stacklevel=1,
        )


def warn_of_dropped_rows(source: Source) -> None:
    if count := source.n_dropped:
        rows = "1 incomplete row" if count == 1 else f"{count:,} incomplete rows, the first"
        warnings.warn(f"Left out {rows} at {source.first_dropped}.", stacklevel=1)


@contextmanager
def counting(
    action: str, total: int | None = None, unit: str = "rows", *, shown: bool = True
) -> Iterator[Callable[[int], object]]:
    """A function that counts work done, on standard error if that is a terminal."""
    if not (shown and on_terminal()):
        yield lambda count: None
        return
    with tqdm(desc=action, total=total, unit=f" {unit}", unit_scale=True, leave=False) as bar:
        yield bar.update
