"""Gaussians given some cells, at sizes on both sides of the native vectors and chunks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from bayescore._native import conditionals

Conditionals, Patterns = conditionals.Conditionals, conditionals.Patterns


@pytest.mark.parametrize("width", [2, 5, 12])
def test_conditionals_match_dense_conditioning(width):
    r = np.random.default_rng(0)
    means, weights = r.normal(size=(5, width)), r.random((70, 5))
    whiteners = np.tril(r.normal(size=(5, width, width)), -1) / 2 + np.eye(width)
    x = r.normal(size=(70, width))
    x[r.random(x.shape) < r.random((70, 1))] = np.nan
    x[np.isnan(x).all(axis=1), 0] = 1.0
    logs, gaps, sums = np.empty((70, 5)), [[] for _ in means], np.zeros((5, 2 + width, width))
    for i, k in np.ndindex(logs.shape):
        covariance, seen = np.linalg.inv(whiteners[k].T @ whiteners[k]), ~np.isnan(x[i])
        own, residual = covariance[seen][:, seen], (x[i] - means[k])[seen]
        gain = np.linalg.solve(own, covariance[seen]).T
        shift, spread = gain @ residual, covariance - gain @ covariance[seen]
        logs[i, k] = stats.multivariate_normal.logpdf(residual, cov=own)
        gaps[k] += zip(shift[~seen], spread.diagonal()[~seen], strict=True)
        sums[k] += weights[i, k] * np.vstack(
            [np.ones(width), shift, np.outer(shift, shift) + spread]
        )
    gaussians, rows, found = Conditionals(means, whiteners), Patterns(x), np.empty_like(logs)
    gaussians.fill(rows, np.full(5, -width / 2 * np.log(2 * np.pi)), found)
    assert_allclose(found, logs, rtol=1e-10)
    assert_allclose(gaussians.gaps(rows), np.transpose(gaps), rtol=1e-9, atol=1e-12)
    assert_allclose(gaussians.moments(rows, weights), sums, rtol=1e-9)


def test_shapes_that_do_not_match_are_refused():
    ones, rows = np.ones, Patterns(np.array([[1, np.nan]]))
    gaussians = Conditionals(ones((1, 2)), np.eye(2)[None])
    for call in [
        lambda: Patterns(ones((2, 0))),
        lambda: Conditionals(ones((1, 2)), ones((1, 3, 3))),
        lambda: gaussians.fill(rows, ones(1), ones((2, 1))),
        lambda: gaussians.fill(rows, ones(2), ones((1, 1))),
        lambda: gaussians.moments(rows, ones((1, 2))),
        lambda: gaussians.gaps(Patterns(ones((1, 3)))),
    ]:
        with pytest.raises(ValueError, match="must"):
            call()
