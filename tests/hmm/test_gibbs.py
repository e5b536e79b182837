import itertools
import json
import os
import pickle
import signal
import threading
import time
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln, logsumexp, softmax
from sklearn.base import clone

import bayescore
from bayescore.hmm import (
    GMMHMM,
    BernoulliHMM,
    CategoricalHMM,
    GaussianHMM,
    ImpossibleSequenceError,
    PoissonHMM,
    _gibbs,
)
from bayescore.inference import _sequences
from bayescore.mcmc import SamplingWarning, Trace
from hmm_cases import each_case, make_case

# Most runs here are too short to mix. Any other warning is still an error.
pytestmark = pytest.mark.filterwarnings(
    "ignore:(The chains have not mixed|The effective sample size)"
)
SHORT = {"n_draws": 10, "n_warmup": 2, "n_chains": 2, "random_state": 0}


def assert_means(draws, expected):
    """``draws`` has shape (chains, draws, ...)."""
    trace = Trace(draws.reshape(*draws.shape[:2], -1) * 1.0)
    assert (np.abs(trace.mean() - np.ravel(expected)) < 4 * trace.mcse()).all()


def enumerated(X, y, lengths, priors):
    """Every path of a categorical HMM, its probability, and the parameters' moments given it."""
    firsts = np.cumsum([0, *lengths[:-1]])
    steps, seen = np.setdiff1d(np.arange(len(X)), firsts), ~np.isnan(X)
    paths = np.array(list(itertools.product(range(2), repeat=len(X))))
    paths = paths[((paths == y) | (y < 0)).all(axis=1)]
    logs, moments = np.zeros(len(paths)), {name: [] for name in priors}
    for i, path in enumerate(paths):
        cells = path[firsts], (path[steps - 1], path[steps]), (path[seen], X[seen].astype(int))
        for (name, prior), where in zip(priors.items(), cells, strict=True):
            shapes = np.array(prior, float)
            np.add.at(shapes, where, 1)
            totals = shapes.sum(axis=-1, keepdims=True)
            logs[i] += gammaln(shapes).sum() - gammaln(totals).sum()
            moments[name].append([shapes / totals, shapes * (shapes + 1) / totals / (totals + 1)])
    return paths, softmax(logs), moments


@pytest.mark.parametrize("pieces", [False, True], ids=["whole", "in groups and segments"])
def test_draws_match_the_enumeration_of_every_path(pieces, monkeypatch):
    if pieces:
        monkeypatch.setattr(_sequences, "_GROUP_CELLS", 8)
        monkeypatch.setattr(_sequences, "_SEGMENT_CELLS", 8)
    X, lengths = np.array([0, 0, 2, np.nan, 1, 2, 2, 0, 1]), [6, 3]
    y = np.where(np.arange(9) == 4, 1, -1)
    priors = {
        "startprob": [2, 0.5],
        "transmat": [[3, 1], [0.7, 2]],
        "emissionprob": [[2, 1, 0.5], [1, 1, 2]],
    }
    model = CategoricalHMM(2, **{f"{name}_prior": prior for name, prior in priors.items()})
    trace = model.sample_posterior(
        X, y, lengths=lengths, n_draws=600, n_warmup=20, keep_states=True, random_state=0
    )
    paths, chances, moments = enumerated(X, y, lengths, priors)
    assert (trace["states"][..., 4] == 1).all()
    assert_means(trace["states"][..., y < 0], chances @ paths[:, y < 0])
    for name, values in moments.items():
        first, second = np.tensordot(chances, values, 1)
        assert_means(trace[name], first)
        assert_means(trace[name] ** 2, second)
    # A path and the parameters beside it are one draw.
    together = chances @ (paths[:, 0] * np.array(moments["startprob"])[:, 0, 1])
    assert_means(trace["states"][..., 0] * trace["startprob"][..., 1], together)


def test_hmm_example_matches_posteriordb(reference_data):
    record = json.loads((reference_data / "posteriordb/hmm_example-hmm_example.json").read_text())
    model = GaussianHMM(
        2,
        startprob_init=[0.5, 0.5],
        covars_init=[1, 1],
        fixed=["startprob", "covars"],
        means_prior=[3, 10],
        means_weight=1,
        means_init=[3, 10],
    )
    trace = model.sample_posterior(record["data"]["y"], n_warmup=20, random_state=0)
    assert not trace.problems()
    trace, published = trace.select("transmat", "means"), list(record["reference"].values())
    mean, error, sd = ([each[key] for each in published] for key in ("mean", "mcse_mean", "sd"))
    assert (np.abs(trace.mean() - mean) < 4 * np.hypot(trace.mcse(), error)).all()
    assert_allclose(trace.std(), sd, rtol=0.1)


