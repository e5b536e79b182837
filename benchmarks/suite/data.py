"""Benchmark data: the reference sets under BAYESCORE_DATA, or generated ones of the same shape."""

import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .sizes import size

SHAPES = {
    "kin40k": (size(40_000, 1200), 8),
    "pumadyn32nm": (8192, 32),
    "elevators": (16_599, 18),
    "protein": (45_730, 9),
}


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray
    real: bool


def robot_arm(n_rows, n_columns=8):
    """The noisy reach of a planar arm with eight joints; any further columns are irrelevant."""
    generator = np.random.default_rng(0)
    X = generator.uniform(-np.sqrt(3), np.sqrt(3), (n_rows, n_columns))
    reach = np.abs(np.exp(0.7j * np.cumsum(X[:, :8], axis=1)).sum(axis=1) - 2)
    return X, (reach - reach.mean()) / reach.std() + 0.08 * generator.normal(size=n_rows)


@cache
def regression(name):
    folder = os.environ.get("BAYESCORE_DATA")
    real = size(bool(folder), False) and Path(folder, f"{name}.csv.gz").exists()
    if real:
        table = np.loadtxt(Path(folder, f"{name}.csv.gz"), delimiter=",", skiprows=1)
        X, y, test = table[:, :-2], table[:, -2], table[:, -1] == 0
    else:
        X, y = robot_arm(*SHAPES[name])
        test = np.arange(len(y)) % 10 == 0
    return Split(np.ascontiguousarray(X[~test]), y[~test], X[test], y[test], real)


def scores(mean, std, y):
    """Test RMSE, mean negative log predictive density, and coverage of the 95% intervals."""
    z = (y - mean) / std
    return {
        "rmse": float(np.sqrt(np.mean((y - mean) ** 2))),
        "nlpd": float(np.mean(0.5 * z**2 + np.log(std) + 0.5 * np.log(2 * np.pi))),
        "coverage": float(np.mean(np.abs(z) < 1.959964)),
    }
