import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import PoissonRegressor

from bayescore import hmm
from bayescore._core.stored import Mapped
from bayescore.inference import _sequences
from bayescore.io import read_table
from bayescore.selection import compare
from hmm_cases import each_case, fit_steps, make_case
from stored_cases import (
    Counted,
    assert_close_fit,
    assert_same_fit,
    mapped,
    peak_bytes,
    read_little,
    scan_remotely,
)


@pytest.fixture
def short_blocks(monkeypatch):
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 300)
    monkeypatch.setattr(_sequences, "_SEGMENT_CELLS", 600)
    monkeypatch.setattr(_sequences, "_SPAN_ROWS_A_STATE", 1)
    monkeypatch.setattr(_sequences, "_FIRST_MARGIN", 8)
    monkeypatch.setattr("bayescore.hmm._data._CELLS", 400)
    monkeypatch.setattr("bayescore.inference._cells._READ_CELLS", 400)


def regimes(n_rows, n_columns=2):
    generator = np.random.default_rng(0)
    states = generator.integers(2, size=n_rows // 20).repeat(20)
    return 4.0 * states[:, None] + generator.normal(size=(n_rows, n_columns)), states


@each_case
def test_stored_rows_give_the_same_fit_and_answers(name, tmp_path, short_blocks, monkeypatch):
    case = make_case(name)
    X, covariates = case.data(700, gaps=0.05)
    y = np.full(700, np.nan)
    y[::50] = case.model().predict(X, covariates=covariates)[::50]
    given = {"y": y, "covariates": covariates, "lengths": [30, 40, 600, 30]}
    stored = given | {key: mapped(tmp_path, given[key], key) for key in ("y", "covariates")}
    rows = mapped(tmp_path, X)
    model = clone(case.model(n_init=2, inference="map", random_state=0))
    expected = fit_steps(clone(model), 2, X, **given)
    assert_same_fit(fit_steps(clone(model), 2, rows, **stored), expected)
    for query in ("score", "bic", "predict", "predict_proba", "filter"):
        answer = getattr(expected, query)
        np.testing.assert_array_equal(answer(rows, **stored), answer(X, **given))
    np.testing.assert_array_equal(
        expected.predict_distribution(rows, column=0, **stored).mean(),
        expected.predict_distribution(X, column=0, **given).mean(),
    )
    passes = scan_remotely(monkeypatch)
    assert_close_fit(fit_steps(clone(model), 2, rows, **stored), expected)
    assert max(passes) > 2


def test_a_stored_vector_of_bytes_is_one_column_of_symbols(tmp_path):
    symbols = (regimes(2000, 1)[0][:, 0] > 2).astype(np.uint8)
    model = hmm.CategoricalHMM(2, random_state=0)
    expected, found = clone(model).fit(symbols), model.fit(mapped(tmp_path, symbols))
    assert_same_fit(found, expected)
    assert compare({"a": found, "b": expected}).probabilities == pytest.approx({"a": 0.5, "b": 0.5})


def test_a_stored_autoregression_forecasts_as_an_array_does(tmp_path):
    X = regimes(400)[0]
    model = fit_steps(hmm.GaussianRegressionHMM(2, n_lags=2, random_state=0), 2, X)
    expected = model.forecast(X).mean()
    np.testing.assert_array_equal(model.forecast(mapped(tmp_path, X)).mean(), expected)
    follower = model.online_filter()
    for part in np.split(mapped(tmp_path, X), [1, 300, 399]):
        follower.update(part)
    np.testing.assert_allclose(follower.forecast().mean(), expected, rtol=1e-12)


def test_errors_name_the_stored_row_and_column(tmp_path, short_blocks):
    X, states = regimes(1000)
    named = Mapped(mapped(tmp_path, X), ("a", "b"))
    model = hmm.GaussianHMM(2, random_state=0).fit(named)
    assert list(model.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="names"):
        model.score(Mapped(mapped(tmp_path, X, "swapped"), ("b", "a")))
    X[777, 1], states[901] = np.inf, 2
    with pytest.raises(ValueError, match="X has inf at row 777, column 'b'"):
        model.fit(Mapped(mapped(tmp_path, X, "bad"), ("a", "b")))
    with pytest.raises(ValueError, match="got 2 at row 901"):
        model.fit(named, mapped(tmp_path, states, "y"))
    with pytest.raises(ValueError, match="covariates has inf at row 777, column 1"):
        hmm.GaussianRegressionHMM(2).fit(named, covariates=mapped(tmp_path, X, "z"))
    with pytest.raises(ValueError, match="got 2 at row 901, column 0"):
        hmm.BernoulliHMM(2).fit(mapped(tmp_path, states, "bits"))


@pytest.mark.parametrize("length", [None, 2000])
def test_memory_and_passes_do_not_grow_with_the_rows(length, tmp_path, monkeypatch):
    read_little(monkeypatch)
    peaks = []
    for n_rows in (40_000, 40_000, 160_000):  # the first fills the caches
        X, states = regimes(n_rows)
        X[::1000] = np.nan
        rows = Counted(mapped(tmp_path, X, f"X{n_rows}"))
        y = mapped(tmp_path, np.where(np.arange(n_rows) % 999, -1, states), f"y{n_rows}")
        lengths = length and [length] * (n_rows // length)
        model = hmm.GaussianHMM(2, n_init=1, n_jobs=1, random_state=0, startprob_init=[0.5, 0.5])
        peaks.append(peak_bytes(fit_steps, model, 2, rows, y, lengths=lengths))
    assert peaks[2] < peaks[1] + 60_000
    # Three for EM, and one each for checks, blank rows, moments and the fingerprint.
    assert rows.n_read < 7.2 * n_rows


def test_poisson_regression_holds_nothing_a_row_and_reaches_each_state_s_glm(tmp_path, monkeypatch):
    read_little(monkeypatch)
    peaks = []
    for n_rows in (100, 2**14, 2**15):
        generator, states = np.random.default_rng(0), np.arange(n_rows) // 20 % 2
        z = generator.normal(size=(n_rows, 1))
        counts = generator.poisson(np.exp(states + (states - 0.5) * z[:, 0]))
        X, y, covariates = (mapped(tmp_path, each) for each in (counts, states, z))
        model = hmm.PoissonRegressionHMM(2, n_jobs=1, tol=1e-8)
        peaks.append(peak_bytes(model.fit, X, y, covariates=covariates))
    assert peaks[2] < peaks[1] + 60_000
    for k in range(2):
        peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-10)
        peer.fit(z[states == k], counts[states == k])
        np.testing.assert_allclose(model.coef_[k, 0], peer.coef_, atol=1e-7)
        np.testing.assert_allclose(model.intercept_[k], peer.intercept_, atol=1e-7)


def test_a_table_s_text_is_refused_and_its_codes_are_symbols(tmp_path):
    (path := tmp_path / "weather.csv").write_text("sky\n" + "rain\nsun\nsun\nsun\n" * 5)
    table, model = read_table(path), hmm.CategoricalHMM()
    with pytest.raises(ValueError, match=r"X must hold real numbers.*table\.codes"):
        model.fit(table["sky"])
    with pytest.raises(ValueError, match="y must hold real numbers"):
        model.fit(table.codes("sky"), table["sky"])
    np.testing.assert_allclose(model.fit(table.codes("sky")).emissionprob_, [[0.25, 0.75]])
