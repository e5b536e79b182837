import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, ndtr

from bayescore._core.rows import Rows
from bayescore._core.workers import Workers
from bayescore.gp import SparseGPClassifier
from bayescore.gp._evidence import Hyperparameters
from bayescore.gp._selection import GreedySelection
from bayescore.kernels import RBF, Linear, Matern
from oracles import rbf

LINKS = {"logit": expit, "probit": ndtr}
GRID = np.linspace(-12, 12, 1201)
MASS = np.exp(-(GRID**2) / 2) / np.exp(-(GRID**2) / 2).sum()


def tilted(link, sign, mean, variance):
    """The mass, mean and variance of likelihood times Gaussian, by quadrature."""
    u = mean + np.sqrt(variance) * GRID
    mass = MASS * link(sign * u)
    centre = mass @ u / mass.sum()
    return mass.sum(), centre, mass @ (u - centre) ** 2 / mass.sum()


def dense_ep(K, intercept, y, link):
    """Textbook EP, one site at a time. Return the evidence, and the sites as noisy targets."""
    precision, shift, logs = np.zeros((3, len(y)))
    covariance = K.copy()
    for _ in range(15):
        for i in range(len(y)):
            mean = intercept + covariance[i] @ (shift - precision * intercept)
            variance = 1 / (1 / covariance[i, i] - precision[i])
            mean = variance * (mean / covariance[i, i] - shift[i])
            mass, centre, spread = tilted(link, 2 * y[i] - 1, mean, variance)
            change = 1 / spread - 1 / variance - precision[i]
            precision[i], shift[i] = precision[i] + change, centre / spread - mean / variance
            covariance -= np.outer(covariance[i], covariance[i]) / (1 / change + covariance[i, i])
            total = variance + 1 / precision[i]
            logs[i] = np.log(mass * total**0.5) + (mean - shift[i] / precision[i]) ** 2 / total / 2
    noisy, targets = K + np.diag(1 / precision), shift / precision - intercept
    misfit = targets @ np.linalg.solve(noisy, targets) + np.linalg.slogdet(noisy)[1]
    return logs.sum() - misfit / 2, noisy, targets


def labelled(n_rows, n_classes=2):
    generator = np.random.default_rng(0)
    X = generator.uniform(-2, 2, (n_rows, 2))
    u = np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + 0.4 * generator.normal(size=n_rows)
    return X, np.digitize(u, [0.4, -0.5][: n_classes - 1])


@pytest.mark.parametrize("likelihood", LINKS)
@pytest.mark.parametrize("n_active", [9, 50], ids=["FITC", "the exact model"])
@pytest.mark.filterwarnings("ignore:divide by zero")
def test_evidence_and_predictions_match_dense_ep(likelihood, n_active):
    (X, y), new = labelled(50), np.random.default_rng(1).uniform(-3, 3, (7, 2))
    model = SparseGPClassifier(
        RBF(0.8, 2.5), n_active=n_active, likelihood=likelihood, optimize=False
    ).fit(X, y)
    Z, link = model.inducing_points_, LINKS[likelihood]
    assert link(model.intercept_) == pytest.approx((y.sum() + 0.5) / 51)
    mapping = np.linalg.solve(rbf(Z, Z, 0.8, 2.5), rbf(Z, X, 0.8, 2.5))
    K, cross = rbf(X, Z, 0.8, 2.5) @ mapping, rbf(new, Z, 0.8, 2.5) @ mapping
    np.fill_diagonal(K, 2.5)
    value, noisy, targets = dense_ep(K, model.intercept_, y, link)
    gain = np.linalg.solve(noisy, cross.T).T
    mean, sd = model.intercept_ + gain @ targets, np.sqrt(2.5 - (gain * cross).sum(axis=1))
    assert model.log_evidence_ == pytest.approx(value, abs=1e-5)
    assert_allclose(model.predict_latent(new), [mean, sd], atol=1e-5)
    expected = link(mean[:, None] + sd[:, None] * GRID) @ MASS
    assert_allclose(model.predict_proba(new)[:, 1], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("likelihood", "n_classes", "n_rows"), [("logit", 2, 90), ("probit", 2, 1100), ("logit", 3, 90)]
)
def test_gradient_matches_differences(likelihood, n_classes, n_rows):
    X, y = labelled(n_rows, n_classes)
    weights = np.resize([1, 1.75, 3, 0.3 if n_rows < 100 else 1], n_rows)

    def fitted(logs):
        a, b, variance, slope = np.exp(logs)
        kernel = Matern([a, b], variance) + Linear(slope)
        return SparseGPClassifier(
            kernel, inducing_points=X[:11], likelihood=likelihood, optimize=False
        ).fit(X, y, weights)

    at = np.log([0.7, 1.3, 4.0, 0.2])
    found = (model := fitted(at)).evidence_gradient(X, y, weights)
    expected = [
        (fitted(at + step).log_evidence_ - fitted(at - step).log_evidence_) / 2e-4
        for step in 1e-4 * np.eye(4)
    ]
    assert found.log_evidence == pytest.approx(model.log_evidence_, abs=1e-7)
    assert_allclose(np.hstack(list(found.hyperparameters.values())), expected, atol=1e-4)


