"""Sampling and learning Ising and Potts models on a grid, on one thread."""

import numpy as np

from bayescore.graphical import GridMRF

from .sizes import size

COUPLING, SIDE = 0.3, size(512, 32)


def fields(side):
    """A real-valued field for each pixel."""
    return np.random.default_rng(0).normal(0, 0.5, (side, side))


class Sweeps:
    params, param_names = size([512, 4096], [32]), ["side"]

    def setup(self, side):
        self.model = GridMRF(fields(side), COUPLING, n_jobs=1)

    def time_gibbs(self, side):
        self.model.sample(
            method="gibbs", n_warmup=0, thin=size(2**28, 2**14) // side**2, random_state=0
        )

    peakmem_gibbs = time_gibbs


class Methods:
    def setup(self):
        self.model = GridMRF(fields(SIDE), COUPLING, n_jobs=1)
        self.image = self.model.sample(method="gibbs", random_state=0)
        self.potts = GridMRF(0, 1.0, shape=(SIDE, SIDE), n_labels=5, n_jobs=1)

    def time_potts_gibbs(self):
        self.potts.sample(method="gibbs", n_warmup=50, random_state=0)

    def time_swendsen_wang(self):
        self.model.sample(method="swendsen_wang", n_warmup=50, random_state=0)

    def time_coupling_from_the_past(self):
        self.model.sample(method="cftp", random_state=0)

    def time_marginals(self):
        self.potts.marginals(method="gibbs", n_draws=64, n_warmup=10, n_chains=2, random_state=0)

    def time_fit(self):
        GridMRF(self.model.fields, n_jobs=1).fit(self.image)

    def track_coupling_error(self):
        return abs(GridMRF(self.model.fields, n_jobs=1).fit(self.image).couplings_ - COUPLING)

    peakmem_swendsen_wang = time_swendsen_wang
    peakmem_coupling_from_the_past = time_coupling_from_the_past
    peakmem_marginals = time_marginals
