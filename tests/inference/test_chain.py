import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

from bayescore.inference import _sequences
from bayescore.inference.chain import (
    ImpossibleSequenceError,
    forward_backward,
    forward_filter,
    log_likelihood,
    sample_paths,
    viterbi,
)
from oracles import every_path, log, peak_bytes


def in_logs(start, matrix, table):
    """The textbook recursions, wholly in logarithms."""
    ahead, behind, best = np.zeros((3, *table.shape))
    ahead[0] = best[0] = log(start) + table[0]
    for t in range(1, len(table)):
        ahead[t] = logsumexp(ahead[t - 1] + log(matrix).T, axis=1) + table[t]
        best[t] = (best[t - 1] + log(matrix).T).max(axis=1) + table[t]
        behind[-t - 1] = logsumexp(log(matrix) + table[-t] + behind[-t], axis=1)
    total = logsumexp(ahead[-1])
    pairs = ahead[:-1, :, None] + log(matrix) + (table + behind)[1:, None]
    smoothed, counts = softmax(ahead + behind, axis=1), np.exp(pairs - total).sum(axis=0)
    return total, softmax(ahead, axis=1), smoothed, counts, best[-1].max()


def random_chain(seed, n_states, n_rows, contrast, zeros):
    """Staying in state 0 is always possible; anything else may be ruled out or all but."""
    generator = np.random.default_rng(seed)
    weights = generator.uniform(0.1, 1, (n_states + 1, n_states))
    weights *= generator.choice(
        [1, 0, 1e-70, 1e-250], weights.shape, p=[1 - zeros, zeros / 2, zeros / 4, zeros / 4]
    )
    weights[np.arange(n_states), np.arange(n_states)] = 1
    weights[-1, 0] = 0.5
    weights /= weights.sum(axis=1, keepdims=True)
    table = contrast * generator.normal(size=(n_rows, n_states))
    table[:, 1:][generator.random((n_rows, n_states - 1)) < zeros / 10] = -np.inf
    return weights[-1], weights[:-1], table


seeds, contrasts, zeros = (
    st.integers(0, 10**6),
    st.sampled_from([1, 80, 900]),
    st.sampled_from([0, 0.5, 0.95]),
)


@settings(max_examples=300)
@given(seeds, st.integers(1, 5), st.integers(1, 5), contrasts, zeros)
def test_every_pass_matches_enumeration(seed, n_states, n_rows, contrast, zeros):
    model = random_chain(seed, n_states, n_rows, contrast, zeros)
    paths, scores = every_path(*model)
    weights, indicators = softmax(scores), np.eye(n_states)[paths]
    smoothed, best = forward_backward(*model), viterbi(*model)
    assert_allclose(
        [smoothed.log_likelihood, log_likelihood(*model)], logsumexp(scores), atol=1e-11
    )
    assert_allclose(smoothed.probabilities, np.einsum("p,pti->ti", weights, indicators), atol=1e-11)
    pairs = np.einsum("p,pti,ptj->ij", weights, indicators[:, :-1], indicators[:, 1:])
    assert_allclose(smoothed.transition_counts, pairs, atol=1e-11)
    assert best.log_probability == pytest.approx(scores.max(), abs=1e-11)
    assert_array_equal(best.states, paths[scores.argmax()])


