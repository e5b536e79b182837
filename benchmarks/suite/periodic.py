"""Periodic signals in an fMRI volume and in one long uneven series, on one thread."""

import numpy as np

from bayescore.signal import detect_periodic

from .sizes import size

# All five harmonics of each lie below the Nyquist frequency, so no model is skipped.
VOLUME_GRID = np.linspace(1 / 128, 0.099, 500)
N_SERIES, N_POINTS = size((50_000, 10_000), (100, 200))
UNEVEN_GRID = np.linspace(1e-4, 0.5, 1000)


def volume(n_series=N_SERIES):
    """128 scans. One series in ten follows a stimulus with a period of 32."""
    y = np.random.default_rng(0).normal(size=(128, n_series))
    y[:, ::10] += np.sign(np.sin(2 * np.pi * (np.arange(128)[:, None] + 0.5) / 32))
    return y + 1000


def uneven(n_points=N_POINTS):
    generator = np.random.default_rng(0)
    times = np.sort(generator.uniform(0, n_points, n_points))
    return times, 0.2 * np.sin(2 * np.pi * UNEVEN_GRID[700] * times) + generator.normal(
        size=n_points
    )


def search_volume(y):
    return detect_periodic(y, max_harmonics=5, frequencies=VOLUME_GRID, n_jobs=1)


def search_uneven(times, y):
    return detect_periodic(y, times=times, max_harmonics=1, frequencies=UNEVEN_GRID, n_jobs=1)


class Periodic:
    def setup(self):
        self.y, self.uneven = volume(), uneven()
        gaps = np.random.default_rng(1).random((128, N_SERIES // 100)) < 0.05
        self.gappy = np.where(gaps, np.nan, self.y[:, : N_SERIES // 100])

    def time_volume(self):
        search_volume(self.y)

    peakmem_volume = time_volume

    def time_own_gaps(self):
        search_volume(self.gappy)

    def time_own_grid(self):
        detect_periodic(self.y[:, : N_SERIES // 10], max_harmonics=5, n_jobs=1)

    def time_uneven(self):
        search_uneven(*self.uneven)

    def track_error_rate(self):
        found = search_volume(self.y[:, : N_SERIES // 10]).signal_probability > 0.5
        return np.mean(found != (np.arange(len(found)) % 10 == 0))
