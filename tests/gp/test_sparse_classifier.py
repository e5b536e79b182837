import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.gp import SparseGPClassifier
from bayescore.gp._classifier import GPClassifier
from bayescore.gp._label_learning import class_sample
from bayescore.kernels import RBF
from oracles import peak_bytes


def waves(n_rows, intercept=0.0, seed=0):
    """Inputs of which the last is idle, labels, and the true probabilities."""
    generator = np.random.default_rng(seed)
    X = generator.uniform(-2, 2, (n_rows, 3))
    p = expit(intercept + 3 * np.sin(2 * X[:, 0]) + X[:, 1])
    return X, (generator.random(n_rows) < p).astype(int), p


def quick(**options):
    defaults = {"n_active": 24, "n_init": 1, "random_state": 0, "likelihood": "probit"}
    return SparseGPClassifier(**defaults | options)


@parametrize_with_checks([SparseGPClassifier(optimize=False, likelihood="probit")])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_defaults_learn_from_raw_columns():
    (X, y, _), (new, labels, p) = waves(600), waves(3000, seed=1)
    units, origins = np.array([1e-4, 1e3, 60.0]), np.array([0, 0, 1.7e9])
    model = SparseGPClassifier(random_state=0).fit(X * units + origins, y)
    found = model.predict_proba(new * units + origins)
    assert log_loss(labels, found) < log_loss(labels, p) + 0.02
    first, second, idle = model.kernel_.length_scale / units
    assert first < second < idle
    assert model.converged_
    assert model.n_active_ == 64
    assert_array_equal(model.inducing_points_, (X * units + origins)[model.active_set_])
    assert model.history_[-1] == pytest.approx(model.log_evidence_, abs=1e-3)
    slopes = model.evidence_gradient(X * units + origins, y).hyperparameters
    assert np.abs(np.hstack(list(slopes.values()))).max() < 0.2


