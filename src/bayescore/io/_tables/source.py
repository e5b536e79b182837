"""What every file format gives: named columns, in batches that know where their rows came from."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Self
from unicodedata import normalize

import numpy as np

from bayescore.io._tables.arrow import Cells
from bayescore.io._tables.options import ReadOptions

MAX_COLUMNS = 20_000
BATCH_CELLS = 2**19


def name_key(name: str) -> str:
    return " ".join(normalize("NFKC", name).split()).casefold()


def quoted(text: object) -> str:
    """A cell or a name, short enough for a message."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
    return ", ".join(map(quoted, names[:20])) + more


class Names:
    """Finds a column by its exact name, or else without regard to case and spacing."""

    def __init__(self, label: str, names: Sequence[str]) -> None:
        self._label, self._names = label, names
        self._alike: dict[str, list[int]] = {}
        for position, name in enumerate(names):
            self._alike.setdefault(name_key(name), []).append(position)

    def position(self, name: str) -> int:
        alike = self._alike.get(name_key(str(name)), [])
        found = [i for i in alike if self._names[i] == name] or alike
        if len(found) != 1:
            raise ValueError(
                f"{self._label} has {len(found) or 'no'} columns named {name!r}; it has "
                f"{listed(self._names)}."
            )
        return found[0]


@dataclass(frozen=True)
class Batch:
    """Some rows: their cells by column, and their numbers in the file."""

    cells: dict[str, Cells]
    origin: str  # Such as "a.csv, line".
    numbers: np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def chosen(self, rows: np.ndarray) -> "Batch":
        cells = {name: each.take(rows) for name, each in self.cells.items()}
        return Batch(cells, self.origin, self.numbers[rows])

    def place(self, row: int, column: str | None = None) -> str:
        where = f"{self.origin} {self.numbers[row]}"
        return where if column is None else f"{where}, column {quoted(column)}"


class Source(ABC):
    """An open file whose columns are known, and whose rows can be read once.

    Attributes
    ----------
    label : str
        The file, for messages.
    names : list of str
        The columns, as the file spells them.
    sequence : str or None
        The column that the format itself divides into sequences.
    first_gap : int or None
        Once rows are read, the line of the first empty row skipped between two others.
    n_dropped : int
    first_dropped : str or None
        Once rows are read, how many were left out for a missing value, and the first one's place.
    """

    sequence: str | None = None
    first_gap: int | None = None
    n_dropped = 0
    first_dropped: str | None = None
    # Whether 1.234 is a little more than one, unless other numbers show otherwise.
    trusts_points = True

    def __init__(self, label: str, names: Sequence[str], options: ReadOptions) -> None:
        if len(names) > MAX_COLUMNS:
            raise ValueError(f"{label} has {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
        self.label, self.names, self.options = label, list(names), options
        self.resources = ExitStack()
        self.position = Names(label, self.names).position

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """Every row of these columns, which are spelled as in the file. No batch is empty."""

    def find(self, name: str) -> str:
        """The file's own spelling of a name."""
        return self.names[self.position(name)]

    def others(self, taken: Iterable[str]) -> list[str]:
        """The columns that are not among these. Each must have a name of its own."""
        taken = set(taken)
        # Any number of columns without a name can be left out at once.
        used = {name if name in self.names else self.find(name) for name in taken}
        rest = [name for name in self.names if name not in used]
        if "" in rest:
            raise ValueError(
                f"{self.label}: column {self.names.index('') + 1} has no name. Name it, or if it "
                f"is a row index, leave it out with {self.options.spell('exclude', '')}."
            )
        return [self.find(name) for name in rest]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.resources.close()
