"""The linear Gaussian state-space model, on one thread."""

import warnings

import numpy as np

from bayescore.statespace import LinearGaussianSSM

from .sizes import size


def generate(n_rows, gaps=0.0):
    """The parameters of 4 states and 2 columns, and rows with a share of their cells missing."""
    generator = np.random.default_rng(0)
    noise, error = generator.normal(size=(4, 8)), generator.normal(size=(2, 4))
    parameters = {
        "transition_matrix": 0.95 * np.linalg.qr(generator.normal(size=(4, 4)))[0],
        "observation_matrix": generator.normal(size=(2, 4)),
        "transition_covariance": noise @ noise.T / 80,
        "observation_covariance": error @ error.T / 4,
        "initial_mean": np.zeros(4),
        "initial_covariance": np.eye(4),
    }
    X = LinearGaussianSSM.from_parameters(**parameters).sample(n_rows, random_state=1)[0]
    X[generator.random(X.shape) < gaps] = np.nan
    return parameters, X


def em(parameters, X, n_steps):
    options = {"warm_start": True, "max_iter": n_steps, "tol": 0, "n_jobs": 1}
    with warnings.catch_warnings(action="ignore"):
        return LinearGaussianSSM.from_parameters(**parameters, **options).fit(X)


class Kalman:
    params = [0.0, 0.1]
    param_names = ["gaps"]

    def setup(self, gaps):
        self.parameters, self.X = generate(size(100_000, 1000), gaps)
        self.model = LinearGaussianSSM.from_parameters(**self.parameters, n_jobs=1)

    def time_log_likelihood(self, gaps):
        self.model.log_likelihood(self.X)

    def time_smooth(self, gaps):
        self.model.smooth(self.X)

    def time_em(self, gaps):
        em(self.parameters, self.X, 3)

    def time_sample_paths(self, gaps):
        self.model.sample_paths(self.X, n_draws=4, random_state=0)

    peakmem_log_likelihood = time_log_likelihood
    peakmem_smooth = time_smooth
    peakmem_em = time_em
    peakmem_sample_paths = time_sample_paths
