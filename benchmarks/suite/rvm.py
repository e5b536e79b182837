"""Relevance vector machines, and forecasts."""

import numpy as np

from bayescore.forecast import forecast, lag_table
from bayescore.gp import GPRegressor
from bayescore.kernels import RBF
from bayescore.linear import RVMClassifier, RVMRegressor

from .data import regression
from .sizes import size

GAMMA, ROWS = 0.15, size(2000, 100)


def fixed(kind, **options):
    return kind(RBF((2 * GAMMA) ** -0.5), optimize=False, n_jobs=1, **options)


class RelevanceVectors:
    def setup(self):
        self.data = regression("kin40k")
        self.X, self.y = self.data.X[:ROWS], self.data.y[:ROWS]

    def time_regression(self):
        fixed(RVMRegressor).fit(self.X, self.y)

    peakmem_regression = time_regression

    def time_classification(self):
        fixed(RVMClassifier).fit(self.X, self.y > 0)

    def time_learning_the_kernel(self):
        RVMRegressor(n_jobs=1).fit(self.X[: ROWS // 4], self.y[: ROWS // 4])

    def track_log_evidence(self):
        return fixed(RVMRegressor).fit(self.X, self.y).log_evidence_

    def track_test_rmse(self):
        errors = (
            fixed(RVMRegressor).fit(self.X, self.y).predict(self.data.X_test) - self.data.y_test
        )
        return float(np.sqrt(np.mean(errors**2)))


class Forecasts:
    params = ["moments", "sampling"]
    param_names = ["method"]

    def setup(self, method):
        steps = np.arange(size(1000, 60))
        self.series = np.sin(steps / 3) + 0.1 * np.random.default_rng(0).normal(size=len(steps))
        self.model = GPRegressor(RBF(3.0, 1.0), noise_variance=0.01, optimize=False, n_jobs=1)
        self.model.fit(*lag_table(self.series, 8))

    def time_50_steps(self, method):
        forecast(self.model, self.series, 50, method=method, random_state=0)
