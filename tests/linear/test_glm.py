"""Generalised linear models against direct optimisation, quadrature and published figures."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore import mcmc
from bayescore.evidence import importance
from bayescore.linear import BayesianGLM, BayesianLogisticRegression
from densities import pima

X = np.random.default_rng(0).normal(size=(60, 2))
EXTRA = np.arange(60) % 5 + 1.0
LAWS = {
    "gaussian": lambda u, v: stats.norm(u, v**0.5),
    "student_t": lambda u, v: stats.t(4, u, v**0.5),
    "gamma": lambda u, v: stats.gamma(1 / v, 0, v * np.exp(u)),
    "poisson": lambda u, v: stats.poisson(EXTRA * np.exp(u)),
    "binomial": lambda u, v: stats.binom(EXTRA.astype(int), special.expit(u)),
    "logit": lambda u, v: stats.bernoulli(special.expit(u)),
    "probit": lambda u, v: stats.bernoulli(special.ndtr(u)),
}
EXTRAS = {"poisson": {"exposure": EXTRA}, "binomial": {"trials": EXTRA}}


def targets(name):
    return LAWS[name](X @ [1.0, -0.5], 0.2).rvs(random_state=np.random.default_rng(1))


def labels(n_classes):
    scores = X @ np.linspace([-1, 1], [1, 0], n_classes).T
    return (scores + np.random.default_rng(1).gumbel(size=scores.shape)).argmax(axis=1)


def peak(log_density, size):
    """The mode, the covariance there and Laplace's evidence, by differences."""
    mode = optimize.minimize(lambda b: -log_density(b), np.zeros(size), jac="3-point", tol=1e-9).x
    steps = 1e-4 * np.eye(size)
    corners = [(s * t, s * steps[:, None] + t * steps) for s in (1, -1) for t in (1, -1)]
    hessian = (
        -sum(sign * np.apply_along_axis(log_density, 2, mode + h) for sign, h in corners) / 4e-8
    )
    return (
        mode,
        np.linalg.inv(hessian),
        log_density(mode) - np.linalg.slogdet(hessian / 2 / np.pi)[1] / 2,
    )


@pytest.mark.parametrize("name", LAWS)
def test_the_mode_covariance_and_evidence_match_direct_ones(name):
    # The t is so wide that it is concave at every row.
    y, noise = targets(name), {"gaussian": 0.3, "student_t": 9.0, "gamma": 0.3}.get(name)

    def log_density(b):
        law = LAWS[name](X @ b, noise)
        return (law.logpdf(y) if noise else law.logpmf(y)).sum() + stats.norm.logpdf(
            b, 0, [2, 1]
        ).sum()

    model = BayesianGLM(
        likelihood=name, prior_variance=[4, 1], noise_variance=noise, fit_intercept=False
    )
    model.fit(X, y, **EXTRAS.get(name, {}))
    mode, covariance, evidence = peak(log_density, 2)
    assert_allclose(model.coef_, mode, atol=1e-6)
    assert_allclose(model.covariance_, covariance, rtol=1e-4)
    assert_allclose(model.log_evidence_, evidence, atol=1e-4)
    draws = np.random.default_rng(0).multivariate_normal(mode, covariance, 20_000)
    law = LAWS[name](draws @ X.T, noise)
    logs = special.logsumexp(law.logpdf(y) if noise else law.logpmf(y), axis=0) - np.log(20_000)
    assert_allclose(model.log_likelihood(X, y, **EXTRAS.get(name, {})), logs.sum(), atol=0.05)
    mean, std = model.predict(X, return_std=True, **EXTRAS.get(name, {}))
    assert_allclose((mean - law.mean().mean(axis=0)) / std, 0, atol=0.02)


