import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import BayesianRidge
from statsmodels.datasets import sunspots

from bayescore._core.workers import Workers
from bayescore.forecast import forecast, lag_table, sample_paths
from bayescore.forecast._moments import expand
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Linear, Matern, Polynomial
from bayescore.linear import RVMRegressor

R = np.random.default_rng
KERNEL = RBF([1.5, 2.0], 1.3)
MODELS = [
    GPRegressor(KERNEL, noise_variance=0.04, optimize=False),
    GPRegressor(RBF(1.5, 1.3, columns=[1]), noise_variance=0.04, optimize=False),
    SparseGPRegressor(KERNEL, n_active=12, noise_variance=0.04, optimize=False, random_state=0),
    RVMRegressor(KERNEL, optimize=False),
]


def autoregression(n_steps=200, bend=0.0):
    series = np.zeros(n_steps)
    for t, shock in enumerate(0.2 * R(0).normal(size=n_steps - 2), 2):
        series[t] = 1.2 * series[t - 1] - 0.6 * series[t - 2] + bend * np.cos(2 * series[t - 1])
        series[t] += shock
    return series


SERIES = autoregression(bend=0.4)


def test_lag_table_lines_up_lags_and_exogenous_columns_and_drops_gaps():
    X, y = lag_table([0, 1, 2, 3, np.nan, 5, 6, 7], [3, 1], exogenous=10 * np.arange(8))
    assert_array_equal(X, [[0, 2, 30], [3, 5, 60]])
    assert_array_equal(y, [3, 6])
    assert_array_equal(lag_table(pd.Series([5, 6, 7, 8]), 2)[0], [[6, 5], [7, 6]])


@pytest.mark.parametrize("model", MODELS)
def test_moments_at_a_gaussian_input_match_quadrature(model):
    model = clone(model).fit(*lag_table(SERIES, 2))
    centre, root = np.array([0.3, -0.4]), np.array([[0.8, 0.0], [0.5, 0.6]])
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    shifts = np.stack(np.meshgrid(nodes, nodes), axis=-1).reshape(-1, 2) @ root.T
    weights = np.outer(weights, weights).ravel() / (2 * np.pi)
    means, sds = model.predict_latent(centre + shifts)
    mean, variance, slope = expand(model, Workers()).propagate(centre, root @ root.T, Workers())
    assert_allclose(mean, weights @ means, rtol=1e-7)
    assert_allclose(variance, weights @ (sds**2 + (means - mean) ** 2), rtol=1e-7)
    assert_allclose(root @ root.T @ slope, (weights * means) @ shifts, rtol=1e-7)


@pytest.mark.parametrize("model", MODELS)
def test_the_first_two_steps_match_simulation(model):
    """The second step's input is exactly Gaussian, so nothing is approximated until the third."""
    model = clone(model).fit(*lag_table(SERIES, 2))
    result, n = forecast(model, SERIES, 2), 20_000
    mean, sd = model.predict([SERIES[:-3:-1]], return_std=True)
    assert_allclose([result.mean()[0], result.std()[0]], [mean[0], sd[0]], rtol=1e-8)
    inputs = np.column_stack([R(0).normal(mean, sd, n), np.full(n, SERIES[-1])])
    second = R(1).normal(*model.predict(inputs, return_std=True))
    assert abs(result.mean()[1] - second.mean()) < 4 * second.std() / np.sqrt(n)
    squares = (second - second.mean()) ** 2
    assert abs(result.var()[1] - squares.mean()) < 4 * squares.std() / np.sqrt(n)


@pytest.mark.parametrize("lags", [2, [2, 1], [1, 2, 5]])
@pytest.mark.parametrize("kind", [GPRegressor, RVMRegressor])
def test_many_steps_of_a_mild_model_match_simulation(kind, lags):
    series = autoregression(120)
    model = kind(RBF(4.0, 4.0), noise_variance=0.04, optimize=False).fit(*lag_table(series, lags))
    paths = sample_paths(model, series, 10, lags=lags, n_draws=8000, random_state=0)
    for method in ("moments", "sampling"):
        result = forecast(model, series, 10, lags=lags, method=method, n_draws=4000, random_state=1)
        assert_allclose(result.mean(), paths.mean(axis=0), atol=0.035)
        assert_allclose(result.std(), paths.std(axis=0), rtol=0.05)


def test_sampling_a_linear_model_gives_the_autoregressions_forecast():
    series = autoregression(1500)
    model = RVMRegressor(Linear()).fit(*lag_table(series, 2))
    constant, first, second = model.predict([[0, 0], [1, 0], [0, 1]])
    companion = np.array([[first - constant, second - constant], [1, 0]])
    responses = [np.linalg.matrix_power(companion, k)[0, 0] for k in range(8)]
    sds = np.sqrt(model.noise_variance_ * np.cumsum(np.square(responses)))
    result = forecast(model, series, 8, n_draws=5000, random_state=0)
    assert_allclose(result.std(), sds, rtol=0.03)
    fed_back = forecast(model, series, 8, method="mean")
    assert_allclose(result.interval(0.95)[1], fed_back.mean() + 1.96 * sds, atol=0.05)
    assert_allclose(fed_back.std(), sds[0], rtol=0.01)


