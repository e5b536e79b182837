import numpy as np
import pytest
from sklearn.base import clone

from bayescore import latent
from bayescore._core.stored import Mapped
from hmm_cases import fit_steps
from stored_cases import (
    Counted,
    assert_close_fit,
    assert_same_fit,
    mapped,
    peak_bytes,
    read_little,
    scan_remotely,
)


def low_rank(n_rows, n_columns=6):
    generator = np.random.default_rng(0)
    signal = generator.laplace(size=(n_rows, 2)) @ generator.normal(size=(2, n_columns))
    return 100 + signal + 0.5 * generator.normal(size=(n_rows, n_columns))


@pytest.mark.parametrize("awkward", ["nothing", "weights", "gaps and weights"])
@pytest.mark.parametrize(
    "model",
    [
        latent.PPCA(2, n_init=1),
        latent.FactorAnalysis(2, n_init=1),
        latent.BayesianPCA(2),
        latent.MixtureOfFactorAnalyzers(2, n_factors=1, n_init=1, random_state=0),
    ],
)
def test_stored_rows_give_the_same_fit_and_answers(model, awkward, tmp_path, monkeypatch):
    monkeypatch.setattr("bayescore.latent._table._MOST_ROWS", 200)
    monkeypatch.setattr("bayescore.latent._table._LEAST_READS", 3)
    X, generator, weight = low_rank(1300), np.random.default_rng(2), None
    if "gaps" in awkward:
        X[generator.random(X.shape) < 0.1] = X[300:420] = np.nan
    if "weights" in awkward:
        weight = generator.integers(3, size=len(X))
    rows, stored = mapped(tmp_path, X), mapped(tmp_path, weight, "weight")
    model = clone(model).set_params(tol=1.0)
    expected = clone(model).fit(X, sample_weight=weight)
    assert_same_fit(clone(model).fit(rows, sample_weight=stored), expected)
    assert expected.bic(rows, sample_weight=stored) == expected.bic(X, sample_weight=weight)
    for query in ("transform", "score_samples", "impute"):
        np.testing.assert_array_equal(getattr(expected, query)(rows), getattr(expected, query)(X))
    passes = scan_remotely(monkeypatch)
    assert_close_fit(clone(model).fit(rows, sample_weight=stored), expected, 1e-6)
    assert expected.score(rows) == pytest.approx(expected.score_samples(X).mean(), rel=1e-12)
    assert max(passes) > 2


@pytest.mark.parametrize(
    ("model", "shape"), [(latent.PPCA(2), (20, 60)), (latent.ICA(2), (900, 4))]
)
def test_wide_tables_and_ica_take_stored_columns(model, shape, tmp_path):
    X, names = low_rank(*shape), tuple(f"x{j}" for j in range(shape[1]))
    found = clone(model).set_params(random_state=0).fit(Mapped(mapped(tmp_path, X), names))
    assert tuple(found.feature_names_in_) == names
    del found.feature_names_in_
    assert_same_fit(found, clone(model).set_params(random_state=0).fit(X))


def test_complete_rows_are_read_three_times(tmp_path):
    rows = Counted(mapped(tmp_path, low_rank(5000)))
    latent.FactorAnalysis(2, n_jobs=1).fit(rows)
    assert rows.n_read == 3 * 5000  # to check, to condense and for the fingerprint


@pytest.mark.parametrize("gaps", [False, True])
def test_memory_does_not_grow_with_the_rows(gaps, tmp_path, monkeypatch):
    read_little(monkeypatch)
    monkeypatch.setattr("bayescore.inference._table._CELLS", 2**13)  # both sizes fill a block
    peaks = []
    for n_rows in (20_000, 60_000):
        X, weight = low_rank(n_rows, 3), np.arange(n_rows) % 5
        if gaps:
            X[::7, 1] = X[::1001] = np.nan
        rows, stored = mapped(tmp_path, X, f"X{n_rows}"), mapped(tmp_path, weight, f"w{n_rows}")
        model = latent.PPCA(1, n_init=1, n_jobs=1)
        fit = peak_bytes(fit_steps, model, 1, rows, sample_weight=stored)
        peaks.append([fit, peak_bytes(model.score, rows)])
    np.testing.assert_array_less(peaks[1], np.add(peaks[0], 3 * 40_000))  # under 3 bytes a row
