"""Predictions averaged over draws of the hyperparameters."""

import numpy as np


class MixedMoments:
    """The mean and the variances, or covariance, of an equal mixture, one part at a time."""

    def __init__(self) -> None:
        self._count, self.mean = 0, np.zeros(())
        self._total = np.zeros(())

    def add(self, mean: np.ndarray, second: np.ndarray) -> None:
        self._count += 1
        gap, share = mean - self.mean, 1 - 1 / self._count
        if share:
            spread = gap**2 if second.shape == mean.shape else np.outer(gap, gap)
            second = self._total + second + share * spread
        self.mean, self._total = self.mean + gap / self._count, second

    @property
    def second(self) -> np.ndarray:
        return self._total / self._count if self._count > 1 else self._total
