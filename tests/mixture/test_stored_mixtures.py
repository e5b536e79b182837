import numpy as np
import pytest
from sklearn.base import clone

from bayescore import mixture
from bayescore._core.stored import Mapped
from bayescore.selection import compare
from hmm_cases import fit_steps
from stored_cases import (
    assert_close_fit,
    assert_same_fit,
    mapped,
    peak_bytes,
    read_little,
    scan_remotely,
)


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr("bayescore.inference._table._CELLS", 600)
    monkeypatch.setattr("bayescore.inference._table._SAMPLE_ROWS", 200)
    monkeypatch.setattr("bayescore.inference._cells._READ_CELLS", 400)


def counts(n_rows):
    generator = np.random.default_rng(0)
    chances = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])[generator.integers(2, size=n_rows)]
    return generator.multinomial(12, chances).astype(float)


def noisy(X):
    return X + np.random.default_rng(1).normal(size=X.shape)


@pytest.mark.parametrize("awkward", ["nothing", "gaps", "weights", "gaps and weights"])
@pytest.mark.parametrize(
    ("model", "prepare"),
    [
        (mixture.GaussianMixture(2), noisy),
        (mixture.BayesianGaussianMixture(2, covariance_type="diag"), noisy),
        (mixture.BernoulliMixture(2), lambda X: 1.0 * (X > 3)),
        (mixture.CategoricalMixture(2, inference="map"), np.copy),
        (mixture.MultinomialMixture(2, n_trials=12), np.copy),
        (mixture.PoissonMixture(2), np.copy),
    ],
)
def test_stored_rows_give_the_same_fit_and_answers(
    model, prepare, awkward, tmp_path, short_blocks, monkeypatch
):
    X, generator, weight = prepare(counts(900)), np.random.default_rng(2), None
    if "gaps" in awkward:
        X[generator.random(X.shape) < 0.1] = X[300:420] = np.nan
    if "weights" in awkward:
        weight = generator.integers(3, size=900)
    rows, stored = mapped(tmp_path, X), mapped(tmp_path, weight, "weight")
    model = clone(model).set_params(n_init=2, random_state=0)
    expected = fit_steps(clone(model), 2, X, sample_weight=weight)
    assert_same_fit(fit_steps(clone(model), 2, rows, sample_weight=stored), expected)
    assert expected.bic(rows, sample_weight=weight) == expected.bic(X, sample_weight=stored)
    for query in ("predict_proba", "score_samples", "impute"):
        np.testing.assert_array_equal(getattr(expected, query)(rows), getattr(expected, query)(X))
    passes = scan_remotely(monkeypatch)
    found = fit_steps(clone(model), 2, rows, sample_weight=stored)
    assert_close_fit(found, expected)
    assert max(passes) > 2
    assert compare({"a": found, "b": expected}).probabilities["a"] == pytest.approx(0.5)


def test_errors_name_the_stored_row_and_column(tmp_path, short_blocks):
    X, weight = counts(900), np.ones(900)
    weight[:500], X[777] = 0, [0, 0, 99]
    rows = Mapped(mapped(tmp_path, X), ("a", "b", "c"))
    fixed = mixture.PoissonMixture(rates_init=[[1, 1, 0]])
    X[:777, 2] = 0
    with pytest.raises(ValueError, match="Row 777 of X has probability zero"):
        fixed.fit(mapped(tmp_path, X, "zeros"), sample_weight=mapped(tmp_path, weight, "w"))
    with pytest.raises(ValueError, match="Row 777 of X adds up to 99"):
        mixture.MultinomialMixture(n_trials=12).fit(rows)
    weight[801], X[777, 1] = -1, np.inf
    with pytest.raises(ValueError, match=r"negative; got -1\.0 at row 801"):
        mixture.PoissonMixture().fit(rows, sample_weight=mapped(tmp_path, weight, "negative"))
    with pytest.raises(ValueError, match="each of 900 rows"):
        mixture.PoissonMixture().fit(rows, sample_weight=mapped(tmp_path, weight[1:], "short"))
    with pytest.raises(ValueError, match="inf at row 777, column 'b'"):
        mixture.GaussianMixture().fit(Mapped(mapped(tmp_path, X, "bad"), ("a", "b", "c")))


@pytest.mark.filterwarnings("ignore:.*(R-hat|chains|effective)")
def test_samplers_load_stored_rows_or_refuse(tmp_path, monkeypatch):
    X = noisy(counts(60))
    rows = Mapped(mapped(tmp_path, X), ("a", "b", "c"))
    process = mixture.DirichletProcessMixture(n_draws=8, n_warmup=4, random_state=0)
    np.testing.assert_array_equal(clone(process).fit(X).labels_, process.fit(rows).labels_)
    assert list(process.feature_names_in_) == ["a", "b", "c"]
    model, few = mixture.GaussianMixture(2, random_state=0), {"n_draws": 8, "n_warmup": 2}
    np.testing.assert_array_equal(
        model.sample_posterior(rows, **few).draws, model.sample_posterior(X, **few).draws
    )
    monkeypatch.setattr("bayescore._core.memory.memory_limit", lambda: 1000)
    with pytest.raises(MemoryError, match="Loading 60 rows"):
        process.predict(rows)


def test_memory_does_not_grow_with_the_rows(tmp_path, monkeypatch):
    read_little(monkeypatch)
    peaks = []
    for n_rows in (40_000, 160_000):
        X, weight = noisy(counts(1000)).repeat(n_rows // 1000, axis=0), np.arange(n_rows) % 5
        X[::1001] = np.nan
        rows, stored = mapped(tmp_path, X, f"X{n_rows}"), mapped(tmp_path, weight, f"w{n_rows}")
        model = mixture.BayesianGaussianMixture(2, n_init=1, n_jobs=1, random_state=0)
        fit = peak_bytes(fit_steps, model, 1, rows, sample_weight=stored)
        peaks.append([fit, peak_bytes(model.score, rows, sample_weight=2.0)])
    np.testing.assert_array_less(peaks[1], np.add(peaks[0], 3 * 120_000))  # under 3 bytes a row
