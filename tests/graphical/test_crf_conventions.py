"""The CRF's forms of input, its errors, hard data, and what every model does."""

import gc
import json
import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_matrix
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict

import bayescore
from bayescore._core import memory
from bayescore._core.progress import Progress
from bayescore.graphical import LinearChainCRF, _crf_likelihood
from bayescore.inference import _sequences
from crf_cases import counts, cut, every_path, log_probabilities, rows, sentences, weights

LENGTHS = [12] * 25


def quick(**options):
    return LinearChainCRF(**{"compute_evidence": False, "n_jobs": 1} | options)


@pytest.fixture(scope="module")
def tagger():
    return quick().fit(*sentences())


def test_every_form_of_input_gives_one_model():
    X, y = rows(LENGTHS)
    X[::3, 1] = 0
    model, labels = quick().fit(X, y, lengths=LENGTHS), cut(y, LENGTHS)
    frame = pd.DataFrame(X, columns=list("abcd"))
    for given in (coo_matrix(X), np.asfortranarray(X), X.astype(">f8"), X.tolist(), frame):
        other = quick().fit(given, y, lengths=LENGTHS)
        assert_array_equal(weights(other), weights(model))
    column = pd.DataFrame({"label": y})
    assert_array_equal(weights(quick().fit(X, column, lengths=LENGTHS)), weights(model))
    assert other.state_features_["c", 1] == model.coef_[1, 2]
    with pytest.raises(ValueError, match="must have the columns"):
        other.predict(frame[list("bacd")])
    for given in (cut(X, LENGTHS), cut(np.array(frame.to_dict("records")), LENGTHS)):
        other = quick().fit(given, labels)
        assert_allclose(weights(other), weights(model), atol=1e-9)
        assert_array_equal(np.concatenate(other.predict(given)), model.predict(X, lengths=LENGTHS))
        assert other.data_fingerprint_ == model.data_fingerprint_


def test_empty_sequences_and_unseen_features_change_nothing(tagger):
    X, y = sentences()
    assert_array_equal(weights(quick().fit([[], *X, []], [[], *y, []])), weights(tagger))
    odd = [[], [{"word": "w1", "new": 7.0, "other": "x"}, {"word": "never"}], []]
    plain = [[{"word": "w1"}, {}]]
    assert tagger.predict_marginals(odd) == [[], *tagger.predict_marginals(plain), []]
    assert tagger.predict([[]]) == tagger.predict_marginals([[]]) == [[]]
    assert tagger.predict([]) == []
    assert tagger.log_likelihood([[]], [[]]) == 0
    assert tagger.sample_paths([[]], n_draws=2) == [[[]], [[]]]
    draws = tagger.sample_paths(odd, n_draws=2)
    assert [list(map(len, draw)) for draw in draws] == [[0, 2, 0]] * 2


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_transitions_alone_or_states_alone_can_be_learned(loss):
    model = LinearChainCRF(loss=loss).fit([[{}] * 3] * 4, [["a", "b", "c"]] * 4)
    assert model.predict([[{}] * 3]) == [["a", "b", "c"]]
    model.fit([[["x"]], [["z"]]], [[5], [7]])
    assert model.predict([[["z"], ["x"]]]) == [[7, 5]]
    assert model.transition_features_ == {}


def test_other_types_in_items_mean_what_plain_ones_do(tagger):
    plain = [[{"word": "w1", "size": 2.0, "odd": True}, ["bias", "word:w3"]]]
    item = {b"word": np.str_("w1"), np.str_("size"): np.float32(2), "odd": np.True_}
    for other in (
        [(item, [b"bias", np.str_("word:w3")])],
        [iter([OrderedDict(item), ("bias", "word:w3")])],
        pd.Series([[{"word:w1": 1, "size": np.array(2), "odd": 1}, {"bias": 1, "word": [b"w3"]}]]),
    ):
        assert tagger.predict_marginals(other) == tagger.predict_marginals(plain)
    twice = tagger.predict_marginals([[["bias", "bias"]]])
    assert twice == tagger.predict_marginals([[{"bias": 2}]])
    (table,), (dicts,) = tagger.predict_proba(plain), tagger.predict_marginals(plain)
    assert table.tolist() == [[row[label] for label in tagger.classes_] for row in dicts]


