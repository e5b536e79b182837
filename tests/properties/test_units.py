"""A change of units or origin moves each answer as ``Law`` states, and in no other way."""

import zlib
from functools import cache

import numpy as np
import pytest
from sklearn.base import is_regressor

from properties.property_answers import ask, call
from properties.property_cases import CASES, each_case
from properties.property_data import SPREAD

OFFSET = 1.7e9
# The columns then have a spread near 1, and a mean among them is known to one step of the floats.
STEP = np.spacing(OFFSET)
# A smooth objective that is known to rounding fixes the place of its top to the root of that.
ROUNDING = np.sqrt(np.finfo(float).eps)

each_with_units = each_case(lambda case: not case.law.exempt)


def in_old_units(model, law, data, unit, offset):
    """The answers of a model, taken back through the ``unit`` and ``offset`` of what it models.

    Values and spreads are in multiples of SPREAD, so every answer has a natural scale of 1.
    """
    unit, offset = np.atleast_1d(unit), np.atleast_1d(offset)
    weights = data.get("sample_weight", 1.0) if law.modelled else 1.0
    cells = ~np.isnan(data[law.modelled or "X"]).reshape(len(data["X"]), -1)
    jacobians = (cells * np.log(unit)).sum(axis=1)
    found, size = {}, SPREAD if law.modelled else 1.0

    def moments(name, mean, std, column=slice(None)):
        found[f"{name} mean"] = (mean - offset[column]) / unit[column] / size
        found[f"{name} sd"] = std / unit[column] / size

    def has(name):
        return hasattr(model, name)

    if getattr(model, "log_evidence_", None) is not None:
        found["log_evidence_"] = model.log_evidence_ + np.sum(weights * jacobians)
    if has("log_likelihood"):
        # A diffuse start spends the first row of each sequence, which then has no density.
        spent = len(data["lengths"]) * np.log(unit[0]) if has("decompose") else 0.0
        total = ask(model, "log_likelihood", data)
        found["log_likelihood"] = total + np.sum(weights * jacobians) - spent
    if has("score_samples"):
        found["score_samples"] = ask(model, "score_samples", data) + jacobians
    for name in filter(has, ["predict_proba", "predict_gate"]):
        found[name] = ask(model, name, data)
    if has("transform"):
        # The sign of a factor is not identified.
        found["transform"] = np.abs(model.transform(data["X"]))
    if has("predict_latent"):
        moments("predict_latent", *model.predict_latent(data["X"]))
    if is_regressor(model):
        moments("predict", *ask(model, "predict", data))
    if has("impute"):
        moments("impute", *ask(model, "impute", data))
    if has("predict_distribution") and not has("classes_"):
        columns = range(cells.shape[1]) if law.modelled == "X" else [0]
        for j in columns:
            each = call(model.predict_distribution, data, column=j)
            moments(f"predict_distribution {j}", each.mean(), each.std(), j)
    return found


def refitted(name, change):
    """``change(n_columns)`` gives the units and the offsets of an argument's columns."""
    case, moved = CASES[name], {None: (1.0, 0.0)}
    data = case.data()
    for argument in filter(None, [*case.law.inputs, case.law.modelled]):
        unit, offset = moved[argument] = change(data[argument][0].size)
        data[argument] = data[argument] * unit + offset
    return in_old_units(case.new().fit(**data), case.law, data, *moved[case.law.modelled])


@cache
def reference(name):
    return refitted(name, lambda width: (np.ones(width), np.zeros(width)))


def assert_follows(name, change, tolerance):
    found = refitted(name, change)
    assert found.keys() == reference(name).keys()
    for key, expected in reference(name).items():
        np.testing.assert_allclose(found[key], expected, rtol=0, atol=tolerance, err_msg=key)


@each_with_units
@pytest.mark.parametrize("first", [-8, 8])
def test_units_move_the_answers_by_the_jacobian_alone(name, first):
    """Neighbouring columns go to opposite ends of 1e-8 to 1e8, by factors that are not exact."""
    case, generator = CASES[name], np.random.default_rng([zlib.crc32(name.encode()), first + 8])

    def change(width):
        unit = 10.0 ** (first * (-1) ** np.arange(width)) * generator.uniform(1, 2, width) / SPREAD
        return np.full(width, unit[0]) if case.law.shared_unit else unit, np.zeros(width)

    assert_follows(name, change, case.n * ROUNDING)


@each_with_units
def test_an_offset_moves_the_means_alone(name):
    """The moved data are exact, so the error is that of the means which the fit keeps.

    A step in a mean moves a row's log density by its residual over the variance: about four steps.
    """

    def change(width):
        return np.full(width, 1 / SPREAD), OFFSET * (-1) ** np.arange(width)

    assert_follows(name, change, 4 * CASES[name].n * STEP)


def test_units_do_not_tip_a_tie_between_starting_clusters():
    """These rows have a remote pair, of which either is just as good a seed for k-means."""
    name = "DirichletProcessMixture"
    for draw in range(6):
        generator = np.random.default_rng([zlib.crc32(name.encode()), draw])
        unit = np.array([1e-8, 1e8]) * generator.uniform(1, 2, 2) / SPREAD
        assert_follows(name, lambda _, unit=unit: (unit, np.zeros(2)), CASES[name].n * ROUNDING)
