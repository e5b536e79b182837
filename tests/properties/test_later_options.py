"""After ``set_params``, a fitted model answers as it was fitted, or refuses."""

import copy

import pytest

import bayescore
from bayescore.hmm._base import BaseHMM
from bayescore.mixture._base import BaseMixture
from properties.property_answers import answers, ask, assert_same_bits, criteria, flattened, methods
from properties.property_cases import CASES, brief_fit, each_case

# They say how an answer is computed or how its input is read, and are meant to act at once.
OF_ANSWERS = {
    "DecisionClassifier": {"loss", "reject_cost", "actions", "reject_label"},
    "GridMRF": {"fields", "shape", "n_labels", "boundary"},
    "GPClassifier": {"tol"},
    "SparseGPClassifier": {"memory_budget"},
    "RVMRegressor": {"augment"},
    "GaussianClassifier": {"unlabeled_value"},
    "NaiveBayes": {"unlabeled_value"},
    "BoltzmannMachine": {"binarize"},
    "RestrictedBoltzmannMachine": {"binarize"},
    "MultinomialHMM": {"n_trials"},
    "MultinomialMixture": {"n_trials"},
}
SHAPING = {"n_components", "covariance_type", "n_mix", "n_lags"}


def shaping(model):
    """Models whose fitted arrays are read afresh at each call need these to read them."""
    names = SHAPING | {"n_symbols"} if isinstance(model, BaseHMM) else SHAPING
    return names & model.get_params().keys() if isinstance(model, BaseHMM | BaseMixture) else set()


def other(model, name):
    value = getattr(model, name)
    if name == "fixed":
        return ["transmat" if isinstance(model, BaseHMM) else "weights"]
    if name == "estimator":
        return CASES["GaussianClassifier"].new()
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return 2 * value + 1
    return 0.5 if value is None else "flat"


def changed(model, names):
    return copy.deepcopy(model).set_params(**{name: other(model, name) for name in names})


@each_case()
def test_later_options_change_no_answer(name, tmp_path):
    model, data = brief_fit(name), CASES[name].data()
    kept = {"verbose", *shaping(model), *OF_ANSWERS.get(type(model).__name__, ())}
    later = changed(model, model.get_params(deep=False).keys() - kept)
    # To sample a model's parameters is to fit them anew, under the current priors.
    asked = [n for n in methods(later) if n != "sample_posterior" or not shaping(model)]

    def everything(model):
        return answers(model, data, asked) | dict(flattened(criteria(model, data)))

    bayescore.save(later, tmp_path / "model")
    assert_same_bits(everything(bayescore.load(tmp_path / "model")), everything(model))


@each_case(lambda case: shaping(case.model))
def test_options_that_would_misread_the_fitted_arrays_are_refused_until_set_back(name):
    model, data = brief_fit(name), CASES[name].data()
    for option in shaping(model):
        later = changed(model, [option])
        for method in set(methods(model)) - {"sample_posterior"}:
            with pytest.raises(ValueError, match=f"fitted with {option}=.* fit again"):
                ask(later, method, data)
        later.set_params(**{option: getattr(model, option)})
        assert ask(later, "score", data) == ask(model, "score", data)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GaussianMixture", {"covariance_type": "diag", "n_components": 1}),
        ("GaussianHMM", {"covariance_type": "tied"}),
        ("BayesianLinearRegression-ridge", {"prior": "flat", "fit_intercept": False}),
    ],
)
def test_the_next_fit_takes_up_the_options(name, options):
    case, data = CASES[name], CASES[name].data()
    again = case.new().fit(**data).set_params(**options).fit(**data)
    fresh = case.new(**options).fit(**data)
    assert_same_bits(*(dict(flattened(criteria(model, data))) for model in (again, fresh)))


def test_a_failed_fit_and_added_rows_keep_the_options_of_the_fit():
    case, data = CASES["GaussianMixture"], CASES["GaussianMixture"].data()
    model = case.new().fit(**data).set_params(covariance_type="diag")
    with pytest.raises(ValueError, match="inf"):
        model.fit(data["X"] * float("inf"))
    for method in model.predict, model.partial_fit:
        with pytest.raises(ValueError, match="fitted with covariance_type='full'"):
            method(data["X"])

    data = CASES["GPRegressor"].data()
    X, y = data["X"], data["y"]
    one, two = (CASES["GPRegressor"].new().fit(X[:30], y[:30]) for _ in range(2))
    pair = (
        one.partial_fit(X[30:], y[30:]),
        two.set_params(optimize=False).partial_fit(X[30:], y[30:]),
    )
    assert_same_bits(*(dict(flattened(criteria(model, {"X": X, "y": y}))) for model in pair))
