import numpy as np
import pytest
from hmmlearn import hmm as peer
from numpy.testing import assert_allclose, assert_array_equal

from bayescore.inference import _sequences
from hmm_cases import KINDS, fit_steps, make_case

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:hmmlearn")

LENGTHS = [300, 1, 499, 200]


def their_model(case, n_iter):
    options = dict(case.options, n_iter=n_iter, tol=-np.inf, init_params="")
    if case.name.startswith("Gaussian"):
        options["covars_prior"] = 0
    if "weights" in case.parameters:
        options["n_mix"] = 2
    model = getattr(peer, case.kind.__name__)(len(case.parameters["startprob"]), **options)
    for name, values in case.parameters.items():
        setattr(model, f"{name}_", values.copy())
    return model


@pytest.mark.parametrize(
    "name", [*(f"Gaussian {kind}" for kind in KINDS), "categorical", "multinomial", "Poisson"]
)
@pytest.mark.parametrize("n_states", [2, 4, 7])
def test_five_steps_agree_with_hmmlearn(name, n_states):
    case = make_case(name, n_states)
    X, _ = case.data(1000)
    theirs = their_model(case, 5).fit(X, LENGTHS)
    ours = fit_steps(case.model(warm_start=True), 5, X, lengths=LENGTHS)
    assert_allclose(ours.history_[:5], theirs.monitor_.history, rtol=1e-11)
    for parameter, values in case.fitted(ours).items():
        expected = theirs._covars_ if parameter == "covars" else getattr(theirs, f"{parameter}_")
        if parameter == "covars" and name == "Gaussian spherical":
            expected = expected[:, 0]
        assert_allclose(values, expected, rtol=1e-9, atol=1e-12)
    assert_allclose(
        ours.predict_proba(X, lengths=LENGTHS), theirs.predict_proba(X, LENGTHS), atol=1e-9
    )
    assert_allclose(ours.decode(X, lengths=LENGTHS)[0], theirs.decode(X, LENGTHS)[0], rtol=1e-11)
    assert_allclose(ours.aic(X, lengths=LENGTHS), theirs.aic(X, LENGTHS), rtol=1e-11)
    assert_allclose(ours.bic(X, lengths=LENGTHS), theirs.bic(X, LENGTHS), rtol=1e-11)
    assert_allclose(ours.log_evidence_, -theirs.bic(X, LENGTHS) / 2, rtol=1e-11)
    assert_allclose(ours.stationary_distribution(), theirs.get_stationary_distribution(), atol=1e-9)


@pytest.mark.parametrize("name", ["Gaussian diag", "Gaussian full", "categorical"])
@pytest.mark.parametrize("n_states", [3, 16, 21, 30, 50])
def test_many_states_and_segments_agree_with_hmmlearn(name, n_states, monkeypatch):
    monkeypatch.setattr(_sequences, "_SEGMENT_CELLS", 280 * n_states)
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 400 * n_states)
    case = make_case(name, n_states)
    X, _ = case.data(1000)
    theirs, ours = their_model(case, 1), case.model(warm_start=True)
    assert_array_equal(ours.predict(X, lengths=LENGTHS), theirs.predict(X, LENGTHS))
    fit_steps(ours, 1, X, lengths=LENGTHS)
    theirs.fit(X, LENGTHS)
    assert_allclose(ours.transmat_, theirs.transmat_, rtol=1e-9, atol=1e-12)
    assert_allclose(ours.history_[-1], theirs.score(X, LENGTHS), rtol=1e-9)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mixture_step_agrees_with_hmmlearn(kind):
    # Not its covariances, which hmmlearn takes about the old means.
    case = make_case(f"mixture {kind}", 3)
    X, _ = case.data(1000)
    theirs = their_model(case, 1).fit(X, LENGTHS)
    ours = fit_steps(case.model(warm_start=True), 1, X, lengths=LENGTHS)
    assert_allclose(ours.history_[0], theirs.monitor_.history[0], rtol=1e-11)
    for name in ("transmat_", "weights_", "means_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9)