def test_the_softmax_matches_a_direct_fit():
    y, design = labels(3), np.c_[X - X.mean(axis=0), np.ones(60)]

    def log_density(b):
        logs = special.log_softmax(design @ b.reshape(3, 3).T, axis=1)[np.arange(60), y]
        return logs.sum() + stats.norm.logpdf(b.reshape(3, 3), 0, [2, 2, 10]).sum()

    model = BayesianLogisticRegression(prior_variance=4).fit(X, y)
    mode, covariance, evidence = peak(log_density, 9)
    own = np.arange(9).reshape(3, 3)[:, :2].ravel()
    assert_allclose(model.coef_.ravel(), mode[own], atol=1e-5)
    assert_allclose(model.covariance_, covariance[own][:, own], atol=1e-3)
    assert_allclose(model.log_evidence_, evidence, atol=1e-3)
    draws = np.random.default_rng(0).multivariate_normal(mode, covariance, 50_000).reshape(-1, 3, 3)
    expected = special.softmax(draws @ design[:9].T, axis=1).mean(axis=0).T
    assert_allclose(model.predict_proba(X[:9]), expected, atol=0.004)
    origin = draws @ np.r_[-X.mean(axis=0), 1]
    assert_allclose(model.intercept_std_, origin.std(axis=0), rtol=0.02)
    assert_allclose(model.intercept_, mode.reshape(3, 3) @ np.r_[-X.mean(axis=0), 1], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "link"), [("logit", special.log_expit), ("probit", special.log_ndtr)]
)
def test_ep_and_the_bound_against_quadrature(name, link):
    x, y = X[:15], targets(name)[:15]
    grid = np.stack(np.meshgrid(*[np.linspace(-12, 12, 301)] * 2), axis=-1).reshape(-1, 2)
    logs = link(grid @ x.T * (2 * y - 1)).sum(axis=1) + stats.norm.logpdf(grid, 0, 2).sum(axis=1)
    evidence, shares = special.logsumexp(logs) + 2 * np.log(0.08), special.softmax(logs)
    options = {"likelihood": name, "prior_variance": 4, "fit_intercept": False}
    ep, mode = (
        BayesianLogisticRegression(inference=k, **options).fit(x, y) for k in ("ep", "laplace")
    )
    covariance = np.cov(grid.T, aweights=shares, bias=True)
    assert abs(ep.log_evidence_ - evidence) < 0.03
    assert_allclose(ep.coef_[0], shares @ grid, atol=0.01)
    assert np.abs(mode.coef_[0] - shares @ grid).max() > 0.1
    assert_allclose(ep.covariance_, covariance, atol=0.1 * covariance.max())
    assert_allclose(ep.predict_proba(X)[:, 1], shares @ np.exp(link(grid @ X.T)), atol=0.015)
    if name == "logit":

        def bound(touch):
            lam = np.tanh(touch / 2) / (4 * touch)
            precision, shift = np.eye(2) / 4 + 2 * (x.T * lam) @ x, x.T @ (y - 0.5)
            gaussian = (
                shift @ np.linalg.solve(precision, shift) - np.linalg.slogdet(4 * precision)[1]
            )
            return gaussian / 2 + (special.log_expit(touch) - touch / 2 + lam * touch**2).sum()

        best = -optimize.minimize(lambda touch: -bound(touch), np.ones(15)).fun
        found = BayesianLogisticRegression(inference="variational", **options).fit(x, y)
        assert_allclose(found.log_evidence_, best, atol=1e-6)
        assert best < evidence


def every_model():
    models = [(BayesianGLM(likelihood=k), targets(k), EXTRAS.get(k, {})) for k in LAWS]
    models += [
        (BayesianLogisticRegression(inference=k), labels(2), {}) for k in ("ep", "variational")
    ]
    cases = [*models, (BayesianLogisticRegression(), labels(3), {})]
    return pytest.mark.parametrize(
        ("model", "y", "extras"), cases, ids=[*LAWS, "ep", "bound", "softmax"]
    )


def fitted(model, inputs, y, extras, weights=None, **options):
    return type(model)(**model.get_params() | options).fit(inputs, y, weights, **extras)


@every_model()
@pytest.mark.parametrize("prior", ["ridge", "ard"])
def test_learned_variances_are_a_peak_of_the_evidence(model, y, extras, prior):
    best = fitted(model, X, y, extras, prior=prior, tol=1e-9)
    noise = getattr(best, "noise_variance_", None)

    def evidence(logs):
        given = {"prior_variance": best.prior_variance_ * np.exp(logs[:2])}
        given |= {"noise_variance": noise * np.exp(logs[2])} if noise else {}
        return fitted(model, X, y, extras, **given).log_evidence_

    assert_allclose(evidence(np.zeros(3)), best.log_evidence_, atol=1e-7)
    for step in 1e-4 * np.array([[1, prior == "ridge", 0], [1, 1, 0], [0, 0, 1]]):
        assert max(evidence(step), evidence(-step)) < best.log_evidence_ + 2e-7


