"""Log densities whose answers are known."""

import numba
import numpy as np
from scipy import LowLevelCallable, stats

from bayescore.mcmc import Target

_POINTER = numba.types.CPointer(numba.float64)


def compiled(function):
    """A function of a vector, as a C function."""
    inner = numba.njit(function, error_model="numpy")
    outer = numba.cfunc(numba.float64(numba.intc, _POINTER))(lambda n, x: inner(numba.carray(x, n)))
    return LowLevelCallable(outer.ctypes)


def pima(folder, columns):
    """Standardised covariates after a column of ones, and the labels."""
    files = (folder / f"pima_{part}.csv" for part in ("train", "test"))
    table = np.hstack([np.genfromtxt(f, delimiter=",", names=True, dtype=None) for f in files])
    X = stats.zscore(np.column_stack([table[name] for name in columns]), ddof=1)
    return np.c_[np.ones(len(X)), X], table["type"] == "Yes"


def normal_gamma(x, y, mean, precision, shape, rate):
    """A line with a conjugate prior on (intercept, slope, noise precision), and its evidence."""

    def log_prior(p):
        quadratic = (p[:, :2] - mean) ** 2 @ precision
        normal = (
            np.log(p[:, 2] * np.sqrt(np.prod(precision)) / (2 * np.pi)) - p[:, 2] * quadratic / 2
        )
        return normal + (shape - 1) * np.log(p[:, 2]) - rate * p[:, 2] + constant

    def log_likelihood(p):
        squares = ((y - p[:, :2] @ design.T) ** 2).sum(axis=1)
        return len(y) / 2 * np.log(p[:, 2] / (2 * np.pi)) - p[:, 2] * squares / 2

    def sample_prior(generator, n):
        tau = generator.gamma(shape, 1 / rate, (n, 1))
        return np.hstack([generator.normal(mean, (tau * precision) ** -0.5), tau])

    design = np.c_[np.ones(len(x)), x - x.mean()]
    constant = stats.gamma(shape, scale=1 / rate).logpdf(1.0) + rate
    scale = (np.eye(len(y)) + design / precision @ design.T) * rate / shape
    options = {"vectorized": True, "names": ["a", "b", "tau"], "bounds": {"tau": (0, None)}}
    exact = stats.multivariate_t(design @ mean, scale, 2 * shape).logpdf(y)
    return Target(log_prior, log_likelihood, sample_prior, **options), exact


def small_line():
    generator = np.random.default_rng(0)
    x = generator.normal(size=12)
    return normal_gamma(x, 1 + 2 * x + generator.normal(size=12), [0, 0], [0.2, 0.2], 2.0, 2.0)
