import gc
import multiprocessing
import os
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from bayescore.hmm import GMMHMM, CategoricalHMM, GaussianHMM, PoissonHMM, PoissonRegressionHMM
from bayescore.hmm._model import BaumWelch
from bayescore.inference.chain import ImpossibleSequenceError
from hmm_cases import KINDS, fit_steps, make_case
from oracles import peak_bytes

R = np.random.default_rng
TWO = np.tile(np.repeat([0.0, 8.0], 50), 2) + R(0).normal(size=200)
EVEN = {"startprob": [0.5, 0.5], "transmat": np.full((2, 2), 0.5)}
ONE_WAY = {"startprob": [1, 0], "transmat": [[0.5, 0.5], [0, 1]], "emissionprob": np.eye(2)}


def test_a_state_seen_only_at_the_last_step_keeps_a_transition_row():
    X = np.r_[R(0).normal(size=99), 50.0]
    with pytest.warns(UserWarning, match="variance floor"):
        model = GaussianHMM(2, random_state=0).fit(X)
    assert_allclose(np.sort(model.means_[:, 0]), [0.0960726, 50], rtol=1e-6)
    assert_allclose(model.transmat_.sum(axis=1), 1)
    assert np.isfinite(model.score(X))
    assert np.count_nonzero(model.predict(X) == model.means_.argmax()) == 1


def test_an_empty_state_stays_finite_and_is_named():
    X = R(0).normal(size=(100, 1))
    model = GaussianHMM.from_parameters(**EVEN, means=[0, 1000], covars=[1, 1], warm_start=True)
    with pytest.warns(UserWarning, match="no rows in state 1"):
        model.fit(X)
    assert_allclose(model.means_[:, 0], [0.0810967, 1000], rtol=1e-6)
    assert_allclose(model.covars_[:, 0], [0.925695, 1], rtol=1e-6)
    assert_allclose(model.score(X), -138.033331, rtol=1e-8)


@pytest.mark.parametrize(("scale", "offset"), [(1e-4, 0), (1, 1.7e9), (1e60, 0)])
def test_the_variances_follow_the_units(scale, offset):
    model = GaussianHMM(2, random_state=0).fit(X := scale * TWO + offset)
    assert_allclose(np.sort(model.covars_[:, 0]) / scale**2, [0.86950, 0.97037], rtol=1e-5)
    assert_array_equal(model.predict(X), GaussianHMM(2, random_state=0).fit(TWO).predict(TWO))


