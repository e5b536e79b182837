"""The rows that a model with a latent class is given: checked once, converted a block at a time."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from operator import add, and_, iadd
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.inputs import record_columns, validated
from bayescore._core.rows import sample_indices
from bayescore._core.stored import Stored
from bayescore._core.validation import as_floats, check_amounts, per_row, require_weight
from bayescore._core.workers import Workers, add_each, blocks
from bayescore.distributions._family import Block, Columns
from bayescore.distributions._moments import Summary
from bayescore.inference._cells import Cells
from bayescore.inference._digests import (
    canonical,
    has_blank_rows,
    is_short_column,
    seen_fingerprint,
)
from bayescore.inference._views import AnyRows, Kept, Reshaped, stored_numbers, survey

_CELLS, _LEAST_ROWS, _CELLS_A_COLUMN = 2**17, 128, 32
_SAMPLE_ROWS, _SAMPLE_CELLS = 20_000, 2**22


@dataclass
class Table(Cells):
    """Independent rows, in pieces small enough to hold a number for each row and component.

    ``weight`` has their frequencies, if those are not all 1. ``origin`` has their numbers in the
    user's table, if some were left out.
    """

    values: AnyRows
    n_components: int
    weight: AnyRows | None = None
    covariates: Matrix | None = None
    names: Any = None
    origin: AnyRows | None = None

    def __post_init__(self) -> None:
        self.n_rows, self.n_columns = self.values.shape
        self.has_gaps = self._find_gaps()
        # Each piece also pays for statistics of components × columns.
        cells = max(_CELLS, _CELLS_A_COLUMN * self.n_columns * (self.width < self.n_columns))
        self.pieces = blocks(
            self.n_rows, max(cells // (self.width + self.n_components), _LEAST_ROWS)
        )
        self.total_weight = float(self.n_rows)
        if (weight := self.weight) is not None:
            pieces = blocks(self.n_rows, _CELLS)
            self.total_weight = survey(weight, lambda rows: float(weight[rows].sum()), add, pieces)

    @property
    def width(self) -> int:
        """How many numbers a block holds for a row, on average."""
        return self.n_columns

    def block(self, rows: slice | Indices) -> Block:
        return Block(self.values[rows], None if self.covariates is None else self.covariates[rows])

    def weights(self, rows: slice | Indices) -> Vector | None:
        return None if self.weight is None else np.ascontiguousarray(self.weight[rows])

    def row_number(self, row: int) -> int:
        return int(row if self.origin is None else self.origin[row : row + 1][0])

    def take(self, rows: Indices) -> Self:
        """These rows, in memory."""
        values = self.values[rows]
        covariates = None if self.covariates is None else self.covariates[rows]
        # To trace stored rows further back would cost a pass, and a sample of them has no need.
        origin = self.origin[rows] if isinstance(self.origin, np.ndarray) else rows
        return replace(
            self, values=values, covariates=covariates, weight=self.weights(rows), origin=origin
        )

    def telling(self, rows: slice) -> np.ndarray:
        """Which rows have both a weight and a value. The others bear on no likelihood."""
        size = len(range(*rows.indices(self.n_rows)))
        kept = np.ones(size, bool) if self.weight is None else self.weight[rows] > 0
        return kept & ~self.block(rows).blank() if self.has_gaps else kept

    def _counted(self, marks: Callable[[slice], np.ndarray]) -> tuple[Indices, int]:
        """How many marked rows lie before each multiple of a step, and that step."""
        step = max(_CELLS // (8 * self.width), 1)

        def counts(rows: slice) -> list[int]:
            kept = marks(rows)
            return np.add.reduceat(kept, np.arange(0, len(kept), step), dtype=np.intp).tolist()

        found = survey(self.values, counts, iadd, blocks(self.n_rows, 8 * step))
        return np.cumsum([0, *found]), step

    def numbers(self, marks: Callable[[slice], np.ndarray]) -> Kept:
        """The numbers of the rows that are marked, which are not held."""
        return Kept(None, marks, *self._counted(marks))

    @cached_property
    def _told(self) -> tuple[Indices, int]:
        return self._counted(self.telling)

    @property
    def telling_rows(self) -> Kept:
        return Kept(None, self.telling, *self._told)

    @property
    def n_telling(self) -> int:
        return len(self.telling_rows) if self.has_gaps or self.weight is not None else self.n_rows

    @cached_property
    def seen_weights(self) -> tuple[float, Vector]:
        """The weight of the rows that have any value, and of those that have each column's."""

        def part(rows: slice) -> tuple:
            seen, weight = ~np.isnan(self.values[rows]), self.weights(rows)
            weight = np.ones(len(seen)) if weight is None else weight
            return float(weight @ seen.any(axis=1)), weight @ seen

        if not self.has_gaps:
            return self.total_weight, np.full(self.n_columns, self.total_weight)
        return self.survey(part, add_each)

    def informative(self) -> Self:
        """The ``telling`` rows, of which there must be some."""
        require_weight(self.total_weight)
        if not self.n_telling:
            raise ValueError("X has no value to learn from: every row is missing.")
        if self.n_telling == self.n_rows:
            return self
        if not isinstance(self.values, Stored):
            return self.take(self.telling_rows[:])
        origin = self.telling_rows
        weight = None if self.weight is None else origin.of(self.weight)
        return replace(self, values=origin.of(self.values), weight=weight, origin=origin)

    def sample(self, generator: np.random.Generator | None = None) -> Self:
        """In memory, up to 20,000 rows, or fewer if wide: at random, or else evenly spaced."""
        size = min(_SAMPLE_ROWS, max(_SAMPLE_CELLS // self.width, 20 * self.n_components))
        if size >= self.n_rows:
            return self.take(np.arange(self.n_rows)) if isinstance(self.values, Stored) else self
        if generator is None:
            return self.take(np.linspace(0, self.n_rows - 1, size).astype(np.intp))
        return self.take(sample_indices(self.n_rows, size, generator))

    def columns(self) -> Columns:
        def part(rows: slice) -> Summary:
            return Summary.of(self.block(rows).floats(), self.weights(rows))

        return self.survey(part, Summary.merged).columns(self.label)

    def _contents(self) -> Iterator[np.ndarray]:
        return (canonical(self.values[rows], self.has_gaps) for rows in self._reads())

    def fingerprint(self, pool: Workers | None = None) -> str:
        """A digest of what the evidence is a density of. Without weights, it is an HMM's too.

        On a spare thread of ``pool``, it ends when the fit does.
        """
        digest, parts = hashlib.sha256(), self._contents()
        if (weight := self.weight) is not None:
            weights = (canonical(weight[rows], False) for rows in blocks(self.n_rows, _CELLS))
            parts = chain(parts, weights)
        for part in (pool or Workers()).while_wanted(parts):
            digest.update(part.data)
        return digest.hexdigest()

    def shared_fingerprint(self, pool: Workers | None = None) -> str | None:
        """The digest by which other families know these rows, if it may not be ``fingerprint``."""
        if not isinstance(self.values, AnyRows):
            return None
        weight, wanted = self.weight, (pool or Workers()).while_wanted

        def pieces() -> Iterator[np.ndarray]:
            return (self.values[rows] for rows in wanted(self._reads()))

        if weight is None:
            needed = is_short_column(self.values)
        else:
            parts = wanted(blocks(self.n_rows, _CELLS))
            limits = np.array([(w.min(), w.max()) for w in map(weight.__getitem__, parts)])
            needed = not limits.all() or bool((limits == 1).all())
        needed = needed or (self.has_gaps and has_blank_rows(pieces()))
        return seen_fingerprint(pieces, weight) if needed else None


def frequencies(sample_weight: ArrayLike | None, n_rows: int) -> Vector | None:
    """The checked weights, or None if they are all 1."""
    if sample_weight is None:
        return None
    weight = per_row("sample_weight", sample_weight, n_rows, 1.0)
    return None if (weight == 1).all() else weight


def _stored_frequencies(sample_weight: Any, n_rows: int) -> AnyRows | None:
    """As ``frequencies``, without a new vector."""
    if (given := stored_numbers("sample_weight", sample_weight)) is None or given.shape != (
        n_rows,
    ):
        if given is not None:
            sample_weight = np.broadcast_to(0.0, given.shape)  # for the error
        elif np.ndim(sample_weight) == 0:
            one = frequencies(sample_weight, 1)
            return None if one is None else np.broadcast_to(one, n_rows)
        return frequencies(sample_weight, n_rows)
    weight = Reshaped(given, given.shape, np.float64)

    def all_ones(rows: slice) -> bool:
        check_amounts("sample_weight", part := weight[rows], rows.start)
        return bool((part == 1).all())

    return None if survey(weight, all_ones, and_, blocks(n_rows, _CELLS)) else weight


def check_table(
    estimator: Any,
    X: Any,
    n_components: int,
    sample_weight: Any = None,
    *,
    reset: bool,
    load: bool = True,
) -> Table:
    """Numbers in their own type, or NaN. Records, or checks against, the estimator's columns.

    Stored rows stay where they are, unless the model must ``load`` them.
    """
    values: AnyRows
    # A memory map already serves as an array.
    if (stored := None if load and isinstance(X, np.ndarray) else stored_numbers("X", X)) is None:
        values = validated(estimator, X, reset=reset)
        if values.dtype.kind not in "biuf":
            values = as_floats("X", values)
    else:
        record_columns(estimator, stored, reset=reset)
        values = np.asarray(stored) if load else stored
    check = _stored_frequencies if isinstance(values, Stored) else frequencies
    weight = check(sample_weight, len(values))
    return Table(values, n_components, weight, names=getattr(estimator, "feature_names_in_", None))
