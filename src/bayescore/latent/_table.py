"""The engines' table of rows, read as a latent-variable model needs it: in standard units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.validation import require_weight
from bayescore._core.workers import Workers, blocks
from bayescore._native import loadings as native
from bayescore.distributions._family import Block, Columns
from bayescore.inference import _table as plain
from bayescore.inference._views import AnyRows, Result

_CELLS, _FEWEST_ROWS, _MOST_ROWS = 2**16, 32, 1024
_READ_CELLS, _LEAST_READS = 2**19, 64


@dataclass(frozen=True)
class Table:
    """``source`` has the rows as they came. Blocks are float64, and (values - centre) / scale."""

    source: plain.Table
    centre: Vector | None = None
    scale: Vector | None = None

    @classmethod
    def of(cls, values: np.ndarray, weights: Vector | None = None, names: Any = None) -> Self:
        return cls(plain.Table(values, 0, weights, names=names))

    @classmethod
    def checked(
        cls, estimator: Any, X: ArrayLike, sample_weight: ArrayLike | None = None, *, reset: bool
    ) -> Self:
        """Records, or checks against, the estimator's columns."""
        source = plain.check_table(estimator, X, 0, sample_weight, reset=reset, load=False)
        require_weight(source.total_weight)
        return cls(source)

    @property
    def values(self) -> AnyRows:
        return self.source.values

    @property
    def n_rows(self) -> int:
        return self.source.n_rows

    @property
    def n_columns(self) -> int:
        return self.source.n_columns

    @property
    def has_gaps(self) -> bool:
        return self.source.has_gaps

    @property
    def block_rows(self) -> int:
        """Fewer than a mixture's: rows may be very wide, and each may need a matrix."""
        return min(max(_CELLS // self.n_columns, _FEWEST_ROWS), _MOST_ROWS, self.n_rows)

    def reads(self, size: int | None = None) -> list[slice]:
        """Runs of blocks of ``size`` rows: long, to be read fast, but enough for every thread."""
        size = size or self.block_rows
        count = min(_READ_CELLS // (size * self.n_columns), self.n_rows // (size * _LEAST_READS))
        return blocks(self.n_rows, size * max(count, 1))

    def weights(self, rows: slice | Indices = slice(None)) -> Vector:
        if (weight := self.source.weights(rows)) is not None:
            return weight
        return np.ones(len(range(self.n_rows)[rows] if isinstance(rows, slice) else rows))

    def _standard(self, values: np.ndarray, weights: Vector, columns: slice) -> Matrix:
        values = np.ascontiguousarray(values[:, columns], np.float64)
        if self.centre is None or self.scale is None:
            return values
        out = np.empty(values.shape)
        native.standardise(values, self.centre[columns], 1 / self.scale[columns], out)
        out[weights == 0] = 0
        return out

    def block(self, rows: slice | Indices, columns: slice = slice(None)) -> Matrix:
        """It may be a view of the user's array. When standardised, a row of no weight is zero."""
        return self._standard(self.values[rows], self.weights(rows), columns)

    def blocks(self, rows: slice, size: int | None = None) -> Iterator[tuple[Matrix, Vector]]:
        """The blocks of one read, with their weights, which are zero for a row that is all gaps."""
        values, weights = self.values[rows], self.weights(rows)
        if self.has_gaps:
            weights = weights * ~Block(values).blank()
        for part in blocks(len(values), size or self.block_rows):
            yield self._standard(values[part], weights[part], slice(None)), weights[part]

    def scan(
        self,
        pool: Workers,
        statistics: Callable[[Matrix, Vector], Result],
        merge: Callable[[Result, Result], Result],
        size: int | None = None,
    ) -> Result:
        """The total of the statistics of each of the ``blocks``."""

        def read(rows: slice) -> Result:
            return reduce(merge, (statistics(*each) for each in self.blocks(rows, size)))

        return pool.scan(read, merge, self.reads(size), over=self.values)

    def loaded(self) -> Self:
        if isinstance(self.values, np.ndarray):
            return self
        return replace(self, source=replace(self.source, values=np.asarray(self.values)))

    def standardised(self, centre: Vector, scale: Vector) -> Self:
        return replace(self, centre=centre, scale=scale)

    def columns(self) -> Columns:
        """Each column's weighted mean and variance. A constant one borrows the least variance."""
        return self.source.informative().columns()

    @property
    def useful_weight(self) -> float:
        """That of the rows that have a value."""
        return self.source.seen_weights[0]

    @property
    def n_useful(self) -> int:
        """How many rows count: those that have a value and a weight, or their weight if more."""
        return max(self.source.n_telling, int(self.useful_weight))

    @property
    def counts(self) -> Vector:
        """The weight of the rows in which each column is observed."""
        return self.source.seen_weights[1]

    @property
    def log_jacobian(self) -> float:
        """What turns the log likelihood of the blocks into that of the values."""
        return 0.0 if self.scale is None else -float(self.counts @ np.log(self.scale))
