import copy
import gc
import itertools
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import chi2
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bayescore
from bayescore._native import holes
from bayescore.graphical import BayesianNetwork, _network_rows
from network_cases import agreeing, assert_same_network, gappy_rows, joint_of, random_network

build = BayesianNetwork.from_parameters
COIN = [0.5, 0.5]


@pytest.fixture(params=["tree", "several trees", "enumeration"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(
        _network_rows, "_LARGEST_HOLE", 256 if request.param == "enumeration" else 1
    )
    if request.param == "several trees":
        monkeypatch.setattr(_network_rows, "_LARGEST_SHARED_TREE", 60)


def copies():
    tables = {"a": COIN, "b": np.eye(2), "c": np.eye(2)}
    return build(parents={"a": [], "b": ["a"], "c": "a"}, tables=tables)


@pytest.mark.parametrize(
    ("parents", "tables", "message"),
    [
        ({"a": ["b"], "b": ["a"]}, {}, "cycle, 'a' -> 'b' -> 'a'"),
        ({"a": ["a"]}, {}, "cycle, 'a' -> 'a'"),
        ({"a": ["b", "b"]}, {}, "must differ"),
        ({"a": {"b", "c"}}, {}, "a set, which has no order"),
        ([("a", "b")], {}, "must map each variable"),
        ({"a": []}, {}, "none for 'a'"),
        ({"a": []}, {"a": COIN, "z": COIN}, "tables names 'z'"),
        ({"a": []}, {"a": [1.5, -0.5]}, "has -0.5 at a=1"),
        ({"a": []}, {"a": [np.nan, 1]}, "has nan at a=0"),
        ({"b": ["a"]}, {"a": COIN, "b": COIN}, r"shape \(2, 2\)"),
        ({"b": ["a"]}, {"a": COIN, "b": [COIN, [0.5, 0.4]]}, "got 0.9 at a=1"),
    ],
)
def test_bad_networks_are_refused(parents, tables, message):
    with pytest.raises(ValueError, match=message):
        build(parents=parents, tables=tables)


@pytest.mark.parametrize(("n_parents", "cells"), [(2, 2**33), (4, 2**65)])
def test_a_huge_table_is_refused_with_its_size(n_parents, cells):
    states = dict.fromkeys(range(n_parents), 65536) | {n_parents: 2}
    network = BayesianNetwork({n_parents: range(n_parents)}, categories=states)
    with pytest.raises(MemoryError, match=f"{cells:,} cells"):
        network.fit(np.zeros((1, n_parents + 1)))
    with pytest.raises(MemoryError, match=f"{cells:,} cells"):
        build(parents=network.parents, categories=states, tables={})


def test_an_unfitted_network_answers_only_about_its_arcs():
    network = BayesianNetwork({"c": ["a", "b"]})
    assert network.d_separated("a", "b", None)
    assert not network.d_separated("a", {"b"}, "c")
    assert network.markov_blanket("a") == ["c", "b"]
    for ask in (network.marginals, network.sample, lambda: network.score([[0, 0, 0]])):
        with pytest.raises(NotFittedError):
            ask()
    with pytest.raises(ValueError, match="'a' is in two"):
        network.d_separated("a", "b", ["a"])
    with pytest.raises(ValueError, match="given names 'z'"):
        network.d_separated("a", "b", ["z"])


@pytest.mark.parametrize("seed", range(3))
def test_d_separation_and_blankets_are_the_independences_of_the_joint(seed):
    network = random_network(seed)
    joint, everyone = joint_of(network), set(range(6))

    def independent(a, b, given):
        p = joint.sum(tuple(everyone - {a, b, *given}), keepdims=True)
        product = p.sum(a, keepdims=True) * p.sum(b, keepdims=True)
        return np.abs(p * p.sum((a, b), keepdims=True) / product - 1).max() < 1e-10

    for a, b in itertools.combinations(everyone, 2):
        rest = everyone - {a, b}
        for given in itertools.chain(*(itertools.combinations(rest, k) for k in range(5))):
            assert network.d_separated(a, b, given) == independent(a, b, given)
        assert (b in network.markov_blanket(a)) != independent(a, b, rest)


@pytest.mark.parametrize("n_seen", [0, 1, 2])
def test_samples_and_marginals_follow_the_joint(n_seen):
    network = random_network(1, 5, zeros=0.2)
    row = gappy_rows(network, 1, 0)[0]
    row[n_seen:] = np.nan
    evidence, joint = dict(enumerate(row)), agreeing(joint_of(network), row)
    assert network.log_partition(evidence) == pytest.approx(np.log(joint.sum()), abs=1e-12)
    joint /= joint.sum()
    assert_allclose(network.marginals(evidence)[4], joint.sum((0, 1, 2, 3)), atol=1e-12)
    counts, expected = np.zeros(joint.shape), 100_000 * joint
    np.add.at(counts, tuple(network.sample(100_000, evidence, random_state=0).T), 1)
    assert not counts[joint == 0].any()
    misfits = (counts - expected)[expected > 5] ** 2 / expected[expected > 5]
    assert chi2.sf(misfits.sum(), len(misfits)) > 1e-4


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("seed", range(4))
def test_answers_for_rows_match_enumeration(seed):
    network = random_network(seed, zeros=0.2 * (seed % 2))
    joint, X = joint_of(network), gappy_rows(network, 60, 0.45)
    parts = [agreeing(joint, row) for row in X]
    logs = np.log([part.sum() for part in parts])
    assert_allclose(network.score_samples(X), logs, atol=1e-12)
    assert network.log_likelihood(X, sample_weight=np.arange(60)) == pytest.approx(
        logs @ np.arange(60)
    )
    assert network.score(X) == pytest.approx(logs.mean())
    filled = network.impute(X).astype(int)
    assert_array_equal(filled[~np.isnan(X)], X[~np.isnan(X)])
    assert_allclose(joint[*filled.T], [part.max() for part in parts], rtol=1e-12)
    unseen = np.where(np.arange(6) == 2, np.nan, X)
    expected = np.array([agreeing(joint, row).sum((0, 1, 3, 4, 5)) for row in unseen])
    assert_allclose(network.predict_proba(X, 2), expected / expected.sum(1)[:, None], atol=1e-12)
    assert_array_equal(network.predict(X, 2), expected.argmax(axis=1))


@pytest.mark.usefixtures("either_way")
def test_impossible_evidence_gets_no_answer():
    network, X = copies(), [[0, 0, 0], [None, 0, 1]]
    assert_array_equal(network.score_samples(X), [np.log(0.5), -np.inf])
    assert network.log_likelihood(X, sample_weight=[1, 0]) == np.log(0.5)
    for ask in (network.impute, lambda X: network.predict(X, "a")):
        with pytest.raises(ValueError, match="Row 1 of X has probability 0"):
            ask(X)
    for ask in (network.marginals, lambda evidence: network.sample(1, evidence)):
        with pytest.raises(ValueError, match="probability 0"):
            ask({"b": 0, "c": 1})


def test_rows_with_few_gaps_are_answered_in_a_network_too_wide_for_one_tree(monkeypatch):
    network = random_network(0, 200)
    X = gappy_rows(network, 48, 0.04)
    monkeypatch.setattr(_network_rows, "_LARGEST_HOLE", 2**20)
    assert network._exact.tree.cells > 1e12
    expected = network.score_samples(X)
    monkeypatch.setattr(_network_rows, "_LARGEST_HOLE", 1)
    assert_allclose(network.score_samples(X), expected, rtol=1e-12)


def test_many_children_do_not_underflow():
    parents = {0: []} | {v: [0] for v in range(1, 1202)}
    tables = {v: [[0.9, 0.1], [0.1, 0.9]] if v else COIN for v in parents}
    found = build(parents=parents, tables=tables).predict_proba([np.arange(1202) % 2], 0)
    assert_allclose(found, [[0.1, 0.9]], rtol=1e-9)


def test_impute_keeps_a_frame_as_it_was():
    states = {"a": ["no", "yes"], "b": ["1", "2"], "c": ["FALSE", "TRUE"], "d": ["u", "v"]}
    tables = {v: np.eye(2) for v in "bcd"} | {"a": COIN}
    network = build(parents=dict.fromkeys("bcd", "a"), tables=tables, categories=states)
    X = pd.DataFrame(
        {"a": pd.Categorical([None, "no"]), "b": [2, np.nan], "c": [None, False], "d": np.nan},
        index=[7, 7],
    ).assign(note=[None, "kept"])
    before, filled = X.copy(), network.impute(X)
    pd.testing.assert_frame_equal(X, before)
    pd.testing.assert_series_equal(filled.note, X.note)
    assert filled[list("abcd")].to_numpy().tolist() == [
        ["yes", 2, True, "v"],
        ["no", 1, False, "u"],
    ]
    assert (filled.a.dtype, filled.b.dtype) == ("category", float)
    assert network.impute({"a": ["yes"], "d": [None]})["d"].tolist() == ["v"]
    assert network.predict(X, "d").tolist() == ["v", "u"]
    assert network.impute([[None, None, None, "no"]]).tolist() == [["1", "FALSE", "u", "no"]]


def test_a_named_sample_is_the_same_draw():
    network = random_network(0, named=True)
    numbered, named = (network.sample(20, random_state=0, named=flag) for flag in (False, True))
    assert named["v3"].tolist() == ["wxyz"[k] for k in numbered[:, 3]]
    assert_array_equal(network.score_samples(named), network.score_samples(numbered))


@pytest.mark.parametrize(
    "states",
    [(1, 0), (1, 2), ("1", "0"), ("1", "2+"), (True, False), (0.5, 1), ("b", 0), ("b", "a")],
    ids=str,
)
def test_a_sample_is_read_as_the_states_that_were_drawn(states):
    tables = {"a": [1, 0], "b": [[0, 1], COIN]}
    network = build(parents={"b": "a"}, tables=tables, categories=dict.fromkeys("ab", states))
    draws = network.sample(3)
    assert_array_equal(network.score_samples(draws), np.zeros(3))
    assert network.log_partition(dict(zip(network.variables, draws[0], strict=True))) == 0
    assert_array_equal(clone(network).set_params(prior=1).fit(draws).tables_["a"], [0.8, 0.2])


def test_a_number_is_never_taken_for_the_position_of_another_state():
    states = {"a": ["yes", "no"], "b": ["1", "2"]}
    tables = dict.fromkeys("ab", (0.9, 0.1))
    network = build(parents={"a": [], "b": []}, tables=tables, categories=states)
    with pytest.raises(ValueError, match="1 at row 0, column 'a', which is not among"):
        network.score({"a": [1]})
    with pytest.raises(ValueError, match="gives 'b' the state 0;"):
        network.marginals({"b": 0})
    found = network.score([[None, 1]]), network.score({"b": [1]}), network.log_partition({"b": 1})
    assert_allclose(found, np.log(0.9))


def test_a_table_labelled_in_another_order_is_refused():
    shares, states = pd.Series(["y", "y", "y", "x"]).value_counts(normalize=True), {"a": ["x", "y"]}
    with pytest.raises(ValueError, match=r"labelled \['y', 'x'\].*Reindex"):
        build(parents={"a": []}, tables={"a": shares}, categories=states)
    network = build(parents={"a": []}, tables={"a": shares.sort_index()}, categories=states)
    assert_array_equal(network.tables_["a"], [0.25, 0.75])
    assert (network.log_evidence_, network.evidence_kind_) == (None, "none: the tables were given")


@pytest.mark.parametrize("named", [False, True])
def test_copies_are_equal_and_refit_alike(named, tmp_path):
    truth = random_network(0, named=named)
    X = gappy_rows(truth, 200, 0.1)
    fitted = BayesianNetwork(truth.parents_, categories=truth.states, tol=0.1).fit(X)
    for network in (truth, fitted):
        network.marginals()
        bayescore.save(network, tmp_path / "model")
        loaded = bayescore.load(tmp_path / "model")
        for other in (loaded, pickle.loads(pickle.dumps(network)), copy.deepcopy(network)):
            assert_array_equal(other.score_samples(X), network.score_samples(X))
            assert other.most_probable() == network.most_probable()
            assert other.states == network.states
    assert clone(loaded).fit(X).log_evidence_ == fitted.log_evidence_
    assert_same_network(clone(truth).set_params(tol=0.1).fit(X), fitted)


def test_a_saved_network_gives_its_answers():
    path = Path(__file__).parents[1] / "saved" / "networks" / "format1-network.bayes"
    network, expected = bayescore.load(path), json.loads(path.with_suffix(".json").read_text())
    assert_allclose(network.score_samples(expected["X"]), expected["log_probability"], rtol=1e-9)
    assert vars(network).keys() == vars(clone(network).fit(network.sample(50))).keys()


def test_tables_outlive_their_network_and_cannot_be_changed():
    table = copies().tables_["b"]
    gc.collect()
    assert_array_equal(table, np.eye(2))
    with pytest.raises(ValueError, match="read-only"):
        table[0, 0] = 0


def test_the_native_entry_checks_its_arrays():
    good = [np.array(each, np.intp) for each in ([2, 2], [0, 1, 3], [0, 0, 1], [0, 2, 6], [1, 0])]
    for which, array in enumerate(good):
        for place, value in itertools.product(range(len(array)), (-1, 9)):
            bad = [each.copy() for each in good]
            bad[which][place] = value
            with pytest.raises(ValueError, match=r"."):
                holes.Network(*bad, 16)
    wrapping = np.array([0, 2**63 - 1, -2, 3], np.intp)  # Its differences all seem positive.
    with pytest.raises(ValueError, match="needs states and a family"):
        holes.Network(np.ones(3, np.intp), wrapping, np.arange(3), np.arange(4), np.arange(3), 16)
    rows = np.zeros((3, 2), np.intp)
    with pytest.raises(ValueError, match="overlap"):
        holes.Network(*good, 16).rows(
            np.zeros(6), rows, np.zeros(3), None, rows.view(float).ravel()
        )
    with pytest.raises(ValueError, match="out of range"):
        holes.Network(*good, 16).rows(np.zeros(6), np.array([[0, 2]], np.intp), np.zeros(1))


def test_a_pool_keeps_equal_holes_once_and_checks_its_arrays():
    layout = _network_rows.Layout(copies()._structure)
    pool, counts = holes.Pool(layout.native, 100), np.zeros(10)
    rows = np.array([[-1, 0, 0], [-1, 1, 1], [-1, 0, 0], [0, 0, -1]], np.intp)
    assert pool.add(rows, np.ones(4), counts).all()
    assert pool.n_holes == 2
    for call in (
        lambda: pool.add(rows + 3, np.ones(4), counts),
        lambda: pool.add(rows, np.ones(3), counts),
        lambda: pool.add(rows, np.ones(4), counts[1:]),
        lambda: pool.total(np.zeros(10), 0, 3, counts),
        lambda: pool.total(np.zeros(10), -1, 2, counts),
        lambda: pool.total(np.zeros(9), 0, 2, counts),
        lambda: holes.Pool(layout.native, -1),
    ):
        with pytest.raises(ValueError, match=r"range|shape|count"):
            call()
