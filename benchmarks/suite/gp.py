"""Gaussian processes, on one thread."""

import numpy as np

from bayescore.gp import GPRegressor, SparseGPRegressor
from bayescore.kernels import RBF

from .data import regression, scores
from .sizes import size

# Near the optimum for kin40k.
LENGTHS = np.array([2.8, 2.6, 1.5, 1.7, 1.7, 1.3, 1.3, 1.9])
VARIANCE, NOISE = 1.5, 0.02


def fixed(estimator, **options):
    kernel = RBF(LENGTHS, VARIANCE)
    return estimator(
        kernel, noise_variance=NOISE, optimize=False, fit_intercept=False, n_jobs=1, **options
    )


class Selection:
    params = ["information", "variance"], [1, 64]
    param_names = ["selection", "selection_batch"]

    def setup(self, selection, selection_batch):
        self.data = regression("kin40k")
        self.model = fixed(
            SparseGPRegressor,
            n_active=size(512, 128),
            approximation="subset",
            selection=selection,
            selection_batch=selection_batch,
        )

    def time_select(self, *params):
        self.model.fit(self.data.X, self.data.y)

    peakmem_select = time_select


class InducingPoints:
    """Unlike a subset of the data, these must not repeat an input."""

    def setup(self):
        self.data = regression("kin40k")
        self.model = fixed(SparseGPRegressor, n_active=size(512, 128), selection_batch=32)

    def time_select_and_fit(self):
        self.model.fit(self.data.X, self.data.y)

    peakmem_select_and_fit = time_select_and_fit


class SparseEvidence:
    params = ["vfe", "dtc", "fitc"]
    param_names = ["approximation"]

    def setup(self, approximation):
        self.data = data = regression("kin40k")
        model = fixed(
            SparseGPRegressor, inducing_points=data.X[: size(512, 64)], approximation=approximation
        )
        self.model = model.fit(data.X[:1000], data.y[:1000])

    def time_gradient(self, approximation):
        self.model.evidence_gradient(self.data.X, self.data.y)

    peakmem_gradient = time_gradient


class Exact:
    def setup(self):
        self.data = regression("kin40k")
        self.rows = self.data.X[: size(3000, 300)], self.data.y[: size(3000, 300)]
        self.model = fixed(GPRegressor).fit(*self.rows)

    def time_gradient(self):
        self.model.evidence_gradient(*self.rows)

    def time_predict(self):
        self.model.predict(self.data.X_test, return_std=True)

    peakmem_gradient = time_gradient
    peakmem_predict = time_predict


class WholeFit:
    def setup(self):
        self.data = regression("kin40k")

    def _fit(self):
        model = SparseGPRegressor(n_active=size(256, 16), random_state=0, n_jobs=1)
        model.set_params(**size({}, {"max_iter": 2, "n_init": 1}))
        rows = slice(size(None, 200))
        return model.fit(self.data.X[rows], self.data.y[rows])

    def time_fit(self):
        self._fit()

    def track_test_nlpd(self):
        moments = self._fit().predict(self.data.X_test, return_std=True)
        return scores(*moments, self.data.y_test)["nlpd"]

    track_test_nlpd.unit = "nats a row"
