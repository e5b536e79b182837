"""The chains that estimators run go on after a kill, and spread over workers, to the same bits."""

import json
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bayescore import batch, gp, hmm, mixture
from bayescore.gp._integration import _Density
from bayescore.mixture import _partitions
from chain_cases import assert_resumes, assert_same_bits, files_at_kills
from hmm_cases import each_case, make_case

pytestmark = [
    pytest.mark.filterwarnings("ignore::bayescore.mcmc.SamplingWarning"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]
SHORT = {"n_draws": 2, "n_warmup": 2, "n_chains": 1, "thin": 2, "random_state": 0}
ROWS = np.random.default_rng(0).normal(size=(30, 2)) + 4 * (np.arange(30) % 2)[:, None]
GAPPY = np.where(np.arange(60).reshape(30, 2) % 11 == 3, np.nan, ROWS)
COUNTS = np.abs(ROWS).round()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


@pytest.fixture(autouse=True)
def two_chains_of_hyperparameters(monkeypatch):
    monkeypatch.setattr("bayescore.gp._integration._N_CHAINS", 2)


def hmm_run(name):
    case = make_case(name)
    X, covariates = case.data(30, gaps=0.1)
    return partial(
        case.model().sample_posterior, X, covariates=covariates, keep_states=True, **SHORT
    )


@each_case
def test_an_hmms_draws_go_on(name, path, monkeypatch):
    assert_resumes(hmm_run(name), path, monkeypatch, 1)


@pytest.mark.parametrize(
    ("model", "X"),
    [
        (mixture.GaussianMixture(2, n_init=1), GAPPY),
        (mixture.PoissonMixture(2, n_init=1), COUNTS),
        (mixture.CategoricalMixture(2, n_init=1), COUNTS),
    ],
)
def test_a_mixtures_draws_go_on(model, X, path, monkeypatch):
    model.set_params(random_state=0).fit(X)
    assert_resumes(partial(model.sample_posterior, X, **SHORT), path, monkeypatch, 1)


def test_other_data_options_or_fitted_values_are_refused(path):
    model = mixture.GaussianMixture(2, n_init=1, random_state=0).fit(ROWS)
    model.sample_posterior(ROWS, checkpoint=path, **SHORT)
    model.set_params(n_jobs=1).sample_posterior(ROWS, checkpoint=path, **SHORT)
    with pytest.raises(ValueError, match="X was"):
        model.sample_posterior(GAPPY, checkpoint=path, **SHORT)
    model.means_ = model.means_ + 1
    with pytest.raises(ValueError, match="the fit was"):
        model.sample_posterior(ROWS, checkpoint=path, **SHORT)
    with pytest.raises(ValueError, match="dof_prior was None"):
        model.set_params(dof_prior=9).sample_posterior(ROWS, checkpoint=path, **SHORT)


SAVED = Path(__file__).parents[1] / "saved" / "chain-checkpoints"
# Exact in binary, so that they have one digest on every machine.
SAVED_X = np.c_[np.arange(24) % 5 / 4, np.arange(24) * 3 % 7 / 4] + np.arange(24)[:, None] // 6 % 2
SAVED_PARTS = {"means": [[0.5, 0.5], [1.5, 1.5]], "covariance_type": "full"}


def saved_run(name, path):
    spreads, halves = [np.eye(2) / 4] * 2, [0.5, 0.5]
    if name == "hmm":
        parts = {"startprob": halves, "transmat": [halves] * 2, "covars": spreads}
        model = hmm.GaussianHMM.from_parameters(**parts, **SAVED_PARTS)
    else:
        parts = {"weights": halves, "covariances": spreads}
        model = mixture.GaussianMixture.from_parameters(**parts, **SAVED_PARTS)
    return model.sample_posterior(SAVED_X, n_draws=4, n_warmup=2, n_chains=1, checkpoint=path)


@pytest.mark.parametrize("name", ["hmm", "mixture"])
def test_checkpoints_of_format_1_go_on(name, path):
    """Each stops among its draws. Its state names the attributes of a model's families."""
    shutil.copy(SAVED / f"format1-{name}.checkpoint", path)
    expected = json.loads((SAVED / f"format1-{name}.json").read_text())
    assert_allclose(saved_run(name, path).draws, expected, rtol=1e-7)


def test_posterior_draws_spread_over_workers(client):
    unfitted = partial(mixture.GaussianMixture(2, n_init=1).sample_posterior, GAPPY, **SHORT)
    for run in hmm_run("mixture full"), unfitted:
        assert_same_bits(run(n_chains=2, client=client), run(n_chains=2))


def process(**job):
    model = mixture.DirichletProcessMixture(
        n_draws=100, n_warmup=70, n_chains=2, n_particles=0, dof_prior=4, random_state=0, n_jobs=1
    )
    return batch.fit(model, GAPPY, **job)


def regressor(**job):
    model = gp.GPRegressor(integrate=True, n_draws=4, n_init=1, random_state=0, verbose=True)
    return batch.fit(model, ROWS[:10, :1], ROWS[:10, 1], **job)


def classifier(**job):
    options = {"inference": "laplace", "n_draws": 4, "n_init": 1, "random_state": 0}
    return batch.fit(
        gp.GPClassifier(integrate=True, **options), ROWS[:8, :1], ROWS[:8, 1] > 0, **job
    )


def assert_same_fit(model, expected):
    assert_same_bits(model.trace_, expected.trace_)
    answer = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    X = ROWS[:, : model.n_features_in_]
    assert_array_equal(getattr(model, answer)(X), getattr(expected, answer)(X))


@pytest.mark.parametrize(
    ("fit", "every", "owner", "step"),
    [(process, 1, _partitions, "count_moves"), (classifier, 10, _Density, "gradient")],
)
def test_a_batch_fits_chains_go_on_and_spread(fit, every, owner, step, client, path, monkeypatch):
    calls, honest = [], getattr(owner, step)
    monkeypatch.setattr(owner, step, lambda *given: calls.append(1) or honest(*given))
    expected, files = files_at_kills(fit, path, monkeypatch, every)
    whole, unfinished = len(calls), [each for each in files if b"1/place" in each]
    path.write_bytes(unfinished[0])
    assert_same_fit(fit(checkpoint=path), expected)
    assert 0 < len(calls) - whole < 0.85 * whole
    path.write_bytes(unfinished[0])
    monkeypatch.setattr(owner, step, honest)
    assert_same_fit(fit(checkpoint=path, client=client), expected)


def test_a_regressors_chains_leave_this_process(client, monkeypatch):
    expected = regressor()
    monkeypatch.setattr("bayescore.mcmc._run._Run.on_threads", None)
    assert_same_fit(regressor(client=client), expected)
