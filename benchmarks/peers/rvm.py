"""The relevance vector machine beside fastrvm."""

import numpy as np
from scipy.stats import multivariate_normal
from sklearn.metrics.pairwise import rbf_kernel

from bayescore.linear import RVMRegressor
from peers.measure import one_core, race, report
from suite.data import regression
from suite.rvm import GAMMA, ROWS, fixed


def _evidence(X, y, chosen, variances, noise):
    """One dense formula for both sides, so that neither's conventions count."""
    design = rbf_kernel(X, X[chosen], gamma=GAMMA)
    return multivariate_normal.logpdf(y, cov=design * variances @ design.T + noise * np.eye(len(y)))


def regression_fit(repeats):
    """Fit 2,000 rows with a fixed RBF kernel and no intercept, to an evidence at least as high."""
    from fastrvm import RVR

    data = regression("kin40k")
    X, y = data.X[:ROWS], data.y[:ROWS]
    contestants = {
        "bayescore": lambda: fixed(RVMRegressor, fit_intercept=False).fit(X, y),
        "fastrvm": lambda: RVR(gamma=GAMMA, fit_intercept=False).fit(X, y),
    }
    with one_core():
        seconds, models = race(contestants, repeats)
    report("RVM regression, 2,000 rows", seconds)
    ours, peer = models.values()
    # fastrvm's alpha_ is each precision over the fourth power of its function's norm.
    squares = (rbf_kernel(X, X[peer.relevance_], gamma=GAMMA) ** 2).sum(axis=0)
    evidences = [
        _evidence(X, y, ours.relevance_, ours.prior_variance_, ours.noise_variance_),
        _evidence(X, y, peer.relevance_, 1 / peer.alpha_.ravel() / squares**2, 1 / peer.beta_),
    ]
    for (name, model), evidence in zip(models.items(), evidences, strict=True):
        rmse = np.sqrt(np.mean((model.predict(data.X_test) - data.y_test) ** 2))
        count = len(model.relevance_)
        print(f"  {name}: log evidence {evidence:.1f}, {count} vectors, test RMSE {rmse:.3f}")
    trace = np.ravel(peer.scores_)
    near = np.argmax(trace > trace[-1] - 1) / len(trace)
    print(f"  fastrvm is within a nat of its end after {near:.0%} of its {peer.n_iter_} steps")
    assert abs(evidences[0] - ours.log_evidence_) < 1e-6
    assert abs(evidences[1] - trace[-1] + ROWS / 2 * np.log(2 * np.pi)) < 0.1
    assert evidences[0] > evidences[1] or not data.real  # these are different local maxima


WORKLOADS = [regression_fit]
