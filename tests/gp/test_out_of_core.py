"""The sparse regressor on stored rows, and on tables that it learns from through a sample."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import r2_score

import bayescore
from bayescore import selection
from bayescore._core.rows import SAMPLE_ROWS, sample_indices
from bayescore._core.stored import Mapped
from bayescore.gp import GPRegressor, SparseGPClassifier, SparseGPRegressor
from bayescore.kernels import RBF
from bayescore.linear import BayesianLinearRegression
from stored_cases import mapped, peak_bytes, scan_remotely

LONG = SAMPLE_ROWS + 9000


def table(n_rows):
    generator = np.random.default_rng(0)
    X = generator.uniform(-2, 2, (n_rows, 2))
    return X, 5 + np.sin(X[:, 0]) + 0.5 * X[:, 1] + 0.1 * generator.normal(size=n_rows)


def fixed(**options):
    options = {"n_active": 8, "noise_variance": 0.02, "random_state": 0, "n_jobs": 1} | options
    return SparseGPRegressor(RBF(2.0, 1.0), optimize=False, **options)


def learning(**options):
    kernel = RBF(2.0, 1.0, fixed=("length_scale", "variance"))
    return SparseGPRegressor(kernel, n_active=16, n_init=1, random_state=0, **options)


@pytest.mark.parametrize("n_rows", [300, 70_000])
@pytest.mark.parametrize("approximation", ["vfe", "fitc", "subset"])
def test_stored_rows_give_the_bits_of_arrays(approximation, n_rows, tmp_path, monkeypatch):
    monkeypatch.setattr("bayescore.gp._learning.SAMPLE_ROWS", 5000)
    (X, y), generator = table(n_rows), np.random.default_rng(1)
    weight, noise = generator.integers(0, 4, n_rows), generator.uniform(0, 0.1, n_rows)
    weight[: n_rows // 4] = 0
    X, inputs = X.astype(np.float32), Mapped(mapped(tmp_path, X.astype(np.float32)), ("a", "b"))
    frame = pd.DataFrame(X, columns=["a", "b"])
    plain = fixed(approximation=approximation).fit(frame, y, weight, row_noise_variance=noise)
    model = fixed(approximation=approximation, n_jobs=2).fit(
        inputs, mapped(tmp_path, y), weight, row_noise_variance=mapped(tmp_path, noise)
    )
    for name in ("active_set_", "log_evidence_", "data_fingerprint_", "feature_names_in_"):
        assert_array_equal(getattr(model, name), getattr(plain, name))
    assert weight[model.active_set_].all()
    assert_array_equal(model.inducing_points_, X[model.active_set_])
    assert_array_equal(model.predict(inputs, True), plain.predict(frame, True))
    assert_allclose(
        model.score(inputs, y, weight), r2_score(y, plain.predict(frame), sample_weight=weight)
    )
    logs = plain.predict_distribution(frame, row_noise_variance=noise).logpdf(y)
    assert_allclose(model.log_likelihood(inputs, y, row_noise_variance=noise), logs.sum())


def test_the_bound_of_a_long_table_covers_every_row(tmp_path):
    X, y = table(2 * LONG)
    weight = np.random.default_rng(1).choice([0, 0.5, 1], len(y))
    model = learning().fit(mapped(tmp_path, X), mapped(tmp_path, y), mapped(tmp_path, weight))
    assert_allclose(model.intercept_, np.average(y, weights=weight), rtol=1e-14)
    points, centred = model.inducing_points_, y - model.intercept_
    basis = np.linalg.solve(np.linalg.cholesky(model.kernel_(points)), model.kernel_(points, X))
    gram, projection = (basis * weight) @ basis.T, basis @ (weight * centred)

    def bound(noise):
        inner = np.eye(len(points)) + gram / noise
        misfit = weight @ centred**2 - projection @ np.linalg.solve(inner, projection) / noise
        fit = weight.sum() * np.log(2 * np.pi * noise) + np.linalg.slogdet(inner)[1]
        return -(fit + (misfit + weight.sum() - np.trace(gram)) / noise) / 2

    noise = model.noise_variance_
    assert_allclose(model.log_evidence_, bound(noise), rtol=1e-7)
    assert bound(noise) > max(bound(noise * 1.001), bound(noise / 1.001))
    line = BayesianLinearRegression().fit(X, y, weight)
    assert selection.compare({"gp": model, "line": line}).probabilities["gp"] == 1


@pytest.mark.parametrize("approximation", ["vfe", "dtc"])
def test_remote_rows_that_the_sample_missed_get_points(approximation, tmp_path, monkeypatch):
    monkeypatch.setattr("bayescore.gp._learning.SAMPLE_ROWS", 300)
    (X, y), weight = table(9000), np.arange(9000) % 3
    remote = np.array([4001, 6002, 8999])
    X[remote], y[remote] = [[30, 0], [0, 30], [-30, 0]], [7, 3, 8]
    X[4002] = 99  # which has no weight
    model = fixed(n_active=24, approximation=approximation)
    model.fit(mapped(tmp_path, X), mapped(tmp_path, y), weight)
    assert set(remote) < set(model.active_set_)
    assert weight[model.active_set_].all()
    assert_array_equal(model.inducing_points_, X[model.active_set_])
    # Each is alone: a prior variance of 1, against a noise of 0.02 read twice.
    expected = model.intercept_ + (y[remote] - model.intercept_) / 1.01
    assert_allclose(model.predict(X[remote]), expected, rtol=1e-9)
    chosen, _ = model.active_set_, scan_remotely(monkeypatch)
    assert_array_equal(model.fit(X, y, weight).active_set_, chosen)


def test_memory_does_not_grow_with_the_rows(tmp_path):
    X, y = (mapped(tmp_path, values) for values in table(8 * LONG))
    model = fixed()
    for call in (model.fit, model.score, model.log_likelihood):
        short, long = (peak_bytes(call, X[:n], y[:n]) for n in (2 * LONG, 8 * LONG))
        assert long - short < LONG  # a vector of the rows added would be 48 times that


def test_two_passes_survive_pickles_and_merging_in_runs(tmp_path, monkeypatch):
    X, y = table(LONG)
    plain, lengths = fixed().fit(X, y), scan_remotely(monkeypatch)
    model = fixed().fit(mapped(tmp_path, X), mapped(tmp_path, y))
    assert len(lengths) == 2
    assert_allclose(model.predict(X[:50]), plain.predict(X[:50]), rtol=1e-9)
    assert_allclose(model.log_evidence_, plain.log_evidence_, rtol=1e-9)
    bayescore.save(model, tmp_path / "model.bayes")
    assert (tmp_path / "model.bayes").stat().st_size < 20_000


def test_faults_outside_the_sample_are_found(tmp_path):
    X, y = table(LONG)
    noise = np.where(np.arange(LONG) == LONG - 1, 0, 0.1)
    with pytest.raises(ValueError, match="needs noise on every row"):
        fixed(noise_variance=0).fit(X, y, row_noise_variance=noise)
    model, X[-1, 1] = fixed().fit(X[:99], y[:99]), np.nan
    bad = mapped(tmp_path, X)
    for call in (model.fit, model.score, model.log_likelihood, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match=f"X has NaN at row {LONG - 1}, column 1"):
            call(bad, y)


@pytest.mark.parametrize(
    "model", [GPRegressor(optimize=False), SparseGPClassifier(optimize=False, random_state=0)]
)
def test_other_models_load_stored_rows_and_keep_their_names(model, tmp_path):
    X, y = table(60)
    frame, y = pd.DataFrame(X, columns=["a", "b"]), 1.0 * (y > 5)
    inputs, expected = Mapped(mapped(tmp_path, X), ("a", "b")), model.fit(frame, y).predict(frame)
    assert_array_equal(model.fit(inputs, Mapped(mapped(tmp_path, y))).predict(inputs), expected)
    assert model.feature_names_in_.tolist() == ["a", "b"]


def test_a_sample_of_a_long_table_is_even_and_has_no_repeats():
    picked = sample_indices(10**6, 10**5, np.random.default_rng(0))
    assert len(picked) == 10**5
    assert (np.diff(picked) > 0).all()
    assert np.abs(np.bincount(picked // 10**5) - 10**4).max() < 5 * 90  # the sd is 90
