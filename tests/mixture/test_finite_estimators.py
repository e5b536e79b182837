"""Finite mixtures on hard inputs, and as estimators."""

import gc
import json
import multiprocessing
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import issparse
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayescore
from bayescore import mixture
from bayescore.mixture import BayesianGaussianMixture, GaussianMixture

R = np.random.default_rng
REGIMES = np.tile(np.repeat([0, 1], 50), 2)
TWO = (8.0 * REGIMES + R(0).normal(size=200))[:, None]
SAVED = Path(__file__).parents[1] / "saved" / "mixtures"


class Rounding:
    """scikit-learn's checks give real numbers, which these read as bits."""

    gap = np.nan

    def _check_values(self, table, family):
        if issparse(table.values):
            table.values.data = np.floor(table.values.data % 2)
        else:
            values = np.asarray(table.values)
            table.values = np.where(np.isnan(values), self.gap, values % 2 >= 1)


class Bits(Rounding, mixture.BernoulliMixture): ...


class Symbols(Rounding, mixture.CategoricalMixture): ...


class Counts(Rounding, mixture.PoissonMixture): ...


class Words(Rounding, mixture.MultinomialMixture):
    gap = 0.0  # without n_trials, a row cannot be partly missing


def unsuited(estimator):
    reason = "it takes whatever has predict_proba for a classifier; see test_finite_sparse.py"
    names = ["check_estimator_sparse_array", "check_estimator_sparse_matrix"]
    return dict.fromkeys(names if estimator._SPARSE else [], reason)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks(
    [GaussianMixture(), BayesianGaussianMixture(), Bits(), Symbols(n_symbols=2), Counts(), Words()],
    expected_failed_checks=unsuited,
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("X", [TWO + 1.7e9, (TWO + 2e4).astype(np.float32)])
def test_an_offset_leaves_the_variances(X, kind):
    model = GaussianMixture(2, covariance_type=kind, random_state=0).fit(X)
    expected = [0.9199] if kind == "tied" else [0.8695, 0.9704]
    assert_allclose(np.sort(model.covariances_.ravel()), expected, atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*variance floor")
@pytest.mark.parametrize("cls", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize("X", [1e-5 * TWO, 1e6 * np.c_[TWO, TWO]])
def test_labels_do_not_depend_on_units(X, cls):
    labels = cls(2, random_state=0).fit_predict(X)
    assert_array_equal(labels != labels[0], REGIMES)


def test_spare_components_stay_inside_the_data():
    with pytest.warns(UserWarning, match="has no rows in|variance floor") as caught:
        model = GaussianMixture(4, random_state=0).fit(np.repeat([[0.0, 5], [1, 5]], 20, 0))
    assert len(caught) == 2
    assert_allclose(np.sort(model.weights_), [0, 0, 0.5, 0.5], atol=1e-8)
    assert_allclose(model.means_[:, 1], 5)
    assert np.abs(model.means_[:, 0] - 0.5).max() <= 0.5 + 1e-12


def test_layouts_and_types_give_one_result_that_outlives_its_model():
    X = R(0).integers(0, 200, (60, 2)) * 1.0
    X.flags.writeable = False
    forms = [np.asfortranarray(X), X[::-1].copy()[::-1], *map(X.astype, [">f8", "u1", "i8", "f4"])]
    means = [GaussianMixture(2, n_init=1, random_state=0).fit(each).means_ for each in [X, *forms]]
    gc.collect()
    assert_allclose(means[1:], [means[0]] * 6, rtol=1e-9)


def threaded(n_jobs):
    X = np.tile(np.c_[TWO, TWO[::-1] ** 2], (400, 1))
    X[::7, 0] = np.nan
    return GaussianMixture(2, n_init=1, tol=100, random_state=0, n_jobs=n_jobs).fit(X).covariances_


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork")
def test_threads_and_a_forked_child_give_the_same_bits():
    expected = threaded(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(threaded, (2,)).get(30), expected)
    assert_array_equal(threaded(1), expected)


def test_a_fit_holds_no_array_of_rows_by_components():
    X = R(0).normal(size=(200_000, 1))
    given = {"means_init": X[:32], "covariances_init": np.ones(32)}
    tracemalloc.start()
    GaussianMixture(32, tol=1e9, n_jobs=1, **given).fit(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 32 * 8 / 10


def test_a_batch_that_tells_nothing_changes_nothing():
    model = GaussianMixture(2, random_state=0).partial_fit(TWO)
    before = pickle.dumps(model)
    model.partial_fit([[np.nan]], decay=0.5).partial_fit(TWO, sample_weight=0)
    assert pickle.dumps(model) == before


def test_bad_input_is_named():
    bits = mixture.BernoulliMixture.from_parameters(weights=[1], probabilities=[[0, 0.5]])
    assert bits.score_samples([[1, 1]]) == -np.inf
    symbols = mixture.CategoricalMixture(inference="map").fit([[0, 0], [1, 3]])
    for call, message in [
        (lambda: bits.predict([[0, 1], [1, 1]]), "Row 1 of X has probability zero"),
        (lambda: bits.predict([[0, 2]]), "0 or 1.*row 0, column 1"),
        (lambda: bits.predict_distribution([[0, 1]]), "column must be .* got None"),
        (lambda: GaussianMixture().fit([[1.0], [np.inf]]), "inf at row 1"),
        (lambda: GaussianMixture(dof_prior=3).fit(TWO), "dof_prior is set"),
        (lambda: GaussianMixture(covariances_init=-1).fit(TWO), "covariances must have positive"),
        (lambda: GaussianMixture().sample_posterior(TWO, sample_weight=0.5), "whole numbers"),
        (lambda: mixture.MultinomialMixture().fit([[1, np.nan]]), "Set n_trials"),
        (lambda: mixture.BernoulliMixture().fit([[1, np.nan]]), "Column 1 of X has no value"),
        (lambda: mixture.CategoricalMixture().fit([[1, np.nan]]), "Column 1 of X has no value"),
        (lambda: symbols.predict([[2, 0]]), "Row 0 of X has probability zero.*n_symbols"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize(
    "name", ["Gaussian", "BayesianGaussian", "Bernoulli", "Categorical", "Multinomial", "Poisson"]
)
def test_saved_models_answer_and_learn_as_they_did(name):
    path = SAVED / f"format1-{name.lower()}"
    expected = json.loads(path.with_suffix(".json").read_text())
    model, X = pickle.loads(pickle.dumps(bayescore.load(path.with_suffix(".bayes")))), expected["X"]
    assert_allclose(model.score_samples(X), expected["scores"], rtol=1e-9)
    assert_allclose(model.partial_fit(X).weights_, expected["next_weights"], rtol=1e-9)
