import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import betaln

from bayescore import generative, gp, graphical, hmm, kernels, linear, mixture
from bayescore.selection import refit_sensitivity

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(12, 2))
Y = X @ [1, -2] + RANDOM.normal(size=12)
RIDGE = linear.BayesianLinearRegression(prior_variance=1, noise_variance=1, fit_intercept=False)


def ridge(variance):
    covariance = np.linalg.inv(X.T @ X + np.eye(2) / variance)
    evidence = stats.multivariate_normal.logpdf(Y, cov=np.eye(12) + variance * X @ X.T)
    return covariance @ X.T @ Y, np.sqrt(covariance.diagonal()), evidence


def test_ridge_matches_the_dense_posterior():
    found = refit_sensitivity(RIDGE, X, Y, option="prior_variance", values=np.array([0.1, 10]))
    mean, std, evidence = ridge(1)
    means, stds, evidences = map(np.array, zip(ridge(0.1), ridge(10), strict=True))
    assert_allclose(found.shift, (means - mean) / std)
    assert_allclose(found.std_ratio, stds / std)
    assert_allclose(found.log_evidence, evidences)
    assert_allclose(found.log_bayes_factor, evidences - evidence)
    assert found.priors == ["prior_variance=0.1", "prior_variance=10"]
    assert f"{found.shift[0, 1]:+.2f} (coef[1])" in repr(found)
    assert not hasattr(RIDGE, "coef_")


def test_a_linear_kernel_moves_as_the_ridge_does():
    model = gp.GPRegressor(kernels.Linear(1), noise_variance=1, optimize=False, fit_intercept=False)
    found = refit_sensitivity(
        model, X, Y, option="kernel", values=[kernels.Linear(0.1)], at=np.eye(2)
    )
    assert_allclose(found.shift[0], (ridge(0.1)[0] - ridge(1)[0]) / ridge(1)[1])


def test_a_flat_prior_has_student_spreads_and_no_evidence():
    found = refit_sensitivity(
        linear.BayesianLinearRegression(), X, Y, option="prior", values=["flat"]
    )
    design = np.c_[X, np.ones(12)]
    coef, misfit, *_ = np.linalg.lstsq(design, Y)
    scales = np.sqrt(misfit / 9 * np.linalg.inv(design.T @ design).diagonal())
    assert_allclose(found.mean[0], coef)
    assert_allclose(found.std[0], stats.t.std(9, scale=scales))
    assert found.log_evidence == found.log_bayes_factor == [None]
    assert "improper" in repr(found)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_logistic_spreads_are_those_of_the_latent_function(n_classes):
    model = linear.BayesianLogisticRegression(prior_variance=1, fit_intercept=False)
    given = {"X": X, "y": np.arange(12) % n_classes, "option": "prior_variance", "values": [0.1]}
    weights = refit_sensitivity(model, **given)
    latent = refit_sensitivity(model, at=np.eye(2), **given)
    assert_allclose(weights.std.reshape(-1, 2), latent.std.reshape(2, -1).T)


def test_a_weighted_coin_matches_the_beta_posterior():
    model = mixture.BernoulliMixture(inference="variational")
    found = refit_sensitivity(
        model, [[0], [1]], option="probabilities_prior", values=[0.5, 9], sample_weight=[7, 2]
    )
    j, counts = found.names.index("probabilities[0, 0]"), np.array([0.5, 9])
    assert_allclose(found.mean[:, j], stats.beta.mean(2 + counts, 7 + counts))
    assert_allclose(found.std[:, j], stats.beta.std(2 + counts, 7 + counts))
    expected = betaln(2 + counts, 7 + counts) - betaln(counts, counts) - betaln(3, 8)
    assert_allclose(found.log_bayes_factor, expected)


@pytest.mark.parametrize("kind", [mixture.GaussianMixture, hmm.GaussianHMM])
def test_components_keep_their_labels(kind):
    rows = np.repeat([0.0, 10, 20], 30)[:, None] + np.random.default_rng(0).normal(size=(90, 1))
    model = kind(3, inference="variational", n_init=1, random_state=0)
    found = refit_sensitivity(model, rows, option="random_state", values=range(1, 6))
    assert np.abs(found.shift).max() < 0.01


