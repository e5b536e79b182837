import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore._core.workers import workers
from bayescore._native import dense
from bayescore.linalg import _tiled


@pytest.mark.parametrize("size", [1, 5, 256, 257, 700])
def test_tiled_algebra_matches_numpy(size):
    draws = np.random.default_rng(size).normal(size=(size, 2 * size))
    matrix = draws @ draws.T / size + np.eye(size)
    expected, other = np.linalg.cholesky(matrix), draws[:, :size] + draws[:, :size].T
    with workers(2) as pool:
        for known in (0, size // 2):
            factor = np.where(np.tri(size, dtype=bool), matrix, np.nan)
            factor[:known, :known] = expected[:known, :known]
            assert _tiled.factorize(factor, pool, known)
            assert_allclose(factor, expected, atol=1e-12)
        inverse = _tiled.invert(factor, pool)
        assert_allclose(inverse, np.linalg.inv(expected), atol=1e-12)
        assert_allclose(_tiled.precision(inverse, pool), np.linalg.inv(matrix), atol=1e-12)
        for transpose, side in ((False, expected), (True, expected.T)):
            solved = _tiled.solve(factor, draws, pool, transpose=transpose)
            assert_allclose(side @ solved, draws, atol=1e-11)
            result = _tiled.congruence(factor, other, pool, transpose=transpose)
            assert_allclose(result, side @ other @ side.T, atol=1e-11)


@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize(("size", "count"), [(1, 16), (16, 17), (17, 1), (90, 3), (131, 45)])
def test_solves_are_backward_stable_with_a_nearly_singular_factor(size, count, transpose, right):
    generator = np.random.default_rng(size)
    x = generator.uniform(size=size)
    factor = np.linalg.cholesky(np.exp(-((x[:, None] - x) ** 2)) + 1e-13 * np.eye(size))
    padded = generator.normal(size=(count + 2, size + 2) if right else (size + 2, count + 2))
    before = padded.copy()
    unread = np.where(np.tri(size, dtype=bool), factor, np.nan)
    found = padded[1:-1, 1:-1]
    dense.apply_triangle(unread, found, inverse=True, transpose=transpose, right=right)
    a, b = (found, factor.T if transpose else factor)[:: 1 if right else -1]
    assert (np.abs(a @ b - before[1:-1, 1:-1]) <= 4e-15 * (np.abs(a) @ np.abs(b))).all()
    before[1:-1, 1:-1] = found
    assert (padded == before).all()


@pytest.mark.parametrize("scale", [1, 1e3, 1e6, 1e11])
def test_a_factor_found_with_its_inverse_is_backward_stable(scale):
    x = np.random.default_rng(0).normal(size=(400, 2))
    matrix = np.eye(400) + scale * np.exp(-0.5 * ((x[:, None] - x) ** 2).sum(axis=2))
    factor, inverse = matrix.copy(), np.zeros_like(matrix)
    with workers(2) as pool:
        assert _tiled.factorize_and_invert(factor, inverse, pool)
    assert_allclose(factor @ factor.T, matrix, rtol=0, atol=3e-14 * scale)
    assert_allclose(inverse @ factor, np.eye(400), rtol=0, atol=1e-13 * np.sqrt(scale))


def test_jitter_does_not_hide_an_indefinite_matrix():
    with workers(1) as pool, pytest.raises(np.linalg.LinAlgError, match="jitter"):
        _tiled.factorize_with_jitter(lambda out: np.copyto(out, [[1, 2], [2, 1]]), 2, pool)
