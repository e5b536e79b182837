"""Bayesian linear regression beside scikit-learn's."""

from numpy.testing import assert_allclose
from sklearn.linear_model import ARDRegression, BayesianRidge

from bayescore.linear import BayesianLinearRegression
from peers.measure import memory, race, report
from suite.linear import generate


def _ridge_fit(name):
    X, y = generate(10**6, 100)
    # Without copy_X it centres X in place, which is its fastest setting.
    peer, ours = BayesianRidge(copy_X=False), BayesianLinearRegression(standardize=False, n_jobs=1)
    return lambda: (ours if name == "bayescore" else peer).fit(X, y)


def ridge(repeats):
    """The ridge evidence fit on 1,000,000 rows of 100 columns."""
    seconds, results = race({name: _ridge_fit(name) for name in ("bayescore", "sklearn")}, repeats)
    ours, theirs = results.values()
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-8)
    assert_allclose(ours.noise_variance_, 1 / theirs.alpha_, rtol=1e-5)
    assert_allclose(ours.prior_variance_, 1 / theirs.lambda_, rtol=1e-5)
    report("ridge evidence fit", seconds)


def ridge_memory(repeats):
    """The memory that the same fit adds to the 800 MB of X."""
    for name in ("bayescore", "sklearn"):
        print(f"ridge evidence fit, {name}: {memory(_ridge_fit, name)[0] / 1e6:.0f} MB", flush=True)


def ard(repeats):
    """Automatic relevance determination on 20,000 rows of 300 correlated columns."""
    X, y = generate(20_000, 300, 1.0)
    seconds, results = race(
        {
            "bayescore": lambda: BayesianLinearRegression("ard", n_jobs=1).fit(X, y),
            "sklearn": lambda: ARDRegression().fit(X, y),
        },
        repeats,
    )
    ours, theirs = results.values()
    assert_allclose(ours.coef_, theirs.coef_, atol=0.02)  # it also drops small weights
    report("ARD fit", seconds)


WORKLOADS = [ridge, ridge_memory, ard]
