import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayescore._core.rows import Rows
from bayescore._core.workers import Workers
from bayescore.gp import SparseGPRegressor
from bayescore.gp._evidence import Hyperparameters
from bayescore.gp._selection import GreedySelection
from bayescore.kernels import RBF, Linear
from oracles import rbf


def marginals(K, y, noise, chosen):
    gain = np.linalg.solve(K[np.ix_(chosen, chosen)] + np.diag(noise[chosen]), K[chosen]).T
    return gain @ y[chosen], K.diagonal() - (gain * K[:, chosen]).sum(axis=1)


def brute_force(K, y, noise, size, selection):
    """Refit with each candidate added, and keep the one whose marginal changes most."""
    chosen = []
    for _ in range(size):
        mean, variance = marginals(K, y, noise, chosen)
        scores = np.full(len(y), -np.inf)
        for i in set(range(len(y))) - set(chosen):
            new_mean, new_variance = (part[i] for part in marginals(K, y, noise, [*chosen, i]))
            scores[i] = np.log(variance[i] / new_variance)
            if selection == "information":
                scores[i] += (new_variance + (new_mean - mean[i]) ** 2) / variance[i] - 1
        chosen.append(int(np.argmax(scores)))
    return chosen


def model(kernel=None, **options):
    kernel = kernel or RBF(0.8, 1.5)
    return SparseGPRegressor(
        kernel, noise_variance=0.05, optimize=False, fit_intercept=False, **options
    )


@pytest.mark.parametrize("selection", ["information", "variance"])
@pytest.mark.parametrize("batch", [1, 11], ids=["one point a step", "a pool of every row"])
def test_selection_matches_brute_force(selection, batch, smooth):
    X, y = smooth[0][:-1], smooth[1][:-1]
    known = np.linspace(0, 0.1, len(y))
    fitted = model(
        RBF(0.8, 1.5) + Linear(0.1), n_active=22, selection=selection, selection_batch=batch
    )
    fitted.fit(X, y, row_noise_variance=known)
    expected = brute_force(rbf(X, X, 0.8, 1.5) + 0.1 * X @ X.T, y, 0.05 + known, 22, selection)
    assert_array_equal(fitted.active_set_, expected)


def test_batches_keep_every_marginal_current():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(2301, 3)), generator.normal(size=2301)
    selection = GreedySelection(
        Rows(X, y, np.ones(2301), np.zeros(2301)),
        Hyperparameters(RBF(0.8, 1.5), 0.05),
        Workers(),
        size=75,
        batch_size=16,
        information=True,
        distinct=True,
    )
    chosen = selection.run()
    # No choice follows the last batch, so it is not applied.
    mean, variance = marginals(rbf(X, X, 0.8, 1.5), y, np.full(2301, 0.05), chosen[:64])
    assert len(set(chosen)) == 75
    assert_allclose(selection._state[:2], [y - mean, variance], atol=1e-11)


def test_growing_batches_are_strictly_greedy_while_the_pool_holds_every_row():
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(700, 3)), generator.normal(size=700)
    batched, strict = (model(n_active=600, selection_batch=b).fit(X, y) for b in ("auto", 1))
    assert_array_equal(batched.active_set_, strict.active_set_)


def test_batches_spread_out_where_the_best_rows_crowd_together():
    x = np.linspace(0, 40, 50_000)[:, None]
    y = np.sin(x[:, 0]) * np.exp(-x[:, 0] / 10)
    assert np.abs(model(n_active=64).fit(x, y).predict(x) - y).max() < 0.05


def test_a_repeated_input_is_chosen_only_when_nothing_else_is_left():
    generator = np.random.default_rng(0)
    X, y = np.repeat(np.arange(10.0), 300)[:, None], generator.standard_cauchy(3000)
    for batch in (1, 4):
        points = model(n_active=12, selection_batch=batch).fit(X, y).inducing_points_
        assert sorted(points[:10, 0]) == list(range(10))
