import itertools
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import betaln, entr, logsumexp
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from bayescore.graphical import BayesianNetwork, _network_rows
from network_cases import agreeing, assert_same_network, gappy_rows, joint_of, random_network

COLLIDER = {"a": [], "b": [], "c": ["a", "b"]}
ROWS = [(0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 0, 0)]


def sequential_evidence(parents, sizes, rows, count_of):
    """The product of each cell's predictive probability, given the rows before it."""
    seen, total = Counter(), 0.0
    for row, (v, above) in itertools.product(rows, parents.items()):
        setting = (v, *(row[u] for u in above))
        count = count_of(np.prod([sizes[u] for u in (*above, v)]))
        total += np.log((seen[*setting, row[v]] + count) / (seen[setting] + sizes[v] * count))
        seen.update([setting, (*setting, row[v])])
    return total


def test_an_unseen_setting_of_the_parents_is_uniform():
    network = BayesianNetwork(COLLIDER, prior="add_one").fit(ROWS)
    assert_allclose(network.tables_["c"][..., 0], [[2 / 3, 1 / 3], [0.5, 0.5]])
    assert_array_equal(network.posterior_counts_["c"], [[[2, 1], [1, 2]], [[2, 2], [1, 1]]])
    with pytest.warns(UserWarning, match=r"'c' given \(a=1, b=1\)"):
        network.set_params(prior=None).fit(ROWS)
    assert_array_equal(network.tables_["c"][..., 0], [[1, 0], [0.5, 0.5]])
    assert network.log_evidence_ is None
    assert "improper" in network.evidence_kind_


@pytest.mark.parametrize(
    ("options", "count_of"),
    [
        ({}, lambda cells: 1 / cells),
        ({"equivalent_sample_size": 7}, lambda cells: 7 / cells),
        ({"prior": "add_one"}, lambda cells: 1),
        ({"prior": dict.fromkeys(range(6), 0.5)}, lambda cells: 0.5),
        ({"prior": 1e14}, lambda cells: 1e14),
        ({"prior": 2e6}, lambda cells: 2e6),
    ],
)
def test_evidence_is_the_product_of_sequential_predictions(options, count_of):
    truth = random_network(0)
    X, sizes = truth.sample(40, random_state=0), joint_of(truth).shape
    network = clone(truth).set_params(**options).fit(X)
    expected = sequential_evidence(truth.parents_, sizes, X.tolist(), count_of)
    assert network.log_evidence_ == pytest.approx(expected, rel=1e-11)
    assert (network.evidence_kind_, network.converged_) == ("exact", True)


def test_bdeu_scores_equivalent_structures_alike():
    X = random_network(0, 3).sample(100, random_state=0)
    chain, fork, collider = (
        BayesianNetwork(parents).fit(X) for parents in ({1: 0, 2: 1}, {0: 1, 2: 1}, {1: [0, 2]})
    )
    assert chain.log_evidence_ == pytest.approx(fork.log_evidence_, rel=1e-12)
    assert abs(chain.log_evidence_ - collider.log_evidence_) > 0.1
    assert chain.data_fingerprint_ == BayesianNetwork().fit(X).data_fingerprint_
    assert chain.data_fingerprint_ != BayesianNetwork().fit(X[1:]).data_fingerprint_
    assert chain.data_fingerprint_ != BayesianNetwork().fit(X, None, 2).data_fingerprint_


def test_tables_match_pyagrum(tmp_path):
    gum = pytest.importorskip("pyagrum")
    truth = random_network(2, named=True)
    X = pd.DataFrame(truth.sample(500, random_state=0, named=True))
    X.to_csv(tmp_path / "rows.csv", index=False)
    template = gum.BayesNet()
    for name, states in truth.states.items():
        template.add(gum.LabelizedVariable(name, "", list(states)))
    template.addArcs([(up, name) for name, above in truth.parents_.items() for up in above])
    learner = gum.BNLearner(str(tmp_path / "rows.csv"), template)
    learner.useBDeuPrior(3)
    theirs = learner.learnParameters(template.dag())
    for name, table in clone(truth).set_params(equivalent_sample_size=3).fit(X).tables_.items():
        other = theirs.cpt(name).reorganize([name, *truth.parents_[name][::-1]])
        assert_allclose(table, other.tolist(), rtol=1e-9)


