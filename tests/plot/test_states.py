import matplotlib.dates
import numpy as np
import pandas as pd
import pytest
from hmmlearn import hmm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore import plot
from bayescore.hmm import GaussianHMM
from bayescore.linear import BayesianLinearRegression
from bayescore.statespace import ExtendedKalmanFilter, LinearGaussianSSM, StructuralSSM
from pictures import band, drawn, n_vertices, points

CHAIN = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.2, 0.8]], "means": [[0], [3]]}
MODEL = GaussianHMM.from_parameters(**CHAIN, covars=[[1], [1]])
X = MODEL.sample(200, random_state=0)[0]
WALK = {"transition_covariance": [[0.5]], "initial_mean": [0], "initial_covariance": [[0.5]]}


def boxes(ax, state):
    """Left, right and height of each of a state's stripes."""
    corners = np.array([path.vertices[:4] for path in drawn(ax, f"state {state}").get_paths()])
    return corners[..., 0].min(axis=1), corners[..., 0].max(axis=1), np.ptp(corners[..., 1], axis=1)


def test_stripes_cover_the_rows_that_hmmlearn_decodes(ax):
    assert plot.states(MODEL, X, lengths=[120, 80], ax=ax) is ax
    peer = hmm.GaussianHMM(2)
    for name, value in (CHAIN | {"covars": [[1], [1]]}).items():
        setattr(peer, f"{name}_", np.array(value, float))
    rows = np.arange(200)[:, None]
    for state in (0, 1):
        left, right, _ = boxes(ax, state)
        covered = ((left < rows) & (rows < right)).any(axis=1)
        assert_array_equal(covered, peer.predict(X, [120, 80]) == state)
    assert_array_equal(ax.lines[0].get_ydata(), X[:, 0])
    assert ax.collections[-1].get_segments()[0][0, 0] == 119.5


@pytest.mark.parametrize("kind", ["dates", "periods", "objects"])
def test_a_series_gives_its_dates_and_name_and_a_lone_value_shows(ax, kind):
    days = pd.date_range("2021-01-01", periods=200)
    series = pd.Series(X[:, 0], days.to_period() if kind == "periods" else days, name="flow (l/s)")
    series = series.astype("Float64")
    series.iloc[[9, 11]] = pd.NA
    plot.states(MODEL, series, times=list(days.date) if kind == "objects" else None, ax=ax)
    first = matplotlib.dates.date2num(np.datetime64("2021-01-01"))
    line, alone = ax.lines
    assert_array_equal(line.get_xdata(), first + np.arange(200))
    assert_array_equal(np.flatnonzero(np.isnan(line.get_ydata())), [9, 11])
    assert_array_equal(alone.get_xydata(), [[first + 10, X[10, 0]]])
    assert ax.get_ylabel() == "flow (l/s)"


def test_a_million_rows_keep_their_extremes_and_each_states_share(ax):
    rows = MODEL.sample(10**6, random_state=1)[0]
    rows[654_321] = 40
    plot.states(MODEL, rows, ax=ax)
    assert n_vertices(ax) < 10_000
    assert ax.dataLim.intervaly.tolist() == [rows.min(), 40]
    left, right, heights = boxes(ax, 1)
    shares = heights / (heights + boxes(ax, 0)[2])
    assert (right - left) @ shares == pytest.approx(MODEL.predict(rows).sum())


def smoothed_walk(y, gain, noise):
    """The posterior of a random walk seen through a gain, by one dense solve."""
    steps, seen = np.arange(1, len(y) + 1), ~np.isnan(y)
    prior = 0.5 * np.minimum.outer(steps, steps)
    covariance = np.linalg.inv(np.linalg.inv(prior) + np.diag(seen * gain**2 / noise))
    return covariance @ (np.nan_to_num(y) * gain / noise), np.sqrt(np.diag(covariance))


@pytest.mark.parametrize("state", [None, 0])
@pytest.mark.parametrize("gain", [2.0, np.linspace(1, 3, 30)])
def test_a_kalman_band_is_that_of_a_dense_solve(ax, state, gain):
    y, covariates = X[:30, 0].copy(), np.arange(30.0)[:, None]
    y[10:15] = np.nan
    model = LinearGaussianSSM.from_parameters(
        transition_matrix=[[1]],
        observation_matrix=np.reshape(gain, (*np.shape(gain), 1, 1)),
        observation_covariance=[[0.3]],
        observation_offset=[7],
        observation_coef=[[0.1]],
        **WALK,
    )
    shift = 7 + 0.1 * covariates[:, 0]
    plot.states(model, y + shift, state=state, level=0.9, covariates=covariates, ax=ax)
    mean, std = smoothed_walk(y, gain, 0.3)
    if state is None:
        mean, std = gain * mean + shift, gain * std
    assert_allclose(points(ax, "signal" if state is None else "state 0")[1], mean)
    assert_allclose(band(ax, "90%")[1:], stats.norm.interval(0.9, mean, std))


def test_a_non_linear_filter_draws_its_first_state(ax):
    model = ExtendedKalmanFilter(lambda z: z, lambda z: 2 * z, observation_covariance=0.3, **WALK)
    plot.states(model, X[:30], ax=ax)
    assert_allclose(points(ax, "state 0")[1], smoothed_walk(X[:30, 0], 2, 0.3)[0], atol=1e-6)


def test_the_slope_of_a_fixed_trend_is_that_of_least_squares(ax):
    y = X[:40, 0] + np.arange(40)
    model = StructuralSSM("linear", noise_variance=1, level_variance=0, slope_variance=0).fit(y)
    plot.states(model, y, state="slope", ax=ax)
    assert_allclose(points(ax, "slope")[1], np.polyfit(np.arange(40), y, 1)[0])
    with pytest.raises(ValueError, match=r"one of \['signal', 'level', 'slope'\]"):
        plot.states(model, y, state="seasonal", ax=ax)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model": BayesianLinearRegression().fit(X, X[:, 0] ** 2)}, "hidden Markov or state"),
        ({"times": np.arange(200)[::-1]}, "row 1. Sort the rows"),
        ({"times": np.arange(200) % 100, "lengths": [100, 100]}, "one sequence at a time"),
        ({"times": np.r_[["NaT"], ["2020"] * 199].astype("M8[D]")}, "times has NaN at row 0"),
        ({"times": [1, 2]}, "each of the 200 rows"),
        ({"lengths": [5]}, "add up to 5"),
        ({"column": 1}, "column must be .* 1 columns of X; got 1"),
        ({"state": 0}, "state is for state-space"),
    ],
)
def test_bad_input_is_refused(change, words):
    with pytest.raises((TypeError, ValueError), match=words):
        plot.states(**{"model": MODEL, "X": X} | change)
