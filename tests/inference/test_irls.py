import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import PoissonRegressor

from bayescore.inference._irls import irls
from bayescore.likelihoods._regression import Poisson


def test_a_weighted_penalised_fit_matches_scikit_learn_from_a_poor_start():
    generator = np.random.default_rng(0)
    design, weights = generator.normal(size=(200, 3)), generator.uniform(0.1, 3, 200)
    y = generator.poisson(np.exp(design @ [1, -0.5, 0.2])).astype(float)
    peer = PoissonRegressor(alpha=4 / weights.sum(), fit_intercept=False, solver="newton-cholesky")
    expected = peer.set_params(tol=1e-12).fit(design, y, weights).coef_
    point, converged = irls(Poisson(), design, y, weights, np.full(3, -5.0), prior_precision=4.0)
    assert converged
    assert_allclose(point, expected, rtol=1e-7)
    assert not irls(Poisson(), design, y, weights, np.full(3, -5.0), max_iter=2)[1]


def test_a_direction_that_the_data_leave_open_stays_put():
    design, y = np.array([[1.0, 1.0, 0.0]] * 4), np.array([1.0, 2.0, 3.0, 6.0])
    point, _ = irls(Poisson(), design, y, np.ones(4), np.array([1.0, -1.0, 7.0]), offset=2.0)
    assert_allclose([point[:2].sum(), point[0] - point[1], point[2]], [np.log(3) - 2, 2, 7])


def test_with_no_rows_the_mode_is_the_prior_mean():
    none = np.zeros(0)
    given = {"prior_mean": 2.0, "prior_precision": 1.0}
    point, converged = irls(Poisson(), np.zeros((0, 2)), none, none, np.zeros(2), **given)
    assert converged
    assert np.allclose(point, 2)
