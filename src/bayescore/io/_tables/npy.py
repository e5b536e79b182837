"""A NumPy file, mapped into memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from bayescore._core.stored import Mapped
from bayescore.io._tables.arrow import Cells, pa
from bayescore.io._tables.options import ReadOptions
from bayescore.io._tables.source import BATCH_CELLS, MAX_COLUMNS, Batch, Source


def _cells(values: np.ndarray) -> Cells:
    """In the nearest type that Arrow has."""
    if values.dtype.kind == "M" and np.datetime_data(values.dtype)[0] in ("Y", "M", "W", "h", "m"):
        values = values.astype("M8[s]")
    elif values.dtype == np.longdouble:
        values = values.astype(np.float64)
    return pa.array(values)


class Npy(Source):
    """A vector or a matrix, with columns x0, x1, ..., or records with named fields."""

    def __init__(self, label: str, path: Path, options: ReadOptions, lasting: bool) -> None:
        # Whether the file is the user's own, and so outlives this source.
        self.lasting = lasting
        try:
            array = np.load(path.resolve(), mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError, OverflowError, SyntaxError, SystemError, TokenError) as error:
            raise ValueError(f"{label} is damaged, or is no array of numbers: {error}") from None
        fields = array.dtype.names
        kinds = [array.dtype[field] for field in fields] if fields else [array.dtype]
        if array.ndim not in ((1,) if fields else (1, 2)) or not array.size:
            raise ValueError(f"{label} must hold rows and columns; its shape is {array.shape}.")
        if any(kind.kind not in "biufUM" for kind in kinds):
            raise ValueError(f"{label} must hold real numbers, text or dates, not {array.dtype}.")
        if array.size // len(array) > MAX_COLUMNS:
            raise ValueError(
                f"{label} has {array.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}."
            )
        self.array = array if fields else array.reshape(len(array), -1)
        super().__init__(label, fields or [f"x{i}" for i in range(self.array.shape[1])], options)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        size = max(BATCH_CELLS // len(self.names), 64)
        rows, positions = Mapped(self.array), {name: self.position(name) for name in names}
        for start in range(0, len(rows), size):
            block = rows[start : start + size]
            cells = {
                name: _cells(block[name] if block.dtype.names else block[:, position])
                for name, position in positions.items()
            }
            yield Batch(cells, f"{self.label}, row", start + 1 + np.arange(len(block)))
