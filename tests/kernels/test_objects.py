"""The kernels on strings and on given matrices."""

import pickle
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import GridSearchCV, cross_val_score

import bayescore
from bayescore._native import spectrum
from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Constant, Linear, Precomputed, Spectrum

both = pytest.mark.parametrize("estimator", [GPRegressor, SparseGPRegressor])


def by_counting(first, second, length):
    def counts(text):
        return Counter(text[i : i + length] for i in range(max(len(text) - length + 1, 1)))

    second = [counts(text) for text in second]
    return np.array(
        [[sum(n * b[word] for word, n in a.items()) for b in second] for a in map(counts, first)],
        dtype=float,
    )


def sequences(n, longest=40, seed=0):
    generator = np.random.default_rng(seed)
    sizes = generator.integers(10, longest, n)
    texts = ["".join(generator.choice(list("ACGT"), size)) for size in sizes]
    signal = np.array([text.count("GAT") - text.count("CCA") for text in texts])
    return texts, signal + 0.1 * generator.normal(size=n)


texts = st.lists(st.text("ab\0é漢🙂", max_size=20) | st.text(max_size=8), min_size=1, max_size=12)


@given(texts, texts, st.integers(1, 5))
def test_spectrum_matches_counting(first, second, length):
    kernel = Spectrum(length, 2.0, normalize=False)
    assert_array_equal(kernel(first, second), 2 * by_counting(first, second, length))
    own = by_counting(first, first, length)
    assert_array_equal(kernel.diag(first), 2 * own.diagonal())
    cosines = own / np.sqrt(np.outer(own.diagonal(), own.diagonal()))
    assert_allclose(Spectrum(length, 2.0)(first), 2 * cosines, rtol=1e-14)
    assert_array_equal(Spectrum(length, 2.0).diag(first), 2)


@pytest.mark.parametrize("length", [1, 3, 4, 8])
def test_common_and_rare_words_across_tiles(length):
    strings, _ = sequences(1100)
    counts = CountVectorizer(analyzer="char", ngram_range=(length, length)).fit_transform(strings)
    found = Spectrum(length, 1.0, normalize=False)(strings)
    assert_array_equal(found, (counts @ counts.T).toarray())


def test_a_gp_on_strings_matches_the_dense_formulas():
    (old, y), (new, _) = sequences(50), sequences(7, longest=200, seed=1)
    new[0] = "never seen: ünïcode"
    kernel = Spectrum(2, 0.01, normalize=False)
    options = {"noise_variance": 0.1, "optimize": False, "fit_intercept": False}
    prior = 0.01 * by_counting(old + new, old + new, 2)
    noisy, cross = prior[:50, :50] + 0.1 * np.eye(50), prior[:50, 50:]
    whole = GPRegressor(kernel, **options).fit(old, y)
    order = np.argsort([len(text) for text in old])
    grown = GPRegressor(kernel, **options)
    for part in (order[10:20], order[20:], order[:10]):
        grown.partial_fit([old[i] for i in part], y[part])
    for model in (whole, grown):
        mean, covariance = model.predict_latent(new, return_cov=True)
        assert_allclose(mean, cross.T @ np.linalg.solve(noisy, y), atol=1e-10)
        expected = prior[50:, 50:] - cross.T @ np.linalg.solve(noisy, cross)
        assert_allclose(covariance, expected, atol=1e-10)
        assert model.log_evidence_ == pytest.approx(stats.multivariate_normal(cov=noisy).logpdf(y))


@both
def test_strings_and_their_matrix_learn_the_same_model(estimator):
    strings, y = sequences(260)
    matrix = Spectrum(3, 1.0, normalize=False)(strings)
    direct = estimator(Spectrum(3, normalize=False), random_state=0).fit(strings[:200], y[:200])
    given = estimator(Precomputed(matrix), random_state=0).fit(np.arange(200), y[:200])
    matrix[:] = 0  # the model has its own
    assert direct.score(strings[200:], y[200:]) > 0.95
    assert direct.kernel_.variance == pytest.approx(given.kernel_.variance, rel=1e-4)
    assert_allclose(
        direct.predict(strings[200:], True), given.predict(np.arange(200, 260), True), atol=1e-4
    )


@pytest.fixture
def mixed():
    strings, y = sequences(60)
    dose = np.linspace(0, 3, 60)
    columns = {"dose": dose, "gene": strings, "site": np.arange(60) % 3, "tag": strings[::-1]}
    kernel = (
        Spectrum(3, columns="gene") * RBF()
        + Spectrum(1, normalize=False, columns=-1)
        + Precomputed(np.eye(3) + 0.5, columns="site") * Linear()
        + Constant()
    )
    return kernel, pd.DataFrame(columns), y + np.sin(dose)


def test_other_kernels_read_the_remaining_columns(mixed):
    kernel, X, y = mixed
    fitted = GPRegressor(kernel, optimize=False).fit(X, y).kernel_
    assert fitted.left.left.left.right.columns == fitted.left.right.right.columns == [0]
    rows = [[0.0, "abab"], [1.0, "abba"]]
    words = by_counting(["abab", "abba"], ["abab", "abba"], 2)
    product = Spectrum(2, 1.0, normalize=False, columns=1) * RBF(1.0, 1.0)
    assert_allclose(product(rows), words * np.exp(-0.5 * (1 - np.eye(2))))


