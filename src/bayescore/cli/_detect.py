"""``bayescore detect``."""

import argparse
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from bayescore.cli._options import add_options, given_options
from bayescore.cli._report import on_terminal
from bayescore.cli._tables import (
    add_names,
    add_output_options,
    add_reading_options,
    add_table_argument,
    check_output,
    counting,
    open_table,
    output_table,
    warn_of_empty_rows,
    with_ids,
    writes_to_terminal,
)
from bayescore.cli._wording import InputError, Wording
from bayescore.io._tables import Table, spool
from bayescore.io._tables.arrow import pa
from bayescore.signal import detect_periodic

# The table gives the first three, and only summaries are written.
_NOT_OPTIONS = ("y", "times", "axis", "full")
_FACTS = (
    "signal_probability",
    "log_bayes_factor",
    "frequency",
    "frequency_std",
    "period",
    "n_harmonics",
    "strongest_harmonic",
    "strongest_frequency",
    "noise_std",
    "log_evidence",
)
_COUNTS = ("n_harmonics", "strongest_harmonic")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s table --max-harmonics N [options]"
    parser.epilog = (
        f"Each series gets a row: {', '.join(_FACTS)}, and the amplitude of each harmonic. "
        "Frequencies are in cycles per unit of --times, which for dates is a day."
    )
    add_table_argument(parser)
    add_output_options(parser, "write JSON Lines: an object a series")
    group = parser.add_argument_group("columns")
    series = group.add_mutually_exclusive_group()
    add_names(series, "--columns", "the series [all that have no other use]")
    add_names(series, "--exclude", "columns to leave out")
    group.add_argument("--times", metavar="COLUMN", help="numbers or dates [0, 1, 2, ...]")
    group.add_argument(
        "--sequence",
        metavar="COLUMN",
        help="each run of rows with the same id in this column is searched alone",
    )
    add_options(parser, detect_periodic, skip=_NOT_OPTIONS)
    add_reading_options(parser)


def _read(arguments: argparse.Namespace) -> tuple[Table, list[str], str, str | None]:
    """The table, the names of its series, its label and the name of its ids."""
    apart = [name for name in (arguments.times, arguments.sequence) if name is not None]
    listed = [*(arguments.columns or ()), *(arguments.exclude or ())]
    with open_table(arguments, apart + listed) as source, counting("reading") as count:
        names = list(dict.fromkeys(map(source.find, arguments.columns or ())))
        sequence = source.find(arguments.sequence) if arguments.sequence else source.sequence
        names = names or source.others([*apart, *listed, *filter(None, [sequence])])
        if not names or set(names) & set(map(source.find, apart)):
            raise ValueError("The series must be one or more columns besides the times and ids.")
        table = spool(
            source,
            names + ([] if arguments.times is None else [source.find(arguments.times)]),
            sequence=sequence,
            progress=count,
        )
    if arguments.times is None:
        warn_of_empty_rows(source, "The rows around them count as neighbours.")
    return table, names, source.label, sequence


def _check_kinds(table: Table, names: list[str], times: str | None) -> None:
    for name, reading in table.schema.items():
        if name in names and reading["kind"] == "date":
            raise ValueError(f"Column {name!r} holds dates. Give it as --times, or --exclude it.")
        if reading["kind"] == "category":
            remedy = "Give it as --sequence, or --exclude it." if name in names else "Give numbers."
            raise ValueError(f"Column {name!r} holds text. {remedy}")
    if times is not None:
        table.require_complete([times])


def _summaries(found: Any, n_series: int, n_harmonics: int) -> dict[str, np.ndarray]:
    """The columns of the output. If nothing was ``found``, they are blank."""
    facts = {name: np.full(n_series, 0 if name in _COUNTS else np.nan) for name in _FACTS}
    amplitudes = np.full((n_series, n_harmonics), np.nan)
    if found is not None:
        for name in facts:
            facts[name][:] = 1 / found.frequency if name == "period" else getattr(found, name)
        amplitudes[:] = found.amplitudes
    return facts | {f"amplitude_{k + 1}": column for k, column in enumerate(amplitudes.T)}


def _search(y: np.ndarray, times: Any, options: dict[str, Any]) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".* series are too short")  # said once, by name, below
        return detect_periodic(y if y.shape[1] > 1 else y[:, 0], times=times, full=False, **options)


def _each_sequence(table: Table, search: Callable[[slice], Any], shown: bool) -> Iterator[Any]:
    """Each sequence's result, or None if it cannot be searched. If none can, that is an error."""
    lengths: Any = table.lengths
    failures, waiting = [], 0
    with counting("searching", len(lengths), "sequences", shown=shown) as count:
        for stop, length in zip(np.cumsum(lengths).tolist(), lengths.tolist(), strict=True):
            try:
                found = search(slice(stop - length, stop))
            except InputError as error:
                failures.append(
                    f"in the sequence that starts at {table.place(stop - length)}: {error}"
                )
                waiting += 1
            else:
                yield from [None] * waiting + [found]
                waiting = 0
            del failures[1:]
            count(1)
    if waiting == len(lengths):
        raise InputError(f"No sequence can be searched; {failures[0]}")
    yield from [None] * waiting
    if failures:
        warnings.warn(f"Some sequences cannot be searched; first {failures[0]}", stacklevel=1)


def run(arguments: argparse.Namespace) -> None:
    check_output(arguments.output, arguments.table)
    options = {"verbose": on_terminal() and not arguments.sequence} | given_options(arguments)
    if np.ndim(options.get("frequencies", ())) == 0 and options["frequencies"] is not None:
        options["frequencies"] = [options["frequencies"]]
    table, names, label, sequence = _read(arguments)
    wording = Wording([*arguments.flags, "times"], label, table.place, names, names)
    output = output_table(arguments)

    def search(rows: slice) -> Any:
        wording.first = rows.start
        with wording.applied():
            whole = rows.stop - rows.start == len(table)
            y = np.asarray(table[names]) if whole else table[names][rows]
            return _search(
                y, None if arguments.times is None else table[arguments.times][rows], options
            )

    with table, output as write:
        _check_kinds(table, names, arguments.times)
        ids: Any = table.sequence_ids
        shown, whole = not writes_to_terminal(arguments), slice(0, len(table))
        results = _each_sequence(table, search, shown) if sequence else [search(whole)]
        skipped: list[str] = []
        for number, found in enumerate(results):
            facts = _summaries(found, len(names), options["max_harmonics"])
            blank, series = np.isnan(facts["log_evidence"]), np.array(names, object)
            cells = {name: pa.array(values, mask=blank) for name, values in facts.items()}
            key = {sequence: ids.take([number] * len(names))} if sequence else {}
            write(with_ids(key, {"series": series} | cells))
            if found is not None and not skipped:
                skipped = series[blank].tolist()
    if skipped:
        warnings.warn(
            f"Series that are too short, or do not vary about their trend, get empty cells; the "
            f"first is {skipped[0]!r}.",
            stacklevel=1,
        )