@pytest.mark.parametrize("method", ["moments", "sampling", "mean"])
def test_exogenous_inputs_steer_the_forecast(method):
    push, series = R(0).uniform(-1, 1, 156), np.zeros(156)
    for t in range(1, 156):
        series[t] = 0.5 * series[t - 1] + push[t]
    X, y = lag_table(series[:150] + 0.01 * R(1).normal(size=150), 1, exogenous=push[:150])
    model = RVMRegressor().fit(pd.DataFrame(X, columns=["last", "push"]), y)
    result = forecast(model, series[:150], 6, exogenous=push[150:], method=method, random_state=0)
    assert_allclose(result.mean(), series[150:], atol=0.03)
    assert list(model.feature_names_in_) == ["last", "push"]


@pytest.mark.parametrize("model", [GPRegressor(random_state=0), RVMRegressor()])
def test_sunspot_intervals_cover_better_than_feeding_the_mean_back(model):
    series = sunspots.load_pandas().data["SUNACTIVITY"].to_numpy()
    model.fit(*lag_table(series[:221], 9))

    def coverage(method):
        hits = []
        for now in range(221, len(series) - 10, 2):
            low, high = forecast(model, series[:now], 11, method=method).interval(0.95)
            hits.append((low < series[now : now + 11]) & (series[now : now + 11] < high))
        return np.mean(hits)

    assert coverage("mean") + 0.1 < coverage("moments") < 0.99


def test_moments_survive_offsets_and_inputs_far_from_the_data():
    plain = clone(MODELS[0]).fit(*lag_table(SERIES, 2))
    moved = clone(MODELS[0]).fit(*lag_table(SERIES + 1.7e9, 2))
    ahead, shifted = forecast(plain, SERIES, 9), forecast(moved, SERIES + 1.7e9, 9)
    assert_allclose([shifted.mean() - 1.7e9, shifted.std()], [ahead.mean(), ahead.std()], atol=1e-5)
    lost = forecast(plain, [1e200, 1e3], 2)
    assert_allclose([lost.mean(), lost.var()], [[plain.intercept_] * 2, [1.34] * 2])


def test_a_machine_with_no_vectors_forecasts_its_level():
    model = RVMRegressor().fit(*lag_table(np.full(30, 3.0), 2))
    assert_array_equal(forecast(model, [3, 3], 4).mean(), 3)


@pytest.mark.parametrize(
    ("model", "reason"),
    [(GPRegressor(Matern(), optimize=False), "Matern"), (RVMRegressor(augment=True), "augment")],
)
def test_other_models_are_sampled(model, reason):
    model.fit(*lag_table(SERIES, 2))
    automatic, sampled = (
        forecast(model, SERIES, 3, method=method, n_draws=50, random_state=0)
        for method in ("auto", "sampling")
    )
    assert_array_equal(automatic.ppf(0.9), sampled.ppf(0.9))
    with pytest.raises(ValueError, match=f"cannot serve.*{reason}"):
        forecast(model, SERIES, 3, method="moments")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"n_steps": 0}, "n_steps must"),
        ({"method": "exact"}, "method must"),
        ({"n_draws": 0}, "n_draws must"),
        ({"lags": 3}, "2 inputs, but there are 3 lags"),
        ({"lags": [1, 1]}, "lags must"),
        ({"lags": [0, 1]}, "lags must"),
        ({"lags": 2.0}, "lags must"),
        ({"series": [1.0]}, "series has 1 values"),
        ({"series": [np.nan, 1, np.nan, 2]}, "NaN at row 2"),
        ({"series": np.ones((5, 2))}, "one value a step"),
        ({"exogenous": [1, 2]}, "each of the 3 steps ahead"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    model = clone(MODELS[0]).fit(*lag_table(SERIES, 2))
    with pytest.raises(ValueError, match=message):
        forecast(model, **{"series": SERIES, "n_steps": 3} | arguments)


def test_unusable_models_and_series_are_refused():
    table = lag_table(SERIES, 2)
    with pytest.raises(TypeError, match="got a BayesianRidge"):
        forecast(BayesianRidge().fit(*table), SERIES, 3)
    with pytest.raises(NotFittedError):
        forecast(GPRegressor(), SERIES, 3)
    counts = GPRegressor(likelihood="poisson", optimize=False).fit(table[0], table[1] > 0)
    for option in ("poisson", "gaussian"):  # the fit decides, not a later option
        with pytest.raises(ValueError, match="likelihood='gaussian'; got 'poisson'"):
            forecast(counts.set_params(likelihood=option), SERIES, 3)
    with pytest.raises(ValueError, match="diverges"):
        forecast(RVMRegressor(Polynomial()).fit(*table), [1e3, 1e3], 50, random_state=0)
    with pytest.raises(ValueError, match="Use shorter lags"):
        lag_table([1, 2], 2)
    with pytest.raises(ValueError, match="every row has a NaN"):
        lag_table([1, np.nan, 2], 1)


@pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning")
def test_a_forecast_keeps_the_uncertainty_of_integrated_hyperparameters():
    series = SERIES[:15]
    model = GPRegressor(integrate=True, n_draws=10, n_averaged=8, random_state=0)
    model.fit(*lag_table(series, 2))
    ahead = forecast(model, series, 2, n_draws=20, random_state=0)
    mean, sd = model.predict([series[:-3:-1]], return_std=True)
    assert_allclose([ahead.mean()[0], ahead.std()[0]], [mean[0], sd[0]], rtol=1e-9)
    with pytest.raises(ValueError, match="it has integrate=True"):
        forecast(model, series, 2, method="moments")
