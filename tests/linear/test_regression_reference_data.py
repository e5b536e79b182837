import json

import numpy as np
import pytest

from bayescore.linear import BayesianLinearRegression, NormalInverseGamma

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{number}" for number in range(1, 6)]


def digits(found, certified):
    """The fewest correct digits of any value; absolute, where the certified value is zero."""
    errors = np.abs(found - np.array(certified)) / np.where(certified, np.abs(certified), 1)
    return -np.log10(max(errors.max(), 1e-15))


@pytest.mark.parametrize("name", NIST)
def test_nist_values_are_within_a_digit_of_plain_qr(name, reference_data):
    certified = json.loads((reference_data / "nist/certified.json").read_text())[name]
    table = np.loadtxt(reference_data / f"nist/{name}.dat", skiprows=60)
    y, x, intercept = table[:, 0], table[:, 1:], 0 in certified["index"]
    design = np.c_[np.ones(len(y)), x] if name == "Longley" else x ** certified["index"]
    truths = certified["beta"], certified["sd"][intercept:], certified["residual_sd"]

    def ours(design, y):
        model = BayesianLinearRegression("flat", fit_intercept=intercept)
        model.fit(design[:, intercept:], y)
        weights = np.r_[[model.intercept_] * intercept, model.coef_]
        return weights, np.sqrt(np.diag(model.covariance_)), np.sqrt(model.noise_variance_)

    def plain(design, y):
        (q, r), size = np.linalg.qr(design, mode="complete"), design.shape[1]
        r, (along, across) = r[:size], np.split(q.T @ y, [size])
        sd = np.sqrt(np.mean(across**2))
        return (
            np.linalg.solve(r, along),
            sd * np.linalg.norm(np.linalg.inv(r), axis=1)[intercept:],
            sd,
        )

    # Either side's digits move by one with the order of the rows, or with the BLAS.
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(y)), (21, 1)), axis=1)
    found, theirs = (
        np.median(
            [list(map(digits, fit(design[rows], y[rows]), truths)) for rows in orders], axis=0
        )
        for fit in (ours, plain)
    )
    assert (found >= theirs - 1).all()
    published = {"Longley": 10.9, "Filip": 8.1, "Wampler5": 5.9}
    assert digits(ours(design, y)[0], truths[0]) >= published.get(name, theirs[0]) - 1


@pytest.mark.parametrize(("column", "expected"), [(2, -310.128286), (3, -301.704602)])
def test_radiata_pine_evidence(column, expected, reference_data):
    table = np.loadtxt(reference_data / "radiata_pine.csv", delimiter=",", skiprows=1)
    X, y = table[:, [column]] - table[:, column].mean(), table[:, 1]
    noise = {"shape": 3, "rate": 180_000}
    apart = NormalInverseGamma(
        mean=185, precision=6, intercept_mean=3000, intercept_precision=0.06, **noise
    )
    together = NormalInverseGamma(mean=[3000, 185], precision=np.diag([0.06, 6]), **noise)
    for model in (
        BayesianLinearRegression(apart).fit(X, y),
        BayesianLinearRegression(together, fit_intercept=False).fit(np.c_[np.ones(len(y)), X], y),
    ):
        assert model.log_evidence_ == pytest.approx(expected, abs=1e-6)