@pytest.mark.parametrize(
    "labels", [["a", "a\0"], ["", "é\n"], [-1, 2**63 + 1], [0, 10**400], [False, True]]
)
def test_odd_labels_come_back_as_they_went_in(labels, tmp_path):
    X = [[["x"], ["z"]]]
    bayescore.save(quick().fit(X, [labels]), tmp_path / "crf.bayes")
    assert bayescore.load(tmp_path / "crf.bayes").predict(X) == [labels]


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_min_freq_counts_weighted_occurrences_whatever_their_values(loss):
    X = [[{"u": 1e-3, "flag": False}, {"u": 3e-3, "v": 50.0}], [{"u": 2e-3, "flag": True}]]
    y = [["a", "b"], ["a"]]
    model = quick(loss=loss, min_freq=2).fit(X, y)
    assert (set(model.state_features_), model.transition_features_) == ({("u", "a")}, {})
    model.fit(X, y, [2, 1])
    assert set(model.state_features_) == {("u", "a"), ("u", "b"), ("v", "b")}
    assert set(model.transition_features_) == {("a", "b")}
    assert model.set_params(min_freq=9).fit(X, y).state_features_ == {}


def test_a_model_without_weights_has_an_exact_evidence():
    model = LinearChainCRF().fit([[{}]] * 3, [["a"], ["b"], ["b"]])
    assert (model.log_evidence_, model.evidence_kind_) == (pytest.approx(-np.log(8)), "exact")


def test_layouts_and_dtypes_give_one_model_and_results_outlive_it():
    X, y = rows([30])
    X = np.abs(40 * X).round() % 200
    expected, frozen = weights(quick().fit(X, y)), X.copy()
    frozen.flags.writeable = False
    for given in (frozen, X[::-1].copy()[::-1], X.astype(np.uint8), X.astype(np.float32)):
        found = quick().fit(given, y).transitions_
        gc.collect(0)
        assert_array_equal(found.ravel(), expected[-9:])
        assert_array_equal(given, X)


def test_a_penalty_that_is_given_is_in_the_users_units():
    X, y = rows([30])
    for options, standardize in [({}, True), ({"c2": 1}, False), ({"c1": 0.1}, False)]:
        auto, fixed, other = (
            weights(quick(tol=1e-3, standardize=choice, **options).fit(X, y))
            for choice in ("auto", standardize, not standardize)
        )
        assert_array_equal(auto, fixed)
        assert np.abs(auto - other).max() > 0.01


def test_weights_are_frequencies():
    lengths, times = [5] * 12, np.arange(12) % 4
    X, y = (cut(values, lengths) for values in rows(lengths))
    weighted = LinearChainCRF(tol=1e-12).fit(X, y, times)
    repeated = clone(weighted).fit(np.repeat(X, times, axis=0), np.repeat(y, times, axis=0))
    assert_allclose(weights(weighted), weights(repeated), atol=1e-5)
    assert_allclose(weighted.log_evidence_, repeated.log_evidence_, atol=1e-4)


