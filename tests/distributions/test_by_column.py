"""Forecasts of every family have intervals."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from bayescore.hmm import GaussianHMM
from bayescore.statespace import LinearGaussianSSM

X = np.random.default_rng(0).normal([0, 50], [1, 5], (60, 2))


def test_a_gaussian_forecast_has_normal_intervals_for_each_step_and_column():
    for model in GaussianHMM(1), LinearGaussianSSM(1, tol=10.0, random_state=0):
        forecast = model.fit(X).forecast(X, 3)
        expected = stats.norm(forecast.mean(), forecast.std()).interval(0.9)
        assert np.shape(expected) == (2, 3, 2)
        assert_allclose(forecast.interval(0.9), expected, rtol=1e-7)