@pytest.mark.parametrize("n_states", [2, 7, 16, 29])
@pytest.mark.parametrize("segments", [False, True], ids=["whole", "in segments"])
@settings(max_examples=8)
@given(seed=seeds, contrast=contrasts, zeros=zeros)
def test_several_sequences_match_the_recursions_in_logs(n_states, segments, seed, contrast, zeros):
    start, matrix, table = model = random_chain(seed, n_states, 150, contrast, zeros)
    lengths = [70, 1, 3, 2, 33, 41]
    with pytest.MonkeyPatch.context() as patch:
        if segments:
            patch.setattr(_sequences, "_SEGMENT_CELLS", 7 * n_states)
            patch.setattr(_sequences, "_GROUP_CELLS", 40 * n_states)
        smoothed, filtered, best, paths = (
            run(*model, lengths=lengths)
            for run in (forward_backward, forward_filter, viterbi, sample_paths)
        )
    pieces = np.split(np.arange(150), np.cumsum(lengths)[:-1])
    totals, causal, marginals, counts, tops = zip(
        *(in_logs(start, matrix, table[p]) for p in pieces), strict=True
    )
    assert_allclose([smoothed.log_likelihood, filtered.log_likelihood], sum(totals), rtol=1e-12)
    assert_allclose(filtered.probabilities, np.vstack(causal), atol=1e-9)
    assert_allclose(smoothed.probabilities, np.vstack(marginals), atol=1e-9)
    assert_allclose(smoothed.start_counts, sum(rows[0] for rows in marginals), atol=1e-9)
    assert_allclose(smoothed.transition_counts, sum(counts), atol=1e-8)

    def score(path):
        moves = (
            log(start[path[p[0]]]) + log(matrix[path[p[:-1]], path[p[1:]]]).sum() for p in pieces
        )
        return sum(moves) + table[np.arange(150), path].sum()

    assert_allclose([best.log_probability, score(best.states)], sum(tops), rtol=1e-12)
    # A posterior draw is e^-30 times less probable than one path in all with chance under e^-30.
    assert score(paths[0]) - sum(totals) > -150 * np.log(n_states) - 30


@pytest.mark.parametrize("sunk", [False, True])
def test_sampled_paths_follow_the_posterior(sunk, monkeypatch):
    monkeypatch.setattr(_sequences, "_SEGMENT_CELLS", 6)
    start, matrix, table = random_chain(0, 3, 4, 0.5, 0)
    if sunk:
        matrix = np.array([[1, 0, 0], [0, 0.3, 0.7], [0, 0.6, 0.4]])
        table[[0, 3], 0] += [1000, -1000]
    _, scores = every_path(start, matrix, table)
    draws = sample_paths(start, matrix, table, n_draws=30_000, random_state=0)
    seen, possible = np.bincount(draws @ [27, 9, 3, 1], minlength=81), scores > -np.inf
    assert not seen[~possible].any()
    assert stats.chisquare(seen[possible], 30_000 * softmax(scores)[possible]).pvalue > 1e-3


@pytest.mark.parametrize(
    ("x", "stay", "expected", "states"),
    [
        ([0, 60, 0], 0.9, -1258.05513296616, [0, 1, 0]),
        ([0] * 20 + [10] * 30, 1.0, -1046.64007384079, [1] * 50),
    ],
    ids=["an outlier", "a state that sinks to e^-1000 and returns"],
)
def test_underflow_loses_nothing(x, stay, expected, states):
    model = [0.5, 0.5], [[stay, 1 - stay], [1 - stay, stay]], stats.norm([0, 10]).logpdf(np.c_[x])
    smoothed = forward_backward(*model)
    assert smoothed.log_likelihood == pytest.approx(expected, abs=1e-10)
    assert_allclose(smoothed.probabilities[:, 1], states, atol=1e-12)
    assert_array_equal(viterbi(*model).states, states)


@pytest.mark.parametrize("huge", [1e10, 1e17, 1e300])
def test_huge_log_likelihoods_do_not_swamp_the_probabilities(huge):
    offset = [0.1, 0.9, 0], np.eye(3), [[-huge] * 3, [0] * 3]
    assert_allclose(forward_filter(*offset).probabilities, [[0.1, 0.9, 0]] * 2)
    assert_array_equal(viterbi(*offset).states, 1)
    matrix = [[1, 0, 0], [0, 0.5, 0.5], [0, 0.5, 0.5]]
    table = [[0, 0, 0], [0, -huge, -huge], [-np.inf, 0, 0]]
    smoothed = forward_backward([0.5, 0.25, 0.25], matrix, table)
    assert_allclose(smoothed.probabilities, [[0, 0.5, 0.5]] * 3)


