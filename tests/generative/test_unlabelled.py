"""Learning where classes or cells are unknown."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats
from scipy.special import logsumexp
from sklearn.exceptions import ConvergenceWarning

from bayescore.generative import GaussianClassifier, NaiveBayes

PRIOR = {"means_prior": 1.0, "means_weight": 0.1, "covariances_prior": 2.0, "dof_prior": 5}
MODELS = [GaussianClassifier(covariance_type=kind, **PRIOR) for kind in ("full", "tied", "diag")]
MODELS += [
    NaiveBayes(distributions=kind, rates_weight=1)
    for kind in ("bernoulli", "categorical", "multinomial", "poisson")
]


def two_classes(n, model=None, seed=0):
    generator, y = np.random.default_rng(seed), np.arange(n) % 2
    high = y[:, None] == np.arange(4) % 2
    kind = getattr(model, "distributions", "gaussian")
    if kind == "gaussian":
        return generator.normal(size=(n, 4)) + 1.5 * high, y
    X = generator.poisson(0.4 + 1.5 * high).astype(float)
    return np.minimum(X, {"bernoulli": 1, "categorical": 2}.get(kind, np.inf)), y


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_the_bound_and_the_posterior_match_enumeration(model):
    X, y = two_classes(205, model)
    guesses = np.array(list(product([0, 1], repeat=5)))
    logs = np.array([model.fit(X, np.r_[y[:200], guess]).log_evidence_ for guess in guesses])
    model.fit(X, np.r_[y[:200], [-1] * 5])
    assert model.evidence_kind_ == "lower bound"
    # The gap is of the order of parameters × unknown rows / rows, times their doubt.
    assert 0 < logsumexp(logs) - model.log_evidence_ < 0.1
    chances = np.exp(logs - logsumexp(logs)) @ guesses
    assert_allclose(model.label_distributions_[200:, 1], chances, atol=0.03)
    assert_array_equal(model.label_distributions_[:200, 1], y[:200])


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_every_step_raises_the_bound_despite_gaps(model):
    X, y = two_classes(300, model)
    X[np.random.default_rng(1).random(X.shape) < 0.2] = np.nan
    model.fit(X, np.where(np.arange(300) < 10, y, -1))
    assert model.converged_
    assert model.n_iter_ > 3
    assert (np.diff(model.history_) > 0).all()


def test_a_multinomial_with_gaps_against_quadrature():
    rows = np.array([[20, 30, 50], [9, 1, np.nan], [np.nan, 2, 8]])

    def density(a, b):
        chances = np.array([a, b, 1 - a - b])
        total = 2.0
        for row in rows:
            own, counts = chances[row == row], row[row == row]
            total *= np.prod((own / own.sum()) ** counts)
        return total * 1e50

    grid = (np.arange(120) + 0.5) / 120
    values = np.array([[density(a, b) if a + b < 0.999 else 0 for a in grid] for b in grid])
    orders = stats.multinomial.logpmf([20, 30, 50], 100, [1 / 3] * 3) + 100 * np.log(3)
    evidence = np.log(values.mean() / 1e50) + orders + np.log(10 * 45) + 4 * np.log(0.5)
    model = NaiveBayes(distributions="multinomial", class_prior=[0.5, 0.5], tol=1e-9)
    model.fit(np.vstack([rows, [0, 0, 0]]), [0, 0, 0, 1])
    assert model.evidence_kind_ == "lower bound"
    assert 0 < evidence - model.log_evidence_ < 0.15
    mean = values.sum(axis=0) @ grid / values.sum()
    assert model.multinomial_probabilities_[0, 0] == pytest.approx(mean, abs=2e-3)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_a_gaussian_gap_against_quadrature(kind):
    X, y = two_classes(200)
    model, grid = GaussianClassifier(covariance_type=kind, **PRIOR), np.linspace(-8, 10, 37)
    logs = []
    for X[0, 0] in grid:
        logs.append(model.fit(X, y).log_evidence_)
    evidence = max(logs) + np.log(integrate.trapezoid(np.exp(logs - np.max(logs)), grid))
    X[0, 0] = np.nan
    assert 0 < evidence - model.fit(X, y).log_evidence_ < 0.05
    assert model.evidence_kind_ == "lower bound"


@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_unlabelled_rows_bring_a_few_labels_near_the_best_possible(kind):
    X, y = two_classes(2000)
    few = np.where(np.arange(2000) < 5, y, -1)
    model = GaussianClassifier(covariance_type=kind).fit(X, few)
    best = np.mean((X @ [-1, 1, -1, 1] > 0) == y)
    assert np.mean(model.transduction_ == y) > best - 0.01
    assert model.score(X, y) > best - 0.01


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        ([0, 1, -1], {}, [0, 1]),
        ([0, 1, np.nan], {}, [0, 1]),
        ([-1, 1, None], {}, [-1, 1]),
        (["a", "b", -1], {}, ["a", "b"]),
        (["a", "b", np.nan], {}, ["a", "b"]),
        (np.array(["a", "b", -1]), {}, ["a", "b"]),
        (pd.Series(["a", "b", None], dtype="category"), {}, ["a", "b"]),
        (pd.Series([3, 4, None], dtype="Int64"), {}, [3, 4]),
        (["a", "b", "?"], {"unlabeled_value": "?"}, ["a", "b"]),
        ([-1, 0, 1], {"unlabeled_value": None}, [-1, 0, 1]),
    ],
)
def test_ways_to_mark_an_unlabelled_row(labels, options, classes):
    model = GaussianClassifier(**options).fit([[0.0], [5.0], [0.1]], labels)
    assert model.classes_.tolist() == classes
    assert model.transduction_[2] == classes[0 if len(classes) == 2 else 2]


def test_the_likelihood_sums_over_unknown_classes():
    X, y = two_classes(20)
    model = GaussianClassifier().fit(X, y)
    logs = model.predict_joint_log_proba(X[:2])
    assert model.log_likelihood(X[:2]) == pytest.approx(logsumexp(logs, axis=1).sum())
    assert model.log_likelihood(X[:2], [-1, 0]) == pytest.approx(logsumexp(logs[0]) + logs[1, 0])
    with pytest.raises(ValueError, match=r"y has 7 at row 1, which is not among \[0, 1\]"):
        model.log_likelihood(X[:2], [0, 7])


def test_stopping_early_is_reported():
    X, y = two_classes(200)
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        model = NaiveBayes(max_iter=1).fit(X, np.where(np.arange(200) < 4, y, -1))
    assert not model.converged_
