"""The rows of a supervised problem, wherever they live, read a block at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np
from sklearn.utils.validation import column_or_1d

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import numeric_inputs
from bayescore._core.rows import digest, sample_indices
from bayescore._core.stored import Stored, as_stored
from bayescore._core.validation import (
    as_floats,
    check_amounts,
    check_finite,
    per_row,
    require_one_a_row,
    require_target,
    require_weight,
    unmasked,
)
from bayescore._core.workers import Workers, blocks

Total = TypeVar("Total")
#: Rows of any real type, of which only a slice or a selection is ever converted.
Values = Stored | np.ndarray

BLOCK_CELLS = 2**18
_VECTOR_ROWS = 2**16


def floats(values: Values, which: slice | Indices) -> Matrix:
    return np.ascontiguousarray(values[which], np.float64)


def open_numbers(name: str, values: Any) -> Values:
    """Stored rows or an array, in their own type if that is a real one."""
    if (stored := as_stored(values)) is not None:
        if stored.dtype.kind not in "biuf":
            raise ValueError(f"{name} must hold real numbers: its type is {stored.dtype}.")
        return stored
    if getattr(getattr(values, "dtype", None), "kind", "O") in "biuf":
        array = np.asarray(unmasked(values))
        if array.dtype.kind in "biuf" and array.itemsize <= 8:
            return array
    return as_floats(name, values)


class Derived(Stored):
    """``function`` of each block of other rows, which gives rows of the shape ``row``."""

    def __init__(self, values: Values, function: Callable, row: tuple, dtype: Any) -> None:
        self._values, self._function = values, function
        self.shape, self.dtype = (len(values), *row), np.dtype(dtype)

    def _read(self, start: int, stop: int) -> np.ndarray:
        return self._function(self._values[start:stop])

    def _gather(self, rows: Indices) -> np.ndarray:
        return self._function(self._values[rows])


def open_vector(estimator: Any, y: Any, n_rows: int) -> Values:
    """A target or a label for each row, with none of them read."""
    require_target(estimator, y)
    values = as_stored(y)
    if values is None:
        values = column_or_1d(unmasked(y), warn=True)
    elif values.shape[1:] == (1,):
        values = Derived(values, np.ravel, (), values.dtype)
    elif values.ndim != 1:
        raise ValueError(f"y should be a 1d array, got an array of shape {values.shape} instead.")
    require_one_a_row(values, n_rows)
    return values


def open_targets(estimator: Any, y: Any, n_rows: int) -> Values:
    return open_numbers("y", open_vector(estimator, y, n_rows))


def open_amounts(name: str, values: Any, n_rows: int, default: float) -> Values:
    """One number a row, from an array, stored rows, a number or None. Only a number is checked."""
    amounts = open_numbers(name, default if values is None else values)
    if amounts.ndim == 0:
        return np.broadcast_to(per_row(name, amounts, 1, default), n_rows)
    if amounts.shape != (n_rows,):
        raise ValueError(
            f"{name} must have one value for each of {n_rows} rows; got {amounts.shape}."
        )
    return amounts


def fingerprint(y: Values, weight: Values, workers: Workers) -> str:
    """That of ``Rows``, for the rows of positive weight. Each output counts as a row."""
    width, everything = y.size // len(y), slice(None)

    def parts(of_targets: bool) -> Iterator[np.ndarray]:
        for rows in workers.while_wanted(blocks(len(y), _VECTOR_ROWS // width + 1)):
            counts = floats(weight, rows)
            kept: Any = everything if counts.all() else counts > 0
            yield floats(y, rows)[kept] if of_targets else counts[kept].repeat(width)

    return digest(chain(parts(True), parts(False)))


class Block(NamedTuple):
    """Some rows, in memory. ``extra`` is a known noise, an exposure or a number of trials."""

    X: Matrix
    y: Vector
    weight: Vector
    extra: Vector

    def weighted(self) -> "Block":
        """The rows of positive weight."""
        if self.weight.all():
            return self
        return Block(*(values[self.weight > 0] for values in self))


@dataclass(frozen=True)
class Source:
    """Each part is an array or stored rows. Values are checked by ``checked`` and ``survey``."""

    X: Values
    y: Values
    weight: Values
    extra: Values
    extra_name: str = "row_noise_variance"
    names: Any = field(default=None, repr=False)  # of the columns

    def __len__(self) -> int:
        return self.X.shape[0]

    @property
    def parts(self) -> list[slice]:
        return blocks(len(self), int(np.clip(BLOCK_CELLS // self.X.shape[1], 256, _VECTOR_ROWS)))

    def read(self, which: slice | Indices) -> Block:
        return Block(*(floats(part, which) for part in (self.X, self.y, self.weight, self.extra)))

    def checked(self, rows: slice) -> Block:
        block = self.read(rows)
        check_finite("X", block.X, self.names, first=rows.start)
        check_finite("y", block.y, first=rows.start)
        check_amounts("sample_weight", block.weight, rows.start)
        check_amounts(self.extra_name, block.extra, rows.start)
        return block

    def survey(
        self,
        statistics: Callable[[Block, int], Total],
        merge: Callable[[Total, Total], Total],
        workers: Workers,
    ) -> tuple[list[int], Total]:
        """The pass that checks every value. ``statistics`` gets a block and its first row's number.

        Return how many rows of each of ``parts`` have a weight, and the total.
        """

        def look(rows: slice) -> tuple[list[int], Total]:
            block = self.checked(rows)
            return [int(np.count_nonzero(block.weight))], statistics(block, rows.start)

        counts, total = workers.scan(
            look, lambda a, b: (a[0] + b[0], merge(a[1], b[1])), self.parts, over=self.X
        )
        require_weight(any(counts))
        return counts, total

    def sample(self, counts: list[int], size: int, generator: np.random.Generator) -> Indices:
        """The places of at most ``size`` rows of positive weight. ``counts`` are a survey's."""
        picked = sample_indices(sum(counts), size, generator)
        if sum(counts) == len(self):
            return picked
        starts = np.cumsum([0, *counts])
        groups = np.split(picked, np.searchsorted(picked, starts[1:-1]))
        return np.concatenate(
            [
                rows.start + np.flatnonzero(self.weight[rows])[group - start]
                for rows, start, group in zip(self.parts, starts, groups, strict=False)
                if len(group)
            ]
        )

    def fingerprint(self, workers: Workers) -> str:
        return fingerprint(self.y, self.weight, workers)


def open_source(
    estimator: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    extra: tuple[str, Any, float] = ("row_noise_variance", None, 0.0),
    *,
    reset: bool,
    targets: Callable[[Any, Any, int], Values] = open_targets,
) -> Source:
    """Check the shapes and the columns. ``extra`` is an argument's name, value and default."""
    inputs, (name, values, default) = numeric_inputs(estimator, X, reset=reset), extra
    return Source(
        inputs,
        targets(estimator, y, len(inputs)),
        open_amounts("sample_weight", sample_weight, len(inputs), 1.0),
        open_amounts(name, values, len(inputs), default),
        name,
        getattr(estimator, "feature_names_in_", None),
    )


def add_some(first: tuple | None, second: tuple | None) -> tuple | None:
    """Merge two tuples of sums. None stands for a block in which no row has a weight."""
    if first is None or second is None:
        return first or second
    return tuple(a + b for a, b in zip(first, second, strict=True))
