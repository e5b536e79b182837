"""Samplers on a logistic regression of 532 rows and 8 columns, on one thread."""

import os
from pathlib import Path

import numpy as np
from scipy import special, stats

from bayescore import evidence, mcmc

PRIOR_VARIANCE = 100.0


def pima():
    """A column of ones and the standardised covariates, and the labels; or data of that shape."""
    if folder := os.environ.get("BAYESCORE_DATA"):
        files = (Path(folder) / f"pima_{part}.csv" for part in ("train", "test"))
        table = np.vstack([np.loadtxt(f, str, delimiter=",", skiprows=1) for f in files])
        X, y = table[:, :7].astype(float), table[:, 7] == "Yes"
    else:
        generator = np.random.default_rng(0)
        X = generator.normal(size=(532, 7)) + 0.5 * generator.normal(size=(532, 1))
        y = generator.random(532) < special.expit(X @ np.linspace(0, 0.7, 7) - 1)
    return np.c_[np.ones(532), stats.zscore(X)], y.astype(float)


class Samplers:
    params = ["metropolis", "slice_sampling", "nuts"]
    param_names = ["sampler"]

    def setup(self, name):
        self.target = mcmc.targets.GLM(*pima(), prior_variance=PRIOR_VARIANCE)

    def time_default_run(self, name):
        return getattr(mcmc, name)(self.target, random_state=0, n_jobs=1)

    def track_smallest_ess(self, name):
        return self.time_default_run(name).ess().min()

    peakmem_default_run = time_default_run


class Evidence:
    params = ["importance", "annealed", "smc"]
    param_names = ["method"]
    setup = Samplers.setup

    def time_default_run(self, name):
        return getattr(evidence, name)(self.target, random_state=0, n_jobs=1)

    def track_standard_error(self, name):
        return self.time_default_run(name).standard_error