@each_case
def test_a_trace_has_every_parameter_and_its_log_likelihood(name):
    case = make_case(name)
    X, covariates = case.data(40, gaps=0.1)
    model = case.model()
    before = pickle.dumps(model)
    trace = model.sample_posterior(X, covariates=covariates, **SHORT)
    assert pickle.dumps(model) == before
    shapes = {name: (2, 10, *values.shape) for name, values in case.parameters.items()}
    assert {name: trace[name].shape for name in trace} == shapes
    draw = {name: trace[name][1, -1] for name in trace}
    with np.errstate(divide="ignore"):
        logs, steps = np.log(draw["startprob"]), np.log(draw["transmat"])
    for row in case.table(X, covariates, draw):
        logs = logsumexp((logs + row)[:, None] + steps, axis=0)
    assert_allclose(trace.stats["log_likelihood"][1, -1], logsumexp(logs), rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "fixed"),
    [
        ("Gaussian tied", ["transmat", "means"]),
        ("mixture full", ["startprob", "weights", "covars"]),
        ("regression diag", ["coef"]),
        ("regression full", ["coef", "intercept"]),
        ("Poisson regression", ["intercept"]),
        ("Poisson", ["lambdas"]),
        ("Bernoulli", ["emissionprob"]),
    ],
)
def test_fixed_parameters_rest_and_the_others_move(name, fixed):
    case = make_case(name)
    X, covariates = case.data(60, gaps=0.1)
    starts = {f"{name}_init": case.parameters[name] for name in fixed}
    model = clone(case.model(**starts, fixed=fixed, n_init=1, max_iter=5))
    trace = model.sample_posterior(X, covariates=covariates, **SHORT)
    assert not hasattr(model, "n_features_in_")
    for name, values in case.parameters.items():
        assert_array_equal(np.ptp(trace[name], axis=(0, 1)) == 0, name in fixed)
        if name in fixed:
            assert_allclose(trace[name][0, 0], values, rtol=1e-15)


def test_structural_zeros_stay_and_learned_zeros_do_not():
    X = np.repeat([0, 1, 2], 20)
    steps = np.array([[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]])
    model = CategoricalHMM(3, transmat_init=steps, random_state=0).fit(X, X)
    assert model.startprob_[1] == model.emissionprob_[0, 1] == 0
    trace = model.sample_posterior(X, keep_states=True, **SHORT)
    assert ((trace["transmat"] > 0) == (steps > 0)).all()
    assert (np.diff(trace["states"]) >= 0).all()
    assert trace["startprob"].min() > 0
    assert trace["emissionprob"].min() > 0


@pytest.mark.parametrize("model", [CategoricalHMM(n_symbols=2), BernoulliHMM(), PoissonHMM()])
def test_new_data_may_hold_what_the_fit_never_saw(model):
    trace = model.fit([0, 0, 0]).sample_posterior([0, 1, 1], **SHORT)
    assert np.isfinite(trace.stats["log_likelihood"]).all()


def wandering(**options):
    """So few rows that the states trade places often. At the start, state 0 is the high one."""
    start = {"startprob": [0.5, 0.5], "transmat": np.full((2, 2), 0.5), "lambdas": [4, 0.5]}
    return PoissonHMM.from_parameters(**start, **options), np.array([0, 0, 1, 4, 5, 4])


def test_exchangeable_states_keep_the_labels_of_the_start():
    model, X = wandering(fixed=["startprob", "transmat"])
    trace = model.sample_posterior(X, n_draws=400, n_chains=2, keep_states=True, random_state=0)
    excess = model.predict_proba(X) @ [-1, 1]
    assert ((2 * trace["states"] - 1) @ excess >= -1e-8).all()
    # The rates go with the path: given it, the mean of each is that of a gamma distribution.
    for k in range(2):
        own = trace["states"] == k
        expected = (2 + own @ X) / (2 / X.mean() + own.sum(axis=2))
        assert_means(trace["lambdas"][..., k, 0] - expected, 0)


