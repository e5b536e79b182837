"""Direct formulas that share no code with the library."""

import itertools
import tracemalloc

import numpy as np
from scipy.stats import multivariate_normal


def rbf(a, b, length=1.0, variance=1.0):
    return variance * np.exp(-0.5 * (((a[:, None] - b[None]) / length) ** 2).sum(axis=2))


def condition(covariance, cross, prior, y):
    """The log density of y, and the mean and covariance of new values given y."""
    gain = np.linalg.solve(covariance, cross).T
    return multivariate_normal(cov=covariance).logpdf(y), gain @ y, prior - gain @ cross


def inducing_model(k, X, y, Z, X_new, noise, approximation):
    """An inducing-point approximation as one dense Gaussian."""

    def projected(a, b):
        return k(a, Z) @ np.linalg.solve(k(Z, Z), k(Z, b))

    left_over = np.diag(k(X, X) - projected(X, X))
    covariance = projected(X, X) + np.diag(noise + left_over * (approximation == "fitc"))
    value, mean, spread = condition(covariance, projected(X, X_new), k(X_new, X_new), y)
    return value - 0.5 * (approximation == "vfe") * np.sum(left_over / noise), mean, spread


def log(values):
    with np.errstate(divide="ignore"):
        return np.log(values)


def every_path(start, matrix, table):
    paths = np.array(list(itertools.product(range(len(start)), repeat=len(table))))
    steps = log(matrix)[paths[:, :-1], paths[:, 1:]].sum(axis=1)
    return paths, log(start)[paths[:, 0]] + steps + table[np.arange(len(table)), paths].sum(axis=1)


def central_differences(function, point, step=1e-5):
    shifts = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + shift) - function(point - shift)) / (2 * step) for shift in shifts]
    return np.reshape(slopes, point.shape)


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
