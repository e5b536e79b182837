import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF, Constant, Linear, Matern, Periodic, Polynomial, RationalQuadratic
from oracles import central_differences

KERNELS = [
    RBF([0.7, 1.1], 1.3),
    RBF([1.7, 2.1], 1.3),
    RBF(1.7, 1.3, columns=[1, 0]),
    RBF(0.7, 1.3, columns=[1]) + Matern(0.9, 0.5, nu=0.5),
    *(Matern([0.7, 1.1], 1.3, nu=nu) for nu in (1.5, 2.5, 0.9, 4.0)),
    RationalQuadratic([0.7, 1.1], 1.3, alpha=0.8),
    Periodic([0.7, 1.1], 1.3, period=[1.7, 2.9]),
    Periodic(0.7, 1.3, period=1.7) * RBF(2.0, 0.9),
    Linear([0.4, 0.9], origin=0.3) + Constant(0.6) + RBF(0.5, 0.4),
    Polynomial(0.3, offset=0.8, degree=3) * Matern(0.8, 0.7) * Linear(0.5, columns=0),
]


def check_gradient(model, n_rows):
    generator = np.random.default_rng(1)
    X, y = generator.uniform(-2, 2, (n_rows, 2)), generator.normal(size=n_rows)
    extras = {
        "sample_weight": generator.uniform(0.5, 3, n_rows),
        "row_noise_variance": generator.uniform(0, 0.1, n_rows),
    }
    result = model.fit(X, y, **extras).evidence_gradient(X, y, **extras)
    assert result.log_evidence == model.log_evidence_

    def evidence(name, value):
        return clone(model).set_params(**{name: value}).fit(X, y, **extras).log_evidence_

    tolerances = {"rtol": 1e-6, "atol": 1e-7 * n_rows}
    for name, gradient in result.hyperparameters.items():
        start = np.log(np.asarray(model.get_params()[name]))
        expected = central_differences(lambda at, name=name: evidence(name, np.exp(at)), start)
        assert_allclose(gradient, expected, err_msg=name, **tolerances)
    if result.inducing_points is not None:
        expected = central_differences(
            lambda Z: evidence("inducing_points", Z), model.inducing_points
        )
        assert_allclose(result.inducing_points, expected, **tolerances)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_exact_gradients_match_finite_differences(kernel):
    check_gradient(GPRegressor(kernel, noise_variance=0.2, optimize=False), 270)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize("approximation", ["vfe", "dtc", "fitc"])
@pytest.mark.parametrize("n_rows", [19, 2100], ids=["whitened first", "whitened late, two blocks"])
def test_sparse_gradients_match_finite_differences(kernel, approximation, n_rows):
    Z = np.random.default_rng(2).uniform(-2, 2, (6, 2))
    options = {"noise_variance": 0.2, "optimize": False, "n_jobs": 1}
    check_gradient(
        SparseGPRegressor(kernel, inducing_points=Z, approximation=approximation, **options), n_rows
    )


@pytest.mark.parametrize("approximation", ["vfe", "dtc", "fitc"])
def test_with_hundreds_of_nearly_dependent_points_the_gradient_is_the_exact_one(approximation):
    generator = np.random.default_rng(0)
    X, y = generator.uniform(-2, 2, (300, 2)), generator.normal(size=300)
    options = {"kernel": RBF([0.7, 1.1], 1.3), "noise_variance": 0.2, "optimize": False}
    sparse = SparseGPRegressor(inducing_points=X, approximation=approximation, **options)
    ours, exact = (m.fit(X, y).evidence_gradient(X, y) for m in (sparse, GPRegressor(**options)))
    for name, gradient in exact.hyperparameters.items():
        assert_allclose(ours.hyperparameters[name], gradient, rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("length", [0.51, 5, 1e4])
def test_the_contraction_by_moments_is_as_accurate_as_a_sum_of_its_terms(length, offset):
    generator = np.random.default_rng(0)
    a, b = offset + np.linspace(-1, 1, 40)[:, None], offset + generator.uniform(-1, 1, (500, 1))
    kernel = RBF(length, 1.3)
    # Weights that cancel, as those of nearly dependent points do.
    terms = 1e8 * (-1.0) ** np.arange(40)[:, None] * generator.normal(size=500) * kernel(a, b)
    shortcut = kernel._shortcut(a, b)
    (by_length, _), by_points = shortcut.finish(terms @ shortcut.powers)
    gaps = (b.T - a) / length
    squares, pulls = terms * gaps**2, terms * gaps / length
    assert abs(by_length - math.fsum(squares.flat)) < 1e-15 * np.abs(squares).sum()
    errors = by_points[:, 0] - [math.fsum(row) for row in pulls]
    assert (np.abs(errors) < 1e-15 * np.abs(pulls).sum(axis=1)).all()


def test_points_many_length_scales_apart_are_subtracted_before_squaring():
    near, far = np.array([[0.0], [1.0]]), np.array([[0.0], [1e6]])
    assert RBF(1.0, 1.0)._shortcut(near, far) is None
    assert RBF(1.0, 1.0)._shortcut(far, near) is None
