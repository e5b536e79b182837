import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import LinAlgError, cholesky
from numpy.testing import assert_allclose, assert_array_equal

from bayescore.linalg import cholesky_append, cholesky_delete, cholesky_downdate, cholesky_update

sizes, scales = st.integers(1, 23), st.sampled_from([1e-100, 1.0, 1e100])


def problem(size, scale=1.0):
    draws = scale * np.random.default_rng(size).normal(size=(size, 2 * size + 3))
    return draws[:, 1:] @ draws[:, 1:].T, draws[:, 0]


@given(sizes, scales)
def test_update_and_downdate_match_a_fresh_factorization(size, scale):
    matrix, vector = problem(size, scale)
    small, large = cholesky(matrix), cholesky(matrix + np.outer(vector, vector))
    assert_allclose(cholesky_update(small, vector), large, rtol=0, atol=1e-12 * scale)
    assert_allclose(cholesky_downdate(large, vector), small, rtol=0, atol=1e-12 * scale)


@given(sizes, st.data())
def test_deleting_any_row_matches_a_fresh_factorization(size, data):
    matrix, _ = problem(size)
    index = data.draw(st.integers(-size, size - 1))
    smaller = np.delete(np.delete(matrix, index, 0), index, 1)
    assert_allclose(cholesky_delete(cholesky(matrix), index), cholesky(smaller), atol=1e-12)


def test_appending_rows_builds_the_factor_from_nothing():
    matrix, _ = problem(9)
    factor = np.empty((0, 0))
    for size in range(1, 10):
        factor = cholesky_append(factor, matrix[size - 1, :size])
    assert_allclose(factor, cholesky(matrix), atol=1e-12)


@pytest.mark.parametrize("excess", [1.0, 1.001, 1e200])
def test_a_downdate_that_loses_definiteness_raises_and_changes_nothing(excess):
    factor = cholesky(problem(7)[0])
    before = factor.copy()
    with pytest.raises(LinAlgError, match="not positive definite"):
        cholesky_downdate(factor, excess * factor[:, 4])
    assert_array_equal(factor, before)


def test_appending_a_dependent_row_raises():
    matrix, _ = problem(5)
    with pytest.raises(LinAlgError, match="not positive definite"):
        cholesky_append(cholesky(matrix), np.append(matrix[2], matrix[2, 2]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cholesky_update([[1, 1], [0, 1]], [1, 1]), "lower triangular"),
        (lambda: cholesky_update([[1, 0], [0, -1]], [1, 1]), "positive diagonal"),
        (lambda: cholesky_update(np.ones((2, 3)), [1, 1]), "square"),
        (lambda: cholesky_update(np.eye(2), [1]), "length 2"),
        (lambda: cholesky_downdate(np.eye(2), [0, np.nan]), "NaN at row 1"),
        (lambda: cholesky_delete(np.eye(2), 2), "less than 2"),
        (lambda: cholesky_delete(np.eye(2), -3), "at least -2"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
