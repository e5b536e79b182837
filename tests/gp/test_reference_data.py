"""Default settings on real tables."""

import numpy as np
import pytest

from bayescore.gp import SparseGPRegressor


@pytest.mark.parametrize("name", ["kin40k", "pumadyn32nm", "elevators", "protein"])
def test_defaults_give_accurate_means_and_honest_intervals(name, reference_data):
    table = np.loadtxt(reference_data / f"{name}.csv.gz", delimiter=",", skiprows=1)
    X, y, test = table[:, :-2], table[:, -2], table[:, -1] == 0
    model = SparseGPRegressor(random_state=0).fit(X[~test], y[~test])
    predictive, truth = model.predict_distribution(X[test]), y[test]
    low, high = predictive.interval(0.95)
    rmse = np.sqrt(np.mean((predictive.mean() - truth) ** 2))
    assert 0.93 <= np.mean((low <= truth) & (truth <= high)) <= 0.975
    if name == "kin40k":
        assert rmse <= 0.16
        assert -predictive.logpdf(truth).mean() <= -0.35
    if name == "pumadyn32nm":
        assert rmse <= 0.23
        assert set(np.argsort(model.kernel_.length_scale)[:4] + 1) == {4, 5, 15, 16}
