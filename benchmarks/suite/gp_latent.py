"""Gaussian processes by EP and Laplace's method, on one thread."""

import numpy as np

from bayescore.gp import GPClassifier, GPRegressor
from bayescore.kernels import RBF

from .data import regression
from .gp import LENGTHS
from .sizes import size

VARIANCE = 10.0


def classes(n_rows, n_classes=2):
    """The first rows of kin40k, and its test rows, with the target cut into equal classes."""
    data = regression("kin40k")
    cuts = np.quantile(data.y, np.arange(1, n_classes) / n_classes)
    y, y_test = np.digitize(data.y[:n_rows], cuts), np.digitize(data.y_test, cuts)
    return data._replace(X=data.X[:n_rows], y=y, y_test=y_test)


def fixed(**options):
    kernel = RBF(LENGTHS, VARIANCE)
    return GPClassifier(kernel, optimize=False, fit_intercept=False, n_jobs=1, **options)


class Classification:
    params = [[("ep", 2), ("laplace", 2), ("laplace", 4)]]
    param_names = ["inference, classes"]

    def setup(self, case):
        self.data = classes(size(1000, 80), case[1])
        self.model = fixed(inference=case[0]).fit(self.data.X, self.data.y)

    def time_evidence_gradient(self, case):
        self.model.evidence_gradient(self.data.X, self.data.y)

    peakmem_evidence_gradient = time_evidence_gradient

    def time_predict(self, case):
        self.model.predict_proba(self.data.X_test)

    def track_log_loss(self, case):
        data = self.data
        return -self.model.log_likelihood(data.X_test, data.y_test) / len(data.y_test)


class OtherLikelihoods:
    params = ["student_t", "gamma", "poisson"]
    param_names = ["likelihood"]

    def setup(self, likelihood):
        data = regression("kin40k")
        self.X, y = data.X[: size(500, 20)], data.y[: size(500, 20)]
        self.y = y if likelihood == "student_t" else np.ceil(10 * np.exp(y))

    def time_fit(self, likelihood):
        options = size({}, {"max_iter": 3, "n_init": 1})
        GPRegressor(likelihood=likelihood, random_state=0, n_jobs=1, **options).fit(self.X, self.y)
