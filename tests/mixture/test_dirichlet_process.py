import gc
import multiprocessing
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore.mixture import DirichletProcessMixture
from bayescore.mixture._partitions import Problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
SIX = np.array([[0, 0.2], [0.5, -0.3], [1.5, 1], [2.5, 2.2], [3, 1.8], [-1, 2]])
SCALE = np.array([[1.0, 0.3], [0.3, 2.0]])
PRIOR = {"means_prior": 1.0, "means_weight": 0.3, "covariances_prior": SCALE, "dof_prior": 5}
QUICK = {"n_draws": 8, "n_warmup": 4, "n_chains": 2, "n_particles": 0, "random_state": 0}
REGIMES = np.tile(np.repeat([0, 1], 50), 2)
TWO = (8 * REGIMES + np.random.default_rng(0).normal(size=200))[:, None]


def fitted(X, weight=None, **options):
    return DirichletProcessMixture(**QUICK | options).fit(X, sample_weight=weight)


def partitions(n):
    if not n:
        return [()]
    return [
        (*p[:k], (*(p[k] if k < len(p) else ()), n - 1), *p[k + 1 :])
        for p in partitions(n - 1)
        for k in range(len(p) + 1)
    ]


def enumerated(X, learned):
    """The joint density of X and each number of clusters. Only the last row may have gaps."""

    @cache
    def marginal(rows):
        if not rows:
            return 1.0
        past, x = X[list(rows[:-1])] - 1, X[rows[-1]] - 1
        weight, df, seen = 0.3 + len(past), 4 + len(past), ~np.isnan(x)
        mean = past.sum(axis=0) / weight
        shape = (SCALE + past.T @ past - weight * np.outer(mean, mean)) * (1 + 1 / weight) / df
        law = stats.multivariate_t(mean[seen], shape[np.ix_(seen, seen)], df)
        return marginal(rows[:-1]) * law.pdf(x[seen]) * max(len(past), 1)

    def prior(alpha, k):
        return alpha**k / special.poch(alpha, len(X))

    def averaged(k):
        return integrate.quad(lambda alpha: prior(alpha, k) * np.exp(-alpha), 0, 60)[0]

    totals = np.zeros(len(X) + 1)
    for p in partitions(len(X)):
        totals[len(p)] += np.prod([marginal(rows) for rows in p])
    return totals * [k and (averaged(k) if learned else prior(1.5, k)) for k in range(len(X) + 1)]


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("gap", [False, True])
def test_six_points_match_enumeration(gap, learned):
    X = SIX.copy()
    X[5, 0] = np.nan if gap else X[5, 0]
    options = {"concentration": None if learned else 1.5, "n_draws": 4000, "n_particles": 128}
    model = DirichletProcessMixture(random_state=0, n_jobs=1, **options, **PRIOR).fit(X)
    exact = enumerated(X, learned)
    for k in range(1, 6):
        hits = bayescore.mcmc.Trace(1.0 * (model.trace_["n_clusters"] == k))
        assert abs(model.n_clusters_probabilities_[k] - exact[k] / exact.sum()) < 4 * hits.mcse()
    assert abs(model.log_evidence_ - np.log(exact.sum())) < 5 * model.log_evidence_error_ < 0.2


@pytest.mark.parametrize("n_moves", [0, 6])
def test_a_long_chain_matches_enumeration_with_and_without_splits(n_moves):
    # A Gibbs sweep hides most of a wrong split's bias, so it takes many draws to show.
    problem = Problem(SIX - 1, np.linalg.cholesky(SCALE), 0.3, 5, 1.5, 0, 1, lambda: None)
    chain, records = problem.empty(np.random.default_rng(0), 1.5), np.empty((200_000, 3))
    chain.seat(6)
    chain.sweep(n_moves, records)
    batches = (records[:, :1] == np.arange(1, 7)).reshape(100, -1, 6).mean(axis=1)
    exact = enumerated(SIX, False)
    assert (np.abs(batches.mean(axis=0) - exact[1:] / exact.sum()) < 4 * stats.sem(batches)).all()


