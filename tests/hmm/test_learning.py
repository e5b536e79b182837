import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.optimize import linear_sum_assignment
from sklearn.base import clone

from bayescore.hmm import (
    CategoricalHMM,
    GaussianHMM,
    GaussianRegressionHMM,
    PoissonHMM,
    PoissonRegressionHMM,
)
from bayescore.inference.chain import log_likelihood
from hmm_cases import each_case, fit_steps, make_case, matrices

each_inference = pytest.mark.parametrize("inference", ["ml", "map", "variational"])


def agreement(found, states):
    counts = np.zeros((max(found.max(), states.max()) + 1,) * 2)
    np.add.at(counts, (found, states), 1)
    return counts[linear_sum_assignment(counts, maximize=True)].sum() / len(states)


@each_case
@each_inference
def test_the_objective_never_falls_whatever_is_fixed(name, inference):
    case = make_case(name)
    X, z = case.data(300, gaps=0.1)
    # Far from the data's own parameters, so that every step has work to do.
    start = case.fitted(make_case(name).model())
    start["transmat"] = np.array([[0.4, 0.6], [0.5, 0.5]])
    for fixed in [[], *([parameter] for parameter in start)]:
        given = {f"{parameter}_init": values for parameter, values in start.items()}
        model = case.kind(2, inference=inference, fixed=fixed, **given, **case.options)
        model.set_params(**({"n_mix": 2} if "weights" in start else {}))
        fit_steps(model, 8 if fixed else 25, X, lengths=[100, 200], covariates=z)
        assert model.n_iter_ == (8 if fixed else 25)
        assert np.diff(model.history_).min() > -1e-10
        for parameter, values in case.fitted(model).items():
            assert np.allclose(values, start[parameter], rtol=1e-14) == (parameter in fixed)


PRIORS = {
    "startprob": {"startprob_prior": 2.0},
    "transmat": {"transmat_prior": np.array([[3.0, 1.5], [2.0, 4.0]])},
    "weights": {"weights_prior": 3.0},
    "emissionprob": {"emissionprob_prior": 2.5},
    "lambdas": {"lambdas_prior": 3.0, "lambdas_weight": 2.0},
    "means": {"means_prior": 0.5, "means_weight": 2.0},
    "covars": {"covars_prior": 1.5, "dof_prior": 6.0},
    "coef": {"coef_prior": 0.1, "intercept_prior": 1.0, "coef_weight": 2.0},
}


def log_prior(case, p, X, z):
    total, kind = 0.0, case.options.get("covariance_type")
    for name in {"startprob", "transmat", "weights", "emissionprob"} & set(p):
        rows = np.atleast_2d(p[name])
        if case.name == "Bernoulli" and name == "emissionprob":
            rows = np.column_stack([rows.ravel(), 1 - rows.ravel()])
        priors = np.broadcast_to(PRIORS[name][f"{name}_prior"], rows.shape)
        total += sum(map(stats.dirichlet.logpdf, rows, priors))
    if "lambdas" in p:
        total += stats.gamma(3.0, scale=0.5).logpdf(p["lambdas"]).sum()
    covars = np.broadcast_to(np.eye(3), (2, 3, 3))
    if kind:
        covars = matrices(kind, p["covars"], p.get("weights", p["startprob"]).shape, 3)
        if kind in ("full", "tied"):
            law = stats.invwishart(6, 1.5 * np.eye(3))
            total += sum(map(law.logpdf, p["covars"].reshape(-1, 3, 3)))
        else:
            total += stats.invgamma(3.0, scale=0.75).logpdf(p["covars"]).sum()
    gaps = p["means"].reshape(-1, 1, 3) - 0.5 if "means" in p else ()
    if "coef" in p:
        if case.name == "autoregression":
            past = np.vstack([np.full((2, 3), np.nan), X])
            z = np.hstack([past[1:-1], past[:-2], z])
        z = z[~np.isnan(X).all(axis=1) & ~np.isnan(z).any(axis=1)]
        slopes = p["coef"] - 0.1
        level = p["intercept"] - 1 + slopes @ z.mean(axis=0)
        gaps = np.dstack([level, slopes * z.std(axis=0)]).mT
    for rows, matrix in zip(gaps, covars.reshape(-1, 3, 3), strict=False):
        total += stats.multivariate_normal(cov=matrix / 2).logpdf(rows).sum()
    return total


