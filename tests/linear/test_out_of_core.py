"""Linear models and GLMs on stored rows."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special
from sklearn.base import clone
from sklearn.metrics import accuracy_score, r2_score

from bayescore import selection
from bayescore._core.stored import Mapped
from bayescore.inference._linear_rows import LinearRows
from bayescore.linear import BayesianGLM, BayesianLinearRegression, BayesianLogisticRegression
from bayescore.linear._glm_rows import Surveyed
from stored_cases import mapped, peak_bytes, scan_remotely

NAMES = tuple("abcdefghijkl")


def problem(kind, n_rows, n_columns=12):
    """A model, X, y and the other arguments of its fit."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_columns)).astype(np.float32)
    u, amounts = 0.5 * X[:, 0] - 0.3 * X[:, 1], generator.integers(1, 5, n_rows)
    if kind == "linear":
        return BayesianLinearRegression(), X, u + generator.normal(size=n_rows), {}
    if kind == "outputs":
        return BayesianLinearRegression(), X, u[:, None] + generator.normal(size=(n_rows, 2)), {}
    if kind == "poisson":
        return BayesianGLM(), X, generator.poisson(amounts * np.exp(u)), {"exposure": amounts}
    if kind == "binomial":
        return (
            BayesianGLM(kind),
            X,
            generator.binomial(amounts, special.expit(u)),
            {"trials": amounts},
        )
    if kind == "gamma":
        return BayesianGLM(kind), X, generator.gamma(3, np.exp(u)), {}
    if kind in ("student_t", "gaussian"):
        return BayesianGLM(kind), X, u + generator.standard_t(4, n_rows), {}
    labels = 10 * np.digitize(
        u + generator.logistic(size=n_rows), [0, 1][: 1 + (kind == "softmax")]
    )
    return BayesianLogisticRegression(inference="ep" if kind == "ep" else "laplace"), X, labels, {}