@pytest.mark.parametrize(("largest", "pool"), [(1, 2**23), (256, 2**23), (256, 100), (256, 0)])
@pytest.mark.parametrize("seed", range(3))
def test_a_step_of_em_matches_enumeration(seed, largest, pool, monkeypatch):
    monkeypatch.setattr(_network_rows, "_POOL", pool)
    monkeypatch.setattr(_network_rows, "_LARGEST_HOLE", largest)
    monkeypatch.setattr(_network_rows, "_LARGEST_SHARED_TREE", 60 if seed else 1e8)
    truth = random_network(seed, zeros=0.1)
    X, weight, parents = gappy_rows(truth, 40, 0.4), np.arange(40) % 3, truth.parents_
    options = {"prior": 0.5, "tables_init": truth.tables_, "max_iter": 1, "tol": 0}
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        network = clone(truth).set_params(**options).fit(X, sample_weight=weight)

    def lineage(v):
        return {v}.union(*map(lineage, parents[v]))

    def step(tables):
        joint = joint_of(BayesianNetwork.from_parameters(parents=parents, tables=tables))
        counts = {v: 0.5 * (table > 0) for v, table in tables.items()}
        for row, w in zip(X, weight, strict=True):
            part = agreeing(joint, row)
            for v in set().union(*map(lineage, np.flatnonzero(~np.isnan(row)).tolist())):
                counts[v] += w * np.einsum(part / part.sum(), range(6), [*parents[v], v])
        return counts

    first = {v: c / c.sum(-1, keepdims=True) for v, c in step(truth.tables_).items()}
    for v, counts in step(first).items():
        assert_allclose(network.posterior_counts_[v], counts, atol=1e-11)
        assert_allclose(network.tables_[v], counts / counts.sum(-1, keepdims=True), atol=1e-11)
    assert not network.converged_


def evidence_over_completions(parents, X):
    gaps, values = np.isnan(X), []
    for states in itertools.product([0, 1], repeat=gaps.sum()):
        rows = X.copy()
        rows[gaps] = states
        values.append(sequential_evidence(parents, [2] * 3, rows.tolist(), lambda cells: 1))
    return logsumexp(values)


@pytest.mark.parametrize(("column", "kind"), [(0, "lower bound"), (1, "lower bound"), (2, "exact")])
def test_evidence_with_gaps_bounds_the_sum_over_completions(column, kind):
    parents, rng = {0: [], 1: [0], 2: [1]}, np.random.default_rng(0)
    X = (rng.random((40, 3)) < 0.25).cumsum(axis=1) % 2.0
    X[:4, column] = np.nan
    network = BayesianNetwork(parents, prior=1).fit(X)
    gap = evidence_over_completions(parents, X) - network.log_evidence_
    assert network.evidence_kind_ == kind
    # Each gap costs the bound about half of a row's share of the information.
    assert abs(gap) < 1e-10 if kind == "exact" else 0 < gap < 0.5


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("largest", "max_iter"), [(256, 1), (256, 50), (1, 3)])
def test_evidence_after_em_is_the_variational_bound_of_its_counts(largest, max_iter, monkeypatch):
    monkeypatch.setattr(_network_rows, "_LARGEST_HOLE", largest)
    parents, nan = {0: [], 1: [0], 2: [0, 1]}, np.nan
    X = np.array([[nan, 0, 0], [nan, nan, 1], [nan, 1, 1], [nan, 1, 0]])
    options = {"categories": {0: 2}, "prior": 1, "max_iter": max_iter, "random_state": 0}
    network = BayesianNetwork(parents, **options).fit(X, sample_weight=[2, 1, 2, 1])
    assert network.log_evidence_ < evidence_over_completions(parents, X.repeat([2, 1, 2, 1], 0))
    # At a fixed point of EM, the bound is the counts' evidence plus the entropy of the gaps.
    network.set_params(max_iter=500, tol=1e-14, n_init=1).fit(X)
    parts = [agreeing(joint_of(network), row) for row in X]
    expected = sum(entr(part / part.sum()).sum() for part in parts)
    for counts in network.posterior_counts_.values():
        expected += betaln(counts[..., 0], counts[..., 1]).sum()
    assert network.log_evidence_ == pytest.approx(expected, abs=1e-5)


