"""Bayesian linear regression, on one thread."""

import numpy as np
from scipy import sparse

from bayescore.linear import BayesianLinearRegression

from .sizes import size


def generate(n_rows, n_features, shared=0.0):
    """A tenth of the columns matter. ``shared`` is the sd of a factor common to all columns."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(n_rows, n_features))
    X += shared * generator.normal(size=(n_rows, 1))
    coef = generator.normal(size=n_features) * (np.arange(n_features) % 10 == 0)
    return X, X @ coef + generator.normal(size=n_rows)


class Tall:
    """Collinear columns need Householder's QR, where Cholesky's method serves otherwise."""

    params = ["independent", "collinear"]
    param_names = ["columns"]

    def setup(self, columns):
        self.X, self.y = generate(size(10**6, 2000), 100, 1000.0 * (columns == "collinear"))
        self.model = BayesianLinearRegression(n_jobs=1).fit(self.X[:1000], self.y[:1000])

    def time_fit(self, columns):
        self.model.fit(self.X, self.y)

    def time_predict_with_std(self, columns):
        self.model.predict(self.X, return_std=True)

    peakmem_fit = time_fit


class Priors:
    params = ["ridge", "ard", "student_t", "flat"]
    param_names = ["prior"]

    def setup(self, prior):
        self.data = generate(*size((5000, 300), (200, 20)), 1.0)

    def time_fit(self, prior):
        BayesianLinearRegression(prior, n_jobs=1).fit(*self.data)

    def track_noise_variance(self, prior):
        return BayesianLinearRegression(prior, n_jobs=1).fit(*self.data).noise_variance_


class Sparse:
    params = ["tall", "wide"]
    param_names = ["shape"]

    def setup(self, shape):
        sides = size((10**6, 1000), (5000, 100))[:: 1 if shape == "tall" else -1]
        generator = np.random.default_rng(0)
        self.X = sparse.random_array(sides, density=0.003, format="csr", rng=generator)
        self.y = self.X @ generator.normal(size=sides[1]) + generator.normal(size=sides[0])

    def time_fit(self, shape):
        BayesianLinearRegression(n_jobs=1).fit(self.X, self.y)

    peakmem_fit = time_fit
