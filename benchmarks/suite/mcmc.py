"""Samplers on a logistic regression of 532 rows and 8 columns, on one thread."""

import os
from pathlib import Path

import numpy as np
from scipy import special, stats

from bayescore import evidence, mcmc

from .sizes import size

PRIOR_VARIANCE = 100.0
SHORT = size({}, {"n_draws": 100, "n_warmup": 100})
FEW = {
    "importance": {"n_draws": 500},
    "annealed": {"n_particles": 20, "n_moves": 1},
    "smc": {"n_particles": 20, "n_runs": 10, "n_moves": 1},
}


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
        return getattr(mcmc, name)(self.target, random_state=0, n_jobs=1, **SHORT)

    def track_smallest_ess(self, name):
        return self.time_default_run(name).ess().min()

    peakmem_default_run = time_default_run


class Evidence:
    params = list(FEW)
    param_names = ["method"]
    setup = Samplers.setup

    def time_default_run(self, name):
        options = size({}, FEW[name])
        return getattr(evidence, name)(self.target, random_state=0, n_jobs=1, **options)

    def track_standard_error(self, name):
        return self.time_default_run(name).standard_error


class Tempering:
    def setup(self):
        self.data = pima()

    def time_build_and_run(self):
        target = mcmc.targets.GLM(*self.data, prior_variance=PRIOR_VARIANCE)
        steps = dict.fromkeys(["n_draws", "n_warmup"], size(1000, 30))
        mcmc.parallel_tempering(target, search_scale=10.0, random_state=0, n_jobs=1, **steps)

    peakmem_build_and_run = time_build_and_run
