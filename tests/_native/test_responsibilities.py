"""The native E step of a mixture, at sizes on both sides of its vectors and chunks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from bayescore._native import responsibilities


@pytest.mark.parametrize("width", [1, 3, 4, 9, 17, 1100])
@pytest.mark.parametrize("n_rows", [1, 64, 67])
def test_normalise_is_a_weighted_softmax(n_rows, width):
    r = np.random.default_rng(0)
    logs, offsets = 30 * r.normal(size=(n_rows + 1, width)) - 1e4, r.normal(size=width)
    logs[0], weights = -np.inf, r.random(n_rows + 1)
    joint = logs[1:] + offsets
    densities, counts = responsibilities.normalise(logs, offsets, weights)
    assert_allclose(densities, [-np.inf, *special.logsumexp(joint, axis=1)], rtol=1e-14)
    assert not logs[0].any()
    assert_allclose(logs[1:], special.softmax(joint, axis=1) * weights[1:, None], rtol=1e-12)
    assert_allclose(counts, logs.sum(axis=0), rtol=1e-12)


@pytest.mark.parametrize("shapes", [[(2, 3), 2], [(2, 3), 3, 1], [(2, 0), 0]])
def test_shapes_that_do_not_match_are_refused(shapes):
    with pytest.raises(ValueError, match="must"):
        responsibilities.normalise(*map(np.ones, shapes))
