"""What holds for every estimator, and inputs that are hard."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.generative import GaussianClassifier, NaiveBayes
from bayescore.gp import GPRegressor

GAUSSIANS = [GaussianClassifier(covariance_type=kind) for kind in ("full", "tied", "diag")]
gaussians = pytest.mark.parametrize("model", GAUSSIANS, ids=repr)


@parametrize_with_checks([*GAUSSIANS[:2], NaiveBayes(), NaiveBayes(distributions="categorical")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture
def table():
    generator, y = np.random.default_rng(0), np.arange(90) % 3
    X = pd.DataFrame(
        {
            "size": generator.normal(y, 1.0),
            "colour": np.array(["red", "green", "blue", None])[
                (y + generator.poisson(0.5, 90)) % 4
            ],
            "grade": pd.Categorical(generator.integers(5, 8, 90)),
            "member": pd.array(generator.random(90) < 0.2 + 0.3 * y, dtype="boolean"),
            "visits": pd.array(generator.poisson(1 + y), dtype="Int64"),
            "this": generator.poisson(1 + y),
            "that": generator.poisson(2, 90),
        }
    )
    X.loc[::7, ["size", "grade", "member", "visits"]] = None
    model = NaiveBayes(distributions={"poisson": "visits", "multinomial": ["this", -1]})
    return model, X, np.where(np.arange(90) < 60, y, -1)


def test_a_frames_types_choose_the_distributions(table):
    model, X, y = table
    before = X.copy()
    model.fit(X, y)
    expected = "gaussian categorical categorical bernoulli poisson multinomial multinomial"
    assert model.distributions_.tolist() == expected.split()
    assert [each.tolist() for each in model.categories_] == [["blue", "green", "red"], [5, 6, 7]]
    counts = 1 + pd.crosstab(y[:60], X["colour"][:60]).to_numpy()
    labelled = clone(model).fit(X[:60], y[:60])
    assert_allclose(labelled.category_probabilities_[0], counts / counts.sum(axis=1)[:, None])
    assert model.rates_.shape == model.bernoulli_probabilities_.shape == (3, 1)
    assert_array_equal(
        model.predict_proba(X.assign(colour="mauve")), model.predict_proba(X.assign(colour=np.nan))
    )
    pd.testing.assert_frame_equal(X, before)


def test_models_survive_saving(table, tmp_path):
    for model, X, y in [table, (GaussianClassifier(), *load_wine(return_X_y=True))]:
        bayescore.save(model.fit(X, y), tmp_path / "model")
        for copy in (bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
            assert copy.log_evidence_ == model.log_evidence_


def test_weights_are_frequencies(table):
    model, X, y = table
    counts = np.arange(90) % 4
    for each, rows in [(model, X), (GaussianClassifier(), X[["size", "visits", "this"]])]:
        weighted = clone(each).fit(rows, y, counts)
        repeated = clone(each).fit(rows.iloc[np.arange(90).repeat(counts)], y.repeat(counts))
        assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_, rel=1e-10)
        assert_allclose(weighted.predict_proba(rows), repeated.predict_proba(rows))


@gaussians
def test_units_and_offsets_change_only_the_jacobian(model):
    X, y = load_wine(return_X_y=True)
    X, y = X[:, :4].copy(), np.where(np.arange(len(y)) % 2, y, -1)
    X[::5, 1], scales = np.nan, np.array([1e-8, 1e9, 1, 1])
    moved = X * scales + [0, 0, 0, 1.7e9]
    plain, other = clone(model).fit(X, y), clone(model).fit(moved, y)
    assert_allclose(other.predict_proba(moved), plain.predict_proba(X), atol=1e-6)
    jacobian = (X == X).sum(axis=0) @ np.log(scales)
    assert other.log_evidence_ + jacobian == pytest.approx(plain.log_evidence_, abs=1e-5)


@gaussians
def test_constant_columns_favour_no_class(model):
    X, y = load_wine(return_X_y=True)
    padded = np.c_[np.full((len(y), 40), 0.1), X]
    plain, other = clone(model).fit(X, y), clone(model).fit(padded, y)
    assert_allclose(other.predict_proba(padded), plain.predict_proba(X))
    assert_array_equal(other.means_[:, :40], 0.1)
    assert other.covariances_.sum() == pytest.approx(plain.covariances_.sum())
    counts = np.bincount(y) + 1
    assert_allclose(other.fit(padded[:, :2], y).predict_proba([[3, 4]])[0], counts / counts.sum())


@gaussians
def test_a_distant_class_does_not_blur_the_near_ones(model):
    y = np.arange(300) % 3
    X = np.random.default_rng(0).normal(size=(300, 2)) + np.array([0, 6, 1e7])[y, None]
    assert clone(model).fit(X, y).predict_proba(X)[np.arange(300), y].min() > 0.9


@gaussians
def test_more_columns_than_rows_and_a_repeated_column(model):
    y = np.arange(60) % 2
    X = np.random.default_rng(0).normal(size=(60, 30)) + 2 * y[:, None]
    X = np.c_[X, X[:, 0]]
    assert clone(model).fit(X[:10], y[:10]).score(X[10:], y[10:]) == 1


@pytest.mark.parametrize("load", [load_wine, load_digits])
def test_defaults_beat_plug_in_estimates_on_raw_data(load):
    def score(model):
        return cross_val_score(model, *load(return_X_y=True), scoring="neg_log_loss").mean()

    assert score(GaussianClassifier(covariance_type="tied")) > score(LinearDiscriminantAnalysis())
    assert score(NaiveBayes()) > score(GaussianNB())


@pytest.mark.parametrize(
    "layout",
    [np.asfortranarray, lambda X: X[::-1].copy()[::-1], lambda X: X.astype(">f8"), np.uint8],
)
def test_layouts_and_types(layout):
    X, y = np.random.default_rng(0).integers(0, 200, (60, 2)) * 1.0, np.arange(60) % 2
    given = layout(X)
    given.flags.writeable = False
    for model in (GaussianClassifier(), NaiveBayes(distributions=["poisson", "categorical"])):
        expected = model.fit(X, y).predict_proba(X)
        assert_array_equal(model.fit(given, y).predict_proba(given), expected)


def test_threads_change_no_bit():
    y = np.arange(12000) % 2
    X = np.random.default_rng(0).normal(size=(12000, 30)) + y[:, None]
    y[100:] = -1
    one, three = (GaussianClassifier(n_jobs=n).fit(X, y) for n in (1, 3))
    assert_array_equal(one.history_, three.history_)
    assert_array_equal(one.predict_proba(X), three.predict_proba(X))


def test_the_fingerprint_covers_inputs_labels_and_measure():
    X, y = np.random.default_rng(0).poisson(3, (20, 2)), np.arange(20) % 2

    def of(model, X=X, y=y):
        return model.fit(X, y).data_fingerprint_

    assert {of(clone(model)) for model in GAUSSIANS} == {of(NaiveBayes())}
    others = [of(NaiveBayes(distributions=kind)) for kind in ("poisson", "multinomial")]
    others += [of(NaiveBayes(), X=X + 1), of(NaiveBayes(), y=1 - y), of(NaiveBayes())]
    assert len({*others, of(GPRegressor(optimize=False))}) == 6


ROWS, LABELS = np.array([[0.0, 1], [1, 2], [0, 3], [1, 0]]), [0, 1, 0, 1]


@gaussians
def test_dates_and_overflow_are_refused(model):
    with pytest.raises(ValueError, match="Column 'day' of X holds dates"):
        clone(model).fit(pd.DataFrame({"day": pd.date_range("2020", periods=4)}), LABELS)
    with pytest.raises(ValueError, match="Row 1 of X is so large"):
        clone(model).fit(ROWS, LABELS).predict([[0, 0], [0, 1e200]])


@pytest.mark.parametrize(
    ("options", "X", "y", "message"),
    [
        ({"distributions": "bernoulli"}, ROWS, LABELS, "2 at row 1, column 1, which must be 0 or"),
        ({"distributions": "poisson"}, sparse.csr_array(ROWS / 2), LABELS, "0.5 at row 0, col"),
        ({"distributions": "multinomial"}, -ROWS, LABELS, "-1 at row 0, column 1"),
        ({"distributions": {"multinomial": 0}}, ROWS, LABELS, "two or more columns"),
        ({"distributions": "normal"}, ROWS, LABELS, "distributions must be one of"),
        ({"distributions": ["poisson"]}, ROWS, LABELS, "one for each of 2 columns"),
        ({"distributions": {"poisson": "age"}}, ROWS, LABELS, "distributions has 'age'"),
        ({"distributions": {"poisson": 0, "gaussian": 0}}, ROWS, LABELS, "column 0 twice"),
        ({"distributions": "gaussian"}, [["a"]] * 4, LABELS, "which is not categorical"),
        ({}, [["a"], [1], ["a"], [1]], LABELS, "only strings, or only numbers"),
        ({}, ROWS + np.array([0, np.inf]), LABELS, "inf at row 0, column 1"),
        ({}, ROWS + np.array([0, np.nan]), LABELS, "Column 1 of X has no value"),
        ({}, ROWS * 1e200, LABELS, "Rescale it"),
        ({}, ROWS * 1e-200, LABELS, "Rescale it"),
        ({}, ROWS, ["a", 2, "a", 2], "both strings and numbers"),
        ({}, ROWS, [-1] * 4, "no labelled row"),
        ({}, ROWS, [0, -1, 0, -1], "only one class"),
        ({"class_prior": [1, 0]}, ROWS, LABELS, "positive probability for each"),
        ({"class_concentration": [1, 2, 3]}, ROWS, LABELS, "class_concentration must be"),
        ({"probabilities_prior": 0}, ROWS, LABELS, "probabilities_prior must be"),
        ({"covariances_prior": -1}, ROWS, LABELS, "covariances_prior must have positive"),
    ],
)
def test_mistakes_are_named_and_leave_no_fit(options, X, y, message):
    model = NaiveBayes(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(X, y)
    assert vars(model).keys() == model.get_params().keys()


@pytest.mark.parametrize("model", [GaussianClassifier(), NaiveBayes()], ids=repr)
def test_the_predictive_is_over_places_in_the_classes(model):
    X, y = load_wine(return_X_y=True)
    found = model.fit(X, y + 5).predict_distribution(X).logpdf(y)
    assert_allclose(found, model.predict_log_proba(X)[np.arange(len(y)), y], atol=1e-12)


def test_booleans_with_gaps_are_bernoulli():
    frame = pd.DataFrame({"smokes": [True, None, False, False]})
    model = NaiveBayes().fit(frame, [0, 0, 1, 1])
    assert_allclose(model.bernoulli_probabilities_, [[2 / 3], [1 / 4]])


@pytest.mark.parametrize("step", [1, -1])
def test_codes_that_change_type_are_not_taken_for_unseen_categories(step):
    before, after = [[["1"], ["2"]], [[1], [2]]][::step]
    model = NaiveBayes(distributions="categorical").fit(before, [0, 1])
    with pytest.raises(ValueError, match=r"Column 0 of X held .* same type"):
        model.predict(after)
