import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.special import logsumexp, softmax

import bayescore
from bayescore.hmm import CategoricalHMM, GaussianHMM, GaussianRegressionHMM
from hmm_cases import each_case, make_case
from oracles import every_path


def enumerate_paths(case, table):
    return every_path(case.parameters["startprob"], case.parameters["transmat"], table)


def marginals(paths, logs):
    return np.einsum("p,ptk->tk", softmax(logs), np.eye(paths.max() + 1)[paths])


def part(covariates, rows):
    return None if covariates is None else covariates[rows]


@each_case
@pytest.mark.parametrize(("n_states", "gaps", "known"), [(2, 0, False), (3, 0.15, True)])
def test_every_answer_matches_enumeration(name, n_states, gaps, known):
    case = make_case(name, n_states)
    (X, z), model = case.data(8, gaps), case.model()
    table, y = case.table(X, z), None
    if known:
        y = [-1, 2, -1, -1, -1, -1, 0, -1]
        table[1, :2] = table[6, 1:] = -np.inf
    paths, logs = enumerate_paths(case, table)
    given = {"y": y, "covariates": z}
    assert_allclose(model.score(X, **given), logsumexp(logs), rtol=1e-12)
    assert_allclose(model.predict_proba(X, **given), marginals(paths, logs), atol=1e-12)
    assert_allclose(model.decode(X, **given).log_probability, logs.max(), rtol=1e-12)
    assert_array_equal(model.predict(X, **given), paths[logs.argmax()])
    causal = [marginals(*enumerate_paths(case, table[: t + 1]))[-1] for t in range(8)]
    assert_allclose(model.filter(X, **given), causal, atol=1e-12)
    draws = model.sample_paths(X, n_draws=2000, random_state=0, **given)
    shares = np.eye(n_states)[draws].mean(axis=0)
    assert_allclose(shares, marginals(paths, logs), atol=4.5 * np.sqrt(0.25 / 2000))


@each_case
def test_sequences_are_independent_of_each_other(name):
    case = make_case(name, 5)
    (X, z), model = case.data(150, 0.1), case.model()
    pieces = [(X[rows], part(z, rows)) for rows in np.s_[:1, 1:71, 71:73, 73:]]
    given = {"lengths": [1, 70, 2, 77], "covariates": z}
    assert_allclose(model.score(X, **given), sum(model.score(x, covariates=c) for x, c in pieces))
    alone = np.vstack([model.predict_proba(x, covariates=c) for x, c in pieces])
    assert_allclose(model.predict_proba(X, **given), alone, atol=1e-12)


@each_case
def test_the_online_filter_carries_on_through_saving(name, tmp_path):
    case = make_case(name, 3)
    (X, z), model = case.data(40, 0.05), case.model()
    follower, found = model.online_filter(), []
    expected, total = model.filter(X, covariates=z), model.score(X, covariates=z)
    model.transmat_[:] = np.nan  # the filter has its own copy
    for rows in np.s_[:1, 1:2, 2:19, 19:]:
        found.append(follower.update(X[rows], covariates=part(z, rows)))
        bayescore.save(pickle.loads(pickle.dumps(follower)), tmp_path / "filter")
        follower = bayescore.load(tmp_path / "filter")
    assert_allclose(np.vstack(found), expected, atol=1e-12)
    assert_allclose(follower.probabilities, expected[-1], atol=1e-12)
    assert_allclose([follower.log_likelihood, follower.n_rows], [total, 40], rtol=1e-12)


def test_the_online_filter_keeps_a_state_that_has_sunk():
    given = {"startprob": [0.5, 0.5], "transmat": np.eye(2), "means": [0, 10], "covars": [1, 1]}
    follower = GaussianHMM.from_parameters(**given).online_filter()
    for x in [0] * 20 + [10] * 30:
        follower.update([x])
    assert_allclose(follower.log_likelihood, -1046.64007384079, rtol=1e-13)
    assert follower.probabilities[1] == 1


def test_a_refused_update_leaves_the_filter_as_it_was():
    given = {"startprob": [1, 0], "transmat": [[0.5, 0.5], [0, 1]], "emissionprob": np.eye(2)}
    follower = CategoricalHMM.from_parameters(**given).online_filter()
    follower.update([0])
    with pytest.raises(ValueError, match="probability zero"):
        follower.update([1, 0])
    assert_array_equal(follower.update([0]), [[1, 0]])
    assert_allclose([follower.log_likelihood, follower.n_rows], [np.log(0.5), 2])


@each_case
def test_a_forecast_is_the_ratio_of_likelihoods(name):
    case = make_case(name)
    (X, z), model = case.data(12), case.model()
    ahead = 1 if name == "autoregression" else 3
    past, column = 12 - ahead, X.shape[1] - 1
    given = {"covariates": part(z, np.s_[:past])}
    forecast = model.forecast(X[:past], ahead, future_covariates=part(z, np.s_[past:]), **given)
    hidden = X.astype(float)
    hidden[past:] = np.nan
    assert_allclose(forecast.probabilities, model.filter(hidden, covariates=z)[past:], atol=1e-12)
    hidden[-1, column] = value = X[-1, column]
    expected = model.score(hidden, covariates=z) - model.score(X[:past], **given)
    assert_allclose(forecast.distributions[column].logpdf(value)[-1], expected, rtol=1e-9)
    stepwise = model.predict_distribution(hidden, column=column, covariates=z)
    assert_allclose(stepwise.logpdf(value)[-1], expected, rtol=1e-9)


