import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore._core.workers import workers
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


def test_jitter_does_not_hide_an_indefinite_matrix():
    with workers(1) as pool, pytest.raises(np.linalg.LinAlgError, match="jitter"):
        _tiled.factorize_with_jitter(lambda out: np.copyto(out, [[1, 2], [2, 1]]), 2, pool)