def test_many_classes_are_each_class_against_the_rest():
    X, y = labelled(90, 3)
    model = SparseGPClassifier(RBF(0.8, 2.5), n_active=13, optimize=False).fit(X, y)
    assert len(set(model.active_set_)) == 13
    options = {"inducing_points": model.inducing_points_, "optimize": False}
    each = [SparseGPClassifier(RBF(0.8, 2.5), **options).fit(X, y == c) for c in range(3)]
    shares = np.column_stack([one.predict_proba(X)[:, 1] for one in each])
    assert_allclose(model.predict_proba(X), shares / shares.sum(axis=1, keepdims=True), atol=1e-7)
    assert model.log_evidence_ == pytest.approx(sum(one.log_evidence_ for one in each))
    assert_allclose(model.predict_latent(X)[1][:, 2], each[2].predict_latent(X)[1], atol=1e-7)
    assert model.evidence_kind_ == "one-vs-rest FITC EP"
    assert model.data_fingerprint_ != Rows(X, y * 1.0, np.ones(90), np.zeros(90)).fingerprint()


def included(mean, covariance, i, label):
    """The Gaussian whose marginal i has the moments that this label gives it."""
    _, centre, spread = tilted(ndtr, 2 * label - 1, mean[i], covariance[i, i])
    along = covariance[i] / covariance[i, i]
    shrink = np.outer(along, along) * (covariance[i, i] - spread)
    return mean + along * (centre - mean[i]), covariance - shrink


@pytest.mark.parametrize("selection", ["information", "variance"])
@pytest.mark.parametrize("batch", [1, 6], ids=["one point a step", "a pool of every row"])
def test_selection_matches_moment_matching_by_quadrature(selection, batch):
    X, y = labelled(61)
    options = {"selection": selection, "selection_batch": batch, "likelihood": "probit"}
    model = SparseGPClassifier(RBF(0.8, 2.5) + Linear(0.1), n_active=18, optimize=False, **options)
    mean = np.full(61, model.fit(X, y).intercept_)
    covariance, chosen = rbf(X, X, 0.8, 2.5) + 0.1 * X @ X.T, []
    for _ in range(18):
        variance = covariance.diagonal()
        _, centre, spread = np.vectorize(tilted)(ndtr, 2 * y - 1, mean, variance)
        scores = np.log(variance / spread)
        if selection == "information":
            scores += (spread + (centre - mean) ** 2) / variance - 1
        scores[chosen] = -np.inf
        chosen.append(best := np.argmax(scores))
        mean, covariance = included(mean, covariance, best, y[best])
    assert_array_equal(model.active_set_, chosen)


def selection_of(X, y, size, **options):
    rows = Rows(X, y * 1.0, np.ones(len(y)), np.zeros(len(y)))
    options |= {"batch_size": 4, "information": True, "distinct": True, "labelled": True}
    return GreedySelection(rows, Hyperparameters(RBF(0.8, 2.5), 1), Workers(), size=size, **options)


def test_batches_and_given_points_keep_every_marginal_current():
    X, y = labelled(301)
    chosen = (selection := selection_of(X, y, 21, intercept=0.3)).run(np.arange(6))
    assert sorted(chosen[:6]) == list(range(6))
    mean, covariance = np.full(301, 0.3), rbf(X, X, 0.8, 2.5)
    for i in chosen[:18]:  # no choice follows the last batch, so it is not applied
        mean, covariance = included(mean, covariance, i, y[i])
    residual, variance, *_, target = selection._state[:7]
    assert_allclose([target - residual, variance], [mean, covariance.diagonal()], atol=1e-9)


@pytest.mark.parametrize("intercept", [-1e4, -57.0, 57.0])
def test_labels_far_in_the_tails_are_included(intercept):
    X, y = labelled(61)
    chosen = (selection := selection_of(X, y, 61, intercept=intercept)).run()
    assert y[chosen[0]] == (intercept < 0)
    assert sorted(chosen) == list(range(61))
    assert np.isfinite(selection._state).all()
