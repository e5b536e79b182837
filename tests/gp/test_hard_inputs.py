"""Raw, repeated and badly scaled data. The figures come from 60-digit arithmetic."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Linear, Periodic, Polynomial
from oracles import peak_bytes

both = pytest.mark.parametrize("estimator", [GPRegressor, SparseGPRegressor])


def fit(estimator, kernel, noise, x, y, **options):
    model = estimator(kernel, noise_variance=noise, optimize=False, fit_intercept=False, **options)
    return model.fit(np.reshape(x, (len(x), -1)), y)


@both
@pytest.mark.parametrize("offset", [0, 1.7e9, 1.7e12])
def test_timestamps_as_inputs(estimator, offset):
    t = np.arange(20.0)
    model = fit(estimator, RBF(3.0, 1.0), 0.01, t + offset, np.sin(t / 3))
    mean, std = model.predict_latent([[offset + 7.5]])
    expected = [0.59754106515, 0.00383448948, 6.83177879717]
    assert_allclose([mean[0], std[0] ** 2, model.log_evidence_], expected, rtol=2e-9)


@both
def test_a_variance_below_rounding_is_never_negative(estimator):
    x, new = np.linspace(10, 20, 15), np.linspace(10, 20, 101)[:, None]
    model = fit(estimator, Polynomial(1.0, offset=1.0), 1e-10, x, x**2)
    mean, std = model.predict_latent(new)
    assert mean[50] == pytest.approx(225)
    assert (std >= 0).all()
    assert_allclose(std**2, model.predict_latent(new, return_cov=True)[1].diagonal(), atol=1e-15)
    assert std[50] ** 2 == pytest.approx(1.5113e-11, abs=1e-9)


@pytest.mark.parametrize("scale", [1, 1e4])
def test_repeated_inputs_without_noise(scale):
    x, y = np.repeat([0.0, 1, 2], 2), np.repeat([1.0, 3, 2], 2)
    model = fit(GPRegressor, RBF(1.0, scale**2), 0.0, x, scale * y)
    mean, std = model.predict_latent([[0.5]])
    assert_allclose([mean[0] / scale, (std[0] / scale) ** 2], [2.21563467, 0.01789237], atol=1e-8)
    assert 0 < model.jitter_ < 1e-12


@both
def test_a_periodic_kernel_in_two_dimensions_needs_no_extra_jitter(estimator):
    X = np.random.default_rng(0).uniform(0, 3, (40, 2))
    assert fit(estimator, Periodic(1.0, 1.0, period=1.0), 0.1, X, X[:, 0]).jitter_ <= 1e-12


@both
@pytest.mark.parametrize(("n", "constant"), [(1, 0.1), (7, 0.1), (30, 1e6 + 0.1)])
def test_a_constant_target_falls_back_to_unit_scale(estimator, n, constant):
    model = estimator(RBF(1.0)).fit(np.arange(n)[:, None], np.full(n, constant))
    assert_allclose(model.predict_latent([[1000]]), [[constant], [1.0]], rtol=1e-15)


def test_the_gradient_needs_a_few_matrices_whatever_the_columns():
    X = np.random.default_rng(0).normal(size=(1000, 40))
    model = GPRegressor(optimize=False, n_jobs=2).fit(X, X[:, 0])
    assert peak_bytes(lambda: model.evidence_gradient(X, X[:, 0])) < 3.5 * 8e6


@both
def test_prediction_works_in_blocks(estimator):
    X, new = (
        np.random.default_rng(0).normal(size=(500, 2)),
        np.random.default_rng(1).normal(size=(50_000, 2)),
    )
    model = estimator(optimize=False, n_jobs=2).fit(X, X[:, 0])
    assert peak_bytes(lambda: model.predict(new, return_std=True)) < 5e6


@both
@pytest.mark.parametrize(
    ("unit", "offset", "y_unit"),
    [(1e-4, 0, 1), (2592000, 0, 1), (2592000, 1.7e9, 1), (1e-60, 0, 1e60), (1e60, 0, 1e-60)],
)
def test_learning_does_not_depend_on_units(estimator, unit, offset, y_unit):
    u = np.linspace(0, 1, 60)[:, None]
    y = np.sin(6 * u[:, 0]) + 0.05 * np.random.default_rng(0).normal(size=60)
    plain = estimator(random_state=0).fit(u, y)
    scaled = estimator(random_state=0).fit(unit * u + offset, y_unit * y)
    assert_allclose(
        np.divide(scaled.predict(unit * u + offset, True), y_unit),
        plain.predict(u, True),
        atol=1e-6,
    )
    assert scaled.log_evidence_ + 60 * np.log(y_unit) == pytest.approx(
        plain.log_evidence_, abs=1e-6
    )
    assert_allclose(scaled.kernel_.length_scale / unit, plain.kernel_.length_scale, rtol=1e-6)
    assert np.sqrt(np.mean((plain.predict(u) - np.sin(6 * u[:, 0])) ** 2)) < 0.03


@pytest.mark.parametrize("scale", [1, 1e-4, 1e5])
def test_repeated_inducing_points_in_any_units(scale):
    x = np.linspace(0, 5, 12)
    kernel, Z = RBF(1.0, scale**2), np.repeat(x, 2)[:, None]
    model = fit(SparseGPRegressor, kernel, 0.01 * scale**2, x, scale * np.sin(x), inducing_points=Z)
    mean, std = model.predict_latent([[2.2]])
    results = [mean[0] / scale, (std[0] / scale) ** 2, model.log_evidence_ + 12 * np.log(scale)]
    assert_allclose(results, [0.80352561, 0.00511707, 0.36533842], atol=1e-8)


@both
def test_a_constant_column_changes_nothing(estimator, smooth):
    X, y, new = smooth
    wide = estimator(n_init=1, random_state=0).fit(np.c_[X, np.full(120, 0.1)], y)
    plain = estimator(n_init=1, random_state=0).fit(X, y)
    assert_allclose(wide.predict(np.c_[new, np.full(15, 0.1)]), plain.predict(new), atol=1e-6)


@both
def test_noiseless_targets_are_interpolated(estimator):
    x = np.linspace(0, 5, 200)[:, None]
    model = estimator(random_state=0).fit(x, np.sin(x[:, 0]))
    assert_allclose(model.predict(x[:-1] + 0.01), np.sin(x[:-1, 0] + 0.01), atol=1e-4)


def noisy_sine(n_rows=300):
    generator = np.random.default_rng(0)
    x = generator.uniform(0, 10, (n_rows, 1))
    return x, np.sin(x[:, 0]) + 0.1 * generator.normal(size=n_rows)


@both
@pytest.mark.parametrize(
    "counts",
    [np.full(300, 2), np.random.default_rng(0).poisson(1, 300), 1 + 300 * (np.arange(300) < 2)],
    ids=["doubled", "bootstrap", "two heavy rows"],
)
def test_copies_of_rows_are_not_taken_for_an_absence_of_noise(estimator, counts):
    x, y = noisy_sine()
    weighted = estimator(random_state=0).fit(x, y, counts)
    repeated = estimator(random_state=0).fit(x.repeat(counts, 0), y.repeat(counts))
    assert weighted.noise_variance_ == pytest.approx(0.01, rel=0.3)
    assert_allclose(weighted.predict(x, True), repeated.predict(x, True), atol=1e-4)


@both
def test_a_frequency_table_of_rounded_readings_keeps_its_frequencies(estimator):
    x, y = noisy_sine(3000)
    readings = np.c_[x.round(), (np.sin(x.round()) - np.sin(x) + y[:, None]).round(1)]
    table, counts = np.unique(readings, axis=0, return_counts=True)
    model = estimator(random_state=0).fit(table[:, :1], table[:, 1], counts)
    assert model.noise_variance_ == pytest.approx(0.01 + 0.1**2 / 12, rel=0.1)


@both
def test_replicates_of_rare_counts_keep_their_frequencies(estimator):
    x, y = np.repeat(np.arange(30.0), 10)[:, None], np.random.default_rng(0).poisson(0.05, 300)
    assert estimator(random_state=0).fit(x, y).noise_variance_ == pytest.approx(y.var(), rel=0.1)


@both
def test_a_signal_in_the_tail_of_a_clustered_column_is_found(estimator):
    generator = np.random.default_rng(0)
    x = np.r_[1e-8 * generator.normal(size=190), np.linspace(0.5, 6, 9)][:, None]
    model = estimator(random_state=0).fit(x, np.sin(x[:, 0]) + 0.05 * generator.normal(size=199))
    new = np.linspace(0, 6, 50)
    assert_allclose(model.predict(new[:, None]), np.sin(new), atol=0.15)


@both
def test_small_noise_is_found_under_a_huge_trend(estimator):
    x, y = noisy_sine()
    model = estimator(Linear() + RBF(), random_state=0).fit(x, y + 1e4 * x[:, 0])
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.3)


@both
def test_one_wild_input_does_not_set_the_length_scale(estimator, smooth):
    X, y, _ = smooth
    X[3, 0] = -999999
    assert estimator(random_state=0).fit(X, y).noise_variance_ == pytest.approx(0.01, rel=0.4)


def test_targets_that_no_noiseless_function_fits_are_refused():
    x, y = noisy_sine()
    with pytest.raises(ValueError, match="no function of this kernel passes through"):
        GPRegressor(noise_variance=0, n_init=1).fit(x.round(), y)
    with pytest.raises(ValueError, match="no density"):
        fit(GPRegressor, RBF(1.0, 1.0), 0.0, [0.0], [1.0]).log_likelihood([[0.0]], [1.0])


def test_functions_can_be_drawn_at_and_between_noiseless_rows():
    x, new = np.linspace(0, 5, 40), np.linspace(0, 5, 391)
    draws = fit(GPRegressor, RBF(1.0, 1.0), 0.0, x, np.sin(x)).sample_posterior(
        new[:, None], 3, random_state=0
    )
    assert_allclose(draws, [np.sin(new)] * 3, atol=1e-4)
