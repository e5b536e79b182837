"""``log_likelihood`` takes the weights that ``fit`` takes, as frequencies."""

import inspect

import numpy as np
import pytest

from bayescore.selection import compare
from properties.property_answers import call, takes
from properties.property_cases import CASES, brief_fit, each_case

each_weighted = each_case(
    lambda case: takes(case.model.fit, "sample_weight") and hasattr(case.model, "log_likelihood")
)


@each_weighted
def test_a_weight_counts_as_copies_of_its_row_or_sequence(name):
    model, data = brief_fit(name), CASES[name].data(seed=1)
    weights = np.resize([2, 0, 1, 3], len(data.pop("sample_weight")))
    if "lengths" in data:
        data["lengths"] = lengths = np.diff(np.linspace(0, len(data["X"]), 6).astype(int))
        weights = np.array([2, 0, 1, 3, 2])
        each = np.split(np.arange(lengths.sum()), np.cumsum(lengths)[:-1])
        rows = np.concatenate([np.tile(*pair) for pair in zip(each, weights, strict=True)])
        copies = {"X": data["X"][rows], "y": data["y"][rows], "lengths": lengths.repeat(weights)}
    else:
        copies = {key: values.repeat(weights, axis=0) for key, values in data.items()}
    found = model.log_likelihood(**data, sample_weight=weights)
    assert found == pytest.approx(model.log_likelihood(**copies), rel=1e-12)


@each_weighted
def test_unusable_weights_are_refused(name):
    model, data = brief_fit(name), CASES[name].data()
    good = data["sample_weight"]
    for weights in -good, good * np.nan, np.append(good, 1):
        with pytest.raises(ValueError, match="sample_weight"):
            call(model.log_likelihood, data, sample_weight=weights)


def test_an_average_of_models_weights_its_own_rows():
    names = "BayesianLinearRegression-ridge", "BayesianLinearRegression-ard"
    average = compare({name: brief_fit(name) for name in names})
    X, y, weights = CASES[names[0]].data(seed=1).values()
    copies = X.repeat(weights.astype(int), axis=0), y.repeat(weights.astype(int))
    found = average.log_likelihood(X, y, sample_weight=weights)
    assert found == pytest.approx(average.log_likelihood(*copies), rel=1e-12)


@each_weighted
def test_weights_are_third_in_fit_and_by_keyword_in_log_likelihood(name):
    model = CASES[name].model
    weight = inspect.signature(model.log_likelihood).parameters["sample_weight"]
    assert weight.kind == weight.KEYWORD_ONLY
    assert inspect.signature(model.fit).bind(0, 1, 2).arguments["sample_weight"] == 2
