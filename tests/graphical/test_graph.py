import copy
import itertools
import pickle
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning

import bayescore
from approximation_cases import colouring, spin_grid
from bayescore.graphical import FactorGraph, _exact, _reduced
from graph_cases import enumerated, log_joint, random_factors


def graph_of(factors):
    graph = FactorGraph(dict(enumerate(factors.sizes)))
    for scope, table in zip(factors.scopes, factors.log_tables, strict=True):
        graph.add_factor(scope, log_table=table)
    return graph


def complete(n):
    graph = FactorGraph(dict.fromkeys(range(n), 2))
    for pair in itertools.combinations(range(n), 2):
        graph.add_factor(pair, log_table=0.01 * np.eye(2))
    return graph


def flat(marginals):
    return np.concatenate(list(marginals.values()))


@pytest.fixture
def named():
    graph = FactorGraph({"a": 2, "b": ["lo", "hi"], 7: [1, 0, 5]})
    return graph.add_factor(["b", "a"], [[1, 2], [0, 5]]).add_factor(7, [1, 2, 5])


def test_answers_use_the_names(named):
    found = named.marginals({"b": "lo", 7: 0})
    assert (list(found), found.method, found.converged) == (["a", "b", 7], "exact", True)
    assert_allclose(flat(found), [1 / 3, 2 / 3, 1, 0, 0, 1, 0])
    assert_allclose(named.marginals({"b": 1, "a": np.nan}, variables="a")["a"], [0, 1])
    best, total = named.most_probable(), named.log_partition()
    assert best == {"a": 1, "b": "hi", 7: 5}
    assert_allclose([best.log_value, total], np.log([25, 64]))
    assert (total.method, total.kind) == ("exact", "exact")
    assert_array_equal(named.sample(3, {"a": 0, 7: 5}), [[0, 0, 5]] * 3)
    draws = named.sample(2, {"a": 0, 7: 5}, named=True)
    assert {v: list(each) for v, each in draws.items()} == {"a": [0, 0], "b": ["lo"] * 2, 7: [5, 5]}
    assert list(named.marginals(variables={7, "a"})) == ["a", 7]
    assert pickle.loads(pickle.dumps(named.states)) == {
        "a": range(2),
        "b": ("lo", "hi"),
        7: (1, 0, 5),
    }
    assert named.factors[0].variables == ("b", "a")
    assert_allclose(named.factors[0].table, [[1, 2], [0, 5]])


def test_a_new_factor_counts_and_is_copied(named):
    twin, table = copy.copy(named), np.log([3.0, 3.0])
    named.log_partition()
    named.add_factor(["a"], log_table=table).add_factor([], 2)
    table[:] = 0
    assert_allclose([named.log_partition(), twin.log_partition()], np.log([6 * 64, 64]))
    assert not named.factors[0].log_table.flags.writeable


def test_graphs_without_factors_or_variables():
    assert_allclose(FactorGraph({"a": 4, "b": 1}).log_partition(), np.log(4))
    empty = FactorGraph({}).add_factor([], 3)
    assert empty.marginals() == empty.most_probable() == {}
    assert_allclose(empty.log_partition(), np.log(3))


@pytest.mark.parametrize("cheap", [0, 2**22])
@pytest.mark.parametrize("seed", range(4))
def test_queries_match_enumeration_on_any_tree(seed, cheap, monkeypatch):
    monkeypatch.setattr(_exact, "_CHEAP", cheap)
    factors = random_factors(seed)
    graph = graph_of(factors)
    for evidence in {}, {1: 0}, {1: 1}, {0: 1, 4: 0}:
        joint, (marginals, total) = log_joint(factors, evidence), enumerated(factors, evidence)
        assert_allclose(flat(graph.marginals(evidence)), np.concatenate(marginals))
        assert_allclose(graph.marginals(evidence, variables=[3])[3], marginals[3])
        assert_allclose(graph.log_partition(evidence), total)
        assert_allclose(graph.most_probable(evidence).log_value, joint.max())
        expected = np.einsum(softmax(joint), range(6), [5, 1, 2])
        assert_allclose(graph.joint_marginal([5, 1, 2], evidence), expected)


def test_barren_variables_do_not_make_a_query_costly():
    graph, table = FactorGraph(dict.fromkeys(range(60 + 1770), 2)), np.full((2, 2, 2), 0.5)
    table[1, 1] = 0.1, 0.9
    for child, pair in enumerate(itertools.combinations(range(60), 2), 60):
        graph.add_factor([*pair, child], table)
    assert_allclose(graph.marginals({60: 1}, "exact", variables=[0])[0], [1 / 2.4, 1.4 / 2.4])
    assert_allclose(graph.log_partition({60: 1}, "exact"), np.log(2.4 * 2**58))


