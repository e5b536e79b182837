"""Generalisation error by resampling, and its split into bias and variance."""

import numpy as np

from bayescore import selection
from bayescore.gp import GPRegressor
from bayescore.kernels import RBF
from bayescore.linear import BayesianLinearRegression

from .sizes import size

SEEDED = {"random_state": 0, "n_jobs": 1}


class Resampling:
    def setup(self):
        generator = np.random.default_rng(0)
        self.X = generator.normal(size=(size(100_000, 500), 20))
        self.y = self.X[:, 0] + generator.normal(size=size(100_000, 500))
        self.model = BayesianLinearRegression()

    def time_k_fold(self):
        selection.k_fold(self.model, self.X, self.y, **SEEDED)

    def time_bootstrap(self):
        selection.bootstrap(self.model, self.X, self.y, n_resamples=10, **SEEDED)

    def time_linear_leave_one_out(self):
        selection.leave_one_out(self.model, self.X, self.y, **SEEDED)

    def time_gp_leave_one_out(self):
        model = GPRegressor(RBF(5.0, 1.0), noise_variance=1.0, optimize=False)
        selection.leave_one_out(model, self.X[:2000], self.y[:2000], **SEEDED)

    def peakmem_bias_variance(self):
        selection.bootstrap_bias_variance(self.model, self.X, self.y, n_resamples=20, **SEEDED)

    def track_log_loss_above_the_noise(self):
        found = selection.k_fold(self.model, self.X, self.y, **SEEDED)
        return found.value - (np.log(2 * np.pi) + np.mean((self.y - self.X[:, 0]) ** 2)) / 2
