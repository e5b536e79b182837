from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Linear
from oracles import inducing_model, peak_bytes, rbf

INDUCING = ["vfe", "dtc", "fitc"]


def fixed(estimator=SparseGPRegressor, **options):
    options = {"noise_variance": 0.05, "optimize": False, "fit_intercept": False} | options
    return estimator(RBF(0.8, 1.5), **options)


def waves(n_rows, frequency=2.0, n_columns=2):
    generator = np.random.default_rng(0)
    X = generator.uniform(-2, 2, (n_rows, n_columns))
    return X, np.sin(frequency * X).prod(axis=1) + 0.1 * generator.normal(size=n_rows)


@pytest.mark.parametrize("approximation", INDUCING)
@pytest.mark.parametrize("n_rows", [30, 2200], ids=["whitened first", "whitened late, two blocks"])
def test_each_approximation_is_its_dense_gaussian(approximation, n_rows, smooth):
    (X, y), Z, new = waves(n_rows), smooth[0][:12], smooth[2]
    known = np.linspace(0, 0.2, n_rows)
    model = fixed(inducing_points=Z, approximation=approximation).fit(
        X, y, row_noise_variance=known
    )
    k = partial(rbf, length=0.8, variance=1.5)
    value, mean, covariance = inducing_model(k, X, y, Z, new, 0.05 + known, approximation)
    assert model.log_evidence_ == pytest.approx(value, rel=1e-9)
    assert_allclose(model.predict(new), mean, atol=1e-9)
    assert_allclose(model.predict_latent(new, return_cov=True)[1], covariance, atol=1e-9)
    assert_allclose(model.predict(new, True)[1] ** 2, covariance.diagonal() + 0.05)
    assert model.active_set_ is None


@pytest.mark.parametrize("approximation", [*INDUCING, "subset"])
@pytest.mark.parametrize("selection", ["information", "variance", "random"])
def test_with_every_row_active_each_approximation_is_exact(approximation, selection, smooth):
    X, y, new = smooth
    exact = fixed(GPRegressor).fit(X, y)
    model = fixed(n_active=500, approximation=approximation, selection=selection).fit(X, y)
    assert sorted(model.active_set_) == list(range(120))
    assert_array_equal(model.inducing_points_, X[model.active_set_])
    assert model.data_fingerprint_ == exact.data_fingerprint_
    assert model.log_evidence_ == pytest.approx(exact.log_evidence_, abs=1e-7)
    assert_allclose(model.predict(new, True), exact.predict(new, True), atol=1e-7)


@pytest.mark.parametrize("approximation", [*INDUCING, "subset"])
def test_with_every_row_active_learning_finds_the_exact_optimum(approximation, smooth):
    X, y, _ = smooth
    model = SparseGPRegressor(n_active=120, approximation=approximation, random_state=0).fit(X, y)
    exact = GPRegressor(random_state=0).fit(X, y)
    assert model.log_evidence_ == pytest.approx(exact.log_evidence_, abs=1e-2)


def test_subset_of_data_is_the_exact_model_of_its_rows(smooth):
    X, y, new = smooth
    model = fixed(n_active=20, approximation="subset").fit(X, y)
    active = np.sort(model.active_set_)
    exact = fixed(GPRegressor).fit(X[active], y[active])
    assert_allclose(model.predict(new, True), exact.predict(new, True))
    assert model.data_fingerprint_ == exact.data_fingerprint_ != fixed().fit(X, y).data_fingerprint_


def test_the_bound_rises_with_the_set_and_stays_under_the_evidence(smooth):
    X, y, _ = smooth
    bounds = [fixed(n_active=d, selection_batch=1).fit(X, y).log_evidence_ for d in (1, 5, 20, 60)]
    assert (np.diff([*bounds, fixed(GPRegressor).fit(X, y).log_evidence_]) > 0).all()


@pytest.mark.parametrize("approximation", INDUCING)
@pytest.mark.parametrize("known", [None, 0.004])
def test_learning_ends_where_the_gradient_vanishes(approximation, known):
    X, y = waves(1500)
    model = SparseGPRegressor(n_active=30, approximation=approximation, n_init=1, random_state=0)
    result = model.fit(X, y, row_noise_variance=known).evidence_gradient(
        X, y, row_noise_variance=known
    )
    assert model.converged_
    assert result.log_evidence == pytest.approx(model.log_evidence_, abs=1e-5)
    assert np.abs(np.concatenate(list(result.hyperparameters.values()))).max() < 3
    assert (np.diff(model.history_) >= 0).all()