def test_the_set_grows_until_a_doubling_does_not_pay():
    X = np.random.default_rng(0).uniform(0, 5, (1000, 2))
    y = np.sin(3 * X[:, 0]) * np.sin(3 * X[:, 1]) > 0

    def fitted(**options):
        return quick(kernel=RBF(0.6, 9.0), optimize=False, **options).fit(X, y)

    size = fitted(n_active="auto").n_active_
    gains = np.diff([fitted(n_active=size // part).log_evidence_ for part in (4, 2, 1)])
    assert gains[0] > 0.002 * len(y) > gains[1]
    assert size > fitted(n_active="auto", max_active=100).n_active_ == 100


def test_a_rare_class_is_learned_from_a_sample_and_calibrated_on_every_row():
    (X, y, _), (new, labels, p) = waves(20_000, -7.0), waves(20_000, -7.0, seed=1)
    assert y.mean() < 0.01
    found = quick(n_learning_rows=1000).fit(X, y).predict_proba(new)[:, 1]
    attainable = log_loss(labels, np.full_like(p, y.mean())) - log_loss(labels, p)
    assert log_loss(labels, found) - log_loss(labels, p) < 0.1 * attainable
    assert found.mean() == pytest.approx(p.mean(), rel=3 / np.sqrt(y.sum()))


def test_a_sample_keeps_the_rare_classes():
    y = np.repeat([0.0, 1, 2], [10_000, 3, 40])
    chosen = class_sample(y, 240, np.random.default_rng(0))
    counts = np.bincount(y[np.unique(chosen)].astype(int))
    assert (counts.sum(), counts[1]) == (240, 3)
    assert counts[2] >= 20


def test_the_evidence_covers_every_row_whatever_the_budget_and_the_sample():
    X, y, _ = waves(12_000)
    options = {"kernel": RBF(1.0, 3.0), "inducing_points": X[:128], "optimize": False, "n_jobs": 1}
    whole = quick(**options, n_active=128, n_learning_rows=12_000).fit(X, y)
    lean = quick(**options, n_active=128, n_learning_rows=500, memory_budget=2**20)
    assert peak_bytes(lambda: lean.fit(X, y)) < 8 * 128 * 12_000
    assert lean.log_evidence_ == pytest.approx(whole.log_evidence_, abs=1e-3)
    assert_allclose(lean.predict_proba(X[:200]), whole.predict_proba(X[:200]), atol=1e-3)
    assert lean.active_set_ is None


def test_weights_are_frequencies():
    (X, y, _), counts = waves(120), np.arange(120) % 4
    options = {"inducing_points": X[:24], "optimize": False}
    weighted = quick(**options).fit(X, y, counts)
    repeated = quick(**options).fit(X.repeat(counts, 0), y.repeat(counts))
    assert weighted.log_evidence_ == pytest.approx(repeated.log_evidence_, rel=1e-9)
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-7)
    assert counts[quick(optimize=False).fit(X, y, counts).active_set_].all()


def test_repeated_rows_of_separable_classes():
    x = np.repeat(np.linspace(-5, 5, 10), 8)[:, None]
    model = SparseGPClassifier(n_active=12, random_state=0).fit(x, x[:, 0] > 0)
    assert len(np.unique(model.inducing_points_[:10])) == 10
    assert model.score(x, x[:, 0] > 0) == 1
    assert np.isfinite(model.predict_log_proba([[-3.0], [3.0], [1e9]])).all()


@pytest.mark.parametrize("selection", ["information", "random"])
def test_threads_change_no_bit(selection):
    X, y, _ = waves(2500)
    options = {"selection": selection, "n_learning_rows": 1100, "n_init": 2, "n_active": 12}
    one, three = (quick(**options, n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 3))
    assert_array_equal(one.predict_log_proba(X), three.predict_log_proba(X))


@pytest.mark.parametrize("edges", [[0.5], [0.2, 0.8]], ids=["two classes", "three"])
def test_a_saved_model_predicts_the_same(edges, tmp_path):
    X, _, p = waves(100)
    X, y = pd.DataFrame(X, columns=list("abc")), np.array(["u", "v", "w"])[np.digitize(p, edges)]
    model = quick(optimize=False).fit(X, y)
    expected = model.predict_log_proba(X)
    model.set_params(likelihood="logit")
    bayescore.save(model, tmp_path / "model")
    for copy in bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_log_proba(X), expected)
        assert_array_equal(copy.predict(X), model.predict(X))


def test_an_unfinished_search_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert not quick(max_iter=1).fit(*waves(100)[:2]).converged_


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "rbf"},
        {"n_active": 0},
        {"selection": "best"},
        {"likelihood": "softmax"},
        {"memory_budget": 100},
        {"inducing_points": np.ones((24, 2))},
        {"n_learning_rows": 0.5},
        {"tol": -1},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        quick(**options).fit(*waves(100)[:2])


def test_a_fit_that_cannot_fit_is_refused():
    with pytest.raises(MemoryError, match="Lower n_active"):
        quick(n_active=10**6, memory_budget=2**50).fit(np.ones((10**6, 1)), np.arange(10**6) % 2)


@pytest.mark.parametrize(("name", "published_error"), [("synth", 0.093), ("pima", 0.196)])
def test_few_points_match_the_exact_model_on_ripleys_data(name, published_error, reference_data):
    train, test = (pd.read_csv(reference_data / f"{name}_{part}.csv") for part in ("train", "test"))
    (X, y), (new, labels) = ((part.iloc[:, :-1], part.iloc[:, -1]) for part in (train, test))
    sparse, exact = SparseGPClassifier(n_init=1).fit(X, y), GPClassifier(n_init=1).fit(X, y)
    assert sparse.log_evidence_ == pytest.approx(exact.log_evidence_, abs=0.1)
    gap = sparse.log_likelihood(new, labels) - exact.log_likelihood(new, labels)
    assert abs(gap) / len(new) < 0.005
    assert 1 - sparse.score(new, labels) < published_error + 0.02
