"""pyarrow, imported at its first use, and what is asked of its arrays in several places."""

from typing import Any

import numpy as np

from bayescore._core.extras import import_extra

Cells = Any  # A pyarrow array.


class _Module:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        setattr(self, attribute, value := getattr(import_extra(self._name, "batch"), attribute))
        return value


pa, pc, arrow_csv, pq = (_Module(f"pyarrow{part}") for part in ("", ".compute", ".csv", ".parquet"))


def is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def decoded(cells: Cells) -> Cells:
    """The values themselves, in place of a dictionary and indices."""
    return cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells


def to_numpy(cells: Cells) -> np.ndarray:
    """Nulls among numbers become NaN."""
    return cells.to_numpy(zero_copy_only=False)


def matches(cells: Cells, pattern: str) -> np.ndarray:
    """Which cells match as a whole. A null does not."""
    return to_numpy(pc.match_substring_regex(cells, f"^(?:{pattern})$").fill_null(False))


def characters(cells: Cells) -> np.ndarray:
    """The bytes of all the cells of a string array, end to end, with no copy."""
    _, offsets, data = cells.buffers()
    if data is None or not len(cells):
        return np.empty(0, np.uint8)
    ends = np.frombuffer(offsets, np.int32, cells.offset + len(cells) + 1)
    return np.frombuffer(data, np.uint8)[ends[cells.offset] : ends[-1]]


def has(cells: Cells, character: str) -> bool:
    """Whether this ASCII character is in any cell: far quicker than a search cell by cell."""
    return bool((characters(cells) == ord(character)).any())


def distinct(cells: Cells) -> tuple[list[str | None], np.ndarray]:
    """The different texts, in the order of their first rows, and the index of each cell's."""
    if pa.types.is_dictionary(cells.type):
        # A dictionary may hold values that no row has.
        used = pc.dictionary_encode(cells.indices, null_encoding="encode")
        values = cells.dictionary.take(used.dictionary)
    else:
        used = pc.dictionary_encode(cells, null_encoding="encode")
        values = used.dictionary
    texts = pc.utf8_trim_whitespace(values.cast(pa.string()))
    return texts.to_pylist(), to_numpy(used.indices)