@pytest.mark.parametrize(
    "name", ["Gaussian diag", "Gaussian full", "mixture tied", "autoregression"]
)
@pytest.mark.parametrize("inference", ["ml", "map", "variational"])
def test_units_and_offsets_change_the_evidence_by_the_jacobian_alone(name, inference):
    case, units = make_case(name), np.array([1e-9, 1.0, 1e12])
    X, z = case.data(400, gaps=0 if name == "autoregression" else 0.1)
    plain, raw = (case.model(inference=inference, n_init=2, random_state=0) for _ in range(2))
    plain.fit(X, covariates=z)
    raw.fit(X * units + [0, 1.7e9, 0], covariates=None if z is None else z * [1e-7, 1] + [0, 1e8])
    counts = (~np.isnan(X[case.options.get("n_lags", 0) :])).sum(axis=0)
    assert_allclose(raw.log_evidence_ + counts @ np.log(units), plain.log_evidence_, atol=2e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_far_from_the_data_costs_no_digits(kind):
    model = GaussianHMM(1, covariance_type=kind, means_init=[[0.0]])
    assert_allclose(fit_steps(model, 1, TWO + 1.7e9).covars_, TWO.var(), rtol=1e-6)


@pytest.mark.parametrize("kind", ["diag", "full", "tied"])
def test_constant_and_repeated_columns_reach_the_floor_and_keep_the_path(kind):
    X = np.c_[1e6 * TWO, 1e6 * TWO, np.full(200, 0.1)]
    with pytest.warns(UserWarning, match="variance floor"):
        model = GaussianHMM(2, covariance_type=kind, random_state=0).fit(X)
    assert_array_equal(model.predict(X) == model.means_[:, 0].argmax(), np.arange(200) % 100 >= 50)
    assert model.converged_


def test_an_impossible_sequence_has_no_path():
    model = CategoricalHMM.from_parameters(**ONE_WAY, warm_start=True)
    assert model.score([0, 1, 0]) == -np.inf
    for method in (model.predict_proba, model.decode, model.filter, model.sample_paths, model.fit):
        with pytest.raises(ImpossibleSequenceError, match="index 2"):
            method([0, 1, 0])


@pytest.mark.parametrize("value", [2, -1, 0.5, 2.0, -(2**63), 1e300])
def test_a_symbol_out_of_range_is_named(value):
    with pytest.raises(ValueError, match=r"symbols from 0 to 1, .* got \S+ at row 1") as caught:
        CategoricalHMM.from_parameters(**ONE_WAY).score(np.array([0, value]))
    assert f"got {value}" in str(caught.value)


def test_lengths_must_cover_the_rows():
    with pytest.raises(ValueError, match="add up to 2, but there are 3"):
        CategoricalHMM.from_parameters(**ONE_WAY).score([0, 1, 1], lengths=[2])


@pytest.mark.parametrize(
    ("x", "stay", "expected"),
    [([0, 60, 0], 0.9, -1258.05513296616), ([0] * 20 + [10] * 30, 1.0, -1046.64007384079)],
)
def test_underflow_loses_no_state(x, stay, expected):
    chain = {"startprob": [0.5, 0.5], "transmat": [[stay, 1 - stay], [1 - stay, stay]]}
    model = GaussianHMM.from_parameters(**chain, means=[0, 10], covars=[1, 1])
    assert_allclose(model.score(x), expected, rtol=1e-13)
    assert model.predict(x)[1] == 1
    assert 1 - 1e-15 < model.predict_proba(x)[1, 1] <= 1


@pytest.mark.parametrize("seed", range(10))
def test_a_mixture_on_repeated_values_stops_at_the_floor(seed):
    X = R(0).integers(0, 3, (300, 1)) * 1.0
    with warnings.catch_warnings(record=True, action="always") as caught:
        model = GMMHMM(2, n_mix=3, n_init=2, tol=0.01, random_state=seed).fit(X)
    assert any("variance floor" in str(warning.message) for warning in caught)
    assert np.isfinite([model.score(X), model.means_.sum(), model.covars_.sum()]).all()
    assert model.covars_.min() >= 1e-8 * X.var() * (1 - 1e-12)


def test_a_long_sequence_keeps_its_digits():
    X = np.arange(10**6) % 2
    chain = {"startprob": [0.3, 0.7], "transmat": [[0.3, 0.7]] * 2}
    model = CategoricalHMM.from_parameters(**chain, emissionprob=[[0.9, 0.1], [0.2, 0.8]])
    assert_allclose(model.score(X), -709615.430683078, rtol=1e-14)
    assert_allclose(model.predict_proba(X)[::2, 0], 27 / 41, rtol=1e-13)


def test_a_long_sequence_is_fitted_in_less_memory_than_its_states_would_take():
    X = R(0).integers(0, 4, 3_000_000, dtype=np.uint8)
    model = make_case("categorical", 8).model(warm_start=True, n_jobs=1)
    assert peak_bytes(lambda: fit_steps(model, 1, X)) < 8e6


def test_a_fit_that_starts_at_the_top_stays_there():
    X, high = 0.01 * TWO, np.arange(200) % 100 >= 50
    start = {
        "startprob": [1, 0],
        "transmat": [[0.98, 0.02], [1 / 99, 98 / 99]],
        "means": [X[~high].mean(), X[high].mean()],
        "covars": [X[~high].var(), X[high].var()],
    }
    model = fit_steps(GaussianHMM.from_parameters(**start, warm_start=True), 5, X)
    assert_allclose(model.history_, 630.347851, rtol=1e-9)
    model = GaussianHMM.from_parameters(
        **start, warm_start=True, inference="map", covars_prior=0.01
    )
    assert np.diff(model.fit(X).history_).min() >= -1e-12
    assert model.score(X) < 630


def test_a_fall_is_not_convergence(monkeypatch):
    worse = GaussianHMM.from_parameters(**EVEN, means=[1, 7], covars=[1, 1])._fitted_model()
    monkeypatch.setattr(
        BaumWelch, "updated", lambda self, _: BaumWelch(worse, self.data, self.pool)
    )
    model = GaussianHMM.from_parameters(**EVEN, means=[0, 8], covars=[1, 1], warm_start=True)
    with pytest.warns(ConvergenceWarning, match="lowered the objective"):
        model.fit(TWO)
    assert not model.converged_
    assert_array_equal(model.means_, [[0], [8]])


def test_the_order_of_sequences_does_not_matter():
    models = [GMMHMM(2, n_mix=2, means_init=[[-1, 1], [7, 9]]) for _ in range(2)]
    fit_steps(models[0], 10, TWO, lengths=[70, 130])
    fit_steps(models[1], 10, np.roll(TWO, -70), lengths=[130, 70])
    for name in ("startprob_", "transmat_", "weights_", "means_", "covars_"):
        assert_allclose(*(getattr(model, name) for model in models), rtol=1e-9, atol=1e-12)
    assert np.diff(models[0].history_).min() > 0


def test_a_huge_count_needs_the_line_search():
    x, X = np.r_[np.zeros(99), 1], np.r_[np.ones(99), 1e6]
    model = PoissonRegressionHMM(coef_init=[0.0], intercept_init=[0.0]).fit(X, covariates=x)
    assert_allclose([model.intercept_[0, 0], model.coef_[0, 0, 0]], [0, np.log(1e6)], atol=1e-8)


def test_a_state_of_zeros_alone_has_rate_zero():
    X = np.tile(np.r_[np.zeros(30), R(0).poisson(40, 30)], 3)
    model = PoissonHMM(2, random_state=0).fit(X)
    assert_allclose(np.sort(model.lambdas_[:, 0]), [0, X[X > 0].mean()], atol=1e-9)
    assert np.isfinite(model.score(X))


@pytest.mark.parametrize("kind", [GaussianHMM, PoissonHMM, CategoricalHMM])
def test_layouts_and_types_give_the_same_fit(kind):
    X = R(0).integers(0, 200, (60, 1 if kind is CategoricalHMM else 2)) * 1.0
    frozen = X.copy()
    frozen.flags.writeable = False
    expected = kind(2, n_init=1, random_state=0).fit(X)
    types = ">f8", ">i4", "u1", "i8", "f4", "f2", object
    for other in [frozen, np.asfortranarray(X), X[::-1].copy()[::-1], *map(X.astype, types)]:
        model = kind(2, n_init=1, random_state=0).fit(other)
        assert_allclose(model.history_, expected.history_, rtol=1e-12)
        assert model.data_fingerprint_ == expected.data_fingerprint_
        assert_array_equal(other, X)


def _threaded_fit():
    model = GaussianHMM(2, n_jobs=2, n_init=1, random_state=0)
    return model.fit(np.tile(TWO, 700), lengths=[200] * 700).means_


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_after_a_fork_matches_the_parent():
    expected = _threaded_fit()
    receiver, sender = multiprocessing.Pipe()
    context = multiprocessing.get_context("fork")
    context.Process(target=lambda: sender.send(_threaded_fit()), daemon=True).start()
    assert receiver.poll(30)
    assert_array_equal(receiver.recv(), expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_seed_covers_a_cluster_with_fewer_points_than_terms():
    X = np.r_[R(0).normal(size=(60, 1)), [[50.0]]]
    first, second = (GMMHMM(2, n_mix=3, random_state=0).fit(X) for _ in range(2))
    for name in ("transmat_", "weights_", "means_", "covars_"):
        assert_array_equal(getattr(first, name), getattr(second, name))


def test_results_outlive_their_model():
    def results():
        model = GaussianHMM(2, random_state=0).fit(TWO)
        return model.covars_, model.predict_proba(TWO), model.online_filter().update(TWO)

    kept = results()
    copies = [array.copy() for array in kept]
    gc.collect()
    GaussianHMM(2, random_state=1).fit(-TWO).predict_proba(TWO)
    for array, copy in zip(kept, copies, strict=True):
        assert_array_equal(array, copy)