@pytest.mark.parametrize(
    "options",
    [
        {"lambdas_prior": [2, 2.001]},
        {"startprob_prior": [1, 1.001]},
        {"transmat_prior": [[1, 1], [1, 1.001]]},
        {"transmat_init": [[0.5, 0.5], [0.501, 0.499]], "fixed": ["transmat"]},
    ],
)
def test_states_that_the_model_tells_apart_are_never_relabelled(options):
    model, X = wandering(**options)
    trace = model.sample_posterior(X, n_draws=300, n_warmup=20, n_chains=2, random_state=0)
    assert_means(trace["lambdas"][..., 0, 0] > trace["lambdas"][..., 1, 0], 0.5)


def test_a_known_state_keeps_its_label_while_the_others_are_matched():
    X, y = np.array([0, 0, 1, 4, 5, 4, 5]), np.array([2] + 6 * [-1])
    start = {"startprob": np.ones(3) / 3, "transmat": np.ones((3, 3)) / 3, "lambdas": [1, 0.5, 9]}
    model = PoissonHMM.from_parameters(**start)
    states = model.sample_posterior(X, y, keep_states=True, **SHORT | {"n_draws": 100})["states"]
    assert (states[..., 0] == 2).all()
    excess = model.predict_proba(X, y) @ [1, -1, 0]
    assert (((states == 0) * 1.0 - (states == 1)) @ excess >= -1e-8).all()


@pytest.mark.parametrize("kind", ["diag", "tied"])
@pytest.mark.parametrize("weights_prior", [1, [1, 1.001]])
def test_the_terms_of_a_mixture_are_matched_if_exchangeable(kind, weights_prior):
    model = GMMHMM.from_parameters(
        **{"startprob": [1], "transmat": [[1]], "weights": [[0.5, 0.5]], "means": [[1, -1]]},
        covars=[1, 1] if kind == "diag" else [1],
        covariance_type=kind,
        weights_prior=weights_prior,
        means_weight=1,
    )
    trace = model.sample_posterior([-1, -0.5, 0.5, 1], n_draws=150, n_chains=2, random_state=0)
    leads = (trace["weights"] * trace["means"][..., 0]) @ [1, -1] > 0
    if weights_prior == 1:
        assert leads.all()
    else:
        assert_means(leads, 0.5)


@pytest.mark.parametrize("name", ["Gaussian diag", "Gaussian full", "regression full", "Poisson"])
def test_the_vaguest_priors_give_finite_draws_in_an_empty_state(name):
    case = make_case(name)
    X, covariates = case.data(30, gaps=0.1)
    options = {"startprob_prior": 1e-320, "transmat_prior": 1e-9}
    if name == "Poisson":
        options |= {"lambdas_prior": 0.01}
    else:
        options |= {"dof_prior": 0.002 + 2 * ("full" in name), "covars_prior": 0.002}
    trace = case.model(**options).sample_posterior(
        X, np.zeros(30, int), covariates=covariates, **SHORT | {"n_draws": 100}
    )
    assert np.isfinite(trace.stats["log_likelihood"]).all()
    assert_allclose(trace["transmat"].sum(axis=-1), 1)
    assert_means(trace["transmat"][..., 1, 0], 0.5)


def test_units_and_offsets_change_the_draws_only_as_they_should():
    X, _ = make_case("Gaussian full").data(100, gaps=0.1)
    model, units = GaussianHMM(2, covariance_type="full", n_init=1), np.array([1e-6, 1, 1e6])
    plain = model.sample_posterior(X, **SHORT)
    moved = model.sample_posterior(X * units + [0, 1.7e9, 0], **SHORT)
    assert_allclose((moved["means"] - [0, 1.7e9, 0]) / units, plain["means"], atol=1e-4)
    assert_allclose(moved["covars"] / np.outer(units, units), plain["covars"], atol=1e-4)


