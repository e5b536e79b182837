"""The values to draw and their names, from arrays and from pandas."""

from datetime import date
from typing import Any, NamedTuple

import numpy as np

from bayescore._core.arrays import Vector
from bayescore._core.columns import one_column
from bayescore._core.inputs import column_names
from bayescore._core.validation import as_floats, check_finite
from bayescore.plot._canvas import Axes, library, plain


class Column(NamedTuple):
    """Numbers for one axis, with NaN for a gap. Dates are matplotlib's numbers of days."""

    values: Vector
    name: str
    dates: bool = False
    zone: Any = None

    def label_x(self, ax: Axes) -> None:
        ax.set_xlabel(self.name)
        if self.dates:
            dates = library("dates")
            ax.xaxis_date(self.zone)
            ax.xaxis.set_major_locator(locator := dates.AutoDateLocator(self.zone))
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator, self.zone))


def is_frame(X: Any) -> bool:
    return hasattr(X, "iloc") and X.ndim == 2


def as_table(X: Any) -> Any:
    """A data frame as it is, and anything else as a matrix of floats. A vector is one column."""
    if hasattr(X, "iloc") and X.ndim == 1:
        X = X.to_frame()
    if hasattr(X, "toarray"):
        raise TypeError("X is sparse, and this picture needs a dense table. Use X.toarray().")
    table = X if is_frame(X) else as_floats("X", X)
    table = table[:, None] if table.ndim == 1 else table
    if table.ndim != 2 or 0 in table.shape:
        raise ValueError(f"X must be a table with rows and columns; got shape {table.shape}.")
    return table


def names_of(X: Any, model: Any) -> list[str] | None:
    """The columns' names, from X or else from the fit."""
    if isinstance(name := getattr(X, "name", None), str) and not is_frame(X):
        return [name]
    names = column_names(X)
    names = getattr(model, "feature_names_in_", None) if names is None else names
    return None if names is None else list(names)


def column_name(j: int, n_columns: int, names: list[str] | None, alone: str = "x") -> str:
    if names is not None and len(names) == n_columns:
        return plain(names[j])
    return alone if n_columns == 1 else f"column {j}"


def numbers(name: str, values: Any) -> Vector:
    """Floats, with NaN for pandas' missing values."""
    if hasattr(values, "iloc") and values.ndim == 1 and values.dtype.kind in "biuf":
        values = values.to_numpy(float, na_value=np.nan)
    array = as_floats(name, values)
    check_finite(name, np.atleast_1d(array), gaps=True)
    return array


def column_of(table: Any, j: int, names: list[str] | None, alone: str = "x") -> Column:
    name = column_name(j, table.shape[1], names, alone)
    values = table.iloc[:, j] if is_frame(table) else table[:, j]
    return Column(numbers(f"X ({name})", values), name)


def one_a_row(name: str, values: np.ndarray, n_rows: int) -> np.ndarray:
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must have one value for each of the {n_rows} rows of X; got shape "
            f"{values.shape}."
        )
    return values.reshape(n_rows)


def target(y: Any, n_rows: int, output: Any = None) -> tuple[Column, dict[str, int]]:
    """y, or one ``output`` of it, and the option by which ``predict_distribution`` picks that."""
    if np.ndim(y) == 2 and (output is not None or np.shape(y)[1] == 1):
        table, names = as_table(y), names_of(y, None)
        j = one_column(output, table.shape[1], names, option="output", table="y")
        values = numbers("y", table.iloc[:, j] if is_frame(table) else table[:, j])
        found = Column(one_a_row("y", values, n_rows), "y" if names is None else plain(names[j]))
        return found, {"column": j} if table.shape[1] > 1 else {}
    if np.ndim(y) == 2 and len(y) == n_rows:
        raise ValueError(f"y has {np.shape(y)[1]} columns. Choose one with output=.")
    values = np.full(n_rows, np.nan) if y is None else one_a_row("y", numbers("y", y), n_rows)
    name = column_name(0, 1, names_of(y, None), "y")
    return Column(values, name), {} if output is None else {"column": output}


def as_times(times: Any, n_rows: int) -> Column:
    """Numbers, dates or durations, one for each row."""
    name = column_name(0, 1, names_of(times, None), "")
    times = getattr(times, "array", times)
    times = times.to_timestamp() if hasattr(times, "to_timestamp") else times
    zone = getattr(times, "tz", None)
    values = np.asarray(times if zone is None else times.tz_convert(None))
    values = one_a_row("times", values, n_rows)
    dated = values.dtype.kind == "M" or isinstance(values[0], date)
    if values.dtype.kind == "m":
        values, name = values / np.timedelta64(1, "s"), f"{name or 'time'} (s)"
    elif dated:
        zone = zone or getattr(values[0], "tzinfo", None)
        values = library("dates").date2num(values)
    values = as_floats("times", values)
    check_finite("times", values)
    return Column(values, name or ("" if dated else "time"), dated, zone)


def check_level(level: Any) -> float:
    if not (isinstance(level, float | np.floating) and 0 < level < 1):
        raise ValueError(f"level must be a probability such as 0.95; got {level!r}.")
    return float(level)
