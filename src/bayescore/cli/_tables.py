"""What the commands that read a table share."""

import argparse
import os
from collections.abc import Sequence
from typing import Any

from bayescore._core.arrays import Vector
from bayescore._core.extras import import_extra
from bayescore._core.files import check_writable


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", help="a CSV or TSV file with a header, or - for standard input")
    parser.add_argument(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, . or , [detected]"
    )
    parser.add_argument(
        "--row-noise-variance",
        metavar="COLUMN",
        help="the column of each row's known noise variance",
    )


def check_output(path: str, *inputs: str) -> None:
    """Refuse, before any work, an output that cannot be written or would replace an input."""
    check_writable(path)
    for source in inputs:
        if os.path.isfile(path) and os.path.isfile(source) and os.path.samefile(path, source):
            raise ValueError(f"--output {path} would overwrite an input. Choose another name.")


def as_frame(columns: Sequence[Vector], names: Sequence[str]) -> Any:
    """Columns with their names, as estimators take them."""
    return import_extra("pyarrow", "batch").table(list(columns), names=list(names))