@pytest.mark.parametrize("options", [{"tol": 1e-10}, {"loss": "hinge", "tol": 1e-5}], ids=str)
def test_defaults_ignore_units_and_offsets(options):
    X, y = rows(LENGTHS)
    raw = X * [1e-200, 1, 1e200, 1e5] + [0, 1.7e9, 0, 0]
    plain, other = (quick(**options).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    assert_allclose(other.history_[-1], plain.history_[-1], rtol=max(options["tol"], 1e-7))
    assert_array_equal(other.predict(raw, lengths=LENGTHS), plain.predict(X, lengths=LENGTHS))


def test_without_a_penalty_units_and_offsets_leave_the_optimum():
    X, y = rows(LENGTHS)
    y[::7] = 0  # every transition then occurs, and the optimum is finite
    raw = X * [1e-9, 1, 1e12, 1] + [0, 1.7e9, 1e15, 0]
    plain, other = (quick(c2=0).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    assert_allclose(other.history_[-1], plain.history_[-1], rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("offset", [1e3, -1.7e9, 1.7e11])
@pytest.mark.parametrize("beside", ["a constant", "a category", "another offset"])
def test_without_a_penalty_an_offset_costs_only_its_rounding(beside, offset, seed):
    X, y = rows(LENGTHS, seed=seed)
    y[::7] = 0
    X = (X + offset) - offset  # so that both fits see the same digits
    if beside == "a category":
        X = np.c_[X[:, :3], np.eye(3)[np.random.default_rng(seed).integers(0, 3, len(X))]]
    elif beside == "another offset":
        X[:, 3] = X[:, 0] + offset
        X = X[:, 1:]
    raw = X.copy()
    raw[:, 1] += X[:, -1] if beside == "another offset" else offset
    plain, other = (quick(c2=0, tol=1e-10).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    assert other.n_iter_ < 2 * plain.n_iter_
    rounding = 1e-6 + len(X) * np.spacing(abs(offset))
    assert_allclose(other.history_[-1], plain.history_[-1], atol=rounding, rtol=0)
    found = other.log_likelihood(raw, y, lengths=LENGTHS)
    assert_allclose(found, plain.history_[-1], atol=rounding, rtol=0)
    assert not other.intercept_.any()


@pytest.mark.parametrize("offset", [1e5, 1.7e9])
@pytest.mark.parametrize("n_seen", [1, 2])
def test_without_a_penalty_a_rare_level_still_makes_up_for_an_offset(n_seen, offset):
    X, y = rows(LENGTHS)
    y[::7] = 0
    levels = np.arange(len(X)) % 2
    for label in range(n_seen):
        levels[np.flatnonzero(y == label)[:3]] = 2
    X = np.c_[(X[:, :3] + offset) - offset, np.eye(3)[levels]]
    raw = X + np.array([0, offset, 0, 0, 0, 0])
    plain, other = (quick(c2=0, tol=1e-10).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    assert_allclose(other.history_[-1], plain.history_[-1], atol=1e-3, rtol=0)
    # The labels that the level never has are pushed further down, which can only gain.
    assert other.log_likelihood(raw, y, lengths=LENGTHS) > plain.history_[-1] - 1e-3


@pytest.mark.parametrize("offset", [1e5, 1.7e9])
def test_without_a_penalty_an_indicator_makes_up_for_a_column_that_some_rows_lack(offset):
    X, y = rows(LENGTHS)
    y[::7] = 0
    present = np.arange(len(X)) % 4 > 0
    X = np.c_[((X[:, 0] + offset) - offset) * present, X[:, 1:], present]
    raw = X.copy()
    raw[present, 0] += offset
    plain, other = (quick(c2=0, tol=1e-10).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    found = other.log_likelihood(raw, y, lengths=LENGTHS)
    assert_allclose(found, plain.history_[-1], atol=1e-3, rtol=0)


@pytest.mark.parametrize("mix", [[1, 0, 0, 0], [0.1, 0.7, 0, 0], [1.8, 0, 0, 32]], ids=str)
def test_without_a_penalty_a_redundant_column_changes_nothing(mix):
    X, y = rows(LENGTHS)
    y[::7] = 0
    raw = np.c_[X, X @ mix]
    plain, other = (quick(c2=0, tol=1e-10).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    found = other.predict_proba(raw.round(9), lengths=LENGTHS)
    assert_allclose(found, plain.predict_proba(X, lengths=LENGTHS), atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"min_freq": 40}], ids=str)
def test_without_a_penalty_the_weights_of_offset_columns_match_the_counts(options):
    X, y = rows([3] * 100)
    y[::7] = 0
    y[(y == 2) & (np.arange(300) > 100)] = 1  # too rare for min_freq
    # One level never has label 0, and min_freq takes away more weights.
    X = np.c_[X[:, :3] + np.array([40, -70, 0]), np.eye(2)[(np.arange(300) % 2) * (y > 0)]]
    model = quick(c2=0, tol=1e-12, **options).fit(X, y, lengths=[3] * 100)
    slopes = np.zeros(len(weights(model)))
    for own, labels in zip(cut(X, [3] * 100), cut(y, [3] * 100), strict=True):
        expected = np.exp(log_probabilities(model, own)[1]) @ every_path(own, 3)[1]
        slopes += counts(own, labels, 3) - expected
    assert_allclose(slopes[weights(model) != 0], 0, atol=1e-2)


def test_without_a_penalty_the_rounding_of_a_repeated_time_is_not_fitted():
    X, y = rows(LENGTHS)
    y[::7] = 0
    raw = np.c_[X[:, 0] + 1.7e9, X[:, 1:], (X[:, 0] + 1.7e9) / 60]
    plain, other = (quick(c2=0).fit(data, y, lengths=LENGTHS) for data in (X, raw))
    assert_allclose(other.log_likelihood(raw, y, lengths=LENGTHS), plain.history_[-1], rtol=1e-4)


@pytest.mark.parametrize("penalty", [{"c2": 0.1}, {"c1": 0.5, "c2": 0.1}], ids=str)
@pytest.mark.parametrize(
    "spoil",
    [
        lambda X: X * [1e-9, 1e4, 1e12, 1],
        lambda X: X + np.array([1e3, 0, 1.7e9, 0]),
        lambda X: np.exp(2 * X),
    ],
    ids=["scales", "offsets", "tails"],
)
def test_a_penalty_in_the_users_units_converges_on_raw_features(spoil, penalty):
    X, y = rows(LENGTHS)
    model = quick(**penalty).fit(spoil(X), y, lengths=LENGTHS)
    assert model.n_iter_ < 200
    w = weights(model)
    cost = penalty.get("c1", 0) * np.abs(w).sum() + 0.1 * w @ w
    assert_allclose(model.history_[-1], model.log_likelihood(spoil(X), y, lengths=LENGTHS) - cost)
    tight = quick(tol=1e-8, **penalty).fit(spoil(X), y, lengths=LENGTHS)
    assert_allclose(model.history_[-1], tight.history_[-1], rtol=1e-4)


def test_separable_labels_need_no_penalty():
    X, y = [[["x"], ["z"]], [["z"], ["x"]]], [["a", "b"], ["b", "a"]]
    assert -1e-6 < quick(c2=0).fit(X, y).log_likelihood(X, y) <= 0
    X, y = np.random.default_rng(0).normal(size=(30, 200)), np.arange(30) % 3
    assert -1e-6 < quick(c2=0).fit(X, y).log_likelihood(X, y) <= 0


@pytest.mark.parametrize(
    ("X", "y", "options", "message"),
    [
        ([[{}], [{}, {}]], [["a"], ["b"]], {}, "Sequence 1 has 2 items in X and 1 .* position 1"),
        ([[{}]], [["a"], ["b"]], {}, "X has 1 sequences and y has 2"),
        ([[], [{}, {"u": {"v": np.nan}}]], [[], [0, 1]], {},
         "position 1 of sequence 1: 'u:v' is NaN"),
        ([[{"u": -np.inf}]], [[0]], {}, "position 0 of sequence 0: 'u' is -inf"),
        ([[{"u": 10**400}]], [[0]], {}, "position 0 of sequence 0: int too large"),
        ([[{"u": np.complex64(1j)}]], [[0]], {}, "position 0 of sequence 0: 'u' is"),
        ([[{3: "u"}]], [[0]], {}, "name must be a string; got 3"),
        ([[{}, {}]], [{"a", "b"}], {}, "Sequence 0 of y must be a list of labels"),
        ([[{}, {}]], [{0: "a", 1: "b"}], {}, "Sequence 0 of y must be a list of labels"),
        ([[{}, {"u": None}]], [[0, 1]], {}, "position 1 of sequence 0: 'u' is None"),
        ([[{"u": [1.5]}]], [[0]], {}, "position 0 of sequence 0: a feature's name"),
        ([["a", "b"]], [[0, 1]], {}, "an item must be a dict or a list of strings"),
        ([{"u": 1}], [0], {}, "Sequence 0 of X must be a list of items"),
        ([[{}, {}]], ["ab"], {}, "Sequence 0 of y must be a list of labels"),
        ([[{}], [{}]], [["a"], [None]], {}, "None at position 0 of sequence 1"),
        ([[{}, {}]], [[1, np.nan]], {}, "nan at position 1 of sequence 0"),
        ([[{}, {}]], [["a", "a"]], {}, "two or more distinct labels"),
        ([], [], {}, "two or more distinct labels"),
        (np.diag([1, np.inf]), [0, 1], {"lengths": [1, 0, 1]},
         "column 1 at position 0 of sequence 2"),
        (np.eye(2), [0, 1], {"lengths": [1, 2]}, "lengths add up to 3, but X has 2 rows"),
        (np.eye(2), [0, 1], {"lengths": [3, -1]}, "-1.0 for sequence 1"),
        (np.eye(2), [2], {}, "X has 2 rows and y has 1"),
        ([{}, {}], [0, 1], {"lengths": [2]}, "Give dicts as a list for each sequence"),
        (np.eye(2), [0, 1], {"sample_weight": [1e300]}, "from 0 to 1e100"),
        (np.eye(2), None, {}, "y must hold a label"),
        ([np.eye(2), np.eye(3)], None, {}, "Sequence 1 of X must have the 2 columns"),
        (np.eye(2), [0, 1], {"sample_weight": [1, 1]}, "each of the 1 sequences"),
        (np.eye(2), [0, 1], {"sample_weight": [-1]}, "-1.0 for sequence 0"),
    ],
)  # fmt: skip
def test_bad_data_are_named(X, y, options, message):
    with pytest.raises(ValueError, match=message):
        quick().fit(X, y, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"c1": -1},
        {"c2": np.nan},
        {"loss": "l2"},
        {"min_freq": -1},
        {"standardize": "yes"},
        {"c1": 1, "loss": "hinge"},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        quick(**options).fit(np.eye(2), [0, 1])


def test_bad_queries_are_named(tagger):
    with pytest.raises(NotFittedError):
        quick().predict([[]])
    with pytest.raises(ValueError, match="fitted on lists of feature dicts"):
        tagger.predict(np.eye(2))
    with pytest.raises(ValueError, match="'Z' at position 1 of sequence 0"):
        tagger.log_likelihood([[{}, {}]], [["T0", "Z"]])
    with pytest.raises(ValueError, match="too large at position 1 of sequence 0"):
        tagger.predict([[{}, {"size": 1e308}]])
    with pytest.raises(ValueError, match="X has 3 features, but the fit had 2"):
        quick().fit(np.eye(2), [0, 1]).predict(np.eye(3))


def test_max_margin_refuses_probabilities():
    X, y = sentences(8)
    model = quick(loss="hinge").fit(X, y).set_params(loss="log")
    for query in (
        model.predict_marginals,
        model.predict_proba,
        model.sample_paths,
        lambda X: model.log_likelihood(X, y),
    ):
        with pytest.raises(ValueError, match="no probabilities"):
            query(X)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"c1": 1}, "L1"),
        ({"c2": 0, "tol": 0.1}, "improper"),
        ({"loss": "hinge"}, "hinge"),
        ({}, "costly"),
    ],
)
def test_a_missing_evidence_has_its_reason(options, reason):
    model = LinearChainCRF(**options).fit([[[f"w{i}"]] for i in range(2000)], [[0], [1]] * 1000)
    assert model.log_evidence_ is None
    assert reason in model.evidence_kind_


@pytest.mark.parametrize("loss", ["log", "hinge"])
def test_stopping_early_warns_and_shows_progress(loss, capsys):
    with pytest.warns(ConvergenceWarning, match=r"max_iter \(now 2\)"):
        model = quick(loss=loss, max_iter=2, tol=1e-9, verbose=True).fit(*sentences())
    assert (model.converged_, model.n_iter_, len(model.history_)) == (False, 2, 3)
    assert "objective" in capsys.readouterr().err


def test_threads_give_the_same_bits(monkeypatch):
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 100)
    monkeypatch.setattr(_crf_likelihood, "_BLOCK_ENTRIES", 200)
    X, y = sentences()
    one, three = (quick(n_jobs=n, tol=1e-3).fit(X, y, 1 + np.arange(30) / 9) for n in (1, 3))
    assert_array_equal(weights(one), weights(three))
    assert one.sample_paths(X, random_state=0) == three.sample_paths(X, random_state=0)


