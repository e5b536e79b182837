"""Evidence and predictions from labelled rows, against textbook formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats
from scipy.special import gammaln, multigammaln
from sklearn import naive_bayes
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis

from bayescore.generative import GaussianClassifier, NaiveBayes

PRIOR = {"means_prior": 0.5, "means_weight": 0.3, "covariances_prior": 2.0, "dof_prior": 5.5}
Y = np.arange(24) % 3
LABELS = gammaln(3) - gammaln(27) + 3 * gammaln(9)  # of Y, under a flat Dirichlet


def normals():
    return np.random.default_rng(0).normal(size=(24, 3)) @ np.tri(3) + Y[:, None]


def scatter(X):
    gap = X.mean(axis=0) - 0.5
    centred = X - X.mean(axis=0)
    return centred.T @ centred + 0.3 * len(X) / (0.3 + len(X)) * np.outer(gap, gap)


def wishart_evidence(*classes, dof=5.5):
    """Of classes that share one covariance."""
    n, d = sum(map(len, classes)), classes[0].shape[1]
    scale = 2 * np.eye(d) + sum(map(scatter, classes))
    return (
        multigammaln((dof + n) / 2, d)
        - multigammaln(dof / 2, d)
        + dof / 2 * d * np.log(2)
        - (dof + n) / 2 * np.linalg.slogdet(scale)[1]
        - n * d / 2 * np.log(np.pi)
        + sum(d / 2 * np.log(0.3 / (0.3 + len(X))) for X in classes)
    )


def test_gaussian_evidence():
    X = normals()
    classes = [X[k == Y] for k in range(3)]
    expected = {
        "full": sum(map(wishart_evidence, classes)),
        "tied": wishart_evidence(*classes),
        "diag": sum(wishart_evidence(each[:, [d]]) for each in classes for d in range(3)),
    }
    for kind, value in expected.items():
        model = GaussianClassifier(covariance_type=kind, **PRIOR).fit(X, Y)
        assert model.evidence_kind_ == "exact"
        assert model.log_evidence_ == pytest.approx(LABELS + value, rel=1e-12)


def test_evidence_of_many_columns_with_weights():
    X, counts = np.random.default_rng(0).normal(size=(24, 30)), np.arange(24) // 3 % 4
    options = PRIOR | {"dof_prior": 35, "class_prior": [1 / 3] * 3}
    classes = [X[k == Y].repeat(counts[k == Y], axis=0) for k in range(3)]
    expected = sum(wishart_evidence(each, dof=35) for each in classes) - 36 * np.log(3)
    model = GaussianClassifier(**options).fit(X, Y, counts)
    assert model.log_evidence_ == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("kind", ["full", "tied"])
def test_missing_cells_are_marginals_of_the_student_t(kind):
    X = normals()
    new = np.array([[0.3, 1, 2], [np.nan, 1, 2], [np.nan, 1, np.nan], [np.nan] * 3])
    model = GaussianClassifier(covariance_type=kind, **PRIOR).fit(X, Y)
    logs = model.predict_joint_log_proba(new) - np.log(1 / 3)
    assert_allclose(logs[-1], 0, atol=1e-14)
    for k in range(3):
        sharing = range(3) if kind == "tied" else [k]
        dof = 5.5 + 8 * len(sharing) - 2
        shape = (2 * np.eye(3) + sum(scatter(X[j == Y]) for j in sharing)) * 9.3 / 8.3 / dof
        mean = (X[k == Y].sum(axis=0) + 0.15) / 8.3
        assert_allclose(model.means_[k], mean)
        for row, found in zip(new[:-1], logs[:, k], strict=False):
            seen = ~np.isnan(row)
            law = stats.multivariate_t(mean[seen], shape[np.ix_(seen, seen)], dof)
            assert found == pytest.approx(law.logpdf(row[seen]), rel=1e-11)


def test_discrete_evidence_and_predictions():
    X = np.random.default_rng(0).poisson(2, (24, 3))
    new = np.array([[4, 0, 1], [2, np.nan, 3], [16, 17, 900]])
    poisson = NaiveBayes(distributions="poisson", rates_prior=1.5, rates_weight=0.5).fit(X, Y)
    counts = NaiveBayes(distributions="multinomial", probabilities_prior=0.5).fit(X, Y)
    sums = np.array([X[k == Y].sum(axis=0) for k in range(3)])
    gammas = gammaln(1.5 + sums) - gammaln(1.5) + 1.5 * np.log(0.5) - (1.5 + sums) * np.log(8.5)
    assert poisson.log_evidence_ == pytest.approx(LABELS + gammas.sum() - gammaln(X + 1).sum())
    betas = (gammaln(0.5 + sums) - gammaln(0.5)).sum() + 3 * gammaln(1.5)
    betas -= gammaln(1.5 + sums.sum(axis=1)).sum()
    orders = gammaln(X.sum(axis=1) + 1).sum() - gammaln(X + 1).sum()
    assert counts.log_evidence_ == pytest.approx(LABELS + betas + orders)
    for row in new:
        seen = ~np.isnan(row)
        expected = stats.nbinom.logpmf(row[seen], 1.5 + sums[:, seen], 8.5 / 9.5).sum(axis=1)
        assert_allclose(poisson.predict_joint_log_proba([row])[0], expected - np.log(3))
        expected = stats.dirichlet_multinomial.logpmf(
            row[seen], 0.5 + sums[:, seen], row[seen].sum()
        )
        assert_allclose(counts.predict_joint_log_proba([row])[0], expected - np.log(3))


def mixed():
    generator = np.random.default_rng(1)
    X = np.c_[
        normals()[:, :2],
        generator.integers(2, size=(24, 2)),
        np.arange(24) // 2 % 3,
        generator.poisson(3, (24, 5)),
    ]
    X[12:, :7][generator.random((12, 7)) < 0.3] = np.nan
    X[15, 7:] = np.nan
    kinds = ["gaussian"] * 2 + ["bernoulli"] * 2 + ["categorical"] + ["poisson"] * 2
    return NaiveBayes(distributions=kinds + ["multinomial"] * 3, rates_weight=1, **PRIOR), X


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "mixed"])
def test_a_prediction_is_a_ratio_of_evidences(kind):
    model, X = GaussianClassifier(covariance_type=kind, **PRIOR), normals()
    model, X = mixed() if kind == "mixed" else (model, X)
    total = model.fit(X[:12], Y[:12]).log_evidence_
    for n in range(12, 24):
        total += model.log_likelihood(X[[n]], Y[[n]])
        model.fit(X[: n + 1], Y[: n + 1])
        assert model.evidence_kind_ == "exact"
        assert model.log_evidence_ == pytest.approx(total, rel=1e-11)


@pytest.mark.parametrize(
    ("kind", "peer", "most"),
    [("bernoulli", naive_bayes.BernoulliNB, 2), ("categorical", naive_bayes.CategoricalNB, 4)],
)
def test_single_outcomes_are_additive_smoothing(kind, peer, most):
    X, shares = np.random.default_rng(0).integers(most, size=(24, 5)), [0.2, 0.3, 0.5]
    ours = NaiveBayes(distributions=kind, probabilities_prior=0.7, class_prior=shares).fit(X, Y)
    theirs = peer(alpha=0.7, class_prior=shares).fit(X, Y)
    assert_allclose(ours.predict_joint_log_proba(X), theirs.predict_joint_log_proba(X))


@pytest.mark.parametrize(
    ("kind", "peer"),
    [
        ("full", QuadraticDiscriminantAnalysis),
        ("tied", LinearDiscriminantAnalysis),
        ("diag", naive_bayes.GaussianNB),
    ],
)
def test_many_rows_give_the_plug_in_classifier(kind, peer):
    y = np.arange(60000) % 4 % 3
    X = np.random.default_rng(0).normal(size=(60000, 3)) @ np.tri(3) + y[:, None]
    ours, theirs = GaussianClassifier(covariance_type=kind).fit(X, y), peer().fit(X, y)
    assert_allclose(ours.predict_proba(X[:500]), theirs.predict_proba(X[:500]), atol=1e-3)


@pytest.mark.parametrize("kind", ["gaussian", "bernoulli", "categorical", "multinomial", "poisson"])
@pytest.mark.parametrize("density", [0.1, 0.8])
@pytest.mark.parametrize("gap", [False, True])
def test_sparse_tables_give_the_dense_answers(kind, density, gap):
    X = np.random.default_rng(0).poisson(density, (24, 9)).astype(float)
    X = np.minimum(X, 1) if kind == "bernoulli" else X
    X[3, 2] = np.nan if gap else 0
    y = np.where(np.arange(24) < 15, Y, -1)
    dense = NaiveBayes(distributions=kind).fit(X, y)
    thin = NaiveBayes(distributions=kind).fit(sparse.coo_matrix(X), y)
    assert thin.log_evidence_ == pytest.approx(dense.log_evidence_)
    assert thin.data_fingerprint_ == dense.data_fingerprint_
    assert_allclose(thin.predict_proba(sparse.csc_array(X)), dense.predict_proba(X))
    assert_allclose(thin.predict_proba(sparse.csr_array((1, 9))), dense.predict_proba([[0] * 9]))