@each_case
def test_simulated_rows_follow_their_predictive_distributions(name):
    case = make_case(name)
    X, z = case.data(4000)
    for column in range(X.shape[1]):
        predictive = case.model().predict_distribution(X, column=column, covariates=z)
        errors = (X[-len(predictive) :, column] - predictive.mean()) / predictive.std()
        assert abs(errors.mean()) < 4.5 / np.sqrt(4000)
        assert abs(np.mean(errors**2) - 1) < 4.5 * np.std(errors**2) / np.sqrt(4000)


def test_simulation_has_the_covariances_and_the_transitions():
    case = make_case("Gaussian full")
    X, states = case.model().sample(100_000, random_state=0)
    for k in range(2):
        assert_allclose(np.cov(X[states == k].T), case.parameters["covars"][k], atol=0.06)
        after = states[1:][states[:-1] == k]
        assert_allclose(after.mean(), case.parameters["transmat"][k, 1], atol=0.01)


def test_a_switching_autoregression_forecasts_as_its_enumerated_paths_do():
    transmat, slopes, levels = np.array([[0.8, 0.2], [0.3, 0.7]]), [0.9, -0.5], [1.0, 4.0]
    given = {"startprob": [0.5, 0.5], "transmat": transmat, "covars": [1.0, 0.25]}
    model = GaussianRegressionHMM.from_parameters(coef=slopes, intercept=levels, n_lags=1, **given)
    X = [0.3, 2.0, 3.0]
    paths, logs = every_path(model.filter(X)[-1] @ transmat, transmat, np.zeros((4, 2)))
    mean, variance = 3.0, 0.0
    for states in paths.T:
        mean = np.take(levels, states) + np.take(slopes, states) * mean
        variance = np.take(given["covars"], states) + np.take(slopes, states) ** 2 * variance
    forecast, points = model.forecast(X, 4, n_draws=20_000), np.array([[1.0], [3.0], [6.0]])
    exact = stats.norm.cdf(points, mean, np.sqrt(variance)) @ np.exp(logs)
    assert_allclose(forecast.distributions[0].cdf(points)[:, -1], exact, atol=4 * 0.5 / 20_000**0.5)
    with pytest.raises(ValueError, match="last 1 rows complete"):
        model.forecast([1.0, np.nan])


@pytest.mark.parametrize(
    ("start", "transmat", "expected"),
    [
        ([1, 0], [[0.9, 0.1], [0.3, 0.7]], [0.75, 0.25]),
        ([1, 0], [[0, 1], [1, 0]], [0.5, 0.5]),
        ([1, 0], [[1, 1e-30], [3e-30, 1]], [0.75, 0.25]),
        ([1, 0, 0], [[0.5, 0.1, 0.4], [0, 1, 0], [0, 0, 1]], [0, 0.2, 0.8]),
    ],
)
def test_the_stationary_distribution(start, transmat, expected):
    given = {"startprob": start, "transmat": transmat, "emissionprob": np.eye(len(start))}
    found = CategoricalHMM.from_parameters(**given).stationary_distribution()
    assert_allclose(found, expected, atol=1e-13)


def test_the_online_filter_takes_one_row_at_a_time_or_none():
    case = make_case("autoregression")
    (X, z), model = case.data(9), case.model()
    follower = model.online_filter()
    assert follower.update(X[:0]).shape == (0, 2)
    found = [follower.update(x, covariates=c, y=-1)[0] for x, c in zip(X, z, strict=True)]
    assert_allclose(found, model.filter(X, covariates=z), atol=1e-12)
    assert_allclose(make_case("categorical").model().online_filter().update(1).sum(), 1)
    rows = model.predict_distribution(X, column=0, lengths=[4, 5], covariates=z).rows
    assert_array_equal(rows, [2, 3, 6, 7, 8])


def test_the_online_filter_checks_the_names_in_one_row_of_covariates():
    generator = np.random.default_rng(0)
    X, z = generator.normal(size=30), pd.DataFrame(generator.normal(size=(30, 2)), columns=[*"ab"])
    model = GaussianRegressionHMM(1).fit(X, covariates=z)
    follower = model.online_filter()
    with pytest.raises(ValueError, match=r"must have the columns \['a', 'b'\]"):
        follower.update(X[0], covariates=z.iloc[0][["b", "a"]])
    follower.update(X[0], covariates=z.iloc[0])
    mean = model.intercept_[0] + model.coef_[0] @ z.iloc[0].to_numpy()
    assert_allclose(follower.log_likelihood, stats.norm.logpdf(X[0], mean, model.covars_[0] ** 0.5))


def test_draws_fall_back_on_the_models_own_seed():
    model = make_case("Poisson").model(random_state=3)
    assert_array_equal(model.sample(50)[0], model.sample(50, random_state=3)[0])


@pytest.mark.parametrize("forgets", [False, True])
def test_ctrl_c_stops_every_thread_within_its_sequence(forgets, request):
    model = make_case("Poisson").model(n_jobs=2)
    if not forgets:  # so a thread takes a sequence whole, and not in some 45 spans
        model.transmat_ = np.roll(np.eye(model.n_components), 1, axis=1)
    X = np.tile(model.sample(1000, random_state=0)[0], (8000, 1))
    finished = request.getfixturevalue("finished_after_ctrl_c")
    with pytest.raises(KeyboardInterrupt):
        model.score(X, lengths=[len(X) // 2] * 2)
    assert len(finished) < (45 if forgets else 1)
