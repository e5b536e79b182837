"""Posteriors and evidences against dense formulas, and learning against general optimisers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, optimize, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import BayesianRidge

from bayescore.linear import BayesianLinearRegression, NormalInverseGamma

shapes = pytest.mark.parametrize("shape", [(40, 6), (9, 25)], ids=["tall", "wide"])
intercepts = pytest.mark.parametrize("intercept", [True, False])


def data(n_rows, n_features):
    """Correlated columns of unequal sizes, of which two matter."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows + 5, n_features)) + generator.normal(size=(n_rows + 5, 1))
    y = 2 * X[:, 0] - X[:, 1] + 0.5 * generator.normal(size=len(X)) + 1
    X = (X + 0.5) * np.geomspace(0.3, 3, n_features)
    return X[5:], y[5:], X[:5]


def as_process(X, y, variances, intercept):
    """The prior mean and covariance function of the latent function."""
    centre, width = intercept * X.mean(axis=0), intercept * 100 * y.var()
    return intercept * y.mean(), lambda A, B: (A - centre) * variances @ (B - centre).T + width


def dense_evidence(X, y, variances, noise, intercept=True):
    level, kernel = as_process(X, y, variances, intercept)
    return stats.multivariate_normal.logpdf(y - level, cov=kernel(X, X) + noise * np.eye(len(y)))


