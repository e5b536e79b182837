import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LinearRegression
from statsmodels.stats.proportion import proportion_confint

from bayescore import plot
from bayescore.generative import GaussianClassifier
from bayescore.linear import BayesianGLM, BayesianLinearRegression
from pictures import band, drawn, points

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(600, 1))
Y = X[:, 0] + GENERATOR.normal(size=600)


@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_a_classifiers_curve_is_scikit_learns_with_wilson_intervals(ax, cuts):
    y = np.array(["c", "a", "b"])[np.digitize(Y, cuts)]
    model = GaussianClassifier().fit(X, y)
    assert plot.calibration(model, X, y, n_bins=5, ax=ax) is ax
    table = model.predict_proba(X)
    hits, claims = (y == "c", table[:, 1]) if cuts == [0] else (y == model.predict(X), table.max(1))
    shares, means = calibration_curve(hits, claims, n_bins=5, strategy="uniform")
    assert_allclose(points(ax, "GaussianClassifier"), [means, shares])
    counts = np.trim_zeros(np.histogram(claims, 5, (0, 1))[0])
    ends = np.array(ax.collections[0].get_segments())[..., 1].T
    assert_allclose(ends, proportion_confint(shares * counts, counts, method="wilson"))


def test_a_regressors_curve_counts_the_rows_in_each_interval(ax):
    model, y = BayesianLinearRegression().fit(X, Y), np.r_[np.nan, 2 * Y[1:]]
    levels, shares = points(plot.calibration(model, X, y, label="one", ax=ax), "one")
    low, high = model.predict_distribution(X[1:]).interval(levels[:, None])
    assert_allclose(shares, ((low <= y[1:]) & (y[1:] <= high)).mean(axis=1))
    assert_allclose(
        band(ax, "by chance, in 599 rows")[1], stats.binom.ppf(0.025, 599, levels) / 599
    )
    plot.calibration(model, X, Y, label="two", ax=ax)
    assert drawn(ax, "one").get_color() != drawn(ax, "two").get_color()


def test_small_counts_from_the_right_model_lie_on_the_diagonal(ax):
    y = np.random.default_rng(1).poisson(0.4 * np.exp(0.3 * X[:, 0]))
    model = BayesianGLM(likelihood="poisson").fit(X, y)
    levels, shares = points(plot.calibration(model, X, y, ax=ax), "BayesianGLM")
    # Two binomial errors. Counting rows inside whole-number intervals would be off by 0.6.
    assert_allclose(shares, levels, atol=2 * np.sqrt(0.25 / 600))


@pytest.mark.parametrize(
    ("model", "y", "words"),
    [
        (LinearRegression().fit(X, Y), Y, "predict_distribution; got a LinearRegression"),
        (GaussianClassifier().fit(X, Y > 0), np.full(600, "yes"), "'yes' at row 0"),
        (BayesianLinearRegression().fit(X, Y), Y[1:], "each of the 600 rows"),
        (BayesianLinearRegression().fit(X, Y), Y * np.nan, "no value"),
    ],
)
def test_bad_input_is_refused(model, y, words):
    with pytest.raises((TypeError, ValueError), match=words):
        plot.calibration(model, X, y)
