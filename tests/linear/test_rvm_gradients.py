"""The derivatives behind kernel learning and behind the scores of candidates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore._core.rows import Rows
from bayescore._core.workers import Workers
from bayescore.kernels import RBF, Matern
from bayescore.linear._rvm_basis import Basis
from bayescore.linear._rvm_gaussian import GaussianFit
from bayescore.linear._rvm_laplace import LaplaceFit

KERNEL = RBF([1.0, 2.0], 1.0) + Matern(0.7, 0.5)
VALUES = np.array([1.0, 2.0, 1.0, 0.7, 0.5])


def fitted(n_classes, intercept, values=VALUES):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(40, 2))
    y = np.sin(X[:, 0]) + 0.3 * generator.normal(size=40)
    y = np.digitize(y, [0, 0.5][: n_classes - 1]) * 1.0 if n_classes else y
    rows = Rows(X, y, generator.uniform(0.5, 2, 40), np.zeros(40))
    basis = Basis(KERNEL._with_values(values), X, rows, intercept, Workers())
    if n_classes:
        fit = LaplaceFit.empty(basis, 1 if n_classes == 2 else n_classes)
    else:
        fit = GaussianFit.empty(basis, 0.1, False)
    active = np.append(fit.active, [3, 9, 20] + [41 + 3, 41 + 7, 82 + 30] * (n_classes > 2))
    return fit.moved(active, generator.uniform(0.5, 2, len(active)))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_kernel_gradient_matches_finite_differences(n_classes, intercept):
    def evidence(step):
        return fitted(n_classes, intercept, VALUES * np.exp(step)).value

    expected = [(evidence(step) - evidence(-step)) / 2e-4 for step in 1e-4 * np.eye(5)]
    assert_allclose(fitted(n_classes, intercept).gradient(), expected, atol=1e-5)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_survey_agrees_with_the_posterior(n_classes):
    fit = fitted(n_classes, True)
    cross, diagonal, slope = fit.survey()
    gram = np.tril(fit.gram(np.arange(len(diagonal))))
    gram += np.tril(gram, -1).T
    assert_allclose(cross, gram[fit.active], atol=1e-9)
    assert_allclose(diagonal, gram.diagonal())
    assert_allclose(slope[fit.active], fit.mean / fit.variance, atol=1e-7)
    precision = cross[:, fit.active] + np.diag(1 / fit.variance)
    assert_allclose(fit.covariance(), np.linalg.inv(precision), atol=1e-10)
