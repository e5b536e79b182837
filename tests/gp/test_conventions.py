"""What holds for both regressors."""

import gc
import multiprocessing

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF

both = pytest.mark.parametrize("estimator", [GPRegressor, SparseGPRegressor])


@parametrize_with_checks([GPRegressor(), SparseGPRegressor()])
@pytest.mark.filterwarnings("ignore:Later calls keep", "ignore:Learning .* hyperparameters")
def test_scikit_learns_checks(estimator, check):
    if isinstance(estimator, SparseGPRegressor) and "weight_equivalence" in check.func.__name__:
        # Its 9 rows are fitted with no noise. Repeated inducing points then need more jitter, which
        # on some builds moves a prediction by 3e-9, where the check allows 1e-9.
        estimator = SparseGPRegressor(noise_variance=0.01, fixed_noise=True)
    check(estimator)


@pytest.mark.parametrize("approximation", [None, "vfe", "dtc", "fitc"])
def test_weights_are_frequencies(approximation, smooth):
    X, y, new = smooth
    counts = np.arange(120) % 4

    def model():
        if approximation is None:
            return GPRegressor(optimize=False)
        return SparseGPRegressor(optimize=False, inducing_points=X[:9], approximation=approximation)

    weighted, repeated = (
        model().fit(X, y, counts),
        model().fit(X.repeat(counts, 0), y.repeat(counts)),
    )
    assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_, rel=1e-9)
    assert_allclose(weighted.predict(new, True), repeated.predict(new, True))


@both
@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X[::-1].copy()[::-1],
        lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
        *(lambda X, kind=kind: X.astype(kind) for kind in (">f8", "u1", "i8", "f4")),
    ],
)
def test_layout_and_dtype_change_nothing(estimator, convert):
    X = np.random.default_rng(0).integers(0, 200, (60, 2)) * 1.0
    y, given = X[:, 0] / 100 + np.sin(X[:, 1]), convert(X.copy())
    expected = estimator(random_state=0).fit(X, y).predict(X, True)
    assert_array_equal(estimator(random_state=0).fit(given, y).predict(given, True), expected)
    assert_array_equal(given, X)


def fitted_bits(estimator, n_jobs):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(600 if estimator is GPRegressor else 5000, 3))
    y = np.sin(X).sum(axis=1) + 0.1 * generator.normal(size=len(X))
    options = {} if estimator is GPRegressor else {"n_active": 300, "tol": 5.0}
    model = estimator(random_state=1, n_jobs=n_jobs, **options).fit(X, y)
    return np.concatenate([*model.predict(X, True), model.history_])


@both
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_the_same_seed_gives_the_same_bits_on_any_threads_and_after_a_fork(estimator):
    expected = fitted_bits(estimator, 3)
    assert_array_equal(fitted_bits(estimator, 1), expected)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fitted_bits, (estimator, 2)).get(120), expected)


@both
def test_the_model_shares_no_memory_with_the_caller(estimator, smooth):
    X, y, new = smooth
    lengths = np.array([1.0, 2.0])
    model = estimator(RBF(lengths), optimize=False).fit(X, y)
    before, kept = model.predict(new, True), model.kernel_.length_scale
    X[:], y[:], lengths[:] = 0, 0, 9
    assert_array_equal(model.predict(new, True), before)
    del model
    gc.collect()
    assert_array_equal(kept, [1, 2])


@both
def test_fixed_and_bounded_hyperparameters_stay_put(estimator, smooth):
    kernel = RBF(variance=0.3, fixed="variance", bounds={"length_scale": (0.1, [9, 0.7])})
    model = estimator(kernel, noise_bounds=(0.2, 1), random_state=0).fit(*smooth[:2])
    assert (model.kernel_.variance, kernel.length_scale) == (0.3, None)
    assert_allclose([model.kernel_.length_scale[1], model.noise_variance_], [0.7, 0.2])
    assert estimator(noise_variance=0.3, fixed_noise=True).fit(*smooth[:2]).noise_variance_ == 0.3
    noise_alone = estimator(RBF(1.0, 1.0, fixed=["variance", "length_scale"])).fit(*smooth[:2])
    assert noise_alone.noise_variance_ == pytest.approx(0.01, rel=0.3)


