"""The table that a trace prints."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from bayescore._core.arrays import Vector


class Summary(Mapping[str, Vector]):
    """A table with a row for each of ``names``. It maps each heading to its column."""

    def __init__(self, names: list[str], columns: dict[str, Vector], problems: list[str]) -> None:
        self.names, self._columns, self._problems = names, columns, problems

    def __getitem__(self, heading: str) -> Vector:
        return self._columns[heading]

    def __iter__(self) -> Iterator[str]:
        return iter(self._columns)

    def __len__(self) -> int:
        return len(self._columns)

    def to_frame(self) -> Any:
        """Return the table as a pandas frame, indexed by ``names``. It needs pandas."""
        import pandas as pd

        return pd.DataFrame(self._columns, index=self.names)

    def _cell(self, heading: str, row: int) -> str:
        value, spread = self[heading][row], self["std"][row]
        if heading.startswith("ess") or heading == "rhat":
            return f"{value:.{3 if heading == 'rhat' else 0}f}"
        if heading in ("std", "mcse") or not (spread > 0 and value):
            return f"{value:.{2 if heading == 'mcse' else 3}g}"
        # Down to a hundredth of the spread, however large the value.
        digits = np.floor(np.log10(abs(value))) - np.floor(np.log10(spread)) + 3
        return f"{value:.{int(np.clip(digits, 1, 17))}g}"

    def __repr__(self) -> str:
        rows = [["", *self]]
        rows += [[name, *(self._cell(h, j) for h in self)] for j, name in enumerate(self.names)]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines = ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
        return "\n".join(lines + [f"Warning: {problem}" for problem in self._problems])
