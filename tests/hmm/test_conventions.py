import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold

import bayescore
from bayescore import hmm
from bayescore.hmm import GaussianHMM
from bayescore.inference import _sequences
from hmm_cases import each_case, fit_steps, make_case

X = make_case("Gaussian diag").data(120)[0]
COUNTS = np.arange(12).reshape(6, 2)
CHAIN = {"startprob": [0.5, 0.5], "transmat": np.eye(2)}


@each_case
def test_threads_change_no_bit_and_blocks_no_more_than_rounding(name, monkeypatch):
    case = make_case(name)
    rows, z = case.data(400, gaps=0.05)

    def history(n_jobs):
        model = case.model(n_init=2, n_jobs=n_jobs, inference="variational", random_state=0)
        return fit_steps(model, 3, rows, lengths=[30] * 10 + [100], covariates=z).history_

    whole = history(1)
    monkeypatch.setattr(_sequences, "_GROUP_CELLS", 120)
    monkeypatch.setattr(_sequences, "_SEGMENT_CELLS", 160)
    assert_array_equal(cut := history(1), history(3))
    assert_allclose(cut, whole, rtol=1e-10)


@each_case
def test_a_model_survives_saving_and_pickling(name, tmp_path):
    case = make_case(name)
    rows, z = case.data(100)
    model = case.model(inference="variational", warm_start=True, fixed={"startprob"})
    fit_steps(model, 2, rows, covariates=z)
    bayescore.save(model, tmp_path / "model")
    for again in (bayescore.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert vars(again).keys() == vars(model).keys()
        assert again.bic(rows, covariates=z) == model.bic(rows, covariates=z)


def test_frames_keep_their_names():
    frame = pd.DataFrame(X, columns=list("abc")).astype({"c": "Float64"})
    frame.loc[3, "c"] = pd.NA
    model = GaussianHMM(2, random_state=0).fit(frame)
    assert list(model.feature_names_in_) == list("abc")
    assert len(model.predict_distribution(frame, column="b")) == 120
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bac")])
    frame.loc[5, "b"] = np.inf
    with pytest.raises(ValueError, match="inf at row 5, column 'b'"):
        model.score(frame)
    z = pd.DataFrame(X[:, 1:], columns=["u", "v"])
    model = hmm.GaussianRegressionHMM().fit(frame["a"], covariates=z)
    with pytest.raises(ValueError, match=r"columns \['u', 'v'\]"):
        model.score(frame["a"], covariates=z[["v", "u"]])


def test_masked_cells_are_missing():
    mask = np.random.default_rng(0).random(X.shape) < 0.2
    model = make_case("Gaussian full").model()
    assert model.score(np.ma.array(X, mask=mask)) == model.score(np.where(mask, np.nan, X))


def test_a_grid_search_picks_the_number_of_states():
    search = GridSearchCV(GaussianHMM(random_state=0), {"n_components": [1, 2]}, cv=KFold(2))
    assert search.fit(X).best_params_ == {"n_components": 2}


def test_parameters_set_by_hand_are_used_and_checked():
    model = GaussianHMM(2)
    with pytest.raises(NotFittedError):
        model.predict(X)
    case = make_case("Gaussian diag")
    for name, values in case.parameters.items():
        setattr(model, f"{name}_", values.tolist())
    assert_allclose(model.bic(X), case.model().bic(X))
    model.transmat_[0][0] = 0.5
    with pytest.raises(ValueError, match="Row 0 of transmat must sum to 1"):
        model.score(X)


def test_a_failed_fit_keeps_the_earlier_model():
    model = GaussianHMM(2, random_state=0).fit(X)
    before = model.score(X)
    with pytest.raises(ValueError, match="Column 1 of X has no value"):
        model.fit(X[:, :2] * [1, np.nan])
    assert (model.score(X), model.n_features_in_) == (before, 3)


def test_running_out_of_steps_warns_and_verbose_reports(capsys):
    with pytest.warns(ConvergenceWarning, match=r"max_iter \(now 1\)"):
        model = GaussianHMM(2, max_iter=1, verbose=True, random_state=0).fit(X)
    assert (model.converged_, model.n_iter_, len(model.history_)) == (False, 1, 2)
    assert_allclose(model.history_[-1], model.score(X), rtol=1e-13)
    assert "objective" in capsys.readouterr().err
    assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianHMM(2).fit(X, [70, 50]), "pass lengths="),
        (lambda: GaussianHMM(1).fit(X).score(X, [70, 50]), "pass lengths="),
        (lambda: GaussianHMM(2).fit(X, [2] * 120), "from 0 to 1, or -1 .* got 2 at row 0"),
        (lambda: GaussianHMM(1).fit(X).decode(X, [70, 50]), "pass lengths="),
        (lambda: GaussianHMM(0).fit(X), "n_components must be"),
        (lambda: GaussianHMM(2).fit(X[None]), "pass their lengths"),
        (lambda: GaussianHMM(2).fit(X * np.nan), "no value to learn from"),
        (lambda: GaussianHMM(2).fit(X * 1e200), "Column 0 of X varies on a scale"),
        (lambda: GaussianHMM(2).fit(X * 1e-200), "Column 0 of X varies on a scale"),
        (lambda: GaussianHMM(2).fit(X, covariates=X), "takes no covariates"),
        (lambda: GaussianHMM(1).fit(X).score(X[:, :2]), "X has 2 features"),
        (lambda: GaussianHMM(1).fit(X).predict_distribution(X), "column must be"),
        (lambda: GaussianHMM(covariance_type="f").fit(X), "covariance_type must be one of"),
        (lambda: GaussianHMM(inference="em").fit(X), "inference must be one of"),
        (lambda: GaussianHMM(means_prior=0).fit(X), "inference='ml' uses no prior"),
        (lambda: GaussianHMM(2, inference="map", transmat_prior=0.5).fit(X), "at least 1"),
        (lambda: GaussianHMM(inference="map", means_weight=0).fit(X), "means_weight must be"),
        (lambda: GaussianHMM(inference="map", means_prior=[1, 2]).fit(X), "broadcast to"),
        (lambda: GaussianHMM(fixed="stmc").fit(X), "fixed must list names among"),
        (lambda: GaussianHMM(fixed=["means"]).fit(X), "as means_init"),
        (lambda: GaussianHMM(2, means_init=X[:3]).fit(X), r"means_init must have shape \(2, 3\)"),
        (lambda: GaussianHMM.from_parameters(**CHAIN, means=[0, 1], covars=[1, 0]), "positive"),
        (
            lambda: GaussianHMM.from_parameters(
                **CHAIN, means=np.eye(2), covars=np.ones((2, 2, 2))
            ),
            "for covariance_type='diag'",
        ),
        (
            lambda: GaussianHMM.from_parameters(
                **CHAIN, means=np.eye(2), covars=np.ones((2, 2)), covariance_type="tied"
            ),
            "positive definite",
        ),
        (lambda: hmm.PoissonHMM().fit(X), "whole numbers from 0 up"),
        (lambda: hmm.BernoulliHMM().fit(COUNTS), "0 or 1, .* got 2 at row 1, column 0"),
        (lambda: hmm.CategoricalHMM().fit(COUNTS), "MultinomialHMM takes"),
        (lambda: hmm.CategoricalHMM().fit(["a", "b"]), "real numbers"),
        (lambda: hmm.CategoricalHMM(n_symbols=3).fit([0, 3]), "symbols from 0 to 2"),
        (lambda: hmm.MultinomialHMM().fit([[1, 2], [np.nan, 1]]), "Row 1 of X is partly missing"),
        (lambda: hmm.MultinomialHMM(n_trials=1).fit(COUNTS), "Row 1 of X adds up to 5"),
        (lambda: hmm.MultinomialHMM().fit(COUNTS).sample(), "Set n_trials"),
        (lambda: hmm.GaussianRegressionHMM().fit(X), "needs covariates"),
        (lambda: hmm.GaussianRegressionHMM(n_lags=200).fit(X), "lacks its lags"),
        (lambda: hmm.GaussianRegressionHMM().fit(X, covariates=X * np.nan), "covariates has NaN"),
        (lambda: make_case("Poisson regression").model().sample(3), "needs covariates= with 2"),
    ],
)
def test_bad_input_gets_a_clear_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