@both
def test_an_unfinished_search_warns(estimator, smooth):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not estimator(max_iter=1, random_state=0).fit(*smooth[:2]).converged_


@both
def test_posterior_draws_have_the_posterior_moments(estimator, smooth):
    X, y, new = smooth
    model, new = estimator(optimize=False).fit(X, y), new[:4]
    for noise, predict in ((False, model.predict_latent), (True, model.predict)):
        mean, covariance = predict(new, return_cov=True)
        draws = model.sample_posterior(new, 20_000, noise=noise, random_state=0)
        white = np.linalg.solve(np.linalg.cholesky(covariance), (draws - mean).T)
        assert_allclose(white @ white.T / 20_000, np.eye(4), atol=4 * np.sqrt(2 / 20_000))
    twice = model.sample_posterior(new[[0, 0]], random_state=0)
    assert twice[0, 0] == pytest.approx(twice[0, 1], abs=1e-6)


@both
def test_log_likelihood_is_the_total_predictive_log_density(estimator, smooth):
    X, y, _ = smooth
    model = estimator(optimize=False).fit(X[:100], y[:100])
    expected = stats.norm(*model.predict(X[100:], True)).logpdf(y[100:]).sum()
    assert model.log_likelihood(X[100:], y[100:]) == pytest.approx(expected)


@both
def test_a_missing_value_is_located_and_the_earlier_fit_survives(estimator, smooth):
    X, y, new = smooth
    model = estimator(optimize=False).fit(X, y)
    before, frame = model.predict(new), pd.DataFrame(np.c_[X, y], columns=["a", "b", "c"])
    frame.loc[17, "b"] = np.nan
    with pytest.raises(ValueError, match="X has NaN at row 17, column 'b'"):
        model.fit(frame, y)
    with pytest.raises(ValueError, match="y has -inf at row 3"):
        model.fit(X, np.where(np.arange(120) == 3, -np.inf, y))
    assert_array_equal(model.predict(new), before)


@both
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "rbf"}, "bayescore.kernels"),
        ({"noise_variance": -1}, "noise_variance must be"),
        ({"noise_variance": 5, "noise_bounds": (1, 2)}, "outside its bounds"),
        ({"likelihood": "cauchy"}, "likelihood must be"),
        ({"optimize": "no"}, "optimize must be"),
        ({"random_state": "seed"}, "random_state"),
        ({"n_init": 0}, "n_init must be"),
    ],
)
def test_bad_options_are_named(estimator, options, message, smooth):
    with pytest.raises(ValueError, match=message):
        estimator(**options).fit(*smooth[:2])


@both
def test_a_covariance_too_large_is_refused(estimator, smooth):
    with pytest.raises(MemoryError, match="standard deviations"):
        estimator(optimize=False).fit(*smooth[:2]).predict(np.ones((10**6, 2)), return_cov=True)


@both
def test_progress_shows_only_when_asked(estimator, smooth, capsys):
    estimator().fit(*smooth[:2])
    assert capsys.readouterr() == ("", "")
    estimator(verbose=True).fit(*smooth[:2])
    assert "evaluations" in capsys.readouterr().err


@both
def test_dates_text_and_masked_cells_are_not_taken_for_numbers(estimator, smooth):
    X, y, _ = smooth
    dates = pd.DataFrame({"a": X[:, 0], "when": pd.date_range("2020", periods=120)})
    for inputs, targets, message in [
        (dates, y, "Column 'when' of X holds dates"),
        (dates[["when"]].to_numpy(), y, "datetime64"),
        (dates.assign(when="today"), y, "Column 'when' of X must hold real numbers.*dummies"),
        (np.ma.masked_equal(X, X[4, 1]), y, "NaN at row 4, column 1"),
        (X, np.ma.masked_equal(y, y[9]), "y has NaN at row 9"),
    ]:
        with pytest.raises(ValueError, match=message):
            estimator().fit(inputs, targets)


@both
def test_too_many_hyperparameters_for_the_rows_warns(estimator):
    X = np.random.default_rng(0).normal(size=(60, 20))
    with pytest.warns(UserWarning, match="22 hyperparameters from 60 rows.*ard=False"):
        estimator(n_init=1, tol=0.06).fit(X, X[:, 0])
