import numpy as np
import pytest

from bayescore.datasets import load_co2


def test_the_series_has_its_published_extent():
    X, y = load_co2()
    assert (X.shape, y.shape) == ((2225, 1), (2225,))
    assert (X[0, 0], y[0]) == (pytest.approx(1958 + 87 / 365, abs=0.005), 316.1)
    assert 2001.95 < X[-1, 0] < 2002
    assert (np.diff(X[:, 0]) > 0).all()
