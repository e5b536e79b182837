"""Arguments that would take an unchecked loop out of bounds must stop at the entry."""

import numpy as np
import pytest

from bayescore._native import (
    chain,
    cholesky,
    dense,
    density,
    families,
    glm,
    greedy,
    inducing,
    nuts,
    probing,
    stationary,
    structural,
    walkers,
)


def ones(*shape):
    return np.ones(shape)


def choose(batch=2, state_rows=6, last_place=2, step=0):
    pool = ones(state_rows, 3), np.array([0, 1, last_place]), ones(3, 3), ones(3, 3)
    results = ones(batch, 3), np.empty(batch, np.intp), ones(batch), ones(batch)
    return greedy.choose(*pool, *results, step, True, True)


def native_rbf():
    return stationary.Stationary("rbf", 1.0, ones(2), ones(0), ones(0))


def native_density(size=2):
    return density.Density(
        None, density.Function("f", np.sum, size, False, False), None, -ones(2), ones(2), True
    )


def native_walkers(**changes):
    state = {"points": ones(1, 2), "parts": ones(1, 3), "betas": ones(1), "scales": ones(1, 2)}
    state |= {"directions": ones(1, 1, 2), "tallies": ones(1, 4)} | changes
    return walkers.Walkers(native_density(), [np.random.default_rng(0)], state, "joint", None, True)


def native_nuts(size=2):
    return nuts.Nuts(native_density(), np.random.default_rng(0), ones(size), ones(1, 2), ones(4))


def swept(n_rows=3, index=None):
    tables = chain.Chain(ones(2), ones(2, 2))
    sweep = chain.Sweep(2, 3)
    last = np.ones(n_rows, np.uint8)
    sweep.forward(tables, ones(n_rows, 2), index, last, tables.first_carry(), False)
    return sweep


@pytest.mark.parametrize(
    "call",
    [
        lambda: dense.multiply(ones(2, 3), ones(4, 2), ones(2, 2)),
        lambda: dense.multiply(ones(3, 2).T, ones(3, 2), ones(2, 2)),
        lambda: dense.multiply(ones(2, 3)[::-1], ones(3, 2), ones(2, 2)),
        lambda: dense.multiply(None, ones(3, 2), ones(2, 2)),
        lambda: chain.Chain(ones(2), ones(3, 3)),
        lambda: native_density(3),
        lambda: density.Function("f", ones(1).__array_struct__, 1, False, False),
        lambda: structural.Passes.__new__(structural.Passes),
        lambda: native_density().evaluate(ones(2, 3)),
        lambda: native_walkers(directions=ones(1, 3, 2)),
        lambda: native_walkers().run(0, 9, 0, 2, 0.0, ones(1, 3, 2), None, None),
        lambda: native_nuts(3),
        lambda: native_nuts().run(0, 7, 2, 5, 0.0, ones(3, 2), None, ones(6, 3)),
        lambda: native_nuts().run(0, 1, 1, 21, 0.0, ones(3, 2), None, ones(6, 3)),
        lambda: glm.Likelihood(ones(3, 2), ones(2), ones(3), ones(3), "logit", 0.0),
        lambda: glm.Ceiling(ones(2), ones(2, 2), 0.0, ones(2), ones(2, 2, 3), ones(2)),
        lambda: native_density().set_ceiling(density.Function("f", np.sum, 2, False, False)),
        lambda: probing.bracket_steps(native_density(), ones(2), ones(1, 2), ones(2), 2.0),
        lambda: probing.bracket_steps(native_density(), ones(2), None, ones(3), 2.0),
        lambda: swept(4),
        lambda: swept(index=np.array([0, 3, 1])),
        lambda: swept(index=np.array([0, -1, 1])),
        lambda: swept(index=np.array([0, 1])),
        lambda: chain.Sweep(2, 3).filtered(ones(0, 2)),
        lambda: chain.walk(ones(2, 2), ones(3), np.ones(3, np.uint8), np.empty(3, np.intp)),
        lambda: families.Quadratic(ones(2, 6), 2, False),
        lambda: families.Quadratic(ones(2, 6), 2, True).fill(ones(3, 2), ones(3, 3)),
        lambda: families.moments(ones(3, 2), ones(4, 2), ones(2, 2), True),
        lambda: families.tally(np.array([0, 2]), ones(2, 2), 2),
        lambda: swept().smooth(ones(2), ones(2, 2)),
        lambda: swept().trace_back(2, np.empty(3, np.intp)),
        lambda: swept().sample(ones(2), 0, np.empty(3, np.intp)),
        lambda: dense.gram(ones(2, 3), ones(3, 3)),
        lambda: dense.apply_triangle(ones(2, 2), ones(3, 2)),
        lambda: dense.factorize(ones(2, 3)),
        lambda: dense.mirror(ones(3, 2)),
        lambda: cholesky.update(ones(3, 3), ones(2)),
        lambda: cholesky.downdate(ones(3, 2), ones(3)),
        lambda: native_rbf().fill(ones(3, 2), ones(4, 3), ones(3, 4)),
        lambda: native_rbf().fill(ones(3, 2), ones(4, 2), ones(3, 3)),
        lambda: native_rbf().contract(ones(3, 2), ones(4, 2), ones(4, 3)),
        lambda: stationary.Stationary("rational", 1.0, ones(2), ones(0), ones(0)),
        lambda: stationary.Stationary("rbf", 1.0, ones(2), ones(1), ones(0)),
        lambda: choose(batch=4),
        lambda: choose(state_rows=5),
        lambda: choose(last_place=3),
        lambda: choose(step=-1),
        lambda: greedy.absorb(ones(6, 3), ones(2, 4), ones(2), True),
        lambda: greedy.mark_repeats(ones(6, 3), ones(2, 3), ones(1)),
        lambda: inducing.weigh(ones(2, 3), ones(2, 3), ones(2), ones(2), ones(3)),
        lambda: inducing.weigh(ones(2, 3), ones(2, 3), ones(2), ones(3), ones(3), ones(2, 5)),
    ],
)
def test_wrong_shapes_and_layouts_are_refused(call):
    with pytest.raises((ValueError, TypeError)):
        call()