@pytest.mark.parametrize(
    ("w", "last", "total"), [(1, 0.5114011427, 6.6393411112), (400, 0.75, 1601.3862943611)]
)
def test_strong_couplings_do_not_overflow(w, last, total):
    graph = FactorGraph(dict.fromkeys(range(5), 2)).add_factor([0], [1, 3])
    for v in range(4):
        graph.add_factor([v, v + 1], np.exp(w * np.eye(2)))
    assert_allclose([graph.marginals()[4][1], graph.log_partition()], [last, total], rtol=1e-10)


def test_a_state_that_falls_below_any_scale_can_still_win():
    graph = FactorGraph(dict.fromkeys(range(100), 2))
    for v in range(100):
        graph.add_factor([v], log_table=[0, -50] if v < 50 else [-50, 0])
        graph.add_factor([v, v - 1], np.eye(2)) if v else graph.add_factor([v], [1, 3])
    assert_allclose(flat(graph.marginals()), [0.25, 0.75] * 100)
    assert_allclose(graph.log_partition(), np.log(4) - 2500, rtol=1e-13)


def test_impossible_evidence_has_no_posterior_and_a_log_sum_of_minus_infinity():
    graph = FactorGraph(dict.fromkeys("abc", 2))
    graph.add_factor(["a", "b"], np.eye(2)).add_factor(["a", "c"], np.eye(2))
    for query in (
        graph.marginals,
        graph.most_probable,
        graph.sample,
        lambda evidence: graph.joint_marginal(["a"], evidence),
    ):
        with pytest.raises(ValueError, match="probability 0"):
            query(evidence={"b": 0, "c": 1})
    for method in "exact", "loopy", "mean_field":
        total = graph.log_partition({"b": 0, "c": 1}, method)
        assert (total, total.method, total.kind) == (-np.inf, method, "exact")


def test_a_search_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr(_reduced, "_ROUNDS", 2)
    graph = graph_of(colouring(9, 8))
    for query, method in (
        (graph.most_probable, "loopy"),
        (graph.log_partition, "mean_field"),
        (graph.marginals, "gibbs"),
    ):
        with pytest.raises(RuntimeError, match="found no state of positive probability"):
            query(method=method)


def test_mean_field_doubts_its_marginals_but_not_its_bound_if_there_are_several_modes():
    graph = graph_of(spin_grid(3, 3.0, field=0, mixed=False))
    with pytest.warns(UserWarning, match="different modes") as caught:
        graph.marginals(method="mean_field", n_init=16)
    assert caught[0].filename == __file__
    assert graph.log_partition(method="mean_field", n_init=16) < graph.log_partition()


def test_gaps_in_the_evidence_are_not_observed(named):
    pd = pytest.importorskip("pandas")
    gaps = {"a": pd.NA, "b": None, 7: np.float32("nan")}
    assert named.log_partition(gaps) == named.log_partition()


@pytest.mark.parametrize("dtype", [">f8", "u1", "i8", "f4"])
def test_a_table_may_have_any_layout(dtype):
    table = np.arange(200, 206).astype(dtype).reshape(3, 2).T[::-1]
    table.flags.writeable = False
    for given, expected in ({"table": table}, table / 1215), ({"log_table": table}, None):
        expected = softmax(table.astype(float)) if expected is None else expected
        graph = FactorGraph({"a": 2, "b": 3}).add_factor(["a", "b"], **given)
        assert_allclose(graph.joint_marginal(["a", "b"]), expected)


def test_many_factors_are_saved_in_a_few_arrays(tmp_path):
    rng, sizes = np.random.default_rng(0), [2, 3, 1, 200, 201]
    graph, added = FactorGraph(dict(enumerate(sizes))), []
    for f in range(500):
        scope = (4, 3) if f % 200 == 50 else tuple(rng.permutation(3)[: f % 4].tolist())
        added.append((scope, rng.normal(size=[sizes[v] for v in scope])))
        graph.add_factor(scope, log_table=added[-1][1])
    bayescore.save(graph, tmp_path / "graph.bayes")
    with zipfile.ZipFile(tmp_path / "graph.bayes") as archive:
        assert len(archive.namelist()) < 50
    loaded = bayescore.load(tmp_path / "graph.bayes")
    assert repr(loaded) == "<FactorGraph of 5 variables and 500 factors>"
    for factor, (scope, table) in zip(loaded.factors, added, strict=True):
        assert factor.variables == scope
        assert_array_equal(factor.log_table, table, strict=True)


def test_sizes_are_refused_before_allocation():
    graph = FactorGraph({"x": 2, **dict.fromkeys("abcd", 65536)})
    for query in graph.joint_marginal, lambda names: graph.add_factor(names, 0):
        with pytest.raises(MemoryError, match=f"{2**65:,} cells"):
            query(list("abcdx"))
    for method in "exact", "loopy":
        with pytest.raises(MemoryError, match=f"{5 * 2**61:,} states"):
            FactorGraph(dict.fromkeys("abcde", 2**61)).marginals(method=method)
    with pytest.raises(MemoryError, match="over 10,000,000,000,000 cells"):
        complete(60).marginals(method="exact")
    with pytest.raises(MemoryError, match=f"{2**42 - 2:,} cells"):
        complete(41).marginals(method="exact")


