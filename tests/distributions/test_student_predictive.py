import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore.distributions import StudentPredictive

PARAMETERS = [2.5, 7.0, 1e6], [1.0, -2.0, 1.7e3], [0.5, 3.0, 1e-3]


def test_agrees_with_scipy():
    ours, theirs = StudentPredictive(*PARAMETERS), stats.t(*PARAMETERS)
    x, q = np.array([[-4.0], [1.0], [1700.001]]), np.array([[0.0], [1e-9], [0.3], [1.0]])
    assert_allclose(ours.logpdf(x), theirs.logpdf(x), rtol=1e-9)
    assert_allclose(ours.cdf(x), theirs.cdf(x))
    assert_allclose(ours.ppf(q), theirs.ppf(q))
    assert_allclose(ours.interval(0.9), theirs.interval(0.9))
    assert_allclose([ours.mean(), ours.std()], [theirs.mean(), theirs.std()])


def test_draws_follow_the_distribution():
    predictive = StudentPredictive(*PARAMETERS)
    assert predictive.rvs(random_state=0).shape == (3,)
    shares = predictive.cdf(predictive.rvs(4000, random_state=0))
    assert stats.kstest(shares.ravel(), "uniform").pvalue > 1e-3


def test_heavy_tails_have_an_infinite_sd_and_a_finite_log_density():
    predictive = StudentPredictive([1, 2], [0, 0], 1)
    assert_array_equal(predictive.std(), np.inf)
    assert predictive.logpdf(1e200)[0] == pytest.approx(-np.log(np.pi) - 400 * np.log(10))


def test_a_scale_of_zero_is_a_point_mass():
    predictive = StudentPredictive(1, [3.0], 0)
    assert_array_equal([predictive.std(), predictive.ppf(0), predictive.rvs()], [[0], [3], [3]])
    assert_array_equal(predictive.cdf([[2.9], [3.0]]), [[0], [1]])
    assert_array_equal(predictive.logpdf([[2.9], [3.0]]), [[-np.inf], [np.inf]])


@pytest.mark.parametrize(("df", "scale", "name"), [(0, 1, "df"), (-1, 1, "df"), (3, -1, "scale")])
def test_bad_parameters_are_named(df, scale, name):
    with pytest.raises(ValueError, match=name):
        StudentPredictive(df, [0.0], scale)
