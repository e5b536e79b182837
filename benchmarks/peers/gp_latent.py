"""Gaussian process classification beside GPy and scikit-learn."""

import warnings
from functools import partial

import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessClassifier, kernels

from peers.measure import race, report
from suite.gp import LENGTHS
from suite.gp_latent import VARIANCE, classes, fixed


def _flat(result):
    slopes = result.hyperparameters
    return result.log_evidence, np.r_[slopes["kernel__variance"], slopes["kernel__length_scale"]]


def ep(repeats):
    """EP's evidence and gradient on 1,000 rows, with the probit, from no sites."""
    import GPy

    warnings.filterwarnings("ignore", "Don't forget to initialize")
    data = classes(1000)
    model = fixed(likelihood="probit").fit(data.X[:20], data.y[:20])

    def gpy():
        kernel = GPy.kern.RBF(8, VARIANCE, LENGTHS, ARD=True)
        method = GPy.inference.latent_function_inference.EP(parallel_updates=True)
        likelihood = GPy.likelihoods.Bernoulli()
        _, value, slopes = method.inference(kernel, data.X, likelihood, data.y[:, None])
        kernel.update_gradients_full(slopes["dL_dK"], data.X)
        return float(np.squeeze(value)), kernel.gradient * kernel.param_array

    contestants = {
        "bayescore": lambda: _flat(model.evidence_gradient(data.X, data.y)),
        "GPy, parallel": gpy,  # its default, a site at a time, is 20 times slower
    }
    seconds, results = race(contestants, repeats)
    value, slopes = results.pop("bayescore")
    for other in results.values():
        assert_allclose(value, other[0], atol=1e-2)
        assert_allclose(slopes, other[1], atol=0.01 * np.abs(slopes).max())
    report("EP evidence and gradient, 1,000 rows", seconds)


def laplace(repeats):
    """Laplace's method on 2,000 rows: the fit at given hyperparameters, and a step of learning."""
    data, kernel = classes(2000), VARIANCE * kernels.RBF(LENGTHS)
    ours, peer = fixed(inference="laplace"), GaussianProcessClassifier(kernel, optimizer=None)
    contestants = {"bayescore": ours, "scikit-learn": peer}
    seconds, _ = race({k: partial(m.fit, data.X, data.y) for k, m in contestants.items()}, repeats)
    assert_allclose(ours.log_evidence_, peer.log_marginal_likelihood_value_, atol=1e-5)
    assert_allclose(*(m.predict_proba(data.X_test[:500]) for m in (ours, peer)), atol=1e-3)
    report("Laplace classification, 2,000 rows", seconds)

    contestants = {
        "bayescore": lambda: _flat(ours.evidence_gradient(data.X, data.y)),
        "scikit-learn": lambda: peer.log_marginal_likelihood(kernel.theta, eval_gradient=True),
    }
    seconds, results = race(contestants, repeats)
    assert_allclose(results["bayescore"][1], results["scikit-learn"][1], atol=1e-4)
    report("its evidence and gradient", seconds)


WORKLOADS = [ep, laplace]
