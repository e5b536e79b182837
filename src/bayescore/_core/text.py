"""Strings packed into rows of floats, so that models can pick, store and save them like any row.

A packed row has the user's columns, then its strings, then zeros, and last the number of the
user's columns. The cell of a text column holds the place in the row where its string is: the
count of its UTF-8 bytes, and then those bytes, six to a whole number. A row needs nothing outside
itself, and tables may differ in width. This layout is part of the model file's format.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Matrix
from bayescore._core.memory import require_memory
from bayescore._core.validation import as_floats, check_finite, column_label, place

_BYTES = 6


def _as_numbers(strings: np.ndarray, column: int, names: Any) -> tuple[Indices, np.ndarray]:
    """Each string's count of bytes, and all their numbers end to end."""
    for row, value in enumerate(strings):
        if not isinstance(value, str):
            raise ValueError(
                f"X has {value} ({type(value).__name__}) at {place(row, column, names)}, where "
                "the kernel needs a str. Drop that row, or convert the value."
            )
    encoded = [value.encode("utf-8", "surrogatepass") for value in strings]
    joined = b"".join(value + bytes(-len(value) % _BYTES) for value in encoded)
    words = np.zeros((len(joined) // _BYTES, 8), np.uint8)
    words[:, :_BYTES] = np.frombuffer(joined, np.uint8).reshape(-1, _BYTES)
    return np.array([len(value) for value in encoded], np.intp), words.view("<u8")[:, 0]


def pack(columns: list[np.ndarray], texts: Collection[int], names: Any) -> Matrix:
    """Rows for the columns, of which those in ``texts`` hold strings and the rest numbers."""
    strings = {j: _as_numbers(columns[j], j, names) for j in sorted(texts)}
    head = np.zeros((len(columns[0]), len(columns)))
    for j in set(range(len(columns))) - set(texts):
        head[:, j] = as_floats(f"{column_label(j, names)}, which no Spectrum reads,", columns[j])
    check_finite("X", head, names)
    ends = np.full(len(head), len(columns))
    for j, (sizes, _) in strings.items():
        head[:, j] = ends
        ends += 1 - (-sizes // _BYTES)
    require_memory(
        len(head) * (ends.max() + 1.0),
        f"A table of {len(head):,} strings, each with room for the longest,",
        "Shorten the longest strings, or pass fewer rows at a time.",
    )
    rows = np.zeros((len(head), ends.max() + 1))
    rows[:, : len(columns)], rows[:, -1] = head, len(columns)
    for j, (sizes, numbers) in strings.items():
        firsts = np.arange(len(rows)) * rows.shape[1] + head[:, j].astype(np.intp)
        counts = -(-sizes // _BYTES)
        shifts = np.repeat(firsts + 1 - (counts.cumsum() - counts), counts)
        rows.ravel()[firsts] = sizes
        rows.ravel()[shifts + np.arange(len(numbers))] = numbers
    return rows


def own_width(rows: Matrix) -> int:
    """How many columns of packed rows are the user's."""
    return int(rows[0, -1])


def stacked(first: Matrix, second: Matrix) -> Matrix:
    """One table under another. Only packed ones can differ in width, and the narrower is padded."""
    rows = np.zeros((len(first) + len(second), max(first.shape[1], second.shape[1])))
    for part, table in zip(np.split(rows, [len(first)]), (first, second), strict=True):
        part[:, : table.shape[1] - 1], part[:, -1] = table[:, :-1], table[:, -1]
    return rows
