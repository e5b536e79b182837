"""Boltzmann machines on scikit-learn's digits, cut at half intensity, on one thread."""

import numpy as np
from sklearn.datasets import load_digits

from bayescore.graphical import BoltzmannMachine, RestrictedBoltzmannMachine

from .sizes import size

MACHINES = {"restricted": RestrictedBoltzmannMachine, "visible": BoltzmannMachine}


class Digits:
    params, param_names = list(MACHINES), ["machine"]
    number, warmup_time = 1, 0  # a machine keeps its log Z

    def setup(self, machine):
        X = np.random.default_rng(0).permutation(load_digits().data > 7)
        options = size({}, {"max_iter": 2, "n_temperatures": 5})
        self.train, self.test = X[: size(1300, 100)], X[1300:]
        self.model = MACHINES[machine](random_state=0, n_jobs=1, **options).fit(self.train)

    def time_fit(self, machine):
        self.model.fit(self.train)

    def time_log_partition(self, machine):
        # New options, so that it is not the estimate kept from fit.
        self.model.set_params(n_temperatures=size(4000, 6)).log_partition()

    def track_held_out_score(self, machine):
        return self.model.score(self.test)

    peakmem_fit = time_fit
