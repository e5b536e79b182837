import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as their
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bayescore import plot, selection, signal
from bayescore.generative import GaussianClassifier
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.hmm import GaussianHMM
from bayescore.kernels import RBF
from bayescore.linear import BayesianGLM, BayesianLinearRegression, RVMRegressor
from bayescore.mixture import GaussianMixture, MixtureOfExperts
from pictures import band, drawn, n_vertices, points

FIXED = {"noise_variance": 0.04, "optimize": False, "fit_intercept": False}
GENERATOR = np.random.default_rng(0)
X = GENERATOR.uniform(0, 6, (80, 1))
Y = np.sin(X[:, 0]) + 0.2 * GENERATOR.normal(size=80)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1.7e9, 1e3)])
def test_bands_are_those_of_scikit_learns_gp(ax, offset, unit):
    model = GPRegressor(RBF(unit, 1.0), **FIXED).fit(offset + unit * X, Y)
    span = offset + unit * np.array([-1, 9])
    assert plot.predictive(model, offset + unit * X, Y, span=span, level=[0.5, 0.9], ax=ax) is ax
    grid = np.linspace(-1, 9, 1000)
    peer = GaussianProcessRegressor(their.RBF(1.0), alpha=0.04, optimizer=None).fit(X, Y)
    mean, std = peer.predict(grid[:, None], return_std=True)
    assert_allclose(points(ax, "mean"), [offset + unit * grid, mean], rtol=1e-12, atol=1e-6)
    for level in (0.5, 0.9):
        expected = stats.norm.interval(level, mean, np.hypot(std, 0.2))
        assert_allclose(band(ax, f"{level:.0%}")[1:], expected, atol=1e-6)
    assert_array_equal(points(ax, "data"), [offset + unit * X[:, 0], Y])
    assert not plt.get_fignums()


def test_bands_of_counts_are_poisson_quantiles_at_the_exposure(ax):
    x = np.linspace(0, 1, 4000)
    y = np.random.default_rng(0).poisson(3 * np.exp(x))
    model = BayesianGLM(likelihood="poisson").fit(x[:, None], y, exposure=np.full(4000, 3.0))
    plot.predictive(model, x, y, n_points=9, level=0.8, exposure=30.0, ax=ax)
    grid, *ends = band(ax, "80%")
    assert_array_equal(ends, np.rint(ends))
    assert_allclose(ends, stats.poisson.interval(0.8, 30 * np.exp(grid)), atol=2)


def test_a_slice_holds_medians_and_moves_points_by_their_residuals(ax):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(2001, 2)), columns=["age", "cost ($) in $"])[1:]
    y = (table @ [5, 2] + 0.1 * generator.normal(size=2000)).rename("mass (kg)")
    model = BayesianLinearRegression("flat").fit(table, y)
    y.iloc[0] += 30  # far past any quantile
    plot.predictive(model, table, y, column="cost ($) in $", ax=ax)
    middle = np.sort(table["age"])[999]
    grid, mean = points(ax, "mean")
    assert_allclose(mean, model.intercept_ + model.coef_ @ [np.full(1000, middle), grid])
    expected = y - model.coef_[0] * (table["age"] - middle)
    assert_allclose(points(ax, "data")[1], expected, atol=2e-3)
    assert ax.get_xlabel() == r"cost (\$) in \$"
    assert ax.get_ylabel().startswith("mass (kg)")


def test_moved_counts_stay_counts_and_keep_their_coverage(ax):
    generator = np.random.default_rng(0)
    x, exposure = generator.uniform(size=(150, 1)), generator.uniform(5, 200, 150)
    y = generator.poisson(exposure * np.exp(x[:, 0]))
    model = BayesianGLM(likelihood="poisson").fit(x, y, exposure=exposure)
    plot.predictive(model, x, y, level=0.8, n_points=30, exposure=exposure, ax=ax)
    (along, moved), (grid, low, high) = points(ax, "data"), band(ax, "80%")
    assert_array_equal(moved, np.rint(moved))
    inside = (np.interp(along, grid, low) <= moved) & (moved <= np.interp(along, grid, high))
    assert abs(inside.mean() - 0.8) < 3 * np.sqrt(0.16 / 150)


@pytest.mark.parametrize("scaled", [False, True])
def test_relevance_vectors_are_ringed_in_the_units_of_X(ax, scaled):
    core = RVMRegressor(RBF(1.0), optimize=False)
    model = make_pipeline(StandardScaler(), core) if scaled else core
    plot.predictive(model.fit(X, Y), X, Y, ax=ax)
    rows = np.sort(core.relevance_)
    assert_array_equal(points(ax, f"{len(rows)} relevance vectors"), [X[rows, 0], Y[rows]])


def test_active_points_are_ticks_beside_other_rows_than_the_fits(ax):
    model = SparseGPRegressor(RBF(1.0, 1.0), n_active=6, random_state=0, **FIXED).fit(X, Y)
    plot.predictive(model, X[::-1], Y[::-1], ax=ax)
    assert_array_equal(points(ax, "6 active points")[0], X[model.active_set_, 0])


