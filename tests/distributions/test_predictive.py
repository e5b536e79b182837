import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore.distributions import NormalPredictive

MEAN, STD = np.array([-1.0, 0.0, 1e3]), np.array([0.1, 1.0, 50.0])


def test_methods_match_scipy():
    ours, theirs = NormalPredictive(MEAN, STD), stats.norm(MEAN, STD)
    for name in ("mean", "std", "var"):
        assert_allclose(getattr(ours, name)(), getattr(theirs, name)())
    for name in ("logpdf", "cdf", "ppf", "interval"):
        for argument in (0.3, [0.0, 0.5, 1.0], [[0.1], [0.9]]):
            assert_allclose(getattr(ours, name)(argument), getattr(theirs, name)(argument))


def test_draws_follow_each_rows_distribution():
    draws = NormalPredictive(MEAN, STD).rvs(5000, random_state=0)
    assert draws.shape == (5000, 3)
    assert (stats.kstest((draws - MEAN) / STD, stats.norm.cdf).pvalue > 1e-3).all()


def test_no_spread_is_a_point_mass():
    point = NormalPredictive([2.0, 2.0, 2.0], [0.0, 0.0, 0.0])
    assert_array_equal(point.cdf([1, 2, 3]), [0, 1, 1])
    assert_array_equal(point.logpdf([1, 2, 3]), [-np.inf, np.inf, -np.inf])
    assert_array_equal(point.ppf([0, 0.5, 1]), 2)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="confidence must lie between 0 and 1; got 95"):
        NormalPredictive(MEAN, STD).interval(95)
    with pytest.raises(ValueError, match="std must not be negative"):
        NormalPredictive(MEAN, -STD)
    with pytest.raises(ValueError, match="NaN"):
        NormalPredictive(MEAN, STD).cdf(np.nan)
