from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore.gp import GPClassifier, GPRegressor, SparseGPClassifier, SparseGPRegressor

generator = np.random.default_rng(0)
X, WEIGHTS = generator.uniform(-3, 3, (48, 1)).repeat(2, 0), generator.uniform(0.5, 1, 96)
Y = np.sin(2 * X[:, 0]) + 0.4 * generator.normal(size=96)


@pytest.mark.parametrize(
    ("estimator", "y"),
    [
        (GPRegressor, Y),
        (partial(GPRegressor, likelihood="gamma"), np.exp(Y)),
        (partial(SparseGPRegressor, inducing_points=X[:24:2]), Y),
        (GPClassifier, Y > 0),
        (partial(SparseGPClassifier, inducing_points=X[:24:2]), Y > 0),
    ],
)
def test_a_given_tol_is_in_nats_over_all_the_rows(estimator, y):
    def history(**options):
        return estimator(n_init=1, random_state=0, **options).fit(X, y, WEIGHTS).history_

    automatic = history()
    assert_allclose(history(tol=1e-6 * WEIGHTS.sum()), automatic, rtol=1e-12)
    rough = history(tol=0.05)
    assert rough[-1] > automatic[-1] - 0.1
    assert not np.array_equal(rough, automatic)
