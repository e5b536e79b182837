"""The machine's draws and sparse algebra against independent forms, and its checks on entry."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import special, stats

from bayescore._native import machine, supernodal
from grid_cases import interrupted


def run(op, size, *operands, m=0, k=0, seed=0):
    out, arrays = np.empty(size), [np.array(x, float, ndmin=1).ravel() for x in operands]
    machine.Machine([(op, out, arrays, m, k)], 1).run(np.random.default_rng(seed))
    return out


@pytest.mark.parametrize("trials", [1, 3])
@pytest.mark.parametrize("tilt", [0.0, -1.0, 3.1, 3.2, 8.0, 300.0])
def test_polya_gamma_draws_have_the_right_laplace_transform(trials, tilt):
    draws = run("polya_gamma", 200_000, trials, tilt)
    for t in np.array([0.3, 1, 3]) / draws.mean():
        exact = (np.cosh(tilt / 2) / np.cosh(np.sqrt(tilt**2 / 4 + t / 2))) ** trials
        values = np.exp(-t * draws)
        assert abs(values.mean() - exact) < 4.5 * stats.sem(values)


@pytest.mark.parametrize("mean", [-40.0, -1.0, 0.29, 0.31, 4.0])
def test_positive_normal_draws_match_scipy(mean):
    truth = stats.truncnorm(-mean, np.inf, mean)
    assert stats.kstest(run("positive_normal", 20_000, mean), truth.cdf).pvalue > 1e-4


@pytest.mark.parametrize(
    ("op", "function"),
    [
        ("exp", np.exp),
        ("log", np.log),
        ("softplus", lambda x: np.logaddexp(0, x)),
        ("logistic", lambda x: np.exp(special.log_expit(x))),
        ("log_probit", special.log_ndtr),
        ("digamma", lambda x: np.where(x > 0, special.digamma(x), np.nan)),
    ],
)
def test_curves_hold_over_the_whole_range(op, function):
    x = np.geomspace(1e-12, 2000, 400)
    x = np.r_[x, -x, 0, np.inf, np.nan]
    with np.errstate(all="ignore"):
        assert_allclose(run(op, len(x), x), function(x), rtol=1e-11, atol=1e-300)


@given(st.integers(1, 25), st.floats(0, 1), st.integers(0, 99))
def test_sparse_factors_and_solves_match_dense_ones(n, density, seed):
    generator = np.random.default_rng(seed)
    lower = np.tril(generator.normal(size=(n, n)) * (generator.random((n, n)) < density), -1)
    matrix, vector = lower + lower.T + 4 * n * np.eye(n), generator.normal(size=n)
    rows, columns = np.tril(matrix).nonzero()
    filled = np.zeros((n, n), bool)
    starts = np.searchsorted(rows, np.arange(n + 1))
    filled[*supernodal.Factor(starts, columns, n * n).pattern()] = True
    pattern = np.r_[0, np.cumsum(filled.sum(axis=1))], filled.nonzero()[1]
    truth, factor = (
        np.linalg.cholesky(matrix),
        run("factor", filled.sum(), matrix[filled], *pattern),
    )
    assert_allclose(factor, truth[filled], atol=1e-13)
    assert not truth[~filled].any()
    for op, triangle in [("forward", truth), ("backward", truth.T)]:
        assert_allclose(triangle @ run(op, n, factor, *pattern, vector), vector, atol=1e-13)


def test_an_index_out_of_range_reads_nan_and_writes_nothing():
    index = [1, -1, 2, np.nan, 1e300, 1]
    assert_allclose(run("take", 6, [5, 6], index), [6, *[np.nan] * 4, 6])
    assert_allclose(run("scatter", 2, np.arange(6), index), [0, 5])


@pytest.mark.parametrize("constant", [False, True])
@pytest.mark.parametrize("stray", [[], [-1, -0.5, -0.0, 0.5, 40, np.nan, np.inf, -np.inf, 1e300]])
@pytest.mark.parametrize("count", [1, 2, 3, 5, 6, 40])
@pytest.mark.parametrize("n", [3, 16, 203])
def test_indexing_matches_numpy(n, count, stray, constant):
    """A constant index is checked once, and a few places are summed in another way."""
    generator = np.random.default_rng(0)
    index = generator.permutation(np.r_[generator.integers(count, size=n), stray])
    index.flags.writeable = not constant
    inside = (index >= 0) & (index < count)
    places = index[inside].astype(int)
    table, values = generator.normal(size=count), generator.normal(size=len(index))
    values[~inside] = np.nan
    taken, sums, counts = np.empty(len(index)), np.empty(count), np.empty(count)
    code = [("take", taken, table), ("scatter", sums, values), ("scatter", counts, np.ones(1))]
    machine.Machine([(op, out, [x, index], 0, 0) for op, out, x in code], 3).run(None)
    assert (taken[inside] == table[places]).all()
    assert np.isnan(taken[~inside]).all()
    assert_allclose(sums, np.bincount(places, values[inside], count), atol=1e-13)
    assert (counts == np.bincount(places, None, count)).all()


@pytest.mark.parametrize("m", range(1, 6))
@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize("count", [1, 4])
def test_outer_products_match_einsum(m, k, count):
    generator, n = np.random.default_rng(0), 135
    weights, left, right = (generator.normal(size=shape) for shape in (n, (n, m), (n, k)))
    index = generator.integers(count, size=n)
    found = run("outer", count * m * k, weights, left, right, index if count > 1 else 0, m=m, k=k)
    expected = np.einsum("ig,i,ij,il->gjl", np.eye(count)[index], weights, left, right)
    assert_allclose(found, expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("rows", [1, 4, 7])
def test_enumeration_gives_the_softmax_of_any_logs(rows):
    def chances(logs):
        labels, heights, result = np.zeros(rows), np.zeros(rows), np.zeros(logs.size)
        cells = np.zeros(rows)
        code = [
            ("enumerate", labels, [heights, result], 2, 1),
            ("add", cells, [labels, 3.0 * np.arange(rows)], 0, 0),
            ("take", heights, [logs.ravel(), cells], 0, 0),
        ]
        machine.Machine(code, 3).run(np.random.default_rng(0))
        assert (result[3 * np.arange(rows) + labels.astype(int)] > 0).all()
        return result.reshape(logs.shape)

    table = [[0, 1, 2], [-1e300, -1e300, -np.inf], [np.nan, 5, 4], [1e6, 1e6 - 600, 1e6 - 800]]
    logs = np.resize(table, (rows, 3)).astype(float)
    expected = special.softmax(np.where(np.isnan(logs), -np.inf, logs), axis=1)
    assert_allclose(chances(logs), expected, rtol=1e-13, atol=1e-300)
    for hopeless in (-np.inf, np.nan, np.inf):
        logs[-1] = hopeless
        with pytest.raises(machine.NotFinite):
            chances(logs)


def test_ctrl_c_ends_the_enumeration_of_one_label():
    """As for a change point, where each of many values costs a pass over all the data."""
    label, height, data = np.zeros(1), np.zeros(1), np.ones(100_000)
    code = [
        ("enumerate", label, [height, np.zeros(len(data))], 1, 1),
        ("exp", np.empty(len(data)), [data], 0, 0),
    ]
    with interrupted():
        machine.Machine(code, 2).run(np.random.default_rng(0))
    assert label[0] < len(data) - 1


def test_polya_gamma_draws_follow_each_elements_own_tilt():
    tilts = np.array([1e-9, -2.0, 3.2, 40.0, 1e3, 1e140, np.nan])
    draws = run("polya_gamma", 70_000, 1, np.tile(tilts, 10_000)).reshape(-1, 7)
    ratios = draws[:, :6] / (np.tanh(tilts / 2) / (2 * tilts))[:6]
    assert (np.abs(ratios.mean(axis=0) - 1) < 4.5 * stats.sem(ratios) + 1e-12).all()
    assert np.isnan(draws[:, 6]).all()


@pytest.mark.parametrize(
    ("op", "size", "operands", "sides"),
    [
        ("add", 3, [np.ones(2), 1], {}),
        ("add", 0, [1, 1], {}),
        ("take", 3, [np.ones(3), [0, 1]], {}),
        ("scatter", 3, [np.ones(3), [0, 1]], {}),
        ("row_sum", 2, [np.ones(5)], {"k": 3}),
        ("apply", 2, [np.ones(6), 0, np.ones(2)], {"m": 2, "k": 3}),
        ("apply", 2, [np.ones(6), 0, np.ones(3)], {"m": 0, "k": 3}),
        ("outer", 6, [1, np.ones(4), np.ones(3), 0], {"m": 2, "k": 3}),
        ("cholesky", 9, [np.ones(4)], {"k": 3}),
        ("categorical", 2, [np.ones(4), 0], {"k": 0}),
        ("factor", 2, [np.ones(2), [0, 1, 2], [0, 5]], {}),
        ("factor", 2, [np.ones(2), [0, 1, 3], [0, 1]], {}),
        ("forward", 3, [np.ones(2), [0, 1, 2], [0, 1], np.ones(3)], {}),
        ("slice", 2, [np.ones(2), np.ones(2), 1, 0], {"m": 1, "k": 1}),
        ("enumerate", 2, [np.ones(2), np.ones(3)], {"k": 1}),
        ("load", 2, [], {}),
        ("call", 2, [], {}),
    ],
)
def test_an_instruction_that_would_leave_its_arrays_is_refused(op, size, operands, sides):
    with pytest.raises(ValueError, match=r"must|do not fit|out of range|missing|too small"):
        run(op, size, *operands, **sides)


def test_a_sink_is_checked_at_the_largest_steps():
    program, last = machine.Machine([("store", np.ones(1), [], 0, 0)], 1), sys.maxsize
    with pytest.raises(ValueError, match="too small"):
        program.run(None, last - 1, last, 2, sink=np.empty((1, 1)))