@each_case
@pytest.mark.parametrize("inference", ["ml", "map"])
def test_a_fit_with_gaps_ends_where_an_independent_objective_is_level(name, inference):
    case, priors = make_case(name), {}
    X, z = case.data(400 if name != "multinomial" else 150, gaps=0.1)
    for parameter in case.parameters if inference == "map" else ():
        priors |= PRIORS.get(parameter, {})
    model = case.model(warm_start=True, inference=inference, tol=1e-11, max_iter=5000, **priors)
    best = case.fitted(model.fit(X, covariates=z))

    def objective(p):
        value = log_likelihood(p["startprob"], p["transmat"], case.table(X, z, p))
        return value + (log_prior(case, p, X, z) if priors else 0)

    assert_allclose(model.history_[-1], objective(best), rtol=1e-11)
    generator = np.random.default_rng(0)
    for parameter, values in best.items():
        step = generator.normal(size=values.shape)
        if parameter == "covars" and case.options["covariance_type"] in ("full", "tied"):
            step = values @ (step + step.mT) @ values
        elif parameter not in ("means", "coef", "intercept"):
            summed = parameter in ("startprob", "transmat", "weights", "emissionprob")
            summed &= (name, parameter) != ("Bernoulli", "emissionprob")
            step = values * (step - summed * (values * step).sum(axis=-1, keepdims=True))
        up, down = (objective(best | {parameter: values + s * step}) for s in (1e-5, -1e-5))
        assert abs(up - down) / 2e-5 < 1e-3, parameter


@each_case
def test_the_default_fit_finds_a_model_as_good_as_the_truth(name):
    case = make_case(name)
    X, z = case.data(1500, gaps=0.02)
    blank = case.kind(**case.model(random_state=0).get_params())
    assert blank.fit(X, covariates=z).history_[-1] > case.model().score(X, covariates=z)
    assert blank.converged_


def test_a_good_start_finds_twelve_states():
    truth = make_case("Gaussian diag", 12).model()
    X, _ = truth.sample(30_000, random_state=0)
    assert GaussianHMM(12, random_state=0).fit(X).score(X) > truth.score(X)


def test_states_that_differ_only_in_spread_are_found():
    states = np.tile(np.repeat([0, 1], 100), 5)
    X = np.random.default_rng(0).normal(size=1000) * (1 + 3 * states)
    assert agreement(GaussianHMM(2, random_state=0).fit(X).predict(X), states) > 0.97


def test_a_symbol_that_the_starting_sample_misses_is_still_learned():
    X = np.random.default_rng(0).integers(0, 2, 100_000)
    X[777] = 2
    model = CategoricalHMM(2, tol=1, random_state=0).fit(X)
    assert (model.emissionprob_[:, 2] > 0).all()


@each_inference
def test_a_left_to_right_model_keeps_its_zeros_through_clone_and_warm_start(inference):
    generator = np.random.default_rng(0)
    durations = generator.integers(10, 40, (8, 4))
    states = np.repeat(np.tile(np.arange(4), 8), durations.ravel())
    X = np.array([3.0, -3, 3, 8])[states] + generator.normal(size=len(states))
    transmat = 0.9 * np.eye(4) + 0.1 * np.eye(4, k=1)
    transmat[3, 3], lengths = 1, durations.sum(axis=1)
    model = GaussianHMM(4, startprob_init=[1, 0, 0, 0], transmat_init=transmat, warm_start=True)
    model = clone(model.set_params(inference=inference, random_state=0))
    for _ in range(2):
        model.fit(X, lengths=lengths)
        assert_array_equal(model.transmat_ > 0, transmat > 0)
        assert_array_equal(model.startprob_, [1, 0, 0, 0])
        assert np.mean(model.predict(X, lengths=lengths) == states) > 0.99
    free = (model.aic(X, lengths=lengths) + 2 * model.score(X, lengths=lengths)) / 2
    assert free == pytest.approx(3 + 4 + 4)


def test_known_states_give_the_supervised_estimates():
    X, states = make_case("Gaussian diag", 3).model().sample(500, random_state=0)
    model = GaussianHMM(3).fit(X, states)
    counts = np.zeros((3, 3))
    np.add.at(counts, (states[:-1], states[1:]), 1)
    assert_allclose(model.transmat_, counts / counts.sum(axis=1, keepdims=True))
    assert_allclose(model.means_, [X[states == k].mean(axis=0) for k in range(3)])
    assert_allclose(model.covars_, [X[states == k].var(axis=0) for k in range(3)])
    assert model.data_fingerprint_ != GaussianHMM(1).fit(X).data_fingerprint_


@pytest.mark.parametrize("labelled", [[0, 1, 2], [2, 0]])
def test_a_few_known_states_name_the_rest(labelled):
    X, states = make_case("Gaussian diag", 3).model().sample(900, random_state=0)
    y = np.where((np.arange(900) % 40 == 0) & np.isin(states, labelled), states, -1)
    assert np.mean(GaussianHMM(3, random_state=0).fit(X, y).predict(X) == states) > 0.95


@each_case
def test_a_warm_start_goes_on_as_an_unbroken_fit_does(name):
    case = make_case(name)
    X, z = case.data(200)
    whole, halves = case.model(warm_start=True), case.model(warm_start=True)
    fit_steps(whole, 4, X, covariates=z)
    fit_steps(fit_steps(halves, 2, X, covariates=z), 2, X, covariates=z)
    assert_allclose(halves.history_, whole.history_[2:], rtol=1e-11)