@every_model()
def test_units_and_offsets_of_columns_change_nothing(model, y, extras):
    x = X.round(4)
    raw = np.c_[x * [1e4, 1e-30] + [1.7e9, 0], np.full(60, 7.7)]
    plain, found = fitted(model, x, y, extras), fitted(model, raw, y, extras)
    assert_allclose(found.predict_latent(raw), plain.predict_latent(x), atol=1e-6)
    assert_allclose(found.coef_[..., :2] * [1e4, 1e-30], plain.coef_, atol=1e-6)
    assert_allclose(found.log_evidence_, plain.log_evidence_, atol=1e-6)


@every_model()
def test_weights_are_repeats(model, y, extras):
    weights = np.arange(60) % 4
    rows = np.arange(60).repeat(weights)
    repeated = fitted(model, X[rows], y[rows], {k: v[rows] for k, v in extras.items()})
    found = fitted(model, X, y, extras, weights)
    assert_allclose(found.predict_latent(X), repeated.predict_latent(X), atol=1e-5)
    assert_allclose(found.log_evidence_, repeated.log_evidence_, atol=1e-6)


@every_model()
def test_models_survive_files_and_threads(model, y, extras, tmp_path):
    rows = np.arange(60).repeat(400 if model.likelihood == "poisson" else 1)
    frame, extras = pd.DataFrame(X[rows]).add_prefix("x"), {k: v[rows] for k, v in extras.items()}
    one, two = (fitted(model, frame, y[rows], extras, n_jobs=n) for n in (1, 2))
    bayescore.save(one, tmp_path / "model")
    for other in (bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(one)), two):
        found = (m.predict_distribution(frame[:5]).std() for m in (one, other))
        assert_array_equal(*found)


@pytest.mark.parametrize("name", ["gaussian", "student_t", "gamma"])
@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_units_of_the_target_change_the_fit_as_they_should(name, unit):
    plain, found = (BayesianGLM(likelihood=name).fit(X, targets(name) * k) for k in (1, unit))
    assert_allclose(np.divide(found.predict(X, True), unit), plain.predict(X, True), rtol=1e-5)
    assert_allclose(found.log_evidence_ + 60 * np.log(unit), plain.log_evidence_, atol=1e-6)


@pytest.mark.parametrize("name", ["gaussian", "student_t", "gamma", "poisson"])
def test_a_constant_target_is_predicted(name):
    mean, std = BayesianGLM(likelihood=name).fit(X, np.full(60, 3.0)).predict(X, True)
    assert_allclose(mean, 3, rtol=0.01)
    assert (std < (2 if name == "poisson" else 1e-3)).all()


def test_the_t_sets_wild_targets_aside():
    y = targets("gaussian")
    clean = BayesianGLM(likelihood="student_t").fit(X[6:], y[6:])
    y[:6] = 1e3, -1e6, 50, 1e12, 30, 40
    found = BayesianGLM(likelihood="student_t").fit(X, y)
    assert_allclose(found.coef_, clean.coef_, atol=0.03)
    assert found.noise_variance_ < 3 * clean.noise_variance_


def test_separable_classes():
    x, y = [[-2], [-1], [1], [2]], [0, 0, 1, 1]
    model = BayesianLogisticRegression(prior_variance=1, fit_intercept=False).fit(x, y)
    assert_allclose(
        [model.coef_.item(), model.covariance_.item()], [1.00659431487, 0.44972864332], rtol=1e-10
    )
    for options in ({}, {"inference": "ep"}, {"inference": "variational"}, {"prior": "ard"}):
        model = BayesianLogisticRegression(**options).fit(X, X[:, 0] > 0)
        assert model.score(X, X[:, 0] > 0) > 0.95
        assert np.isfinite(model.predict_log_proba(1e6 * X)).all()
    for likelihood in ("logit", "probit"):
        for inputs, classes in [(x, y), ([[0], [0], [0], [1], [1]], [0, 1, 0, 1, 1])]:
            with pytest.raises(ValueError, match="separation"):
                BayesianLogisticRegression(prior="flat", likelihood=likelihood).fit(inputs, classes)