def test_em_corrects_for_gaps_that_depend_on_seen_cells():
    rng = np.random.default_rng(0)
    a = rng.random(20_000) < 0.3
    b = np.where(rng.random(len(a)) < 0.8, a, ~a)
    X = np.column_stack([np.where(b & (rng.random(len(a)) < 0.7), np.nan, a), b])
    network = BayesianNetwork({1: [0]}, prior=None, tol=1e-9).fit(X)
    # With b always seen, the likelihood factors as p(b) p(a | b).
    expected = sum((b == k).mean() * np.nanmean(X[b == k, 0]) for k in (0, 1))
    assert network.tables_[0][1] == pytest.approx(expected, abs=1e-6)
    assert (np.diff(network.history_) > -1e-9).all()
    assert network.history_[-1] == pytest.approx(network.log_likelihood(X))


def test_a_hidden_class_is_found_and_raises_the_evidence():
    parents = dict.fromkeys("abcde", "h")
    tables = dict.fromkeys("abcde", ((0.9, 0.1), (0.2, 0.8))) | {"h": [0.3, 0.7]}
    truth = BayesianNetwork.from_parameters(parents=parents, tables=tables)
    X = pd.DataFrame(truth.sample(20_000, random_state=0, named=True)).drop(columns="h")
    network = BayesianNetwork(parents, categories={"h": 2}, random_state=0).fit(X)
    assert network.hidden_ == ["h"]
    assert_allclose(np.sort(network.tables_["h"]), [0.3, 0.7], atol=0.02)
    assert network.log_likelihood(X) > truth.log_likelihood(X)
    flat = BayesianNetwork().fit(X)
    assert network.data_fingerprint_ == flat.data_fingerprint_
    assert network.log_likelihood(X) > network.log_evidence_ > flat.log_evidence_ + 1000
    assert_same_network(network, clone(network).fit(X))


def test_weights_are_frequencies_and_threads_change_nothing(monkeypatch):
    monkeypatch.setattr(_network_rows, "_CELLS", 300)
    truth = random_network(3)
    X, weight = gappy_rows(truth, 400, 0.3), np.arange(400) % 3
    one, many = (clone(truth).set_params(n_jobs=n, tol=0.1).fit(X, None, weight) for n in (1, 3))
    assert_same_network(one, many)
    padded = np.vstack([X.repeat(weight, axis=0), np.full((50, 6), np.nan)])
    repeated = clone(one).fit(padded)
    assert repeated.log_evidence_ == pytest.approx(one.log_evidence_, rel=1e-10)


def test_rows_of_many_variables_are_told_apart():
    X = np.zeros((3, 90))
    X[1, 0], X[2, -1], X[:, 1] = 1, 1, np.nan
    network = BayesianNetwork({v: [1] if v == 2 else [] for v in range(90)}, prior=1)
    counts = network.set_params(categories=dict.fromkeys(range(90), 2), random_state=0).fit(X)
    assert [counts.posterior_counts_[v].tolist() for v in (0, 89)] == [[3, 2], [3, 2]]