@pytest.mark.parametrize("lengths", [None, [70_000, 1]])
def test_a_total_below_the_range_of_floats_is_minus_infinity(lengths):
    table = np.zeros((70_001, 1))
    table[[0, -1]] = np.finfo(float).min
    assert log_likelihood([1], [[1]], table, lengths=lengths) == -np.inf


def test_a_long_sequence_gathers_no_rounding():
    table = np.log([[0.9, 0.2], [0.1, 0.8]])[np.arange(3 * 10**6) % 2]
    smoothed = forward_backward([0.3, 0.7], [[0.3, 0.7]] * 2, table)
    assert smoothed.log_likelihood == pytest.approx(3 * -709615.430683078, rel=1e-14)
    assert_allclose(smoothed.probabilities[::2, 0], 27 / 41, rtol=1e-13)


def test_working_memory_does_not_grow_with_a_long_sequence():
    start, matrix, table = random_chain(0, 16, 10**6, 1, 0)
    assert peak_bytes(lambda: viterbi(start, matrix, table)) < table.nbytes / 2


def test_impossible_data_get_no_made_up_answer():
    model = [1, 0], [[0.5, 0.5], [0, 1]], log(np.eye(2))[[0, 1, 0]]
    assert log_likelihood(*model) == -np.inf
    for run in (forward_backward, forward_filter, viterbi, sample_paths):
        with pytest.raises(ImpossibleSequenceError, match="probability zero at index 2:"):
            run(*model)
        with pytest.raises(ValueError, match=r"index 1 \(index 0 of sequence 1\)"):
            run(*model, lengths=[1, 2])


def test_threads_change_no_bit():
    model, lengths = random_chain(0, 8, 60_000, 1, 0), [20] * 1000 + [20_000] * 2

    def results(n_jobs):
        options = {"lengths": lengths, "n_jobs": n_jobs}
        smoothed = vars(forward_backward(*model, **options)).values()
        return (
            *smoothed,
            *viterbi(*model, **options),
            sample_paths(*model, random_state=1, **options),
        )

    for one, three in zip(results(1), results(3), strict=True):
        assert_array_equal(one, three)


def test_equal_sequences_get_independent_draws():
    model = [0.5, 0.5], [[0.5, 0.5]] * 2, np.zeros((80_000, 2))
    first, second = sample_paths(*model, lengths=[40_000] * 2, random_state=0).reshape(2, -1)
    assert np.mean(first == second) == pytest.approx(0.5, abs=4 * 0.5 / 200)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"startprob": [0.5, 0.6]}, "startprob must sum to 1; got 1.1"),
        ({"startprob": [1.5, -0.5]}, "startprob must not be negative"),
        ({"transmat": [[1, 0], [0, 0]]}, "Row 1 of transmat must sum to 1; got 0"),
        ({"transmat": np.eye(3)}, r"2 states.*\(3, 3\)"),
        ({"log_emissions": np.zeros((0, 2))}, "at least one row"),
        ({"log_emissions": [[0, 0], [0, np.nan]]}, "nan at row 1, column 1"),
        ({"log_emissions": [[np.inf, 0]]}, "inf at row 0, column 0"),
        (
            {
                "log_emissions": np.repeat([[-np.inf] * 2, [np.nan] * 2], [1, 40_000], 0),
                "lengths": [1, 40_000],
            },
            "nan at row 1",
        ),
        ({"lengths": [2]}, "add up to 2, but there are 3 rows"),
        ({"lengths": [3, 0]}, "got 0 at position 1"),
        ({"lengths": [1.5, 1.5]}, "whole numbers"),
        ({"lengths": 3}, "list of integers"),
    ],
)
def test_bad_arguments_are_named(change, message):
    arguments = {"startprob": [1, 0], "transmat": np.eye(2), "log_emissions": np.zeros((3, 2))}
    with pytest.raises(ValueError, match=message):
        log_likelihood(**arguments | change)
