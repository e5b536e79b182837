"""Read a file once, into a table that can be read many times."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from bayescore._core.files import FilePath
from bayescore.io._tables.blocks import Converter
from bayescore.io._tables.formats import open_source
from bayescore.io._tables.npy import Npy
from bayescore.io._tables.options import ReadOptions, as_texts
from bayescore.io._tables.schema import Schema
from bayescore.io._tables.scratch import Scratch, Shelf
from bayescore.io._tables.sequences import Sequences
from bayescore.io._tables.source import Source
from bayescore.io._tables.table import Places, Table


def spool(
    source: Source,
    columns: Sequence[str],
    *,
    schema: Schema | None = None,
    sequence: str | None = None,
    keep: Sequence[str] = (),
    drop: Sequence[str] = (),
    progress: Callable[[int], object] | None = None,
) -> Table:
    """Read these columns into a table, which outlives the source.

    ``keep`` names columns for `Table.kept_blocks`, ``drop`` is as in `read_blocks`, and
    ``progress`` is given the number of rows in each block. The rest are as in `read_table`.
    """
    names = list(dict.fromkeys(columns))
    converter = Converter(source, names, schema, drop)
    converted = list(converter.columns.values())
    sequence = source.sequence if sequence is None else source.find(sequence)
    sequences = None if sequence is None else Sequences(sequence)
    in_place = (
        isinstance(source, Npy)
        and source.lasting
        and not drop
        and source.array.dtype.kind in "iuf"
        and all(column.changes_no_number for column in converted)
    )
    places = Places()
    with ExitStack() as on_failure:
        scratch = shelf = None
        if not in_place:
            scratch = Scratch(source.options)
            on_failure.callback(scratch.close)
        if keep:
            shelf = Shelf(source.options)
            on_failure.callback(shelf.close)
        # Writing takes as long as reading does, so one block is written while the next is read.
        writer = on_failure.enter_context(ThreadPoolExecutor(1))
        written: Future = writer.submit(lambda: None)
        for block in converter.blocks([*keep, *([] if sequence is None else [sequence])]):
            start = len(places)
            places.add(block.batch)
            if scratch is not None:
                written.result()
                written = writer.submit(scratch.write, block.values)
            if shelf is not None:
                shelf.add(replace(block.batch, cells={name: block.kept[name] for name in keep}))
            if sequences is not None:
                sequences.add(block.batch)
                # Unsorted rows make nearly a sequence each, so they are caught as the rows double.
                if start.bit_length() < len(places).bit_length():
                    sequences.finish(places)
            if progress is not None:
                progress(len(block))
        written.result()
        writer.shutdown()
        lengths, ids = (None, None) if sequences is None else sequences.finish(places)
        on_failure.pop_all()
    entries, recodes = zip(*(column.finish() for column in converted), strict=True)
    if scratch is not None:
        array, positions = scratch.mapped((len(places), len(names))), list(range(len(names)))
    else:
        assert isinstance(source, Npy)
        array, positions = source.array, [source.position(column.name) for column in converted]
    return Table(
        columns=tuple(names),
        schema=dict(zip(names, entries, strict=True)),
        lengths=lengths,
        sequence_ids=ids,
        _label=source.label,
        _array=array,
        _positions=positions,
        _recodes={i: recode for i, recode in enumerate(recodes) if recode is not None},
        _places=places,
        _first_missing=[column.first_missing for column in converted],
        _scratch=scratch,
        _kept=shelf,
    )


def read_table(
    path: FilePath,
    *,
    columns: Sequence[str] | None = None,
    exclude: Sequence[str] = (),
    sequence: str | None = None,
    schema: Schema | None = None,
    categorical: Sequence[str] = (),
    missing: Sequence[str] = (),
    not_missing: Sequence[str] = (),
    delimiter: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    quote: str | None = None,
    encoding: str | None = None,
    header_line: int | None = None,
    date_format: str | None = None,
    keep_empty_rows: bool = False,
    split_at_empty_rows: bool = False,
    scratch: FilePath | None = None,
) -> Table:
    """Read a table of any size, in blocks, into a scratch file from which models fit.

    Parameters
    ----------
    path : str or path
        CSV, TSV or FASTA, compressed or not; Parquet, a file or a folder; ``.npy``; or ``"-"`` for
        standard input.
    columns : sequence of str, optional
        The columns to read. By default, those of ``schema``, or else all but ``sequence``.
    exclude : sequence of str
        Columns to leave out.
    sequence : str, optional
        The column of ids whose runs give ``Table.lengths``. FASTA's records do so unasked.
    schema : dict, optional
        An earlier ``Table.schema``, so that each category gets the code that it had there.
    categorical : sequence of str
        Columns to read as categories, though they hold numbers or very many texts.
    missing, not_missing : sequence of str
        More spellings of a missing value; and usual ones, such as NA, that are categories here.
    delimiter, decimal, thousands, encoding : str, optional
        How the file was written. What is not given is detected, or asked for if it is in doubt.
    quote : {'"', "none"}, optional
        Whether quotation marks enclose cells, as they do by default, or are ordinary characters.
    header_line : int, optional
        The line of the names, counted from 1. With 0, the columns are named x0, x1, ...
    date_format : str, optional
        In the codes of ``strptime``, such as ``"%d/%m/%Y"``.
    keep_empty_rows : bool
        Whether empty rows are rows of missing values. If not, they are skipped with a warning.
    split_at_empty_rows : bool
        Whether empty rows divide the table into sequences, in place of a column of ids.
    scratch : str or path, optional
        The folder for the scratch file, which takes 8 bytes a cell. By default, the system's.

    Returns
    -------
    Table
    """
    options = ReadOptions(
        delimiter=delimiter,
        decimal=decimal,
        thousands=thousands,
        quote=quote,
        encoding=encoding,
        header_line=header_line,
        date_format=date_format,
        missing=missing,
        not_missing=not_missing,
        categorical=categorical,
        keep_empty_rows=keep_empty_rows,
        split_at_empty_rows=split_at_empty_rows,
        scratch=scratch,
    )
    named = as_texts(schema if columns is None else columns)
    left_out, ids = as_texts(exclude), as_texts(sequence)
    expected = [*named, *left_out, *ids, *options.categorical]
    with open_source(path, options, expected) as source:
        if columns is None and not schema:
            names = source.others([*left_out, *(ids or as_texts(source.sequence))])
        else:
            # A name that the file lacks can be left out too, if it is spelled as in the schema.
            names = [name for name in named if name not in left_out]
            unwanted = {source.find(name) for name in left_out if name not in named}
            names = [name for name in names if source.find(name) not in unwanted]
        table = spool(source, names, schema=schema, sequence=sequence)
    if source.first_gap is not None:
        warnings.warn(
            f"{source.label} has empty rows, first on line {source.first_gap}. They are skipped; "
            "if they are missing values, give keep_empty_rows=True.",
            stacklevel=2,
        )
    return table
