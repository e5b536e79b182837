"""What a forecast of several columns derives from a distribution for each."""

import numpy as np
from numpy.typing import ArrayLike

from bayescore._core.arrays import Matrix
from bayescore.distributions._predictive import Predictive


class ByColumn:
    distributions: tuple[Predictive, ...]

    def mean(self) -> Matrix:
        """Of shape (n_steps, n_columns)."""
        return np.column_stack([each.mean() for each in self.distributions])

    def std(self) -> Matrix:
        """Of shape (n_steps, n_columns). It includes the observation error."""
        return np.column_stack([each.std() for each in self.distributions])

    def interval(self, confidence: ArrayLike = 0.95) -> tuple[Matrix, Matrix]:
        """The ends of each cell's equal-tailed interval, both of shape (n_steps, n_columns)."""
        lows, highs = zip(*(each.interval(confidence) for each in self.distributions), strict=True)
        return np.column_stack(lows), np.column_stack(highs)