def test_dates_replace_the_column_and_go_on_past_the_data(ax):
    dates = pd.Timestamp("2020-03-01", tz="Europe/Paris") + pd.to_timedelta(X[:, 0], "D")
    model = GPRegressor(RBF(1.0, 1.0), **FIXED).fit(X, Y)
    plot.predictive(model, X, np.where(X[:, 0] < 1, np.nan, Y), span=(0, 9), times=dates, ax=ax)
    start = matplotlib.dates.date2num(np.datetime64("2020-02-29T23:00"))
    assert_allclose(points(ax, "mean")[0], start + np.linspace(0, 9, 1000), rtol=0, atol=1e-6)
    assert len(points(ax, "data")[0]) == np.sum(X >= 1)
    ax.figure.draw_without_rendering()
    assert "Mar" in [label.get_text() for label in ax.get_xticklabels()]


def test_a_million_rows_are_sampled_and_the_legend_says_so(ax):
    many = np.linspace(0, 6, 10**6)
    plot.predictive(BayesianLinearRegression().fit(X, Y), many, 2 * many, ax=ax)
    x, y = points(ax, "data (20,000 of 1,000,000 rows)")
    assert_array_equal(y, 2 * x)
    assert n_vertices(ax) < 25_000
    assert drawn(ax, "data").get_rasterized()


@pytest.mark.parametrize("kind", ["experts", "comparison", "detection", "gamma", "student_t"])
def test_the_mean_is_the_models_own(ax, kind):
    line, y = BayesianLinearRegression().fit(X, Y + 3), Y + 3
    model = {
        "experts": lambda: MixtureOfExperts(1, random_state=0).fit(X, y),
        "comparison": lambda: selection.compare({"line": line, "same": line}),
        "detection": lambda: signal.detect_periodic(y, times=X[:, 0], max_harmonics=1),
    }.get(kind, lambda: BayesianGLM(likelihood=kind).fit(X, y))()
    grid, mean = points(plot.predictive(model, X, y, n_points=5, ax=ax), "mean")
    assert_allclose(mean, model.predict(grid if kind == "detection" else grid[:, None]))
    _, low, high = band(ax, "95%")
    assert ((low < mean) & (mean < high)).all()


def test_one_output_of_several_is_chosen_by_name(ax):
    outputs = pd.DataFrame({"a": Y, "b": 7 * X[:, 0] + Y})
    model = BayesianLinearRegression("flat").fit(X, outputs)
    grid, mean = points(plot.predictive(model, X, outputs, output="b", ax=ax), "mean")
    assert_allclose(mean, np.polyval(np.polyfit(X[:, 0], outputs["b"], 1), grid))
    assert ax.get_ylabel() == "b"


def test_a_text_column_is_held_at_its_commonest_value(ax):
    table = pd.DataFrame({"kind": ["rare"] * 20 + ["common"] * 60, "x": X[:, 0]})
    encoder = make_column_transformer((OneHotEncoder(), ["kind"]), remainder="passthrough")
    model = make_pipeline(encoder, BayesianLinearRegression())
    model.fit(table, Y + 50 * (table["kind"] == "rare"))
    grid, mean = points(plot.predictive(model, table, column="x", ax=ax), "mean")
    assert_allclose(mean, model.predict(pd.DataFrame({"kind": "common", "x": grid})))


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"model": GPRegressor()}, NotFittedError, "not fitted"),
        ({"model": "gp"}, TypeError, "regressor with predict_distribution; got a str"),
        ({"model": GaussianClassifier().fit(X, Y > 0)}, TypeError, "plot.calibration"),
        ({"model": GaussianHMM(1).fit(X)}, TypeError, "plot.states"),
        ({"model": GaussianMixture(1).fit(X)}, TypeError, "plot.ellipses"),
        ({"X": np.c_[X, X]}, ValueError, "column=0 to 1"),
        ({"X": X[:0]}, ValueError, "rows and columns"),
        ({"X": 0 * X}, ValueError, "only one value"),
        ({"X": np.r_[X[1:], [[np.nan]]]}, ValueError, "NaN at row 79"),
        ({"y": Y[1:]}, ValueError, "each of the 80 rows"),
        ({"y": np.c_[Y, Y]}, ValueError, "output="),
        ({"y": np.r_[np.inf, Y[1:]]}, ValueError, "inf at row 0"),
        ({"column": "x"}, ValueError, "column must be .* 1 columns of X; got 'x'"),
        ({"y": np.c_[Y, Y], "output": 2}, ValueError, "output must be .* 2 columns of y; got 2"),
        ({"level": 95}, ValueError, "level must be a probability"),
        ({"level": []}, ValueError, "level must be a probability"),
        ({"span": (3, 1)}, ValueError, "span must be"),
        ({"times": np.arange(80)}, ValueError, "times must rise"),
        ({"ax": "left"}, TypeError, "ax must be matplotlib axes"),
    ],
)
def test_bad_input_is_refused_before_a_figure_is_made(change, error, words):
    with pytest.raises(error, match=words):
        plot.predictive(**{"model": BayesianLinearRegression().fit(X, Y), "X": X, "y": Y} | change)
    assert not plt.get_fignums()
