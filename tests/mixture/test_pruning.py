"""A variational mixture empties its spare components, and no others."""

import numpy as np
import pytest
from scipy.special import gammaln
from sklearn.metrics import adjusted_rand_score

from bayescore.mixture import BayesianGaussianMixture


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_spare_components_end_empty_and_cost_only_their_weights(gaps):
    generator, truth = np.random.default_rng(0), np.repeat([0, 1, 2], [150, 130, 20])
    X = generator.normal(size=(300, 4)) + 9 * truth[:, None]
    X[generator.random(X.shape) < gaps] = np.nan
    three, eight = (BayesianGaussianMixture(k, n_init=1, random_state=0).fit(X) for k in (3, 8))
    assert adjusted_rand_score(truth, eight.predict(X)) == 1
    # The chance of given labels under a flat Dirichlet is Γ(K) Π counts! / Γ(N + K).
    cost = gammaln(3) - gammaln(303) - gammaln(8) + gammaln(308)
    assert eight.lower_bound_ == pytest.approx(three.lower_bound_ - cost, abs=0.05)