@shapes
@intercepts
def test_given_variances_match_the_dense_formulas(shape, intercept):
    X, y, new = data(*shape)
    variances = np.linspace(0, 2, shape[1])
    model = BayesianLinearRegression(
        prior_variance=variances, noise_variance=0.3, fit_intercept=intercept
    ).fit(X, y)
    level, kernel = as_process(X, y, variances, intercept)
    inverse = np.linalg.inv(kernel(X, X) + 0.3 * np.eye(len(y)))
    mean = level + kernel(new, X) @ inverse @ (y - level)
    latent = np.diag(kernel(new, new) - kernel(new, X) @ inverse @ kernel(X, new))
    cross = (X - intercept * X.mean(axis=0)) * variances
    assert_allclose(model.predict_latent(new), (mean, np.sqrt(latent)))
    assert_allclose(model.predict(new, return_std=True), (mean, np.sqrt(latent + 0.3)))
    assert_allclose(new @ model.coef_ + model.intercept_, mean)
    assert_allclose(model.covariance_, np.diag(variances) - cross.T @ inverse @ cross, atol=1e-10)
    assert_allclose(model.log_evidence_, dense_evidence(X, y, variances, 0.3, intercept))
    expected = stats.norm.logpdf(y[:5], mean, np.sqrt(latent + 0.3)).sum()
    assert_allclose(model.log_likelihood(new, y[:5]), expected)
    assert_array_equal(model.prior_variance_, variances)
    assert (model.noise_variance_, model.evidence_kind_, model.df_) == (0.3, "exact", np.inf)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((40, 6), {}),
        ((40, 6), {"standardize": False, "fit_intercept": False}),
        ((40, 6), {"prior_variance": 0.7}),
        ((40, 6), {"noise_variance": 2.0}),
        ((40, 6), {"groups": list("aabbbc")}),
        ((40, 6), {"prior": "ard"}),
        ((40, 6), {"prior": "ard", "fit_intercept": False}),
        ((12, 25), {"noise_variance": 0.3}),
        ((12, 25), {"groups": np.arange(25) // 9, "noise_variance": 0.3}),
        ((30, 40), {"groups": np.minimum(np.arange(40) // 2, 2)}),
        ((12, 80), {"prior": "ard", "noise_variance": 0.3}),
    ],
)
def test_no_change_of_the_learned_variances_raises_the_evidence(shape, options):
    X, y, _ = data(*shape)
    model = BayesianLinearRegression(tol=1e-8, **options).fit(X, y)
    groups = np.arange(shape[1]) if "prior" in options else options.get("groups", [0] * shape[1])
    _, groups = np.unique(groups, return_inverse=True)
    pattern = 1 / X.var(axis=0) if model.standardize else np.ones(shape[1])
    found = np.bincount(groups, model.prior_variance_ / pattern) / np.bincount(groups)

    def loss(point):
        variances = options.get("prior_variance", point[groups] * pattern)
        noise = options.get("noise_variance", point[-1])
        return -dense_evidence(X, y, variances, noise, model.fit_intercept)

    start = np.r_[found, model.noise_variance_]
    assert_allclose(model.log_evidence_, -loss(start))
    better = optimize.minimize(loss, start, bounds=[(0, None)] * len(found) + [(1e-3, None)])
    assert -better.fun < model.log_evidence_ + 1e-5
    assert model.converged_
    assert (np.diff(model.history_) >= 0).all()


def test_ridge_agrees_with_scikit_learn():
    X, y, new = data(40, 6)
    ours = BayesianLinearRegression(standardize=False, fit_intercept=False).fit(X, y)
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    theirs = BayesianRidge(tol=1e-13, fit_intercept=False, compute_score=True, **flat).fit(X, y)
    assert_allclose(ours.prior_variance_, 1 / theirs.lambda_)
    assert_allclose(ours.covariance_, theirs.sigma_)
    assert_allclose(ours.predict(new, True), theirs.predict(new, True))
    assert_allclose(ours.log_evidence_, theirs.scores_[-1])


def test_ard_finds_a_few_columns_among_many():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(60, 500))
    y = X[:, [3, 200, 499]] @ [3, -2, 1] + 0.01 * generator.normal(size=60)
    model = BayesianLinearRegression("ard", noise_variance=0.01).fit(X, y)
    assert_array_equal(np.flatnonzero(model.prior_variance_), [3, 200, 499])
    assert_allclose(model.coef_[[3, 200, 499]], [3, -2, 1], atol=0.01)
    with pytest.warns(UserWarning, match="probably fitted the noise"):
        BayesianLinearRegression("ard").fit(X, y)


def test_ard_keeps_columns_that_help_only_together():
    common, y, noise = np.random.default_rng(0).normal(size=(3, 100))
    X = np.c_[common, common + 1e-3 * y]
    model = BayesianLinearRegression("ard").fit(X, y + 0.01 * noise)
    assert_allclose(model.coef_, [-1000, 1000], rtol=0.01)


def test_a_useless_group_is_dropped():
    X, y, _ = data(40, 6)
    basis = np.c_[np.ones(40), X[:, :2], y]
    X[:, 2:] -= basis @ np.linalg.lstsq(basis, X[:, 2:])[0]
    model = BayesianLinearRegression(groups=[7, 7, 1, 1, 1, 1]).fit(X, y)
    assert_array_equal(model.prior_variance_ > 0, [1, 1, 0, 0, 0, 0])
    assert_allclose(model.log_evidence_, BayesianLinearRegression().fit(X[:, :2], y).log_evidence_)


@shapes
@pytest.mark.parametrize("scale", [None, 0.01])
def test_student_weights_are_a_mode(shape, scale):
    X, y, _ = data(*shape)
    model = BayesianLinearRegression("student_t", prior_variance=scale, prior_df=2, tol=1e-6)
    model.set_params(noise_variance=None if shape[0] > shape[1] else 0.25).fit(X, y)

    def loss(coef):
        residuals = y - y.mean() - (X - X.mean(axis=0)) @ coef
        prior = stats.t.logpdf(coef, 2, scale=np.sqrt(model.prior_variance_)).sum()
        return residuals @ residuals / (2 * model.noise_variance_) - prior

    assert_allclose(optimize.minimize(loss, model.coef_ * 1.01).x, model.coef_, atol=1e-4)
    assert (np.diff(model.history_) > -1e-9).all()


def test_a_narrow_student_prior_spares_large_weights():
    X, y, _ = data(40, 6)
    X -= X.mean(axis=0)
    model = BayesianLinearRegression("student_t", prior_variance=1e-8, prior_df=1).fit(X, y)
    assert_allclose(model.coef_[:2], np.linalg.lstsq(X[:, :2], y - y.mean())[0], rtol=0.03)
    assert_allclose(model.coef_[2:], 0, atol=1e-5)


def test_groups_do_at_least_as_well_as_one_variance():
    x = np.linspace(0, 1, 300)
    X = x[:, None] ** np.arange(1, 16)
    y = np.sin(6 * x) + 1e-3 * np.random.default_rng(0).normal(size=300)
    grouped = BayesianLinearRegression(groups=np.arange(15) % 10).fit(X, y)
    assert grouped.log_evidence_ > BayesianLinearRegression().fit(X, y).log_evidence_


@pytest.mark.parametrize(("df", "slack"), [(1, 0.5), (30, 0.02)])
def test_students_bound_lies_just_below_the_evidence(df, slack):
    X, y, _ = data(40, 2)
    model = BayesianLinearRegression("student_t", prior_df=df, fit_intercept=False).fit(X[:, :1], y)
    noise, scale = np.sqrt([model.noise_variance_, model.prior_variance_[0]])

    def ratio(w):
        joint = stats.norm.logpdf(y, X[:, 0] * w, noise).sum() + stats.t.logpdf(w, df, 0, scale)
        return np.exp(joint - model.log_evidence_)

    assert 0 < np.log(integrate.quad(ratio, -20, 20, points=model.coef_)[0]) < slack
    assert model.evidence_kind_ == "lower bound"


@shapes
@pytest.mark.parametrize("form", ["number", "vector", "matrix"])
@pytest.mark.parametrize("intercept", ["none", "default", "given"])
def test_normal_inverse_gamma_matches_the_multivariate_t(shape, form, intercept):
    X, y, new = data(*shape)
    mean, diagonal = np.linspace(-1, 1, shape[1]), np.linspace(0.5, 3, shape[1])
    precision = {"number": 2.0, "vector": diagonal, "matrix": np.diag(diagonal) + 0.3}[form]
    given = {"intercept_mean": 4.0, "intercept_precision": 0.5} if intercept == "given" else {}
    prior = NormalInverseGamma(mean=mean, precision=precision, shape=2.5, rate=0.7, **given)
    model = BayesianLinearRegression(prior, fit_intercept=intercept != "none").fit(X, y)
    centre, level, width = {
        "none": (0, 0, 0),
        "default": (X.mean(axis=0), y.mean(), 100),
        "given": (0, 4, 2),
    }[intercept]
    spread = np.linalg.inv(precision if form == "matrix" else precision * np.eye(shape[1]))

    def joint(X, y):
        scatter = (X - centre) @ spread @ (X - centre).T + width + np.eye(len(y))
        return stats.multivariate_t.logpdf(y, level + (X - centre) @ mean, scatter * 0.7 / 2.5, 5)

    assert_allclose(model.log_evidence_, joint(X, y))
    conditional = [joint(np.vstack([X, row]), np.r_[y, 1.5]) - joint(X, y) for row in new]
    assert_allclose(model.predict_distribution(new).logpdf(1.5), conditional)
    assert_allclose(model.predict(new, True)[1], model.predict_distribution(new).std())
    assert_allclose(model.predict(new), new @ model.coef_ + model.intercept_)
    assert model.df_ == 5 + len(y)


@pytest.mark.parametrize("noise", [None, 0.4])
def test_the_flat_prior_gives_least_squares_intervals(noise):
    X, y, new = data(40, 6)
    model = BayesianLinearRegression("flat", noise_variance=noise).fit(X, y)
    design, rows = np.c_[np.ones(40), X], np.c_[np.ones(5), new]
    weights, (misfit,), *_ = np.linalg.lstsq(design, y)
    variance, inverse = noise or misfit / 33, np.linalg.inv(design.T @ design)
    scales = np.sqrt(variance * (1 + np.diag(rows @ inverse @ rows.T)))
    expected = (stats.norm if noise else stats.t)(*[33] * (not noise), rows @ weights, scales)
    assert_allclose(model.predict_distribution(new).interval(0.9), expected.interval(0.9))
    assert_allclose(model.predict(new, True), (expected.mean(), expected.std()))
    assert_allclose(model.covariance_, variance * inverse[1:, 1:])
    assert model.log_evidence_ is None
    assert "improper" in model.evidence_kind_


@pytest.mark.parametrize(
    "options", [{"prior": "ard"}, {"prior": "student_t"}, {"groups": range(6)}]
)
def test_stopping_early_is_reported(options):
    X, y, _ = data(40, 6)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = BayesianLinearRegression(max_iter=1, **options).fit(X, y)
    assert not model.converged_


def test_the_intercept_has_its_classical_standard_error():
    X, y, _ = data(40, 6)
    design = np.c_[np.ones(40), X]
    variance = np.linalg.lstsq(design, y)[1][0] / 33 * np.linalg.inv(design.T @ design)[0, 0]
    model = BayesianLinearRegression("flat")
    assert_allclose(model.fit(X, y).intercept_std_, variance**0.5)
    assert_allclose(model.fit(X, np.c_[y, 2 * y]).intercept_std_ / [1, 2], variance**0.5)
    assert BayesianLinearRegression(fit_intercept=False).fit(X, y).intercept_std_ == 0