def test_a_huge_count_needs_the_line_search():
    model = BayesianGLM(prior="flat").fit(np.r_[np.zeros(99), 1][:, None], np.r_[np.ones(99), 1e6])
    assert_allclose([model.intercept_, *model.coef_], [0, np.log(1e6)], atol=1e-9)
    assert_allclose(model.intercept_std_, 99**-0.5)
    assert (model.log_evidence_, "flat prior" in model.evidence_kind_) == (None, True)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_the_users_own_intercept_beside_a_timestamp(n_classes):
    x, y = X.round(2) * 100, labels(n_classes)
    model = BayesianLogisticRegression(prior_variance=[1e20, 1, 1], fit_intercept=False)
    plain = fitted(model, np.c_[np.ones(60), x], y, {}, prior_variance=[1e8, 1, 1])
    found = fitted(model, np.c_[np.ones(60), x + np.array([1.7e7, 0])], y, {})
    assert_allclose(found.coef_[:, 1:], plain.coef_[:, 1:], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("columns", "laplace", "exact"),
    [
        (["npreg", "glu", "bmi", "ped"], -257.25, -257.23),
        (["npreg", "glu", "bmi", "ped", "age"], -259.89, -259.85),
    ],
)
def test_pima_evidences(columns, laplace, exact, reference_data):
    inputs, y = pima(reference_data, columns)
    sampled = importance(mcmc.targets.GLM(inputs, y, prior_variance=100), random_state=0)
    models = (
        BayesianLogisticRegression(inference=k, prior_variance=100) for k in ("laplace", "ep")
    )
    by_laplace, by_ep = (model.fit(inputs[:, 1:], y).log_evidence_ for model in models)
    assert_allclose(by_laplace, laplace, atol=0.011)
    assert abs(by_ep - exact) < abs(by_laplace - exact)
    assert abs(by_ep - sampled.log_evidence) < 4 * sampled.standard_error < 0.03


@pytest.mark.parametrize(
    ("model", "y", "extras", "message"),
    [
        (BayesianLogisticRegression(), pd.Series(["a", "b", None] * 20), {}, "no label at row 2"),
        (BayesianGLM(), -EXTRA, {}, r"'poisson'.*got -1.0 at row 0"),
        (BayesianGLM(likelihood="gamma"), EXTRA - 1, {}, "positive numbers"),
        (BayesianGLM(likelihood="binomial"), EXTRA, {"trials": 4}, "got 5.0 at row 4"),
        (BayesianGLM(likelihood="binomial"), EXTRA, {"trials": 5.5}, "trials must be whole"),
        (BayesianGLM(), EXTRA, {"trials": 5}, "trials goes with"),
        (BayesianGLM(), EXTRA, {"exposure": EXTRA - 1}, "exposure must be positive"),
        (BayesianGLM(), EXTRA, {"exposure": [1, 2]}, "exposure must have one value"),
        (BayesianGLM(noise_variance=1), EXTRA, {}, "has no noise_variance"),
        (BayesianGLM(prior_variance=[1, 2, 3]), EXTRA, {}, "prior_variance must be"),
        (BayesianGLM(prior="ard", prior_variance=1), EXTRA, {}, "goes with prior='ridge'"),
        (BayesianGLM(prior="flat"), 1.0 * (X[:, 0] == X[:, 0].max()), {}, "separation"),
        (BayesianLogisticRegression(inference="ep"), labels(3), {}, "inference='ep'.*3 classes"),
        (BayesianLogisticRegression(inference="ep", prior="flat"), labels(2), {}, "proper prior"),
        (
            BayesianLogisticRegression(inference="variational", likelihood="probit"),
            labels(2),
            {},
            "'logit'",
        ),
    ],
)
def test_bad_input_is_refused_and_leaves_no_fit(model, y, extras, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, y, **extras)
    assert not hasattr(model, "n_features_in_")


@pytest.mark.parametrize("prior", ["ridge", "ard"])
def test_a_column_that_never_varied_is_left_out(prior, tmp_path):
    y, later = targets("poisson"), np.c_[X, np.full(60, 100)]
    expected = BayesianGLM(prior=prior).fit(X, y).predict(X, True)
    model = BayesianGLM(prior=prior).fit(np.c_[X, np.zeros(60)], y)
    assert model.prior_variance_[2] == model.coef_[2] == model.covariance_[2, 2] == 0
    bayescore.save(model, tmp_path / "model")
    assert_allclose(bayescore.load(tmp_path / "model").predict(later, True), expected)
    given = BayesianGLM(prior_variance=model.prior_variance_).fit(np.c_[X, EXTRA], y)
    assert_allclose(given.predict(later, True), expected)