def test_auto_takes_more_points_for_a_rougher_function_up_to_the_cap():
    def size(frequency, **options):
        model = SparseGPRegressor(n_init=2, random_state=0, **options)
        return model.fit(*waves(3000, frequency)).n_active_

    assert size(0.5) <= 128 < size(6.0) < 2048
    assert size(6.0, max_active=100) == 100


def test_auto_comes_within_its_threshold_of_the_exact_evidence():
    X, y = waves(2000)
    model = fixed().fit(X, y)
    assert model.n_active_ <= 512
    assert 0 < fixed(GPRegressor).fit(X, y).log_evidence_ - model.log_evidence_ < 2e-3 * 2000


def test_a_learning_sample_still_gives_the_noise_and_evidence_of_every_row():
    X, y = waves(6000)
    model = SparseGPRegressor(n_active=100, n_learning_rows=800, n_init=1, random_state=0).fit(X, y)
    result = model.evidence_gradient(X, y)
    assert result.log_evidence == pytest.approx(model.log_evidence_)
    assert abs(result.hyperparameters["noise_variance"]) < 1
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.08)


def test_a_small_learning_sample_does_not_inflate_the_set():
    model = SparseGPRegressor(n_learning_rows=300, random_state=0).fit(*waves(1500, 2.5))
    assert model.n_active_ <= 512
    assert model.noise_variance_ == pytest.approx(0.01, rel=0.15)


def test_the_gradient_is_of_the_fitted_approximation(smooth):
    model = fixed(n_active=5).fit(*smooth[:2]).set_params(approximation="dtc")
    assert model.evidence_gradient(*smooth[:2]).log_evidence == model.log_evidence_


def test_over_the_memory_budget_candidates_are_a_sample_and_the_fit_uses_every_row():
    X, y = waves(100_000)
    model = fixed(n_active=128, memory_budget=2**21, random_state=0, n_jobs=1)
    assert peak_bytes(lambda: model.fit(X, y)) < 100_000 * 128 * 8 / 5
    given = fixed(inducing_points=X[model.active_set_]).fit(X, y)
    assert model.log_evidence_ == given.log_evidence_
    assert model.active_set_.max() > 90_000


@pytest.mark.parametrize("optimize", [True, False])
def test_moving_the_points_raises_the_bound(optimize, smooth):
    X, y, _ = smooth
    still, moved = (
        fixed(n_active=8, optimize=optimize, move_points=move, random_state=0).fit(X, y)
        for move in (False, True)
    )
    assert moved.log_evidence_ > still.log_evidence_ + 1
    assert moved.active_set_ is None
    assert (moved.kernel_.length_scale != 0.8) == optimize
    slopes = [np.abs(m.evidence_gradient(X, y).inducing_points).max() for m in (still, moved)]
    assert slopes[1] < slopes[0] / 100


def test_the_active_set_counts_rows_of_zero_weight(smooth):
    X, y, _ = smooth
    model = fixed(n_active=10).fit(X, y, np.arange(120) % 2)
    assert (model.active_set_ % 2 == 1).all()
    assert_array_equal(model.inducing_points_, X[model.active_set_])


def test_a_kernel_of_low_rank_with_a_row_at_its_origin_is_exact(smooth):
    X, y, new = np.vstack([[0, 0], smooth[0][1:]]), smooth[1], smooth[2]
    options = {"kernel": Linear(2.0), "noise_variance": 0.3, "optimize": False}
    sparse, exact = SparseGPRegressor(n_active=120, **options), GPRegressor(**options)
    assert_allclose(sparse.fit(X, y).predict(new, True), exact.fit(X, y).predict(new, True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_active": 0}, "n_active"),
        ({"n_active": "all"}, "n_active"),
        ({"selection": "best"}, "'information', 'variance', 'random'; got 'best'"),
        ({"approximation": "VFE"}, "approximation must be"),
        ({"inducing_points": [[1.0]]}, "2 columns"),
        ({"inducing_points": [[1.0, np.nan]]}, "NaN at row 0, column 1"),
        ({"inducing_points": [[1.0, 2.0]], "n_active": 5}, "there are 1"),
        ({"approximation": "subset", "move_points": True}, "points that are rows"),
        ({"noise_variance": 0}, "needs noise"),
        ({"memory_budget": 100}, "at least 115200"),
        ({"tol": -1}, "tol"),
    ],
)
def test_bad_options_are_named(options, message, smooth):
    with pytest.raises(ValueError, match=message):
        SparseGPRegressor(**options).fit(*smooth[:2])