def test_an_interrupted_or_refused_fit_leaves_the_last_one(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    X, y = sentences(8)
    model = quick().fit(X, y)
    before = model.predict_marginals(X)
    monkeypatch.setattr(Progress, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(np.eye(2), [0, 1])
    assert model.predict_marginals(X) == before
    monkeypatch.setattr(memory, "memory_limit", lambda: 100)
    with pytest.raises(MemoryError, match="2 positions"):
        model.fit(np.eye(2), [0, 1])
    monkeypatch.setattr(memory, "memory_limit", lambda: 30 * 4 * sum(map(len, X)))
    with pytest.raises(MemoryError, match="Use predict_proba"):
        model.predict_marginals(X)


def test_grid_search_splits_by_sequence():
    search = GridSearchCV(quick(tol=1e-3), {"c1": [1e3, 0.1]}, cv=2).fit(*sentences())
    assert search.best_params_ == {"c1": 0.1}


def test_cross_val_predict_joins_sequences_of_any_lengths():
    (X, y), model = sentences(10), quick(tol=1e-3)
    found = cross_val_predict(model, X, y, cv=2)
    expected = model.fit(X[5:], y[5:]).predict(X[:5]) + model.fit(X[:5], y[:5]).predict(X[5:])
    assert found.tolist() == expected


def test_files_and_pickles_keep_the_model(tagger, tmp_path):
    X, _ = sentences(4, seed=2)
    bayescore.save(tagger, tmp_path / "crf.bayes")
    for again in (bayescore.load(tmp_path / "crf.bayes"), pickle.loads(pickle.dumps(tagger))):
        assert again.predict_marginals(X) == tagger.predict_marginals(X)
        assert again.state_features_ == tagger.state_features_


def test_a_saved_model_gives_its_answers(tagger):
    path = Path(__file__).parents[1] / "saved" / "crf" / "format1-crf.bayes"
    model, expected = bayescore.load(path), json.loads(path.with_suffix(".json").read_text())
    assert model.predict(expected["X"]) == expected["labels"]
    assert_allclose(model.log_likelihood(expected["X"], expected["labels"]), expected["total"])
    assert vars(model).keys() == vars(tagger).keys() - {"_shared_fingerprint"}  # files may lack it
