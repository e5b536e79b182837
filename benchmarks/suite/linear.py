"""Bayesian linear regression, on one thread."""

import numpy as np
from scipy import sparse

from bayescore.linear import BayesianLinearRegression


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
        self.X, self.y = generate(10**6, 100, 1000.0 * (columns == "collinear"))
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
        self.data = generate(5000, 300, 1.0)

    def time_fit(self, prior):
        BayesianLinearRegression(prior, n_jobs=1).fit(*self.data)

    def track_noise_variance(self, prior):
        return BayesianLinearRegression(prior, n_jobs=1).fit(*self.data).noise_variance_


class Sparse:
    params = ["tall", "wide"]
    param_names = ["shape"]

    def setup(self, shape):
        size = (10**6, 1000) if shape == "tall" else (1000, 10**6)
        generator = np.random.default_rng(0)
        self.X = sparse.random_array(size, density=0.003, format="csr", rng=generator)
        self.y = self.X @ generator.normal(size=size[1]) + generator.normal(size=size[0])

    def time_fit(self, shape):
        BayesianLinearRegression(n_jobs=1).fit(self.X, self.y)

    peakmem_fit = time_fit