def test_gaps_follow_the_conditional_student():
    X = np.random.default_rng(0).normal(size=(12, 4)) @ np.triu(np.ones((4, 4)))
    prior = {"means_prior": 0, "means_weight": 1, "covariances_prior": 2, "dof_prior": 6}
    model = DirichletProcessMixture(concentration=1e-200, **prior, **QUICK).fit(X)
    mean, seen = X.sum(axis=0) / 13, np.array([False, True, False, True])
    S = (2 * np.eye(4) + X.T @ X - 13 * np.outer(mean, mean)) * 14 / 13 / 15
    row, own = np.where(seen, 1.5, np.nan), S[np.ix_(seen, seen)]
    expected = stats.multivariate_t(mean[seen], own, 15).logpdf(row[seen])
    assert_allclose(model.score_samples([row]), expected)
    gain, gap = np.linalg.solve(own, S[seen]).T, (row - mean)[seen]
    variances = np.diag(S - gain @ S[seen]) * (15 + gap @ np.linalg.solve(own, gap)) / 15
    filled, stds = model.impute([row], return_std=True)
    assert_allclose([filled[0], stds[0] ** 2], [mean + gain @ gap, variances], atol=1e-10)
    law = model.predict_distribution([[np.nan, 1.5, 7, 1.5], row], column=2)
    exact = stats.t(17, filled[0, 2], np.sqrt(variances[2] * 15 / 17))
    assert_allclose(law.logpdf([0.3, 4.0]), exact.logpdf([0.3, 4.0]))
    assert_allclose(np.cov(model.sample(20_000)[0].T), S * 15 / 13, atol=0.05 * S.max())


def test_finds_the_clusters_of_raw_gappy_data_and_saves_them(tmp_path):
    generator = np.random.default_rng(0)
    labels = generator.integers(8, size=5000)
    X = 8 * generator.normal(size=(8, 6))[labels] + generator.normal(size=(5000, 6))
    X[generator.random(X.shape) < 0.05] = np.nan
    X = X * [1e-6, 1, 1, 1, 1, 1e6] + [0, 1.7e9, 0, 0, 0, 0]
    model = DirichletProcessMixture(**QUICK | {"n_warmup": 30}).fit(X)
    assert model.n_components_ == 8
    assert adjusted_rand_score(labels, model.labels_) > 0.99
    bayescore.save(model, tmp_path / "model")
    assert_array_equal(bayescore.load(tmp_path / "model").impute(X), model.impute(X))


def test_a_columns_distribution_is_a_ratio_of_densities():
    X = np.hstack([TWO, 1e3 * TWO[::-1] + 1e6])
    model = fitted(pd.DataFrame(X, columns=["a", "b"]))
    rows = pd.DataFrame({"a": [4.0, 0.0, np.nan], "b": 1e6 + np.array([100, 7000, -500])})
    law, blank = model.predict_distribution(rows, column="b"), rows.assign(b=np.nan)
    assert_allclose(law.logpdf(rows["b"]), model.score_samples(rows) - model.score_samples(blank))
    filled, stds = model.impute(blank, return_std=True)
    assert_allclose([law.mean(), law.std()], [filled[:, 1], stds[:, 1]])
    with pytest.raises(ValueError, match=r"column must be .* got 'c'"):
        model.predict_distribution(rows, column="c")


def test_the_predictive_density_matches_enumeration():
    options = {"concentration": 1.5, "n_chains": 1, "n_draws": 1000, "n_averaged": 1000} | PRIOR
    found = [np.exp(fitted(SIX[:5], **options, random_state=s).score(SIX[5:])) for s in range(8)]
    exact = enumerated(SIX, False).sum() / enumerated(SIX[:5], False).sum()
    assert abs(np.mean(found) - exact) < 4 * stats.sem(found) < 0.02 * exact


@pytest.mark.parametrize(("scale", "shift"), [(1, 1.7e9), (1e-5, 0), (1e80, 0)])
def test_units_change_only_the_units(scale, shift):
    plain, raw = fitted(TWO, n_particles=4), fitted(scale * TWO + shift, n_particles=4)
    assert adjusted_rand_score(REGIMES, raw.labels_) == 1
    assert_allclose((raw.means_ - shift) / scale, plain.means_, atol=1e-5)
    assert_allclose(raw.covariances_ / scale**2, plain.covariances_, rtol=1e-5)
    assert_allclose(raw.log_evidence_ + 200 * np.log(scale), plain.log_evidence_, atol=1e-3)
    assert_allclose(raw.history_ + 200 * np.log(scale), plain.history_, atol=1e-3)


def test_layouts_and_types_give_the_same_bits():
    X = np.random.default_rng(0).integers(0, 200, (60, 2)) * 1.0
    X.flags.writeable, expected = False, fitted(X.copy()).score_samples(X)
    forms = X, np.asfortranarray(X), X[::-1].copy()[::-1], *map(X.astype, (">f8", "u1", "f4"))
    for form in forms:
        assert_array_equal(fitted(form).score_samples(form), expected)
        assert_array_equal(form, X)


