import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from bayescore import evidence, mcmc
from bayescore.mcmc._density import PLAIN
from bayescore.mcmc._posterior import Posterior
from bayescore.mcmc.targets import GLM
from oracles import central_differences

LAWS = {
    "logit": lambda y, u: special.log_expit(np.where(y, u, -u)),
    "probit": lambda y, u: stats.norm.logcdf(np.where(y, u, -u)),
    "poisson": lambda y, u: y * u - np.exp(u) - special.gammaln(y + 1),
    "gaussian": lambda y, u: stats.norm.logpdf(y, u, 3),
}


@pytest.mark.parametrize("likelihood", LAWS)
@pytest.mark.parametrize("n_rows", [1, 37, 1500])
@pytest.mark.parametrize("size", [0.3, 25.0])
def test_the_compiled_density_and_gradient_match_scipy(likelihood, n_rows, size):
    generator = np.random.default_rng(0)
    X, offset = generator.normal(size=(n_rows, 3)), generator.normal(size=n_rows)
    y = generator.integers(0, 2 if likelihood.endswith("it") else 9, n_rows)
    noise = {"noise_variance": 9.0} if likelihood == "gaussian" else {}
    given = {"prior_mean": [1, 0, -1], "prior_variance": [4, 9, 16], "offset": offset, **noise}
    target = pickle.loads(pickle.dumps(GLM(X, y, likelihood=likelihood, **given)))

    def expected(b):
        return (
            LAWS[likelihood](y, X @ b + offset).sum()
            + stats.norm.logpdf(b, [1, 0, -1], [2, 3, 4]).sum()
        )

    point = size * np.array([1.0, -0.7, 0.4])
    assert_allclose(target(point), expected(point), rtol=1e-12)
    assert_allclose(
        target.log_prior(point) + target.log_likelihood(point), expected(point), rtol=1e-12
    )
    gradient = Posterior(target, 3).density().differentiate(point)[1]
    assert_allclose(gradient, central_differences(expected, point), rtol=1e-6)


def test_a_gaussian_model_on_a_raw_frame_has_its_exact_posterior():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"one": 1.0, "time": 1e6 + np.arange(50.0), "dose": 1e-6 * generator.normal(size=50)}
    )
    y, variances = generator.normal(size=50), np.array([1e12, 1, 1e14])
    target = GLM(frame, y, likelihood="gaussian", prior_variance=variances, noise_variance=1.0)
    Q, R = np.linalg.qr(np.vstack([frame, np.diag(variances**-0.5)]))
    mean, root = np.linalg.solve(R, Q[:50].T @ y), np.linalg.inv(R)
    trace = mcmc.nuts(target, random_state=0)
    assert trace.names == ["one", "time", "dose"]
    assert (np.abs(trace.mean() - mean) < 4 * trace.mcse()).all()
    assert_allclose(evidence.laplace(target).covariance, root @ root.T, rtol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": [0, 2]}, "0 or 1; got 2.0 at row 1"),
        ({"y": [0]}, "each of 2 rows"),
        ({"y": 1}, "each of 2 rows"),
        ({"y": [0, 0.5], "likelihood": "poisson"}, "whole numbers"),
        ({"X": [[1, np.nan], [0, 1]]}, "NaN at row 0, column 1"),
        ({"prior_variance": 0}, "prior_variance must be"),
        ({"likelihood": "gaussian"}, "noise_variance"),
        ({"likelihood": "t"}, "likelihood must be one of"),
    ],
)
def test_bad_input_gets_a_clear_error(change, message):
    with pytest.raises(ValueError, match=message):
        GLM(**{"X": np.eye(2), "y": [0, 1], "prior_variance": 1} | change)


@pytest.mark.parametrize("n_rows", [1, 33, 1100])
def test_the_logit_keeps_its_digits_for_predictors_of_any_size(n_rows):
    """Moderate ones take a shorter path, which a product of many poor fits must leave."""
    generator = np.random.default_rng(0)
    slopes = np.outer([-1, 1], np.r_[np.geomspace(1e-9, 1e300, 60), 3:12, 690:720:3]).reshape(-1, 1)
    for x in (generator.uniform(-1, 1, n_rows), generator.uniform(0.9, 1, n_rows)):
        target = GLM(x[:, None], np.ones(n_rows), prior_variance=1)
        found = Posterior(target._parts()["log_likelihood"], 1).density().evaluate(slopes)
        expected = special.log_expit(slopes * x).sum(axis=1)
        assert_allclose(found[:, PLAIN], expected, rtol=3e-15, atol=1e-15 * n_rows**0.5 + 2e-15)