@both
def test_gradients_match_finite_differences(estimator, mixed):
    kernel, X, y = mixed
    sparse = {"n_active": 20, "selection": "random"} if estimator is SparseGPRegressor else {}
    options = {"optimize": False, "noise_variance": 0.1, "random_state": 0, **sparse}
    model = estimator(kernel, **options).fit(X, y)
    slopes = model.evidence_gradient(X, y).hyperparameters
    for name in slopes.keys() - {"noise_variance"}:
        ends = []
        for step in (1e-5, -1e-5):
            moved = estimator(pickle.loads(pickle.dumps(model.kernel_)), **options)
            moved.set_params(**{name: moved.get_params()[name] * np.exp(step)})
            ends.append(moved.fit(X, y).log_evidence_)
        assert slopes[name].sum() == pytest.approx((ends[0] - ends[1]) / 2e-5, rel=1e-5, abs=1e-6)


@both
def test_models_survive_saving(estimator, mixed, tmp_path):
    kernel, X, y = mixed
    model = estimator(kernel, optimize=False).fit(X[:50], y[:50])
    bayescore.save(model, tmp_path / "model")
    for copy in (bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(copy.predict(X[50:], True), model.predict(X[50:], True))


def test_moving_points_leaves_their_strings_alone(mixed):
    _, X, y = mixed
    X, kernel = X[["dose", "gene"]], Spectrum(columns="gene") + RBF()
    options = {"n_active": 10, "optimize": False, "random_state": 0}
    still = SparseGPRegressor(kernel, **options).fit(X, y)
    moved = SparseGPRegressor(kernel, move_points=True, **options).fit(X, y)
    assert moved.log_evidence_ > still.log_evidence_
    assert_array_equal(moved.inducing_points_[:, 1:], still.inducing_points_[:, 1:])


@pytest.mark.parametrize("container", [list, np.array, pd.Series, lambda s: pd.DataFrame({"s": s})])
def test_cross_validation_finds_the_word_length(container):
    strings, y = sequences(120)
    model = GPRegressor(Spectrum(normalize=False), n_init=1)
    search = GridSearchCV(model, {"kernel__word_length": [1, 3, 6]}, cv=2)
    assert search.fit(container(strings), y).best_params_ == {"kernel__word_length": 3}


def test_cross_validation_of_a_given_matrix(smooth):
    X, y, _ = smooth
    kernel = RBF(1.0, 1.0, fixed="length_scale")
    given = Precomputed(pd.DataFrame(kernel(X)), 1.0)
    assert_allclose(
        cross_val_score(GPRegressor(given, n_init=1), np.arange(120), y, cv=3),
        cross_val_score(GPRegressor(kernel, n_init=1), X, y, cv=3),
        rtol=1e-6,
    )


def test_a_float32_matrix_of_low_rank_is_accepted(smooth):
    X, y, _ = smooth
    matrix = RBF(3.0, 1.0)(X).astype(np.float32)
    assert np.isfinite(GPRegressor(Precomputed(matrix)).fit(np.arange(120), y).log_evidence_)


@pytest.mark.parametrize(
    ("kernel", "X", "message"),
    [
        (Spectrum(), ["a", None, "c"], r"None \(NoneType\) at row 1, column 0"),
        (Spectrum(), [1.5, 2, 3], "needs a str"),
        (Spectrum(), "abc", "must be a table"),
        (Spectrum(), [["a", 1]] * 3, "Name that one with columns="),
        (Spectrum(columns=0), [["a", "b"]] * 3, "Column 1 of X, which no Spectrum reads"),
        (Spectrum(columns=0), [["a", np.nan]] * 3, "NaN at row 0, column 1"),
        (Spectrum() + RBF(), ["a", "b", "c"], "RBF needs a column of numbers"),
        (Spectrum() + RBF(columns=0), ["a", "b", "c"], "both strings and numbers"),
        (Precomputed(np.eye(3)), [0, 1, 3], "from 0 to 2; got 3"),
        (Precomputed(np.eye(3)), [0, 1, -1], "got -1"),
        (Precomputed(np.eye(3)), [0, 1, 0.5], "got 0.5"),
        (Precomputed(np.eye(3)), np.eye(3), "one column, of row numbers"),
        (Precomputed(1.9 * np.eye(3) - 0.9), [0, 1, 2], "eigenvalue of -0.8"),
    ],
)
def test_unsuitable_inputs_are_named(kernel, X, message):
    with pytest.raises(ValueError, match=message):
        GPRegressor(kernel).fit(X, [1.0, 2, 4])


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones((2, 3)), "must be square"),
        ([[1, 0.5], [0, 1]], "must be symmetric"),
        ([[0, 2], [2, 0]], "must be positive semi-definite"),
        ([[-1.0]], "on its diagonal"),
        ([[np.nan]], "NaN at row 0"),
    ],
)
def test_unsuitable_matrices_are_named(matrix, message):
    with pytest.raises(ValueError, match=message):
        Precomputed(matrix)


@pytest.mark.parametrize("row", [[0.0], [1, 7, 0], [1, -1, 0], [5, 0, 0], [np.nan, 0, 0]])
def test_rows_that_are_not_packed_are_refused(row):
    rows = np.array([row], dtype=float)
    with pytest.raises(ValueError, match="needs strings"):
        spectrum.Words(rows, rows, 0, 3)