def densities(n_jobs):
    model = fitted(np.vstack([TWO, [[50.0]]]), n_jobs=n_jobs, n_particles=2)
    return np.append(model.score_samples(TWO), model.log_evidence_)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_a_seed_gives_the_same_bits_on_any_threads_and_after_a_fork():
    assert_array_equal(expected := densities(3), densities(1))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(densities, (2,)).get(30), expected)


def test_results_outlive_the_model_and_pickle():
    model = fitted(TWO)
    copy, means, draws = pickle.loads(pickle.dumps(model)), model.means_, model.trace_.draws
    del model
    gc.collect()
    assert_array_equal(means, copy.means_)
    assert_array_equal(draws, copy.trace_.draws)


def test_weights_are_repeats_and_do_not_split_clusters():
    weight = 3 + np.arange(200) % 5
    model = fitted(TWO, weight)
    assert_array_equal(model.means_, fitted(TWO.repeat(weight, axis=0)).means_)
    assert adjusted_rand_score(REGIMES, model.labels_) == 1


def test_constant_columns_are_left_out():
    with pytest.warns(UserWarning, match=r"Column 0 of X is constant. Such columns \(3 here\)"):
        model = fitted(np.hstack([np.full((200, 3), 5.0), TWO]))
    plain = fitted(TWO)
    assert_array_equal(model.means_, np.hstack([np.full((2, 3), 5), plain.means_]))
    assert_array_equal(model.covariances_, np.pad(plain.covariances_, [(0, 0), (3, 0), (3, 0)]))
    assert_array_equal(
        model.impute([[np.nan, 6, 5, 1]], return_std=True), [[[5, 6, 5, 1]], [[0] * 4]]
    )
    assert_array_equal(model.sample(3)[0], np.hstack([np.full((3, 3), 5), plain.sample(3)[0]]))
    assert model.score([[5, 5, 5, 1]]) == plain.score([[1]])
    with pytest.raises(ValueError, match="Column 1 of X was always 5"):
        model.predict_distribution([[5, 5, 5, 1]], column=1)


def test_two_repeated_points_get_half_each_and_a_warning():
    with pytest.warns(UserWarning, match="is constant|throughout cluster") as caught:
        model = fitted(np.repeat([[0.0, 5], [1, 5]], 20, axis=0))
    assert any("throughout cluster" in str(each.message) for each in caught)
    assert_array_equal(model.weights_, [0.5, 0.5])
    pull = 0.5 * model.means_weight_ / (model.means_weight_ + 20)  # towards the prior's mean
    assert_allclose(np.sort(model.means_, axis=0), [[pull, 5], [1 - pull, 5]])


def test_collinear_columns_get_a_warning():
    with pytest.warns(UserWarning, match="Column 1 of X is a linear function"):
        model = fitted(1e6 * np.hstack([TWO, TWO]))
    assert adjusted_rand_score(REGIMES, model.labels_) == 1


def test_chains_that_disagree_say_so():
    with pytest.warns(ConvergenceWarning, match="R-hat"):
        model = fitted(TWO, concentration_prior=(1e-3, 1e-3), n_warmup=0, n_draws=4, n_chains=8)
    assert not model.converged_


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"concentration": 0}, ValueError, "concentration must"),
        ({"means_weight": -1}, ValueError, "means_weight must"),
        ({"dof_prior": 0}, ValueError, "dof_prior must"),
        ({"covariances_prior": -1}, ValueError, "covariances_prior must"),
        ({"n_draws": 10**13}, MemoryError, "Lower n_draws"),
        ({"n_particles": 10**13}, MemoryError, "Lower n_particles"),
    ],
)
def test_a_bad_option_is_named_and_leaves_the_last_fit(options, error, message):
    model = fitted(SIX[:, :1])
    before = model.score_samples(TWO)
    with pytest.raises(error, match=message):
        model.set_params(**options).fit(TWO)
    assert_array_equal(model.score_samples(TWO), before)


def test_bad_data_are_named():
    with pytest.raises(ValueError, match=r"whole numbers.*0\.5 at row 2"):
        fitted(SIX, [0, 1, 0.5, 1, 1, 1])
    with pytest.raises(MemoryError, match="BayesianGaussianMixture"):
        fitted(SIX, np.full(6, 1e13))
    with pytest.raises(ValueError, match=r"X has 1e\+200"):
        fitted(SIX).predict([[1e200, 0]])


@pytest.mark.filterwarnings("ignore:Column . of X is:UserWarning")
@parametrize_with_checks([DirichletProcessMixture(**QUICK)])
def test_follows_scikit_learn(estimator, check):
    check(estimator)
