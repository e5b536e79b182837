"""What every model promises: clear errors, copies, bounded memory, Ctrl-C and fork."""

import multiprocessing
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bayescore
from bayescore.statespace import (
    LinearGaussianSSM,
    ParticleFilter,
    StructuralSSM,
)

X = np.random.default_rng(0).normal(size=(60, 2)).cumsum(axis=0)
X += np.random.default_rng(1).normal(size=(60, 2))
X[5, 0] = np.nan
NOISE = {"transition_covariance": 1, "observation_covariance": 1}
NOISE |= {"initial_mean": 0, "initial_covariance": 1}
MODELS = pytest.mark.parametrize(
    "model", [LinearGaussianSSM(tol=1, n_init=2), StructuralSSM()], ids=["linear", "structural"]
)


def walk(**changes):
    values = NOISE | {"transition_matrix": 1, "observation_matrix": 1}
    return LinearGaussianSSM.from_parameters(**values | changes)


@MODELS
def test_copies_give_the_same_bits(model, tmp_path):
    y, u = pd.DataFrame({"y": X[:, 0]}), pd.DataFrame({"u": X[:, 1]})
    model = clone(model).fit(y, covariates=u)
    bayescore.save(model, tmp_path / "model.bayes")
    copies = bayescore.load(tmp_path / "model.bayes"), pickle.loads(pickle.dumps(model))
    for copy in (*copies, clone(model).fit(y, covariates=u)):
        assert copy.score(y, covariates=u) == model.score(y, covariates=u)
        assert copy.log_evidence_ == model.log_evidence_
        with pytest.raises(ValueError, match=r"covariates must have the columns \['u'\]"):
            copy.score(y, covariates=u.rename(columns={"u": "v"}))


@MODELS
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": [1, np.inf, 2]}, "inf at row 1, column 0"),
        ({"X": []}, "not empty"),
        ({"X": X[:, 0] * np.nan}, "no value|0 values"),
        ({"X": X[:, 0] * 1e200}, "Rescale"),
        ({"y": [30, 30]}, "Pass lengths="),
        ({"lengths": [30, 31]}, "lengths add up to 61"),
        ({"covariates": X[:, 0]}, "covariates has .* at row 5"),
        ({"covariates": X[1:, 1]}, "covariates must have 60 rows"),
    ],
)
def test_a_refused_fit_is_named_and_keeps_the_last_one(model, arguments, message):
    model = clone(model).fit(X[:, 0])
    before = model.score(X[:, 0])
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": X[:, 0]} | arguments)
    assert model.score(X[:, 0]) == before


@MODELS
def test_an_unfitted_model_says_so(model):
    with pytest.raises(NotFittedError):
        model.forecast(X[:, 0])


def test_models_of_one_series_share_its_fingerprint():
    fits = [m.fit(X[:, 0]) for m in (LinearGaussianSSM(tol=1), StructuralSSM())]
    other = StructuralSSM().fit(X[:, 1])
    assert fits[0].data_fingerprint_ == fits[1].data_fingerprint_ != other.data_fingerprint_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 0}, "n_components must be"),
        ({"n_init": 0}, "n_init must be"),
        ({"tol": -1}, "tol must be"),
        ({"variance_floor": 0}, "variance_floor must be"),
        ({"fixed": ["matrix"]}, "fixed must list names"),
        ({"fixed": ["initial_mean"]}, "give its value as initial_mean_init"),
        ({"observation_covariance_type": "tied"}, "observation_covariance_type"),
        ({"observation_matrix_init": np.ones((3, 1))}, r"must have shape \(2 columns"),
        ({"transition_matrix_init": np.nan}, "transition_matrix must be finite"),
        ({"observation_covariance_init": [[1, 2], [2, 1]]}, "positive semi-definite"),
        ({"transition_covariance_init": np.ones((60, 1, 1))}, "varies in time, so fixed must"),
        ({"transition_matrix_init": np.ones((59, 1, 1))}, "values for 59 rows, but 60"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        LinearGaussianSSM(**options).fit(X)


@pytest.mark.parametrize("column", [None, 2, -3, True, "c", 0.0])
def test_a_column_must_be_one_of_the_data(column):
    model = walk(observation_matrix=[[1], [1]], observation_covariance=[1, 1])
    with pytest.raises(ValueError, match="column must be"):
        model.predict_distribution(pd.DataFrame(X, columns=["a", "b"]), column=column)


def test_an_online_filter_is_unchanged_by_a_refused_row():
    follower = walk().online_filter()
    follower.update([1.0, 2.0])
    with pytest.raises(ValueError, match="overflows by row 2"):
        follower.update(1e200)
    follower = pickle.loads(pickle.dumps(follower))
    follower.update(3.0)
    assert follower.mean == pytest.approx(walk().filter([1, 2, 3]).means[-1])


@pytest.mark.parametrize(
    "job",
    [
        lambda: LinearGaussianSSM(10**6).fit(X),
        lambda: walk().sample(10**13),
        lambda: walk().forecast([1], 10**13),
        lambda: walk().sample_paths([1], n_draws=10**13),
        lambda: StructuralSSM(periods=1e7, n_harmonics=10**6).fit(X[:, 0]),
        lambda: StructuralSSM().fit(X[:, 0]).forecast([1], 10**13),
        lambda: ParticleFilter(np.copy, np.copy, **NOISE, n_particles=10**13),
        lambda: ParticleFilter(np.copy, np.copy, **NOISE).sample_paths([1], n_draws=10**13),
    ],
)
def test_a_job_that_cannot_fit_is_refused(job):
    with pytest.raises(MemoryError, match=r"needs [\d,.]+ GB"):
        job()


def _wide():
    eye = np.eye(60)
    noise = {"transition_covariance": eye, "initial_covariance": eye, "initial_mean": eye[0]}
    return walk(transition_matrix=0.9 * eye, observation_matrix=eye[:1] + 1, **noise, n_jobs=2)


@pytest.mark.parametrize(
    "job",
    [
        lambda: _wide().score,
        lambda: _wide().impute,
        lambda: StructuralSSM(periods=50, n_jobs=2).fit,
    ],
)
def test_ctrl_c_stops_every_thread_within_its_sequence(job, finished_after_ctrl_c):
    y = np.tile(X[:, 0], 10_000)
    with pytest.raises(KeyboardInterrupt):
        job()(y, lengths=[300_000] * 2)
    assert not finished_after_ctrl_c


def _threaded_fit(n_jobs=2):
    model = LinearGaussianSSM(tol=1e9, n_init=1, n_jobs=n_jobs)
    return model.fit(np.tile(X, (600, 1)), lengths=[60] * 600).history_


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_after_a_fork_matches_the_parent_and_one_thread():
    expected = _threaded_fit()
    receiver, sender = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    context.Process(target=lambda: sender.send(_threaded_fit()), daemon=True).start()
    assert receiver.poll(30)
    assert_array_equal(receiver.recv(), expected)
    assert_array_equal(_threaded_fit(1), expected)
