"""Tables in files, a block of rows at a time.

A `Source` gives batches of cells, `read_blocks` turns them into numbers, and `spool` keeps the
numbers in a scratch file as a `Table`.
"""

from bayescore.io._tables.blocks import Block, read_blocks
from bayescore.io._tables.formats import open_source
from bayescore.io._tables.options import OPTION_HELP, ReadOptions
from bayescore.io._tables.reading import read_table, spool
from bayescore.io._tables.schema import Schema, indicator_names, indicators
from bayescore.io._tables.source import Source
from bayescore.io._tables.table import Table
from bayescore.io._tables.writing import write_blocks

__all__ = [
    "OPTION_HELP",
    "Block",
    "ReadOptions",
    "Schema",
    "Source",
    "Table",
    "indicator_names",
    "indicators",
    "open_source",
    "read_blocks",
    "read_table",
    "spool",
    "write_blocks",
]