def test_one_state_is_least_squares_on_raw_covariates():
    generator = np.random.default_rng(0)
    z = generator.normal(size=(300, 2)) * [1e3, 1e-6]
    X = z @ [0.5, 2e8] + 1e-3 * generator.normal(size=300)
    expected, squares = np.linalg.lstsq(np.c_[z / [1e3, 1e-6], np.ones(300)], X)[:2]
    model = GaussianRegressionHMM().fit(
        X, covariates=np.c_[z + np.array([1e6, 0]), np.full(300, 7.0)]
    )
    assert_allclose(model.coef_[0, 0], [*(expected[:2] / [1e3, 1e-6]), 0], rtol=1e-9, atol=1e-9)
    assert_allclose(model.covars_[0], squares / 300, rtol=1e-6)


REGIME = np.tile(np.repeat([0, 1], 50), 3)
NOISE = np.random.default_rng(0).normal(size=300)


def test_states_part_though_their_given_values_are_the_same():
    model = GaussianHMM(2, means_init=[0, 0], fixed=["means"], random_state=0)
    assert_allclose(np.sort(model.fit(NOISE * (1 + 4 * REGIME)).covars_[:, 0]), [1, 25], rtol=0.35)
    exposure = np.random.default_rng(0).uniform(1, 10, 300)
    counts = np.random.default_rng(1).poisson(exposure * (1 + 7 * REGIME))
    model = PoissonRegressionHMM(2, coef_init=[1, 1], fixed=["coef"], random_state=0)
    model.fit(counts, covariates=np.log(exposure))
    assert_allclose(np.sort(np.exp(model.intercept_[:, 0])), [1, 8], rtol=0.1)
    with pytest.warns(UserWarning, match="same emissions in state 1"):
        PoissonHMM(2, lambdas_init=[5, 5]).fit(counts)


def test_given_slopes_find_their_own_intercepts():
    states, z = (
        np.tile(np.repeat([0, 1, 2], 50), 2),
        100 + np.random.default_rng(1).normal(size=300),
    )
    model = GaussianRegressionHMM(3, coef_init=[1, 2, 3], fixed=["coef"], random_state=0)
    X = (1 + states) * z + 0.1 * NOISE
    assert_array_equal(model.fit(X, covariates=z).predict(X, covariates=z), states)


@pytest.mark.parametrize("kind", [GaussianRegressionHMM, PoissonRegressionHMM])
def test_covariates_that_differ_only_by_rounding_are_one(kind):
    seconds, X = 1.7e9 + np.arange(300.0), np.round(np.exp(2 + REGIME + 0.2 * NOISE))
    z = np.c_[seconds, seconds / 86400, np.full(300, 1e15)]
    both, one = kind(2, random_state=0).fit(X, covariates=z), kind(2, random_state=0)
    assert_allclose(both.score(X, covariates=z), both.history_[-1], atol=1e-4)
    assert_allclose(both.history_[-1], one.fit(X, covariates=seconds).history_[-1], atol=2e-3)


def test_a_warm_start_on_new_data_may_begin_in_another_state():
    X = np.tile([0] * 20 + [900] * 20, 3)
    model = PoissonHMM(2, warm_start=True, random_state=0).fit(X).fit(X[::-1])
    assert_allclose(np.sort(model.lambdas_[:, 0]), [0, 900])
    model.set_params(fixed=["transmat"], transmat_init=[[0.8, 0.2], [0.3, 0.7]])
    assert_array_equal(model.fit(X).transmat_, model.transmat_init)


@pytest.mark.parametrize("seed", range(3))
def test_clusters_are_numbered_to_suit_the_structural_zeros(seed):
    matrix = 0.9 * np.eye(6) + 0.05 * (np.eye(6, k=1) + np.eye(6, k=-1))
    matrix /= matrix.sum(axis=1, keepdims=True)
    given = {"startprob": np.full(6, 1 / 6), "means": 5 * np.arange(6), "covars": np.ones(6)}
    truth = GaussianHMM.from_parameters(transmat=matrix, **given)
    X, _ = truth.sample(3000, random_state=seed)
    assert GaussianHMM(6, transmat_init=matrix, random_state=seed).fit(X).score(X) > truth.score(X)


def test_the_default_prior_leaves_narrow_states_narrow():
    X = np.tile(np.repeat([0, 1000.0, 3], 50), 2) + 0.1 * NOISE
    fits = [GaussianHMM(n, inference="variational", random_state=0).fit(X) for n in (2, 3, 4)]
    assert np.argmax([fit.log_evidence_ for fit in fits]) == 1
    assert_allclose(fits[1].covars_, 0.01, rtol=0.45)
