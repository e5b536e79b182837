import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayescore import plot
from bayescore.signal import HarmonicPrior, detect_periodic
from pictures import points

TIMES = np.arange(40.0)
NOISE = np.random.default_rng(0).normal(size=40)
Y = np.sin(2 * np.pi * 0.11 * TIMES) + NOISE
TABLE = pd.DataFrame({"noise": NOISE, "wave": 3 * Y - 2 * NOISE, "flat": 1.0})


def test_heights_are_normalised_t_densities(ax):
    grid, prior = np.linspace(0.05, 0.2, 16), HarmonicPrior(precision=1, shape=2, rate=2)
    found = detect_periodic(Y, max_harmonics=1, frequencies=grid, trend="none", prior=prior)
    assert plot.frequency_posterior(found, unit="day", ax=ax) is ax
    lags = 2 * np.pi * (TIMES[:, None] - TIMES)
    expected = [
        stats.multivariate_t.pdf(Y, shape=np.eye(40) + np.cos(f * lags), df=4) for f in grid
    ]
    assert_allclose(points(ax, "1 harmonic"), [grid, expected / np.sum(expected)])
    assert ax.get_xlabel().endswith("cycles per day)")


def test_a_long_grid_keeps_its_peak(ax):
    found = detect_periodic(Y, max_harmonics=1, frequencies=np.linspace(0.01, 0.49, 9001))
    x, heights = points(plot.frequency_posterior(found, ax=ax), "1 harmonic")
    assert len(x) <= 2000
    assert x[heights.argmax()] == found.frequency


def test_the_view_of_a_named_series_peak_holds_its_probability(ax):
    found = detect_periodic(TABLE[["noise", "wave"]], max_harmonics=1, full=True)
    plot.frequency_posterior(found, series="wave", view="peak", ax=ax)
    assert points(ax, "1 harmonic")[1].sum() > 0.99
    assert 0.03 < ax.get_xlim()[0] < 0.11 < ax.get_xlim()[1] < 0.19


@pytest.mark.filterwarnings("ignore:.*series")
@pytest.mark.parametrize(
    ("full", "series", "words"),
    [
        (False, "wave", "full=True"),
        (True, None, "one of"),
        (True, 3, "got 3"),
        (True, "flat", "no variation"),
    ],
)
def test_bad_input_is_refused(full, series, words):
    with pytest.raises(ValueError, match=words):
        plot.frequency_posterior(detect_periodic(TABLE, max_harmonics=1, full=full), series=series)