@pytest.mark.parametrize("name", ["gaussian", "student_t"])
@pytest.mark.parametrize("prior", ["ridge", "ard", "flat"])
def test_an_offset_of_the_target_changes_only_the_intercept(name, prior):
    y = X @ [0.1, -0.05] + 0.01 * targets(name)[::-1] + 1.7e9
    plain, found = (BayesianGLM(likelihood=name, prior=prior).fit(X, y - k) for k in (1.7e9, 0))
    assert_allclose(found.coef_, plain.coef_, atol=1e-9)
    assert_allclose(found.intercept_ - 1.7e9, plain.intercept_, atol=1e-6)


@pytest.mark.parametrize("name", EXTRAS)
def test_counts_are_judged_with_their_exposure_or_trials(name):
    y, (key,) = targets(name), EXTRAS[name]
    model = BayesianGLM(likelihood=name).fit(X[:30], y[:30], **{key: EXTRA[:30]})
    for method in (model.score, model.log_likelihood):
        with pytest.raises(ValueError, match=f"fitted with {key}"):
            method(X, y)
    errors = y[30:] - EXTRA[30:] * model.predict(X[30:])
    with config_context(enable_metadata_routing=True):
        model.set_fit_request(**{key: True}).set_score_request(**{key: True})
        scores = cross_val_score(model, X, y, cv=2, params=EXTRAS[name])
    assert_allclose(scores[1], 1 - np.mean(errors**2) / y[30:].var())


def test_a_rate_that_rests_on_zeros_is_small():
    level = np.arange(120) % 4
    inputs, y = np.eye(4)[level], np.array([0, 5, 9, 7])[level]
    for model in (BayesianGLM(prior="ard"), BayesianGLM(prior_variance=100)):
        assert 0 < model.fit(inputs, y).predict(inputs[:1]) < 1 / 30
    assert (BayesianGLM().fit(X, np.zeros(60)).predict(X) < 0.1).all()
    with pytest.warns(UserWarning, match="counts of zero alone"):  # a slope that nothing bounds
        BayesianGLM(prior_variance=1e6).fit(np.linspace(0, 1, 50)[:, None], np.r_[np.zeros(49), 3])


@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_of_separate_classes_are_near_those_of_the_true_posterior(n_classes):
    y = np.arange(24) % n_classes
    places = np.c_[np.cos(2 * np.pi * y / n_classes), np.sin(2 * np.pi * y / n_classes)]
    x = places + 0.15 * X[:24]
    model = BayesianLogisticRegression(prior_variance=900, fit_intercept=False).fit(x, y)
    draws = np.random.default_rng(0).normal(0, 30, (100_000, n_classes, 2))
    draws[:, 0] *= n_classes > 2
    logs = special.log_softmax(draws @ x.T, axis=1)[:, y, np.arange(24)]
    truth = special.softmax(logs.sum(axis=1)) @ np.exp(logs)
    mean, std = model.predict_latent(x)
    assert np.median(np.abs(mean) / std) < 1  # so the mode's Gaussian would be timid
    assert_allclose(model.predict_proba(x)[np.arange(24), y], truth, atol=0.02)


def test_a_boundary_is_uncertain_across_the_gap_between_classes():
    x = np.r_[np.linspace(-6, -2, 50), np.linspace(2, 6, 50)][:, None]
    for inference in ("laplace", "ep"):
        model = BayesianLogisticRegression(inference=inference).fit(x, x[:, 0] > 0)
        inside, beyond = model.predict_proba([[0.3], [4]])[:, 1]
        assert 0.5 < inside < 0.8 < 0.98 < beyond


def test_ard_that_fits_the_noise_warns():
    inputs = np.random.default_rng(0).normal(size=(20, 41))
    with pytest.warns(UserWarning, match="fitted the noise"):
        BayesianGLM(likelihood="gaussian", prior="ard").fit(inputs[:, 1:], inputs[:, 0])


def test_other_honest_answers():
    with pytest.raises(ValueError, match="linearly dependent"):
        BayesianGLM(prior="flat").fit(np.c_[X, X.sum(axis=1)], EXTRA)
    with pytest.warns(ConvergenceWarning):
        assert not BayesianGLM(max_iter=1).fit(X, EXTRA).converged_
    assert BayesianGLM().fit(X, EXTRA / 2).log_evidence_ is None
    with pytest.raises(ValueError, match="7 at row 0, which is not among"):
        BayesianLogisticRegression().fit(X, labels(2)).log_likelihood(X[:1], [7])


@parametrize_with_checks(
    [BayesianGLM(), BayesianLogisticRegression(), BayesianLogisticRegression(inference="ep")]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
