import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore.distributions._mixture_predictive import MixturePredictive

WEIGHTS = np.array([[0.3, 0.7], [1.0, 0.0]])
LEVELS = np.array([[1e-9], [0.025], [0.3], [0.5], [0.999]])


def test_normal_quantiles_invert_the_distribution_function():
    mixture = MixturePredictive(WEIGHTS, stats.norm, [0.0, 9.0], [1.0, 0.1])
    points = mixture.ppf(LEVELS)
    expected = np.vecdot(WEIGHTS, stats.norm.cdf(points[..., None], [0, 9], [1, 0.1]))
    assert_allclose(expected, np.tile(LEVELS, 2), rtol=1e-9)
    assert_array_equal(mixture.interval(1), [[-np.inf] * 2, [np.inf] * 2])


@pytest.mark.parametrize(
    ("law", "parameters"), [(stats.poisson, [[0.0, 30.0]]), (stats.binom, [[2, 7], 1.0])]
)
def test_a_discrete_mixture_matches_its_table_of_probabilities(law, parameters):
    mixture, counts = MixturePredictive(WEIGHTS, law, *parameters), np.arange(120)[:, None]
    table = law.pmf(counts, *parameters) @ WEIGHTS.T
    assert_allclose(np.exp(mixture.logpdf(counts)), table, rtol=1e-12)
    levels = LEVELS + 1e-6
    assert_array_equal(mixture.ppf(levels), (table.cumsum(axis=0) < levels[..., None]).sum(axis=1))
    assert_allclose(mixture.mean(), (counts * table).sum(axis=0))
    assert_allclose(mixture.var(), ((counts - mixture.mean()) ** 2 * table).sum(axis=0))
    errors = mixture.rvs(10_000, 0).mean(axis=0) - mixture.mean()
    assert (np.abs(errors) <= 4 * mixture.std() / 100).all()