TEXT = {"a": ["lo", "hi", None, "hi", "lo"], "b": [1, 2, 2, None, 1]}
FORMS = {
    "frame": pd.DataFrame,
    "objects": lambda X: pd.DataFrame(X, dtype=object)[["b", "a"]].assign(other=0.5),
    "nullable": lambda X: pd.DataFrame(X).convert_dtypes(),
    "categorical": lambda X: pd.DataFrame(X).astype("category"),
    "arrow": pa.table,
    "arrow dictionaries": lambda X: pa.table(pd.DataFrame(X).astype("category")),
    "arrow chunks": lambda X: pa.concat_tables([pa.table(X)[:2], pa.table(X)[2:]]),
    "lists": lambda X: [[np.nan if a is None else a, b] for a, b in zip(*X.values(), strict=True)],
    "array": lambda X: pd.DataFrame(X).convert_dtypes().to_numpy(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_table_gives_the_same_fit(form):
    expected, found = (
        BayesianNetwork({"a": [], "b": "a"}).fit(X) for X in (TEXT, FORMS[form](TEXT))
    )
    assert_same_network(found, expected)
    assert found.feature_names_in_.tolist() == ["a", "b"]
    assert found.states == {"a": ("hi", "lo"), "b": (1, 2)}
    assert found.data_fingerprint_ == expected.data_fingerprint_


@pytest.mark.parametrize("dtype", ["u1", ">i8", "f4", ">f8", bool, object])
def test_dtypes_and_layouts_give_the_same_fit(dtype):
    expected = BayesianNetwork(COLLIDER).fit(ROWS)
    X = np.array(ROWS, dtype, order="F")[::-1]
    X.flags.writeable = False
    assert_same_network(BayesianNetwork(COLLIDER).fit(X), expected)


def test_large_labels_masks_and_unused_categories():
    X = np.ma.masked_equal([[1_700_000_000], [-3], [99], [-3]], 99)
    network = BayesianNetwork(prior=None).fit(X)
    assert network.states[0] == (-3, 1_700_000_000)
    assert network.impute(X).ravel().tolist() == [1_700_000_000, -3, -3, -3]
    ordered = pd.DataFrame({"a": pd.Categorical(["lo"], ["lo", "hi"])})
    assert BayesianNetwork().fit(ordered).states["a"] == ("lo", "hi")
    bins = pd.DataFrame({"a": pd.cut([0.5, 1.5, 1.7], [0, 1, 2])})
    network = BayesianNetwork(prior=None).fit(bins)
    assert network.states["a"] == ("(0, 1]", "(1, 2]")
    assert network.score(bins[:1]) == pytest.approx(np.log(1 / 3))


def test_arrow_nulls_stay_gaps_and_large_integers_stay_exact():
    big, indices = 2**60, pa.array([0, None, 1, 1], pa.uint8())
    X = pa.table(
        {
            "id": [big + 1, big + 2, big + 2, None],
            "level": pa.DictionaryArray.from_arrays(indices, ["lo", "hi", "top"]),
        }
    )
    network = BayesianNetwork(prior=None).fit(X)
    assert network.states == {"id": (big + 1, big + 2), "level": ("lo", "hi", "top")}
    assert_array_equal(network.posterior_counts_["level"], [1, 2, 0])
    filled = network.impute(X)
    assert filled.schema == X.schema
    assert filled["id"].to_pylist() == [big + 1, big + 2, big + 2, big + 2]
    assert filled["level"].to_pylist() == ["lo", "hi", "hi", "hi"]
    for empty in (pa.nulls(1), pa.nulls(1, pa.float64())):
        assert network.impute(pa.table({"level": empty}))["level"].to_pylist() == ["hi"]
    assert network.score(pa.table({"id": [None], "level": ["lo"]})) == pytest.approx(-np.log(3))


def test_arrow_chunks_may_have_their_own_dictionaries():
    chunks = [pa.array(each).dictionary_encode() for each in (["b", "a"], ["c", None, "a"])]
    network = BayesianNetwork(prior=None).fit(pa.table({"v": pa.chunked_array(chunks)}))
    counts = zip(network.states["v"], network.posterior_counts_["v"], strict=True)
    assert dict(counts) == {"a": 2, "b": 1, "c": 1}


def test_a_categorical_in_a_dict_keeps_its_categories():
    X = {"a": pd.Categorical(["lo", None], ["lo", "hi"])}
    network = BayesianNetwork().fit(X)
    assert network.states["a"] == ("lo", "hi")
    assert network.impute(X)["a"].tolist() == ["lo", "lo"]


@pytest.mark.parametrize(("weight", "message"), [(0, "is zero"), (1e308, "at most 1e.250")])
def test_unusable_weights_are_refused(weight, message):
    network = BayesianNetwork(COLLIDER).fit(ROWS)
    for call in (network.fit, network.score):
        with pytest.raises(ValueError, match=message):
            call(ROWS, sample_weight=weight)


@pytest.mark.parametrize(
    ("options", "X", "message"),
    [
        ({}, [[0, 0.5, 1]], "0.5 at row 0, column 'b'"),
        ({}, [[0, 1, 1], [0, np.inf, 1]], "inf at row 1, column 'b'"),
        ({}, [[0, 1]], "expecting 3 features"),
        ({}, np.empty((0, 3)), "0 row"),
        ({}, {"a": [0], "b": [0]}, "no value of 'c'.*categories="),
        ({}, {"a": [0], "b": [0], "C ": [0]}, "column 'C ', but the variable is 'c'"),
        ({}, {"a": [0], "b": [0], "c": [0, 1]}, "one length"),
        ({}, pd.DataFrame([[0] * 4], columns=list("abcc")), "2 columns named 'c'"),
        ({"categories": {"a": [0]}}, ROWS, "1 at row 2, column 'a', which is not among"),
        ({"categories": {"z": 2}}, ROWS, "categories names 'z'"),
        ({"prior": "k"}, ROWS, "prior must be 'bdeu'"),
        ({"prior": -1}, ROWS, "prior must be a finite"),
        ({}, dict.fromkeys("abc", np.array(["2020"], "M8[ns]")), "row 0.*Convert the column"),
        ({}, {"a": pd.Series([0, 1]), "b": pd.Series([0, 1])[::-1]}, "different indexes"),
        ({}, [{"a": 0, "b": 0, "c": 0}], "put records into a data frame"),
        ({"prior": 1e-320}, ROWS, "too small"),
        ({"prior": 1e308}, ROWS, "too large"),
        ({"prior": {"a": [1, 2, 3]}}, ROWS, r"prior\['a'\] must have shape \(2,\)"),
        ({"tables_init": {"a": [1, 0]}}, ROWS, "Row 2 of X has probability 0"),
        ({"n_init": 0}, ROWS, "n_init"),
    ],
)
def test_bad_input_is_named_and_leaves_the_last_fit(options, X, message):
    network = BayesianNetwork(COLLIDER).fit(ROWS)
    before = network.score(ROWS)
    with pytest.raises(ValueError, match=message):
        network.set_params(**options).fit(X)
    assert network.score(ROWS) == before


class FirstColumn(BayesianNetwork):
    """scikit-learn's checks give ``predict`` nothing but X."""

    def predict(self, X):
        return super().predict(X, self.variables[0])

    def predict_proba(self, X):
        return super().predict_proba(X, self.variables[0])


# These checks fit fractions, which are no states. Tests of weights and labels stand in.
FRACTIONS = ("check_sample_weight_equivalence_on_dense_data", "check_positive_only_tag_during_fit")


@parametrize_with_checks(
    [FirstColumn()], expected_failed_checks=lambda _: dict.fromkeys(FRACTIONS, "fits fractions")
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