@pytest.mark.parametrize("kind", ["bernoulli", "categorical", "multinomial", "poisson"])
def test_naive_bayes_matches_the_conjugate_posteriors(kind):
    rows, y = [[1, 0], [1, 0], [0, 1], [0, 1], [1, 0]], [0, 0, 0, 1, 1]
    model = generative.NaiveBayes(distributions=kind, rates_weight=1)
    option = "rates_prior" if kind == "poisson" else "probabilities_prior"
    found = refit_sensitivity(model, rows, y, option=option, values=[3])
    j = found.names.index("column 0[0, 1]" if kind == "categorical" else "column 0[0]")
    exact = stats.gamma(5, scale=1 / 4) if kind == "poisson" else stats.beta(5, 4)
    assert_allclose([found.mean[0, j], found.std[0, j]], [exact.mean(), exact.std()])


@pytest.mark.parametrize("kind", ["diag", "full", "tied"])
def test_class_means_have_the_normal_inverse_wishart_spread(kind):
    prior = {"means_prior": 0, "covariances_prior": 2, "dof_prior": 5}
    model = generative.NaiveBayes(**prior)
    if kind != "diag":
        model = generative.GaussianClassifier(covariance_type=kind, **prior)
    y = np.arange(12) // 8
    found = refit_sensitivity(model, X, y, option="means_weight", values=[3])
    own, other = X[:8, 0], X[8:, 0]
    scale, dof = 2 + own @ own - own.sum() ** 2 / 11, 5 + 8 - (kind != "diag")
    if kind == "tied":
        scale, dof = scale + other @ other - other.sum() ** 2 / 7, dof + 4
    exact = stats.t(dof, own.sum() / 11, np.sqrt(scale / dof / 11))
    assert_allclose([found.mean[0, 0], found.std[0, 0]], [exact.mean(), exact.std()])


def test_a_network_matches_the_beta_posterior():
    model = graphical.BayesianNetwork({"a": []})
    found = refit_sensitivity(model, {"a": [0, 0, 0, 1]}, option="prior", values=[2])
    assert_allclose(found.mean[0], [5 / 8, 3 / 8])
    assert_allclose(found.std[0], stats.beta.std(5, 3))


def test_a_summary_with_certain_values():
    def summary(model):
        return {"variance": (model.prior_variance, 0), "noise": (model.noise_variance, 0)}

    found = refit_sensitivity(RIDGE, X, Y, option="prior_variance", values=[2], summary=summary)
    assert found.shift.tolist() == [[np.inf, 0]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"option": "alpha"}, "option must be one of"),
        ({"values": []}, "values is empty"),
        ({"values": 3}, "must be a list"),
        ({"values": [-1]}, "the fit with prior_variance=-1"),
        ({"at": X, "summary": dict}, "Give one"),
        ({"summary": lambda model: model.coef_}, "summary must return"),
        ({"summary": lambda model: {"a": (0, np.inf)}}, "no finite posterior"),
        ({"option": "fit_intercept", "values": [True]}, "other parameters"),
        ({"estimator": mixture.GaussianMixture(), "option": "dof_prior"}, "point estimate"),
        ({"estimator": gp.GPRegressor(optimize=False), "option": "kernel"}, "Give at="),
    ],
)
def test_bad_input(changes, message):
    given = {"estimator": RIDGE, "X": X, "y": Y, "option": "prior_variance", "values": [2]}
    with pytest.raises((TypeError, ValueError), match=message):
        refit_sensitivity(**given | changes)


def test_another_number_of_components_starts_afresh():
    rows = (np.random.default_rng(0).normal(size=40) + 10 * (np.arange(40) % 2))[:, None]
    model = mixture.GaussianMixture(1, inference="variational", random_state=0)
    options = {"option": "n_components", "values": [2]}
    with pytest.raises(ValueError, match="other parameters"):
        refit_sensitivity(model, rows, **options)
    found = refit_sensitivity(model, rows, summary=lambda m: {"k": (len(m.means_), 1)}, **options)
    expected = model.set_params(n_components=2).fit(rows).log_evidence_
    assert found.log_evidence == [pytest.approx(expected)]
