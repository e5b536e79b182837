import numpy as np
import pytest
from scipy.special import logsumexp

from bayescore._core.workers import Workers
from bayescore.inference import _sequences
from bayescore.inference._sequences import ImpossibleSequenceError, Sequences
from bayescore.inference._spans import Spans

N_ROWS = 1500
MIXING = [[0.8, 0.15, 0.05], [0.1, 0.7, 0.2], [0.3, 0.1, 0.6]]


@pytest.fixture(autouse=True)
def passes(monkeypatch):
    """Cuts sequences into spans of 400 rows, and lists how many blocks each pass had."""
    for name, value in [("_GROUP_CELLS", 600), ("_SEGMENT_CELLS", 900)]:
        monkeypatch.setattr(_sequences, name, value)
    monkeypatch.setattr(_sequences, "_SPAN_ROWS_A_STATE", 1)
    monkeypatch.setattr(_sequences, "_FIRST_MARGIN", 4)
    honest, lengths = Workers.scan, []

    def scan(self, statistics, merge, items, **options):
        lengths.append(len(items))
        return honest(self, statistics, merge, items, **options)

    monkeypatch.setattr(Workers, "scan", scan)
    return lengths


def evidence(strength=3.0):
    return strength * np.random.default_rng(0).normal(size=(N_ROWS, 3))


def spans(start, matrix, table, ends=(N_ROWS,)):
    return Spans(
        np.array(start, float),
        np.array(matrix, float),
        Sequences(np.array(ends), 3),
        lambda rows: rows,
        lambda rows, room: table[rows],
        table,
        Workers(),
    )


def in_logs(start, matrix, table):
    """The textbook recursions on one sequence."""
    with np.errstate(divide="ignore"):
        start, matrix = np.log(start), np.log(matrix)
    tops = table.max(axis=1, keepdims=True)
    table = table - tops
    alpha, beta = start + table, np.zeros(table.shape)
    for t in range(1, len(table)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1, :, None] + matrix) + table[t]
        beta[-t - 1] = np.logaddexp.reduce(matrix + table[-t] + beta[-t], axis=1)
    total = logsumexp(alpha[-1])
    pairs = np.exp(alpha[:-1, :, None] + matrix + (table + beta)[1:, None] - total)
    return total + tops.sum(), np.exp(alpha + beta - total), pairs.sum(axis=0)


def assert_exact(start, matrix, table, ends=(N_ROWS,)):
    parts = [in_logs(start, matrix, part) for part in np.split(table, ends[:-1])]
    chain = spans(start, matrix, table, ends)
    total, found = chain.expectations(
        lambda rows, weights: [(rows.start, weights.copy())], list.__add__
    )
    np.testing.assert_allclose(total, sum(part[0] for part in parts), rtol=1e-13)
    assert chain.log_likelihood() == total
    weights = np.vstack([each for _, each in sorted(found.statistics, key=lambda each: each[0])])
    np.testing.assert_allclose(weights, np.vstack([part[1] for part in parts]), atol=1e-10)
    np.testing.assert_allclose(found.transition_counts, sum(p[2] for p in parts), 1e-9, 1e-10)
    np.testing.assert_allclose(found.start_counts, sum(p[1][0] for p in parts), atol=1e-10)


@pytest.mark.parametrize(
    "matrix",
    [
        MIXING,
        0.9 * np.array(MIXING),  # as under variational Bayes
        [[0, 0.5, 0.5], [0, 0.7, 0.3], [0, 0.4, 0.6]],
        [[0.5, 0.5, 1e-200], [0.4, 0.6, 1e-200], [0.5, 0.5, 1e-200]],
    ],
)
def test_a_cut_sequence_matches_the_textbook_recursions(matrix, passes):
    assert_exact([0.5, 0.3, 0.2], matrix, evidence())
    assert passes == [4, 4]


def test_long_sequences_are_cut_among_short_ones(passes):
    assert_exact([0.5, 0.3, 0.2], MIXING, evidence(), (5, 6, 700, 730, N_ROWS))
    assert passes == [6, 6]


def test_outliers_and_known_states_beside_a_cut_keep_every_digit(passes):
    table = evidence()
    table[376] -= 1e12
    table[748, :2] = table[750, 1:] = -np.inf
    assert_exact([0.5, 0.3, 0.2], MIXING, table)
    assert passes == [4, 4]


@pytest.mark.parametrize("gap", [slice(600, 900), slice(700, 750), slice(750, 800), slice(1, None)])
def test_spans_beside_a_long_memory_are_taken_together_and_once(gap, passes):
    table, smoothed = evidence(), []
    table[gap] = 0
    matrix = 0.97 * np.eye(3) + 0.01
    assert_exact([0.5, 0.3, 0.2], matrix, table)
    assert passes[:2] == [4, 1]
    spans([0.5, 0.3, 0.2], matrix, table).expectations(
        lambda rows, weights: smoothed.append(len(weights)), lambda *_: None
    )
    assert sum(smoothed) == N_ROWS


def test_an_outlier_that_no_reachable_state_explains_costs_no_digits():
    matrix, table = [[0, 0.5, 0.5], [0, 0.7, 0.3], [0, 0.4, 0.6]], evidence(0.3)
    table[377] = 0, -1e14, -2e14
    _, found = spans([0.5, 0.3, 0.2], matrix, table).expectations(lambda *_: None, lambda *_: None)
    table[377] = -np.inf, 0, -np.inf
    expected = in_logs([0.5, 0.3, 0.2], matrix, table)[2]
    np.testing.assert_allclose(found.transition_counts, expected, 1e-9)


@pytest.mark.parametrize(
    "matrix", [[[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]], np.roll(np.eye(3), 1, axis=1)]
)
def test_a_chain_that_cannot_forget_is_never_cut(matrix, passes):
    assert_exact([0.5, 0.3, 0.2], matrix, evidence(0.3))
    assert passes == [1, 1]


@pytest.mark.parametrize("row", [10, 374, 375, 377, 1499])
def test_the_first_impossible_row_is_named(row):
    table = evidence()
    table[[row, -1]] = -np.inf
    chain = spans([0.5, 0.3, 0.2], MIXING, table)
    with pytest.raises(ImpossibleSequenceError, match=f"index {row}:"):
        chain.expectations(lambda *_: None, lambda *_: None)
