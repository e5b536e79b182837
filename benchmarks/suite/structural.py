"""Structural and non-linear state-space models."""

import numpy as np

from bayescore.statespace import ExtendedKalmanFilter, ParticleFilter, StructuralSSM

from .sizes import size


def seasonal_series(n_rows):
    noise = np.random.default_rng(0).normal(size=(3, n_rows))
    season = (3 + 0.05 * noise[0].cumsum()) * np.sin(2 * np.pi * np.arange(n_rows) / 52.18)
    return 0.3 * noise[1].cumsum() + season + noise[2]


def fit(series):
    return StructuralSSM("linear", periods=52.18, n_harmonics=3, n_jobs=1).fit(series)


class Structural:
    def setup(self):
        self.series = seasonal_series(size(2000, 200))

    def time_fit(self):
        fit(self.series)

    peakmem_fit = time_fit


class NonLinear:
    def setup(self):
        self.series = np.random.default_rng(0).normal(size=size(1000, 30))
        self.noise = {"transition_covariance": 1, "observation_covariance": 1}
        self.noise |= {"initial_mean": 0, "initial_covariance": 1}

    def time_extended_smoother(self):
        ExtendedKalmanFilter(np.sin, np.arcsinh, **self.noise).smooth(self.series)

    def time_particle_paths(self):
        model = ParticleFilter(np.sin, np.arcsinh, **self.noise, random_state=0)
        model.sample_paths(self.series, n_draws=100)
