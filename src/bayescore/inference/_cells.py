"""What can be asked of a table's cells, whether its rows are independent or in sequence."""

from collections.abc import Callable
from functools import cached_property
from operator import or_
from typing import Any

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import check_finite, column_label, place
from bayescore._core.workers import blocks
from bayescore.inference._views import AnyRows, Result, survey

_READ_CELLS = 2**18


def not_counts(values: Matrix) -> np.ndarray:
    return (values < 0) | (values > np.floor(values))


def _largest(values: np.ndarray) -> float:
    if values.dtype.kind == "f":
        whole = not not_counts(values).any()
        return float(np.fmax.reduce(values, axis=None, initial=0)) if whole else np.inf
    # Read as unsigned, a negative number is larger than any other, so one pass does.
    largest = int(values.view(values.dtype.str.replace("i", "u")).max())
    signed = values.dtype.kind == "i"
    return np.inf if signed and largest > np.iinfo(values.dtype).max else float(largest)


class Cells:
    """Values of any type, in memory or stored."""

    values: AnyRows
    n_rows: int
    n_columns: int
    has_gaps: bool
    names: Any
    pieces: list[slice]

    def label(self, column: int) -> str:
        return column_label(column, self.names)

    def _reads(self) -> list[slice]:
        """Pieces for a pass whose result does not depend on them."""
        return blocks(self.n_rows, _READ_CELLS // self.n_columns + 1)

    def survey(
        self, statistics: Callable[[slice], Result], merge: Callable[[Result, Result], Result]
    ) -> Result:
        return survey(self.values, statistics, merge, self.pieces)

    def _find_gaps(self) -> bool:
        """Whether there is a NaN. An infinity is an error."""
        values, names = self.values, self.names

        def part(rows: slice) -> bool:
            return check_finite("X", values[rows], names, gaps=True, first=rows.start)

        return values.dtype.kind == "f" and survey(values, part, or_, self._reads())

    @cached_property
    def largest_count(self) -> float:
        """The largest value, or infinity unless all are whole numbers from zero up."""
        return survey(self.values, lambda rows: _largest(self.values[rows]), max, self._reads())

    def column_maxima(self) -> Vector:
        """Of each column and zero."""
        return self.survey(
            lambda rows: np.fmax.reduce(self.values[rows], axis=0, dtype=float, initial=0), np.fmax
        )

    def dense(self, rows: slice | Indices) -> Matrix:
        """A float64 copy of some rows."""
        return np.array(self.values[rows], np.float64, order="C")

    def _row_totals(self, rows: slice) -> tuple[Indices, Vector]:
        """How many gaps each row has, and the sum of its other cells."""
        values = self.dense(rows)
        return np.isnan(values).sum(axis=1), np.nansum(values, axis=1)

    def require_totals(self, trials: int | None) -> None:
        """Rows of counts add up to ``trials``, or without it have no gap unless they are blank."""

        def check(rows: slice) -> None:
            gaps, totals = self._row_totals(rows)
            if trials is None and (bad := (gaps > 0) & (gaps < self.n_columns)).any():
                raise ValueError(
                    f"Row {rows.start + bad.argmax()} of X is partly missing, so its total is "
                    "unknown. Set n_trials, or make the whole row NaN."
                )
            if trials and (bad := (totals > trials) | ((totals < trials) & (gaps == 0))).any():
                raise ValueError(
                    f"Row {rows.start + bad.argmax()} of X adds up to {totals[bad][0]:g}, but "
                    f"n_trials={trials}. Leave n_trials as None if totals differ."
                )

        if trials or self.has_gaps:
            self.survey(check, lambda *_: None)

    def _first_not_count(self, most: float) -> tuple[float, str] | None:
        for rows in self.pieces:
            values = self.dense(rows)
            if (bad := not_counts(values) | (values > most)).any():
                row, column = np.argwhere(bad)[0]
                return self.values[rows][row, column], place(rows.start + row, column, self.names)
        return None

    def require_counts(self, what: str = "whole numbers from 0 up", most: float = 2.0**53) -> None:
        if self.largest_count > most and (found := self._first_not_count(most)):
            value, where = found
            raise ValueError(f"X must hold {what}, or NaN where missing; got {value} at {where}.")