@pytest.mark.parametrize("n_chains", [1, 3])
def test_a_seed_gives_the_same_bits_on_any_threads(n_chains, monkeypatch):
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 100)
    monkeypatch.setattr(_gibbs, "THREADED_CELLS", 100)
    X, _ = make_case("mixture full").data(200, gaps=0.05)
    options = {"lengths": [100, 90, 10], "n_draws": 4, "n_warmup": 0, "keep_states": True}
    one, two, other = (
        make_case("mixture full")
        .model(n_jobs=n_jobs, random_state=seed)
        .sample_posterior(X, n_chains=n_chains, **options)
        .draws
        for n_jobs, seed in [(1, 0), (2, 0), (2, 1)]
    )
    assert_array_equal(one, two)
    assert not np.array_equal(one, other)


def test_warmup_and_thinning_pick_from_the_same_sweeps():
    model, X = wandering(random_state=0)
    every = model.sample_posterior(X, n_draws=17, n_warmup=0)
    some = model.sample_posterior(X, n_draws=5, n_warmup=2, thin=3)
    assert_array_equal(some.draws, every.draws[:, 4::3])
    assert len(np.unique(every["lambdas"][:, 0, 0])) == 4


def test_a_trace_is_saved_and_a_short_run_warns(tmp_path, capsys):
    model, X = wandering(fixed=["transmat"], verbose=True)
    with pytest.warns(SamplingWarning, match="effective sample size") as caught:
        trace = model.sample_posterior(X, keep_states=True, **SHORT)
    assert caught[0].filename == __file__
    assert "26/26" in capsys.readouterr().err
    bayescore.save(trace, tmp_path / "trace.bayes")
    loaded = bayescore.load(tmp_path / "trace.bayes")
    assert_array_equal(loaded["states"], trace["states"])
    assert_array_equal(loaded.stats["log_likelihood"], trace.stats["log_likelihood"])
    assert loaded.problems() == trace.problems()


def test_a_long_sequence_never_holds_rows_by_states():
    model = make_case("categorical", 4).model()
    X = np.random.default_rng(0).integers(4, size=3_000_000, dtype=np.uint8)
    tracemalloc.start()
    try:
        with pytest.warns(SamplingWarning, match="at least 4 draws"):
            model.sample_posterior(X, n_draws=1, n_warmup=0, n_chains=1)
        assert tracemalloc.get_traced_memory()[1] < 4 * len(X)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_ends_a_run(n_jobs):
    model = make_case("Poisson").model(n_jobs=n_jobs)
    X, began = model.sample(20_000, random_state=0)[0], time.perf_counter()
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        model.sample_posterior(X, thin=10**6)
    assert time.perf_counter() - began < 3


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"n_draws": 0}, ValueError, "n_draws must be an integer of at least 1"),
        ({"n_warmup": -1}, ValueError, "n_warmup must be an integer of at least 0"),
        ({"n_chains": 2.0}, ValueError, "n_chains must be"),
        ({"thin": 0}, ValueError, "thin must be"),
        ({"keep_states": "yes"}, ValueError, "keep_states must be"),
        ({"random_state": "a"}, ValueError, "random_state"),
        ({"y": [2, 4]}, ValueError, "These look like lengths"),
        ({"lengths": [2, 2]}, ValueError, "lengths add up to 4"),
        ({"covariates": np.ones(6)}, ValueError, "takes no covariates"),
        ({"X": [1, 0.5]}, ValueError, "whole numbers"),
        ({"X": np.ones((6, 2))}, ValueError, "X has 2 features"),
        ({"X": [np.nan, np.nan]}, ValueError, "no value to learn from"),
        ({"n_draws": 10**13}, MemoryError, "Lower n_draws"),
        ({"n_chains": 10**13}, MemoryError, "Lower n_draws"),
        ({"X": np.ones(10**6), "n_draws": 10**7, "keep_states": True}, MemoryError, "keep_states"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    model, X = wandering()
    with pytest.raises(error, match=message):
        model.sample_posterior(**{"X": X} | options)


def test_bad_priors_columns_and_impossible_data_are_named():
    model, X = wandering(transmat_prior=0)
    with pytest.raises(ValueError, match="transmat_prior must be finite and above 0"):
        model.sample_posterior(X)
    with pytest.raises(ValueError, match="feature names"):
        PoissonHMM().fit(pd.DataFrame({"a": X})).sample_posterior(pd.DataFrame({"b": X}))
    model = CategoricalHMM.from_parameters(startprob=[1], transmat=[[1]], emissionprob=[[1, 0]])
    with pytest.raises(ImpossibleSequenceError, match="index 2"):
        model.sample_posterior([0, 0, 1])
