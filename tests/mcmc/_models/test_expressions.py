"""Expressions against NumPy, on draws of their variables."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_allclose
from scipy import special

from bayescore import mcmc
from shadow import Shadow

DATA = np.random.default_rng(0).normal(size=(5, 3, 4))


def variables(m):
    return {
        "a": m.normal("a", 0, sd=1),
        "v": m.normal("v", 0, sd=1, shape=4),
        "M": m.normal("M", 0, sd=1, shape=(3, 4)),
        "T": m.normal("T", 0, sd=1, shape=(3, 4, 2)),
        "g": m.gamma("g", 3, 1, shape=(3, 1)),
        "W": m.wishart("W", 6, np.eye(3), shape=(2, 3, 3)),
    }


SMOOTH = [
    lambda a, v, **_: (a - v) / (2 + a * a) + 3 * -v - (1 - a),
    lambda g, v, **_: g**v + g**-0.5 + 2**v + g**3 - 1 / g + g**0 + v**2,
    lambda g, v, **_: np.exp(v) * np.log(g) + np.sqrt(g) - np.log1p(g) + np.tanh(v),
    lambda v, **_: np.log(special.expit(30 * v)) + np.log(special.ndtr(5 * v)) + np.log(np.exp(v)),
    lambda v, **_: 1 / (1 + np.exp(-v)) - np.exp(2 * v) / (np.exp(2 * v) + 1) + special.ndtr(v),
    lambda v, g, **_: special.logit(special.expit(v)) + np.square(g),
    lambda a, v, M, **_: np.where(v > a, M, abs(v)) + np.minimum(v, M) - np.maximum(0, a),
    lambda v, M, **_: (v <= 0) * M + (v >= M) + (v < M) * 1 + (v == v[0]) * 2 + (v != v[1]),
    lambda v, **_: DATA @ v + DATA[0, 0] @ v + v @ v,
    lambda M, v, **_: (M @ v)[:, None] + M @ M.T + v @ DATA[0].T,
    lambda T, M, **_: DATA[:3] @ T + M @ T + (M[0] @ T)[:, None],
    lambda T, M, **_: (T[:, :, 0] @ DATA.transpose(0, 2, 1)) + np.ones(4) @ M.T,
    lambda T, **_: T.sum(axis=1) + T.sum() + np.sum(T, axis=(0, 1)) + np.mean(T, axis=-2),
    lambda M, **_: M / M.sum(axis=0, keepdims=True) + M.std() + np.var(M, axis=0, ddof=1),
    lambda M, v, a, **_: np.concatenate([M, v[None], np.ones((1, 4))]) * np.stack([a, 1, a, 2]),
    lambda T, **_: T.reshape(4, -1).T + np.transpose(T, (2, 0, 1)).reshape((6, 4)),
    lambda W, **_: np.linalg.inv(W) + np.linalg.cholesky(W[[1, 0]]) + np.diagonal(W[0]),
    lambda M, **_: np.exp(M[[0, 1, 1, 2, 0]])[:, ::-2] * M[-1, 1] + sum(M[0]),
    lambda M, **_: M[DATA[0] > 0] + M[np.array([True, False, True])].sum(),
    lambda M, v, **_: np.cumsum(M, axis=0) + M.cumsum()[:4] + np.dot(M, np.diag(v)) + np.dot(2, v),
    lambda M, v, **_: np.clip(M, -0.5, v) + np.clip(v, None, 0) + np.diag(M)[:, None],
    lambda M, v, **_: np.where((M > 0) & ~(v > 0) | (DATA[0] > 1), M, v[1 * (v < M)]),
]
LABELLED = [
    lambda z, v, **_: v[z] + v[2 - z] * v[z[0]],
    lambda z, M, **_: M[z] + M[z, 1][..., None] + M[z[0], z][..., None],
    lambda z, M, **_: M[:, z] + M[[0, 2], z][None],
    lambda z, T, **_: T[z, 1:3, z[0, 0] * 0][..., 0] + T[..., z, 1].sum(axis=0),
    lambda z, T, **_: (2 * T[z])[1, 0, z] + T[1][z + 1],
    lambda z, m, **_: m.constant(DATA)[z, z] + z[z, 0][..., None],
]


def assert_same(function):
    m = mcmc.Model()
    z = m.categorical("z", [0.3, 0.3, 0.4], shape=(3, 2))
    m.deterministic("result", function(**variables(m), z=z, m=m))
    draws = m.prior_predictive(3, random_state=0)
    for j, found in enumerate(draws.pop("result")):
        values = {name: x[j] for name, x in draws.items()}
        expected = function(**values | {"z": values["z"].astype(int), "m": Shadow(None)})
        assert found.shape == np.shape(expected)
        assert_allclose(found, expected, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("function", SMOOTH + LABELLED)
def test_values_match_numpy(function):
    assert_same(function)


@given(arrays.basic_indices((3, 4, 2), allow_newaxis=True), st.booleans())
def test_slices_match_numpy(key, twice):
    if np.zeros((3, 4, 2))[key].size:
        assert_same(lambda T, **_: (T[[2, 0, 1]] if twice else T)[key])


@pytest.mark.parametrize("function", SMOOTH)
def test_gradients_match_differences(function):
    m = mcmc.Model()
    result = function(**variables(m))
    m.student_t("y", 3, result, sd=3, observed=np.resize(DATA, result.shape))
    density = mcmc._posterior.Posterior(m, size := m._size()).density()
    point, steps = np.random.default_rng(0).normal(0, 0.4, size), 1e-6 * np.eye(size)
    up, down = (density.evaluate(point + sign * steps)[:, :2].sum(axis=1) for sign in (1, -1))
    assert_allclose(density.differentiate(point)[1], (up - down) / 2e-6, rtol=1e-5, atol=1e-5)


def test_series_and_lists_take_part():
    m, frame = mcmc.Model(), pd.DataFrame({"x": [1.0, 2.0, 4.0], "g": [1, 0, 1]}, index=[7, 8, 9])
    a = m.normal("a", 0, sd=1, shape=2)
    m.deterministic("result", frame.x * a[frame.g] + a[frame.g * 1.0] - [a[0], 0, 1])
    draws = m.prior_predictive(1, random_state=0)
    (a,) = draws["a"]
    assert_allclose(draws["result"][0], [2 * a[1] - a[0], 3 * a[0], 5 * a[1] - 1])


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (mcmc.exp, np.exp),
        (mcmc.log, np.log),
        (mcmc.sqrt, np.sqrt),
        (mcmc.logistic, special.expit),
        (mcmc.probit, special.ndtr),
    ],
)
def test_named_functions(ours, theirs):
    m = mcmc.Model()
    m.deterministic("result", ours(m.gamma("g", 2, 1, shape=19)))
    draws = m.prior_predictive(5, random_state=0)
    assert_allclose(draws["result"], theirs(draws["g"]), rtol=1e-13)


def test_a_formula_may_be_deeper_than_pythons_stack():
    m = mcmc.Model()
    x = a = m.normal("a", 0, sd=1)
    for _ in range(1500):
        x = x * 0.5 + a
    m.normal("y", x, sd=1, observed=5.0)
    m = pickle.loads(pickle.dumps(m))
    assert_allclose(m.rao_blackwell(mcmc.Trace(np.zeros((1, 4, 1)), ["a"]), "a"), 2.0)
