"""Starting values for hyperparameters, taken from the data."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bayescore._core.arrays import Indices, Matrix, Vector
from bayescore._core.rows import Rows
from bayescore._core.scale import centre, spread
from bayescore._core.workers import blocks

_PERIODOGRAM_ROWS = 2000


@dataclass(frozen=True)
class Start:
    """What a kernel may start from."""

    rows: Rows
    variance: float  # the prior variance that the kernel should have
    centred: bool  # whether the model has an intercept
    names: list[str] | None  # of the columns
    stretch: float = 1.0  # of length scales
    trimmed: bool = False  # whether length scales ignore each column's tails
    # Copies share this, since a kernel is resolved several times and a periodogram is slow.
    _periods: dict[int, float] = field(default_factory=dict)

    @classmethod
    def of(cls, estimator: Any, rows: Rows, variance: float) -> Self:
        names = getattr(estimator, "feature_names_in_", None)
        return cls(rows, variance, estimator.fit_intercept, None if names is None else list(names))

    def with_variance(self, variance: float) -> Self:
        return replace(self, variance=variance)

    def centres(self, columns: Indices) -> Vector:
        return np.array([centre(self.rows.X[:, d], self.rows.weight) for d in columns])

    def spreads(self, columns: Indices, origins: Vector | None = None) -> Vector:
        """Each column's root mean square about its origin, or its mean; 0 if it is constant."""
        origins = self.centres(columns) if origins is None else origins
        return np.array(
            [
                spread(f"Column {d} of X", self.rows.X[:, d], self.rows.weight, origin) or 0.0
                for d, origin in zip(columns, origins, strict=True)
            ]
        )

    def lengths(self, columns: Indices) -> Vector:
        """Each column's spread; if ``trimmed``, at most its central 90% range."""
        if not self.trimmed:
            return self.spreads(columns)
        some = self.rows[:: len(self.rows) // 4096 + 1]
        low, high = np.quantile(
            some.X[:, columns], [0.05, 0.95], axis=0, weights=some.weight, method="inverted_cdf"
        )
        return np.minimum(self.spreads(columns), np.where(high > low, high - low, np.inf))

    def some_inputs(self) -> Matrix:
        """Enough rows to judge a kernel's size by."""
        return np.ascontiguousarray(self.rows.X[:: len(self.rows) // 4096 + 1])

    def period(self, column: int) -> float:
        if column not in self._periods:
            self._periods[column] = self._strongest_period(column)
        return self._periods[column]

    def _strongest_period(self, column: int) -> float:
        """The highest peak of the periodogram of the targets, less a cubic trend."""
        # Irregular picks keep evenly spaced rows from aliasing a short period to a long one.
        rows = self.rows.sample(_PERIODOGRAM_ROWS, np.random.default_rng(0))
        x = rows.X[:, column] - rows.X[:, column].min()
        span, distinct = x.max(), len(np.unique(self.rows.X[:, column]))
        if distinct < 8 or span == 0:
            return float(2 * span or 1.0)
        x = x / span
        trend = np.vander(2 * x - 1, 4)
        y = rows.y - trend @ np.linalg.lstsq(trend, rows.y)[0]

        def peak(cycles: Vector) -> float:
            parts = blocks(len(cycles), 256)
            power = [np.abs(np.exp(2j * np.pi * np.outer(cycles[b], x)) @ y) for b in parts]
            return float(cycles[np.argmax(np.concatenate(power))])

        coarse = peak(np.arange(1.5, min(distinct / 2, _PERIODOGRAM_ROWS), 1 / 3))
        return float(span / peak(coarse + np.linspace(-1 / 3, 1 / 3, 41)))
