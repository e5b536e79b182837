"""Layouts and units for what has no ``fit``: the non-linear filters and ``detect_periodic``."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayescore.signal import detect_periodic
from bayescore.statespace import ExtendedKalmanFilter, ParticleFilter
from properties.property_answers import assert_same_bits
from properties.property_layouts import LAYOUTS

each_filter = pytest.mark.parametrize("cls", [ExtendedKalmanFilter, ParticleFilter])


def series():
    """Whole numbers, which every type holds exactly."""
    X, covariates = np.random.default_rng(0).integers(0, 4, (2, 12, 2)).astype(float)
    return {"X": X, "covariates": covariates, "lengths": np.array([7, 5])}


def follower(cls, unit=(1, 1), offset=(0, 0)):
    """One model, whose states and observations are both ``unit * value + offset``."""
    unit, offset = np.array(unit, float), np.array(offset, float)

    def move(states, covariates):
        z = (states - offset) / unit
        return offset + unit * (0.5 * z + 0.3 * np.sin(z[:, ::-1]) + 0.3 * covariates)

    def read(states, covariates):
        z = (states - offset) / unit
        return offset + unit * (z + 0.01 * z**3)

    return cls(
        move,
        read,
        transition_covariance=0.5 * unit**2,
        observation_covariance=np.array([[2, 0.5], [0.5, 2]]) * np.outer(unit, unit),
        initial_mean=offset + unit,
        initial_covariance=unit**2,
        **({"n_particles": 200, "random_state": 0} if cls is ParticleFilter else {}),
    )


def assert_layouts_change_no_bit(answer, data):
    expected = answer(data())
    for layout, convert in LAYOUTS.items():
        given = {key: convert(values) for key, values in data().items()}
        before = copy.deepcopy(given)
        assert_same_bits(answer(given), expected, f"as {layout}")
        assert_same_bits(given, before, f"was changed, as {layout}")


@each_filter
def test_dtypes_and_layouts_change_no_bit_of_a_filter(cls):
    assert_layouts_change_no_bit(lambda data: vars(follower(cls).smooth(**data)), series)


@pytest.mark.parametrize("shape", [(40,), (40, 3)])
def test_dtypes_and_layouts_change_no_bit_of_a_detection(shape):
    def data():
        generator = np.random.default_rng(0)
        times = generator.integers(1, 6, 40).cumsum().astype(float)
        y = (generator.normal(100, 20, shape).T + 40 * np.sin(0.3 * times)).T
        return {"y": y.round().copy(), "times": times}

    def answer(data):
        found = detect_periodic(**data, max_harmonics=2)
        names = "log_evidence", "signal_probability", "frequency", "amplitudes", "noise_std"
        return {name: getattr(found, name) for name in names}

    assert_layouts_change_no_bit(answer, data)


@each_filter
@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize(
    ("unit", "offset"), [((1e-9, 1e9), (0, 0)), ((1, 30), (1.7e9, -1.7e9))], ids=str
)
def test_a_filter_moves_with_the_units_and_offset_of_each_column(cls, method, unit, offset):
    data = series()
    data["X"][3], data["X"][5, 0] = np.nan, np.nan
    plain = getattr(follower(cls), method)(**data)
    moved = data | {"X": data["X"] * unit + offset}
    found = getattr(follower(cls, unit, offset), method)(**moved)
    # An offset rounds the values to 2e-7, and slopes found from their differences lose more.
    tolerance = 1e-3 if any(offset) else 1e-8
    assert_allclose((found.means - offset) / unit, plain.means, atol=tolerance)
    assert_allclose(found.covariances / np.outer(unit, unit), plain.covariances, atol=tolerance)
    jacobian = (~np.isnan(data["X"])).sum(axis=0) @ np.log(unit)
    assert_allclose(found.log_likelihood + jacobian, plain.log_likelihood, atol=tolerance)
