"""Open a file of any format, which is told by its first bytes and never by its name."""

import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from bayescore._core.extras import import_extra
from bayescore._core.files import FilePath
from bayescore.io._tables.delimited import Delimited
from bayescore.io._tables.fasta import Fasta, is_fasta
from bayescore.io._tables.npy import Npy
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.parquet import Parquet
from bayescore.io._tables.scratch import Scratch
from bayescore.io._tables.source import Source
from bayescore.io._tables.text import Text, decompressed, peek


def open_source(
    path: FilePath, options: ReadOptions | None = None, expected: Sequence[str] = ()
) -> Source:
    """Open a file, a Parquet folder or ``"-"``. ``expected`` names help to find the header."""
    import_extra("pyarrow", "batch")
    options = options or ReadOptions()
    path = os.fspath(path)
    piped = path == "-"
    label = "standard input" if piped else path
    if not piped and os.path.isdir(path):
        return Parquet(label, Path(path), options)
    with ExitStack() as stack:
        if piped and (sys.stdin is None or sys.stdin.isatty()):
            raise ValueError("Nothing is piped to standard input. Name a file in place of -.")
        raw = sys.stdin.buffer if piped else stack.enter_context(open(path, "rb"))
        stream, codec = decompressed(raw, label)
        head, stream = peek(stream)
        source: Source
        if head.startswith((b"PAR1\x15", b"\x93NUMPY")) or (head[:4] == b"PAR1" and b"\0" in head):
            file, lasting = Path(path), not (piped or codec) and os.path.isfile(path)
            if not lasting:
                # These formats cannot be read from front to back.
                copy = Scratch(options)
                stack.callback(copy.close)
                shutil.copyfileobj(stream, copy)
                file = copy.path
            is_parquet = head.startswith(b"PAR1")
            source = (
                Parquet(label, file, options) if is_parquet else Npy(label, file, options, lasting)
            )
        else:
            text = Text(stream, head, label, options)
            fasta = options.header_line is None and is_fasta(text.opening)
            source = Fasta(text, options) if fasta else Delimited(text, options, expected)
        source.resources.push(stack.pop_all())
        return source
