import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax, softmax
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.kernels import RBF, Linear
from bayescore.linear import RVMClassifier

R = np.random.default_rng


def rings(n_classes, n_rows=150, seed=0):
    X = R(seed).normal(size=(n_rows, 2))
    radius = np.linalg.norm(X, axis=1) + 0.15 * R(seed + 1).normal(size=n_rows)
    return X, np.digitize(radius, [1.3, 0.8][: n_classes - 1][::-1])


def scores(latent):
    """Two classes are a softmax whose first input is 0."""
    return latent if latent.shape[-1] > 1 else np.concatenate([0 * latent, latent], axis=-1)


@parametrize_with_checks([RVMClassifier(optimize=False, n_jobs=1)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_posterior_and_evidence_are_laplaces(n_classes):
    X, y = rings(n_classes)
    model = RVMClassifier(RBF(1.0), optimize=False, fit_intercept=False).fit(X, y)
    used = model.prior_variance_ > 0
    mode, variance = model.dual_coef_[used], model.prior_variance_[used]
    design = model.kernel_(X, X[model.relevance_])

    def log_joint(weights):
        full = np.zeros(used.shape)
        full[used] = weights
        fit = log_softmax(scores(design @ full.T), axis=1)[np.arange(len(y)), y].sum()
        return fit - (weights**2 / variance + np.log(variance)).sum() / 2

    def differences(function, at):
        return (
            np.array([function(at + h) - function(at - h) for h in 1e-3 * np.eye(len(at))]) / 2e-3
        )

    assert_allclose(differences(log_joint, mode), 0, atol=1e-5)
    hessian = -differences(lambda weights: differences(log_joint, weights), mode)
    expected = log_joint(mode) - np.linalg.slogdet(hessian)[1] / 2
    assert_allclose(model.log_evidence_, expected, atol=1e-4)
    kept = np.pad(used, ((0, 0), (1, 0))).ravel()
    assert_allclose(np.linalg.inv(model.covariance_[np.ix_(kept, kept)]), hessian, atol=1e-4)
    assert (np.diff(model.history_) >= 0).all()


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_average_over_the_posterior(n_classes):
    model = RVMClassifier().fit(*rings(n_classes))
    new, labels = rings(n_classes, 400, seed=2)
    assert model.score(new, labels) > (0.87 if n_classes == 2 else 0.77)
    new = new[:10]
    mode = np.column_stack([model.intercept_, model.dual_coef_])
    draws = R(0).multivariate_normal(mode.ravel(), model.covariance_, 50_000)
    design = np.column_stack([np.ones(10), model.kernel_(new, model.relevance_vectors_)])
    latent = design @ draws.reshape(-1, *mode.shape).swapaxes(1, 2)
    expected = softmax(scores(latent), axis=2).mean(axis=0)
    assert_allclose(model.predict_proba(new), expected, atol=0.007)
    mean, sd = model.predict_latent(new)
    assert_allclose(mean, (design @ mode.T).squeeze(), atol=1e-8)
    assert_allclose(sd, latent.std(axis=0).squeeze(), rtol=0.015)


@pytest.mark.parametrize("optimize", [True, False])
def test_separable_classes_with_repeated_rows(optimize):
    x = np.repeat(np.linspace(-5, 5, 10), 8)[:, None]
    model = RVMClassifier(RBF(1.0), optimize=optimize).fit(x, x[:, 0] > 0)
    assert len(np.unique(x[model.relevance_])) == len(model.relevance_)
    assert model.score(x, x[:, 0] > 0) == 1
    assert np.isfinite(model.predict_log_proba([[-3], [3]])).all()


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("counts", [(30, 10), (20, 10, 10)])
def test_inputs_that_say_nothing_leave_no_vectors(counts, intercept):
    y = np.repeat(np.arange(len(counts)), counts)
    model = RVMClassifier(RBF() if intercept else Linear(), fit_intercept=intercept)
    model.fit(np.zeros((40, 1)), y)
    assert len(model.relevance_) == 0
    expected = np.array(counts) / 40 if intercept else 1 / len(counts)
    assert_allclose(model.predict_proba([[0.0]])[0], expected, atol=0.04)


def test_models_survive_files_and_pickles(tmp_path):
    X, y = rings(3)
    model = RVMClassifier(optimize=False).fit(X, np.array(["in", "mid", "out"])[y])
    bayescore.save(model, tmp_path / "model.bayes")
    for twin in (bayescore.load(tmp_path / "model.bayes"), pickle.loads(pickle.dumps(model))):
        assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
        assert_array_equal(twin.predict(X), model.predict(X))


@pytest.mark.parametrize(("name", "published"), [("synth", 0.093), ("pima", 0.196)])
def test_errors_are_near_tippings(reference_data, name, published):
    train, test = (pd.read_csv(reference_data / f"{name}_{part}.csv") for part in ("train", "test"))
    model = RVMClassifier().fit(train.iloc[:, :-1], train.iloc[:, -1])
    assert abs(1 - model.score(test.iloc[:, :-1], test.iloc[:, -1]) - published) < 0.02
    assert len(model.relevance_) <= 8


def test_probabilities_of_separate_classes_are_sharp():
    X = np.random.default_rng(0).uniform(-3, 3, (200, 2))
    model = RVMClassifier().fit(X, X[:, 0] > 0)
    assert model.predict_proba([[-1.5, 0], [1.5, 0]]).diagonal().min() > 0.98