@pytest.mark.parametrize(
    ("kind", "n_rows"),
    [
        ("linear", 170_000),
        ("outputs", 80_000),
        ("poisson", 25_000),
        ("binomial", 25_000),
        ("gamma", 25_000),
        ("student_t", 12_000),
        ("logistic", 25_000),
        ("softmax", 7_000),
        ("ep", 500),
    ],
)
def test_stored_rows_give_the_bits_of_arrays(kind, n_rows, tmp_path):
    model, X, y, extras = problem(kind, n_rows)
    weight = np.random.default_rng(1).integers(0, 3, n_rows)
    weight[: n_rows // 2] = 0  # so that whole blocks have none
    frame, table = pd.DataFrame(X, columns=NAMES), Mapped(mapped(tmp_path, X), NAMES)
    stored = {name: mapped(tmp_path, values) for name, values in extras.items()}
    plain = clone(model).fit(frame, y, weight, **extras)
    model.fit(table, mapped(tmp_path, y), mapped(tmp_path, weight), **stored)
    for name in ("coef_", "covariance_", "log_evidence_", "data_fingerprint_", "feature_names_in_"):
        assert_array_equal(getattr(model, name), getattr(plain, name))

    kept = {name: values[weight > 0] for name, values in extras.items()}
    without = clone(model).fit(X[weight > 0], y[weight > 0], weight[weight > 0], **kept)
    assert_allclose(model.coef_, without.coef_, atol=1e-7)
    chances = selection.compare({"stored": model, "without": without}).probabilities
    assert_allclose(chances["stored"], 0.5, atol=1e-4)

    if kind == "softmax":  # whose predictions are dear
        frame, table, y, weight = (
            frame[-200:],
            Mapped(table._root[-200:], NAMES),
            y[-200:],
            weight[-200:],
        )
    predicted = plain.predict(frame, **extras)
    assert_allclose(model.predict(table, **stored), predicted, atol=1e-14)  # a frame is by column
    measure = accuracy_score if hasattr(model, "classes_") else r2_score
    score = model.score(table, mapped(tmp_path, y), weight, **stored)
    assert_allclose(score, measure(y, predicted, sample_weight=weight), rtol=1e-12)


@pytest.mark.parametrize("kind", ["linear", "gaussian", "logistic"])
def test_log_likelihood_in_parts_is_the_total_of_the_rows(kind, tmp_path):
    model, X, y, _ = problem(kind, 140_000, 2)
    found = model.fit(X[:500], y[:500]).log_likelihood(mapped(tmp_path, X), mapped(tmp_path, y))
    if kind == "logistic":
        logs = model.predict_log_proba(X)[np.arange(len(y)), y // 10]
    else:
        logs = model.predict_distribution(X).logpdf(y)
    assert_allclose(found, logs.sum(), rtol=1e-12)


def test_a_long_fit_matches_the_dense_laplace_formula(tmp_path):
    _, X, y, extras = problem("poisson", 300_000, 2)
    model = BayesianGLM(prior_variance=2.0, fit_intercept=False)
    model.fit(mapped(tmp_path, X), mapped(tmp_path, y), **extras)
    X, exposure = X.astype(float), extras["exposure"]
    mode = optimize.root(
        lambda b: X.T @ (y - exposure * np.exp(X @ b)) - b / 2, [0.5, -0.3], tol=1e-13
    ).x
    rate = exposure * np.exp(X @ mode)
    hessian = (X.T * rate) @ X + np.eye(2) / 2
    top = (y * np.log(rate) - rate - special.gammaln(y + 1)).sum() - mode @ mode / 4
    assert_allclose(model.coef_, mode, rtol=1e-9)
    assert_allclose(model.covariance_, np.linalg.inv(hessian), rtol=1e-8)
    assert_allclose(model.log_evidence_, top - np.linalg.slogdet(2 * hessian)[1] / 2, rtol=1e-12)


def test_a_start_from_a_sample_reaches_the_peak_in_fewer_passes(monkeypatch):
    model, X, y, _ = problem("gaussian", 270_000, 2)
    X[:, 1] = np.arange(len(y)) == 7  # constant in the sample
    peak = BayesianLinearRegression(tol=1e-8).fit(X, y)
    lengths = scan_remotely(monkeypatch)
    assert_allclose(model.fit(X, y).log_evidence_, peak.log_evidence_, rtol=0, atol=1e-3)
    assert_allclose(model.noise_variance_, peak.noise_variance_, rtol=1e-4)
    n_passes = lengths.count(max(lengths[1:]))  # the survey's blocks are of another size
    lengths.clear()
    monkeypatch.setattr(Surveyed, "pilot", lambda *_: None)
    model.fit(X, y)
    assert n_passes < len(lengths) - 1


def test_a_sample_that_separates_does_not_lengthen_the_fit(monkeypatch):
    monkeypatch.setattr("bayescore.linear._glm_rows._PILOT_ROWS", 500)
    x = np.random.default_rng(0).normal(size=(8000, 1))
    y = (x[:, 0] > 0) != (np.arange(len(x)) < 2)  # two rows, which the sample lacks
    passes, total = [], LinearRows.total
    monkeypatch.setattr(
        LinearRows, "total", lambda rows, *how: passes.append(rows.n_rows) or total(rows, *how)
    )
    model = BayesianLogisticRegression(prior="flat", fit_intercept=False).fit(x, y)
    mode = optimize.brentq(lambda b: x[:, 0] @ (y - special.expit(b * x[:, 0])), 1, 1e4)
    assert_allclose(model.coef_.item(), mode, rtol=1e-6)
    # A step moves no logit by more than 30, and takes one pass.
    assert passes.count(len(x)) < mode * np.abs(x).max() / 30 + 8


@pytest.mark.parametrize(("kind", "n_rows"), [("linear", 170_000), ("logistic", 270_000)])
def test_memory_does_not_grow_with_the_rows(kind, n_rows, tmp_path):
    model, X, y, _ = problem(kind, 2 * n_rows, 6)
    X, y = mapped(tmp_path, X), mapped(tmp_path, y)
    model.set_params(n_jobs=1, prior_variance=1.0)
    short, long = (peak_bytes(model.fit, X[:n], y[:n]) for n in (n_rows, 2 * n_rows))
    assert long - short < 2 * n_rows  # a quarter of one vector of the rows added


@pytest.mark.parametrize("kind", ["linear", "poisson", "logistic"])
def test_passes_survive_pickles_and_merging_in_runs(kind, tmp_path, monkeypatch):
    model, X, y, extras = problem(kind, 250_000 if kind == "linear" else 45_000)
    plain = clone(model).fit(X, y, **extras)
    lengths = scan_remotely(monkeypatch)
    model.fit(mapped(tmp_path, X), mapped(tmp_path, y), **extras)
    assert 1 <= len(lengths) <= (1 if kind == "linear" else 20)
    assert_allclose(model.coef_, plain.coef_, atol=1e-10)
    assert_allclose(model.log_evidence_, plain.log_evidence_, rtol=1e-12)


@pytest.mark.parametrize("kind", ["linear", "poisson", "logistic"])
def test_faults_are_named_by_their_row_in_the_table(kind, tmp_path):
    model, X, y, _ = problem(kind, 140_000)
    model.fit(pd.DataFrame(X[:300], columns=NAMES), y[:300])

    def spoiled(values, value):
        values = values.astype(np.float32)
        values[(139_000, 2)[: values.ndim]] = value
        return Mapped(mapped(tmp_path, values), NAMES[: 12 * (values.ndim - 1)])

    good, bad = Mapped(mapped(tmp_path, X), NAMES), spoiled(X, np.nan)
    for call in (model.fit, model.score, model.log_likelihood, lambda X, y: model.predict(X)):
        with pytest.raises(ValueError, match="X has NaN at row 139000, column 'c'"):
            call(bad, y)
    with pytest.raises(ValueError, match="y has inf at row 139000"):
        model.fit(good, spoiled(y, np.inf))
    with pytest.raises(ValueError, match=r"sample_weight must not be negative.* row 139000"):
        model.fit(good, y, spoiled(np.ones(len(y)), -1))
    with pytest.raises(ValueError, match="Every sample_weight is zero"):
        model.fit(good, y, 0)
    with pytest.raises(ValueError, match="140000 rows and y has 9"):
        model.fit(good, mapped(tmp_path, y[:9]))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(Mapped(good._root, NAMES[::-1]))
    if kind == "poisson":
        with pytest.raises(ValueError, match=r"got -1\.0 at row 139000"):
            model.fit(good, spoiled(y, -1))
        with pytest.raises(ValueError, match="exposure must be positive; got 0 at row 139000"):
            model.fit(good, y, exposure=spoiled(np.ones(len(y)), 0))
    if kind == "logistic":
        with pytest.raises(ValueError, match="continuous"):
            model.fit(good, spoiled(y, 0.5))
        with pytest.raises(ValueError, match=r"7\.0 at row 139000, which is not among"):
            model.log_likelihood(good, spoiled(y, 7))


def test_text_labels_go_with_stored_inputs_and_a_late_class_is_found(tmp_path):
    model, X, y, _ = problem("logistic", 66_000, 2)
    labels = np.where(y > 0, "yes", "no").astype(object)
    labels[-3:], labels[0], weight = "rare", "unweighted", np.arange(len(y)) % 100 == 99
    model.set_params(prior_variance=1.0).fit(mapped(tmp_path, X), labels, weight)
    assert model.classes_.tolist() == ["no", "rare", "yes"]


@pytest.mark.parametrize("kind", ["linear", "poisson", "logistic"])
def test_criteria_and_comparisons_take_stored_rows(kind, tmp_path):
    model, X, y, extras = problem(kind, 300, 2)
    inputs, targets = Mapped(mapped(tmp_path, X)), Mapped(mapped(tmp_path, y))
    stored = {name: Mapped(mapped(tmp_path, values)) for name, values in extras.items()}
    model.fit(inputs, targets, **stored)
    for name in ("AIC", "GEN"):
        found = selection.information_criterion(name, model, inputs, targets, **stored)
        assert found.value == selection.information_criterion(name, model, X, y, **extras).value
    both = {"stored": model, "plain": clone(model).fit(X, y, **extras)}
    assert_allclose(selection.compare(both, data=targets).probabilities["stored"], 0.5)
    found = selection.k_fold(model, inputs, targets, random_state=0)
    assert str(found) == str(selection.k_fold(model, X, y, random_state=0))
