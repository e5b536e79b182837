"""Conventions, hard inputs and errors."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.gp import GPRegressor
from bayescore.linear import BayesianLinearRegression, NormalInverseGamma

CONJUGATE = NormalInverseGamma(precision=0.1, shape=1.0, rate=1.0)
LEARNED = [{}, {"prior": "ard"}, {"prior": "student_t"}]


@pytest.fixture
def line():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(100, 3))
    return X, X @ [1, -2, 0.5] + 0.1 * generator.normal(size=100)


@parametrize_with_checks([BayesianLinearRegression(prior) for prior in ("ridge", "ard", CONJUGATE)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("options", [*LEARNED, {"groups": [0, 0, 1]}, {"prior": "flat"}])
@pytest.mark.parametrize("unit", [1, 1e-3, 1e-6, 1e6])
def test_the_targets_units_do_not_matter(options, unit, line):
    model = BayesianLinearRegression(**options).fit(line[0], unit * line[1])
    assert_allclose(model.coef_ / unit, [0.9985, -2.0132, 0.4843], atol=1e-3)
    assert_allclose(np.sqrt(model.noise_variance_) / unit, 0.0918, rtol=0.01)


@pytest.mark.parametrize("options", [*LEARNED, {"groups": [0, 0, 1]}, {"prior": "flat"}])
def test_the_columns_units_and_offsets_do_not_matter(options, line):
    X, y = line
    moved = X * [1e-80, 1e80, 1] + [0, 0, 1.7e9]
    first = BayesianLinearRegression(**options).fit(X, y)
    second = BayesianLinearRegression(**options).fit(moved, y + 1.7e9)
    (mean, std), expected = second.predict(moved, True), first.predict(X, True)
    assert_allclose((mean - 1.7e9, std), expected, atol=1e-6)
    assert second.log_evidence_ == pytest.approx(first.log_evidence_, abs=1e-4)


@pytest.mark.parametrize("options", [*LEARNED, {"groups": [0, 0, 1, 1, 2]}, {"standardize": False}])
@pytest.mark.parametrize("intercept", [True, False])
def test_constant_and_repeated_columns_and_noiseless_targets(options, intercept, line):
    X = np.c_[line[0], line[0][:, 0], np.ones(100)]
    for y in (np.full(100, 3.0), np.zeros(100), X[:, 0] - X[:, 1]):
        model = BayesianLinearRegression(fit_intercept=intercept, **options).fit(X, y)
        mean, std = model.predict(X, return_std=True)
        assert_allclose(mean, y, atol=1e-9)
        assert ((std > 0) & (std < 1e-4)).all()


@pytest.mark.parametrize("variance", [None, 0.1])
def test_the_covariance_of_wide_data_keeps_the_unseen_directions(variance):
    X = np.random.default_rng(0).normal(size=(8, 30))
    model = BayesianLinearRegression(fit_intercept=False, standardize=False)
    model.set_params(prior_variance=variance, noise_variance=variance).fit(X, X[:, 0])
    precision = np.diag(1 / model.prior_variance_) + X.T @ X / model.noise_variance_
    assert_allclose(model.covariance_ @ precision, np.eye(30), atol=1e-9)
    assert np.linalg.matrix_rank(model.covariance_) == 30


@pytest.mark.parametrize(
    "convert",
    [
        np.asfortranarray,
        lambda X: X[::-1].copy()[::-1],
        lambda X: np.frombuffer(X.tobytes()).reshape(X.shape),
        lambda X: sparse.csr_matrix(X.astype(np.uint8)),
        np.ndarray.tolist,
        *[lambda X, t=t: X.astype(t) for t in (">f8", np.uint8, np.int64, np.float32, object)],
    ],
)
def test_layouts_and_types_give_the_float64_result(convert):
    X = np.random.default_rng(0).integers(0, 200, (60, 2)) * 1.0
    y, given = X[:, 0] / 100 + np.sin(X[:, 1]), convert(X.copy())
    found = BayesianLinearRegression().fit(given, y).predict(given, True)
    assert_allclose(found, BayesianLinearRegression().fit(X, y).predict(X, True), rtol=1e-12)
    assert_array_equal(given.toarray() if sparse.issparse(given) else given, X)


@pytest.mark.parametrize("prior", ["ridge", "ard", "student_t", "flat", CONJUGATE])
@pytest.mark.parametrize("form", ["frame", "wide", "wide sparse"])
def test_a_saved_model_predicts_and_goes_on_learning(prior, form, line, tmp_path):
    X, y = pd.DataFrame(line[0] + 5, columns=list("abc")), line[1]
    if form != "frame" and prior != "flat":
        X, y = sparse.random_array((12, 300), density=0.1, format="csr", rng=0), y[:12]
        X = X.toarray() if form == "wide" else X
    noise = None if prior is CONJUGATE else 1.0
    model = BayesianLinearRegression(prior, noise_variance=noise, tol=0.01).fit(X, y)
    bayescore.save(model, tmp_path / "model")
    copies = [bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))]
    before, after = model.predict(X, True), model.partial_fit(X, y + 1).predict(X, True)
    for copy in copies:
        assert_array_equal(copy.predict(X, True), before)
        assert_array_equal(copy.partial_fit(X, y + 1).predict(X, True), after)


def test_the_fingerprint_is_that_of_the_targets(line):
    X, y = line
    weights = np.arange(100) % 3
    model = BayesianLinearRegression().fit(X[:, :1], y, weights)
    first = model.data_fingerprint_
    assert first == GPRegressor(optimize=False).fit(X, y, weights).data_fingerprint_
    assert model.partial_fit(X[:, :1], y, weights).data_fingerprint_ != first


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": "lasso"}, "prior.*'lasso'"),
        ({"prior_variance": -1}, "prior_variance.*-1"),
        ({"prior_variance": [1, 2]}, "prior_variance.*3 columns"),
        ({"noise_variance": 0}, "noise_variance.*positive"),
        ({"noise_variance": [1, 2]}, "noise_variance.*1 outputs"),
        ({"groups": [0, 1]}, "groups.*3 columns"),
        ({"prior": "ard", "groups": [0, 1, 1]}, "groups has no use"),
        ({"prior": "ard", "prior_variance": 1}, "prior_variance has no use"),
        ({"groups": [0, 1, 1], "prior_variance": 1}, "groups has no use"),
        ({"prior": "flat", "prior_variance": 1}, "prior_variance has no use"),
        ({"prior": CONJUGATE, "noise_variance": 1}, "noise_variance has no use"),
        ({"prior": NormalInverseGamma(precision=0, shape=1, rate=1)}, "precision.*positive"),
        ({"prior": NormalInverseGamma(precision=np.ones((3, 3)), shape=1, rate=1)}, "definite"),
        ({"prior": NormalInverseGamma(precision=np.tri(3) + np.eye(3), shape=1, rate=1)}, "symm"),
    ],
)
def test_bad_options_are_named(options, message, line):
    with pytest.raises(ValueError, match=message):
        BayesianLinearRegression(**options).fit(*line)


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_bad_cell_is_named_and_leaves_the_model_as_it_was(form, value, line):
    X, y = line
    model, bad = BayesianLinearRegression().fit(X, y), X.copy()
    bad[7, 2] = value
    for call in (model.fit, model.partial_fit, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match="row 7, column 2"):
            call(form(bad), y)
    twice = BayesianLinearRegression().fit(X, y, 2.0)
    assert_allclose(model.partial_fit(X, y).covariance_, twice.covariance_)


def test_unusable_data_are_explained(line):
    X, y = line
    flat = BayesianLinearRegression("flat")
    with pytest.raises(ValueError, match="Column 'sum' of X is a combination"):
        flat.fit(pd.DataFrame(X, columns=list("abc")).assign(sum=X.sum(axis=1) + 1.7e9), y)
    with pytest.raises(ValueError, match="needs 5 rows"):
        flat.fit(X[:4], y[:4])
    with pytest.raises(ValueError, match="frequencies"):
        BayesianLinearRegression().fit(X, y, np.full(100, 0.01))
    for size in (1e-200, 1e200):
        with pytest.raises(ValueError, match="Column 1 of X varies on a scale"):
            flat.fit(np.tile(X * [1, size, 1], (200, 1)), np.tile(y, 200))
    with pytest.raises(ValueError, match="relative to y"):
        flat.fit(X * 1e-90, y * 1e90)
    with pytest.raises(ValueError, match="2 outputs"):
        flat.fit(X, y).partial_fit(X, np.c_[y, y])
    with pytest.raises(ValueError, match="Row 0 of X is so large"):
        flat.predict(X * 1e200, return_std=True)
    with pytest.raises(ValueError, match="column must be"):
        flat.fit(X, np.c_[y, y]).predict_distribution(X)
    with pytest.raises(MemoryError, match="GB"):
        flat.fit(sparse.eye_array(10**6, format="csr"), np.zeros(10**6))
