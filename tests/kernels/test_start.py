import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayescore.datasets import load_co2
from bayescore.gp import GPRegressor
from bayescore.kernels import RBF, Constant, Linear, Matern, Periodic, Polynomial


def started(kernel, X, y, **options):
    return GPRegressor(kernel, optimize=False, **options).fit(X, y).kernel_


def test_a_length_left_open_is_one_a_column_and_a_given_number_is_shared(smooth):
    X, y, _ = smooth
    assert np.shape(started(RBF(), X, y).length_scale) == (2,)
    assert np.shape(started(RBF(ard=False), X, y).length_scale) == ()
    assert started(RBF(0.3), X, y).length_scale == 0.3


@pytest.mark.parametrize(
    "kernel",
    [RBF(), Linear(), RBF() + Matern() + Constant(), 5 * RBF(), RBF() * Linear(7.0), RBF() * RBF()],
    ids=repr,
)
def test_the_prior_variance_starts_at_that_of_the_targets(kernel, smooth):
    X, y, _ = smooth
    assert started(kernel, 1e3 * X, 1e-4 * y).diag(1e3 * X).mean() == pytest.approx(1e-8 * y.var())


def test_like_terms_start_apart(smooth):
    kernel = started(RBF() + RBF(), *smooth[:2])
    assert (kernel.right.length_scale < kernel.left.length_scale / 2).all()


def test_an_open_period_is_found_under_a_trend():
    generator = np.random.default_rng(0)
    t = np.sort(generator.uniform(0, 200, 300))
    y = 0.1 * t + np.sin(2 * np.pi * t / 7.3) + 0.2 * generator.normal(size=300)
    model = GPRegressor(Periodic() + Linear(), random_state=0).fit(t[:, None] + 1.7e9, y)
    assert_allclose(model.kernel_.left.period, 7.3, rtol=2e-3)


@pytest.mark.parametrize("first", range(5))
def test_the_search_does_not_jump_off_a_good_period(first):
    X, y = load_co2()
    kernel = RBF(50.0) + RBF(100.0) * Periodic(period=1.0) + Matern(0.5)
    model = GPRegressor(kernel, n_init=1).fit(X[first::7], y[first::7])
    assert model.kernel_.left.right.right.period == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize("kernel", [Linear(), Polynomial()], ids=repr)
def test_dot_product_kernels_fit_a_trend_in_timestamps(kernel):
    t = np.arange(50.0)[:, None]
    y = 3 * t[:, 0] + 0.1 * np.random.default_rng(0).normal(size=50)
    model = GPRegressor(kernel, random_state=0).fit(t + 1.7e9, y)
    assert model.predict([[1.7e9 + 60]]) == pytest.approx(180, abs=0.3)


def test_without_an_intercept_a_linear_kernel_passes_through_zero(smooth):
    model = GPRegressor(Linear(), fit_intercept=False).fit(smooth[0] + 5, smooth[1])
    assert model.predict([[0.0, 0.0]]) == 0


def test_columns_can_be_named(smooth):
    frame = pd.DataFrame(smooth[0], columns=["a", "b"])
    assert started(RBF(columns="b"), frame, smooth[1]).columns == [1]
    with pytest.raises(ValueError, match=r"columns has 'c'.*\['a', 'b'\]"):
        started(RBF(columns=["c"]), frame, smooth[1])
