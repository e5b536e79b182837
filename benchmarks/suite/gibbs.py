"""Gibbs sampling of three hierarchical models, on one thread."""

import os
import warnings
from pathlib import Path

import numpy as np
from scipy.special import expit

from bayescore import mcmc

from .sizes import size

N_ROWS = size(100_000, 1000)


def radon_data():
    if folder := os.environ.get("BAYESCORE_DATA"):
        y, x, group = np.loadtxt(Path(folder) / "radon.csv", delimiter=",", skiprows=1).T
        return {"y": y, "x": x, "group": group.astype(int)}
    generator = np.random.default_rng(0)
    group, x = np.arange(919) % 85, 1.0 * (generator.random(919) < 0.17)
    y = generator.normal(generator.normal(1.46, 0.33, 85)[group] - 0.7 * x, 0.76)
    return {"y": y, "x": x, "group": group}


def radon(y, x, group):
    m = mcmc.Model()
    mu, b = m.normal("mu", 0, sd=10), m.normal("b", 0, sd=10)
    s, t = m.inverse_gamma("s", 1, 0.1), m.inverse_gamma("t", 1, 0.1)
    a = m.normal("a", mu, variance=t, shape=group.max() + 1)
    m.normal("y", a[group] + b * x, variance=s, observed=y)
    return m


def mixture_data(n_rows=N_ROWS // 10):
    generator = np.random.default_rng(0)
    z = generator.choice(3, n_rows, p=[0.3, 0.5, 0.2])
    return {"y": generator.normal(np.array([-4, 0, 4])[z], np.array([1, 0.8, 1.2])[z])}


def mixture(y):
    m = mcmc.Model()
    z = m.categorical("z", m.dirichlet("w", np.ones(3)), shape=len(y))
    mu, p = m.normal("mu", 0, sd=10, shape=3), m.gamma("p", 1, 1, shape=3)
    m.normal("y", mu[z], precision=p[z], observed=y)
    return m


def logistic_data(n_rows=N_ROWS):
    generator, n_groups = np.random.default_rng(0), n_rows // 100
    group, X = generator.integers(n_groups, size=n_rows), generator.normal(size=(n_rows, 3))
    chances = expit(generator.normal(-0.5, 0.8, n_groups)[group] + X @ [0.7, -0.4, 0.2])
    return {"y": 1.0 * (generator.random(n_rows) < chances), "X": X, "group": group}


def logistic(y, X, group):
    m = mcmc.Model()
    mu, b = m.normal("mu", 0, sd=10), m.normal("b", 0, sd=10, shape=X.shape[1])
    a = m.normal("a", mu, variance=m.inverse_gamma("t", 1, 0.1), shape=group.max() + 1)
    m.bernoulli("y", mcmc.logistic(a[group] + X @ b), observed=y)
    return m


# The data, the model, what is kept, and a start.
MODELS = {
    "radon": (radon_data, radon, ["mu", "b", "s", "t", "a"], {}),
    "mixture": (mixture_data, mixture, ["w", "mu", "p"], {"mu": [-3.0, 0.5, 3.0]}),
    "logistic": (logistic_data, logistic, ["mu", "b", "t", "a"], {}),
}


def sample(name, data, **options):
    _, write, keep, x0 = MODELS[name]
    with warnings.catch_warnings(action="ignore", category=mcmc.SamplingWarning):
        return mcmc.gibbs(
            write(**data), keep=keep, x0=x0, random_state=0, **{"n_jobs": 1} | options
        )


class Sweeps:
    params = list(MODELS)
    param_names = ["model"]

    def setup(self, name):
        self.data = MODELS[name][0]()

    def time_short_run(self, name):
        n = size({"radon": 5000, "mixture": 1000, "logistic": 100}[name], 10)
        return sample(name, self.data, n_draws=n, n_warmup=n // 5, n_chains=1)

    def track_smallest_ess(self, name):
        return self.time_short_run(name).ess().min()

    peakmem_short_run = time_short_run


class Building:
    params = size([100_000, 1_000_000], [1000])
    param_names = ["rows"]

    def setup(self, n_rows):
        self.data = logistic_data(n_rows)

    def time_build_and_one_sweep(self, n_rows):
        sample("logistic", self.data, n_draws=1, n_warmup=0, n_chains=1)

    peakmem_build_and_one_sweep = time_build_and_one_sweep
