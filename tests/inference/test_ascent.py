import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear, rosen, rosen_der

from bayescore.inference._ascent import maximize


def box(size, width):
    return np.outer([-width, width], np.ones(size))


def banana(x):
    return -rosen(x), lambda: -rosen_der(x)


@given(st.integers(1, 12), st.integers(0, 1000))
def test_a_bounded_quadratic_ends_at_scipys_optimum(size, seed):
    generator = np.random.default_rng(seed)
    A, b = generator.normal(size=(size + 2, size)), 3 * generator.normal(size=size + 2)

    def objective(x):
        return -0.5 * np.sum((A @ x - b) ** 2), lambda: A.T @ (b - A @ x)

    ascent = maximize(objective, np.zeros(size), box(size, 1.0), tolerance=1e-12, max_iter=300)
    assert ascent.converged
    assert_allclose(ascent.point, lsq_linear(A, b, (-1, 1), method="bvls").x, atol=1e-4)


def test_a_curved_valley_is_followed_and_the_value_never_falls():
    ascent = maximize(banana, np.array([-1.2, 1.0]), box(2, 5.0), tolerance=1e-12, max_iter=300)
    assert_allclose(ascent.point, 1.0, atol=1e-4)
    assert (np.diff(ascent.history) > 0).all()


def test_running_out_of_steps_is_not_convergence():
    ascent = maximize(banana, np.array([-1.2, 1.0]), box(2, 5.0), tolerance=1e-12, max_iter=3)
    assert (ascent.converged, len(ascent.history)) == (False, 4)


def test_a_cliff_is_not_convergence():
    def objective(x):
        return (x[0] if x[0] < 1 else np.nan), lambda: np.ones(1)

    ascent = maximize(objective, np.zeros(1), box(1, 5.0), tolerance=1e-6, max_iter=300)
    assert not ascent.converged
    assert 0.99 < ascent.point[0] < 1


def test_a_known_curvature_needs_one_step():
    curvature = np.array([[1e4, 99.0], [99.0, 1.0]])

    def objective(x):
        return -0.5 * x @ curvature @ x, lambda: -curvature @ x

    ascent = maximize(
        objective, np.full(2, 0.2), box(2, 5.0), tolerance=1e-6, max_iter=9, curvature=curvature
    )
    assert (ascent.converged, len(ascent.history)) == (True, 2)