def test_auto_says_which_method_it_used():
    graph = complete(60)
    assert graph.marginals().method == graph.most_probable().method == "loopy"
    assert graph.log_partition(damping=0.2).kind == "Bethe"
    found = graph.marginals(dict.fromkeys(range(1, 60), 1))
    assert found.method == "exact"
    assert_allclose(found[0], softmax([0, 0.59]))


def test_approximate_methods_answer_by_name(named):
    exact = named.marginals({7: 5})
    for method, options in ("loopy", {}), ("mean_field", {"trees": [["a", "b"]]}), ("gibbs", {}):
        found = named.marginals({7: 5}, method, **options)
        assert found.method == method
        assert (found.standard_errors is not None) == (method == "gibbs")
        assert_allclose(flat(found), flat(exact), atol=1e-6)
    assert named.most_probable(method="loopy") == named.most_probable()
    assert named.log_partition(method="mean_field").kind == "lower bound"
    with pytest.warns(ConvergenceWarning) as caught:
        assert not graph_of(random_factors(0)).marginals(method="loopy", max_iter=1).converged
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda g: FactorGraph(["a"]), "must map names"),
        (lambda g: FactorGraph({1.5: 2}), "string or an integer"),
        (lambda g: FactorGraph({"a": 0}), "positive count"),
        (lambda g: FactorGraph({"a": ["x", "x"]}), "distinct"),
        (lambda g: g.add_factor(["z"], [1, 1]), "'z', which is not"),
        (lambda g: g.add_factor(["a", "a"], np.eye(2)), "'a' twice"),
        (lambda g: g.add_factor({"a", "b"}, np.eye(2)), "must have an order"),
        (lambda g: g.add_factor(["a"]), "needs a table"),
        (lambda g: g.add_factor(["a", 7], np.ones((3, 2))), r"shape \(2, 3\)"),
        (lambda g: g.add_factor(["a"], [1, -1]), r"-1.0 at \(1,\)"),
        (lambda g: g.add_factor(["a"], log_table=[np.nan, 0]), "nan at"),
        (lambda g: g.add_factor(["a"], log_table=[1e308, 0]), "peaks at 1e.308"),
        (lambda g: g.add_factor(["a"], log_table=[-1e308] * 2), "peaks at -1e.308"),
        (lambda g: g.marginals({"a": np.arange(2)}), "0 to 1"),
        (lambda g: g.marginals(damping=7), "damping .* below 1; got 7"),
        (lambda g: g.marginals({"a": -1}), "0 to 1"),
        (lambda g: g.marginals({"a": 0.5}), "0 to 1"),
        (lambda g: g.marginals({"a": 10**400}), "0 to 1"),
        (lambda g: g.marginals({"b": True}), "'lo', 'hi'"),
        (lambda g: g.marginals({7: 2}), "1, 0, 5"),
        (lambda g: g.marginals("exact"), "must map variables"),
        (lambda g: g.log_partition(method="gibbs"), "method must be one of"),
        (lambda g: g.marginals(dampng=0.1), "no option 'dampng'. It takes damping"),
        (lambda g: g.marginals(method="exact", tol=1), "It takes none"),
    ],
)
def test_bad_input_is_named(named, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(named)
    assert len(named.factors) == 2


def test_threads_share_a_graph():
    graph, cases = complete(14), [{v % 14: v % 2} for v in range(40)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(graph.marginals, cases))
    assert_array_equal(list(map(flat, found)), [flat(graph.marginals(case)) for case in cases])


def test_saving_and_pickling_work_after_queries(named, tmp_path):
    answers = named.marginals(method="loopy"), named.log_partition(), named.most_probable()
    for answer in answers:
        restored = pickle.loads(pickle.dumps(answer))
        assert (type(restored), vars(restored)) == (type(answer), vars(answer))
    bayescore.save(named, tmp_path / "graph.bayes")
    old = Path(__file__).parents[1] / "saved" / "graphs" / "format1-factor-graph.bayes"
    for graph in (
        *map(bayescore.load, [tmp_path / "graph.bayes", old]),
        pickle.loads(pickle.dumps(named)),
    ):
        assert graph.states == named.states
        assert_allclose(graph.add_factor("a", [2, 2]).log_partition({"b": "hi"}), np.log(80))


def test_a_number_names_a_state_that_spells_it_and_draws_read_back_as_evidence():
    graph = FactorGraph({"spelled": ["1", "2"], "numbered": [1, 0], "worded": ["yes", "no"]})
    graph.add_factor(["spelled"], [1, 0])
    graph.add_factor(["numbered"], [1, 0])
    graph.add_factor(["worded"], [0, 1])
    (draw,) = graph.sample(random_state=0).tolist()
    assert draw == [1, 1, 1]
    assert graph.log_partition(dict(zip(graph.variables, draw, strict=True))) == 0
    with pytest.raises(ValueError, match="the state 0"):
        graph.marginals({"spelled": 0})
