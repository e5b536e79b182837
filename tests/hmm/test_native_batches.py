"""Diagonal Gaussians and symbols, whose passes are one native call, beside textbook recursions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from bayescore.hmm import CategoricalHMM, GaussianHMM
from bayescore.inference import _sequences
from bayescore.inference.chain import ImpossibleSequenceError, viterbi
from hmm_cases import fit_steps
from oracles import log

# Long enough for Viterbi to cut, and to end inside a chunk and on its edge.
LENGTHS = [800, 1, 2, 155, 513, 29]
ENDS = np.cumsum(LENGTHS)


def transitions(shape, n, generator):
    moves = generator.dirichlet(np.ones(n), n)
    if shape == "left to right":
        moves = np.eye(n, k=1) + np.diag(np.arange(n) == n - 1)
    stay = {"sticky": 0.9, "restless": 0.0, "left to right": 0.99, "apart": 1.0}[shape]
    return stay * np.eye(n) + (1 - stay) * moves


def best_path(start, matrix, table):
    """Ties go to the lower state, from the last row back."""
    score, sources, logs = log(start) + table[0], [], log(matrix)
    for row in table[1:]:
        sources.append((moves := score[:, None] + logs).argmax(axis=0))
        score = moves.max(axis=0) + row
    path = [score.argmax()]
    for source in sources[::-1]:
        path.append(source[path[-1]])
    return score.max(), path[::-1]


def smoothed(start, matrix, table):
    """The log likelihood, the probabilities and the transition counts, wholly in logarithms."""
    tops, logs = table.max(axis=1, keepdims=True), log(matrix)
    table = table - tops
    ahead, behind = log(start) + table, np.zeros(table.shape)
    for t in range(1, len(table)):
        ahead[t] = np.logaddexp.reduce(ahead[t - 1, :, None] + logs) + table[t]
        behind[-t - 1] = np.logaddexp.reduce(logs + table[-t] + behind[-t], axis=1)
    total = np.logaddexp.reduce(ahead[-1])
    pairs = np.exp(ahead[:-1, :, None] + logs + (table + behind)[1:, None] - total)
    return total + tops.sum(), np.exp(ahead + behind - total), pairs.sum(axis=0)


def each_sequence(oracle, model, table):
    parts = np.split(table, ENDS[:-1])
    return zip(*(oracle(model.startprob_, model.transmat_, part) for part in parts), strict=True)


def make(kind, shape, n):
    """A model, rows with gaps, outliers and moves that it may forbid, and their log densities."""
    generator = np.random.default_rng(0)
    chain = {"startprob": np.full(n, 1 / n), "transmat": transitions(shape, n, generator)}
    states = generator.integers(n, size=ENDS[-1] // 20).repeat(20)
    if kind == "symbols":
        chances = generator.dirichlet(np.ones(5), n)
        X = (generator.random((len(states), 1)) > chances.cumsum(axis=1)[states]).sum(axis=1) * 1.0
        table = log(chances.T)[X.astype(int)]
        X[900:1000:7], table[900:1000:7] = np.nan, 0
        return CategoricalHMM.from_parameters(**chain, emissionprob=chances), X, table
    means, sds = 1e6 + generator.normal(0, 2, (n, 5)), generator.uniform(0.7, 1.3, (n, 5))
    X = generator.normal(means[states], sds[states])
    X[900:1000:7, 1], X[950], X[1480], X[810] = np.nan, np.nan, X[1480] + 40, X[810] - 12
    table = np.nansum(stats.norm.logpdf(X[:, None], means, sds), axis=2)
    return GaussianHMM.from_parameters(**chain, means=means, covars=sds**2), X, table


cases = pytest.mark.parametrize(
    ("kind", "shape", "n"),
    [
        (kind, shape, n)
        for kind in ["Gaussians", "symbols"]
        for shape in ["sticky", "restless", "left to right", "apart"]
        for n in ([2, 3, 4, 6, 7, 11, 16, 37] if shape == "sticky" else [2, 4, 7, 16, 33])
    ],
)


@cases
def test_the_best_path_is_that_of_the_plain_recursion(kind, shape, n):
    model, X, table = make(kind, shape, n)
    tops, paths = each_sequence(best_path, model, table)
    found = model.decode(X, lengths=LENGTHS)
    steps = log(model.transmat_)[found.states[:-1], found.states[1:]]
    steps[ENDS[:-1] - 1] = 0
    score = steps.sum() + table[np.arange(len(X)), found.states].sum() - len(ENDS) * np.log(n)
    assert_allclose([found.log_probability, score], sum(tops), rtol=1e-12)
    if kind == "Gaussians":  # runs of symbols tie, but for rounding
        assert_array_equal(found.states, np.concatenate(paths))


@cases
@pytest.mark.filterwarnings("ignore:.*(no rows|variance floor|same emissions)")
def test_a_step_of_baum_welch_is_that_of_the_recursions_in_logs(kind, shape, n, monkeypatch):
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 500 * n)
    model, X, table = make(kind, shape, n)
    totals, parts, counts = each_sequence(smoothed, model, table)
    weights, counts = np.vstack(parts), sum(counts)
    assert_allclose(model.score(X, lengths=LENGTHS), sum(totals), rtol=1e-12)
    assert_allclose(model.predict_proba(X, lengths=LENGTHS), weights, atol=1e-9)
    fit_steps(model.set_params(warm_start=True), 1, X, lengths=LENGTHS)
    assert_allclose(model.history_[0], sum(totals), rtol=1e-12)
    assert_allclose(model.startprob_, np.mean([part[0] for part in parts], axis=0), atol=1e-9)
    assert_allclose(model.transmat_ * counts.sum(axis=1, keepdims=True), counts, atol=1e-7)
    if kind == "symbols":
        seen = weights.T @ (X[:, None] == np.arange(5))
        assert_allclose(model.emissionprob_ * seen.sum(axis=1, keepdims=True), seen, atol=1e-7)
        return
    used = weights.sum(axis=0) > 5
    mass, gaps = weights.T @ ~np.isnan(X), np.nan_to_num(X[:, None] - model.means_)
    assert_allclose(np.einsum("tk,tkd->kd", weights, gaps)[used], 0, atol=1e-6)
    scatter = np.einsum("tk,tkd->kd", weights, gaps**2)
    assert_allclose((model.covars_ * mass)[used], scatter[used], rtol=1e-8)


@pytest.mark.parametrize("n", [2, 4, 10, 16, 40, 260])
def test_exact_ties_go_to_the_lower_state(n):
    # Twin states have the same moves and the same evidence, so their scores have the same bits.
    generator = np.random.default_rng(n)
    half = transitions("sticky", n // 2, generator)
    matrix, start = np.tile(half / 2, (2, 2)), np.full(n, 1 / n)
    table = 8 * generator.normal(size=(800, n // 2))
    assert_array_equal(
        viterbi(start, matrix, np.tile(table, 2)).states, best_path(start[::2], half, table)[1]
    )


@pytest.mark.parametrize("n", [32, 260])
@pytest.mark.parametrize("leader", [0, -1])
def test_a_tie_between_staying_and_following_the_leader_goes_to_the_lower_state(n, leader):
    matrix = np.full((n, n), 1 / 1024)  # rows then sum to exactly one, and are left as they are
    np.fill_diagonal(matrix, 1 - (n - 1) / 1024)
    start, table = np.zeros(n), np.zeros((2, n))
    # Either way the two logarithms are the same, and are added once.
    start[[leader, 5]], table[1, 5] = matrix[0, :2], 50
    start[3], table[0, 3] = 1 - start.sum(), -np.inf
    assert_array_equal(viterbi(start, matrix, table).states, [min(leader % n, 5), 5])


def test_means_that_start_far_from_the_data_lose_no_digits():
    X = np.random.default_rng(0).normal(size=(500, 1))
    model = GaussianHMM(1, means_init=[[1e9]], covars_init=[[1e18]])
    assert_allclose(fit_steps(model, 1, X).covars_, [[X.var()]], rtol=1e-12)


@pytest.mark.parametrize("n", [2, 4, 13])
@pytest.mark.parametrize("row", [0, 300, 600, 799, 950, 1499])
@pytest.mark.parametrize("kind", ["Gaussians", "symbols"])
def test_a_pass_that_checks_for_itself_names_an_infinity(kind, row, n):
    model, X, _ = make(kind, "sticky", n)
    X[(row, 3)[: X.ndim]] = -np.inf if row % 200 else np.inf
    for method in (model.decode, model.predict_proba, model.filter, model.sample_paths):
        with pytest.raises(ValueError, match=f"inf at row {row}, column"):
            method(X, lengths=LENGTHS)


@pytest.mark.parametrize("rows", [[10], [600], [600, 300], [1200, 1499]])
def test_the_first_impossible_row_is_named_on_either_side_of_a_cut(rows):
    model = CategoricalHMM.from_parameters(
        startprob=[0.5, 0.5], transmat=[[0.9, 0.1], [0.2, 0.8]], emissionprob=[[0.7, 0.3, 0]] * 2
    )
    X = np.arange(ENDS[-1]) % 2
    X[rows] = 2
    assert model.score(X, lengths=LENGTHS) == -np.inf
    for method in (model.decode, model.set_params(warm_start=True).fit):
        with pytest.raises(ImpossibleSequenceError, match=f"zero at index {min(rows)} "):
            method(X, lengths=LENGTHS)


@pytest.mark.parametrize("kind", ["Gaussians", "symbols"])
def test_threads_change_no_bit_of_batches(kind, monkeypatch):
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 400)

    def results(n_jobs):
        model, X, _ = make(kind, "sticky", 4)
        fit_steps(model.set_params(warm_start=True, n_jobs=n_jobs), 2, X, lengths=LENGTHS)
        return model.history_, model.transmat_, *model.decode(X, lengths=LENGTHS)

    for one, three in zip(results(1), results(3), strict=True):
        assert_array_equal(one, three)
