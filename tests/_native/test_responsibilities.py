"""The native E step of a mixture, at sizes on both sides of its vectors and chunks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayescore._native.conditionals import Conditionals, Patterns
from bayescore._native.responsibilities import normalise


@pytest.mark.parametrize("width", [1, 3, 4, 9, 17, 1100])
@pytest.mark.parametrize("n_rows", [1, 64, 67])
def test_normalise_is_a_weighted_softmax(n_rows, width):
    r = np.random.default_rng(0)
    logs, offsets = 30 * r.normal(size=(n_rows + 1, width)) - 1e4, r.normal(size=width)
    logs[0], weights = -np.inf, r.random(n_rows + 1)
    joint = logs[1:] + offsets
    densities, counts = normalise(logs, offsets, weights)
    assert_allclose(densities, [-np.inf, *special.logsumexp(joint, axis=1)], rtol=1e-14)
    assert not logs[0].any()
    assert_allclose(logs[1:], special.softmax(joint, axis=1) * weights[1:, None], rtol=1e-12)
    assert_allclose(counts, logs.sum(axis=0), rtol=1e-12)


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
        lambda: normalise(ones((2, 3)), ones(2)),
        lambda: normalise(ones((2, 3)), ones(3), ones(1)),
        lambda: normalise(ones((2, 0)), ones(0)),
        lambda: Patterns(ones((2, 0))),
        lambda: Conditionals(ones((1, 2)), ones((1, 3, 3))),
        lambda: gaussians.fill(rows, ones(1), ones((2, 1))),
        lambda: gaussians.fill(rows, ones(2), ones((1, 1))),
        lambda: gaussians.moments(rows, ones((1, 2))),
        lambda: gaussians.gaps(Patterns(ones((1, 3)))),
    ]:
        with pytest.raises(ValueError, match="must"):
            call()
