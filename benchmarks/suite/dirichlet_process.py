"""Collapsed Gibbs on 16 clusters of 50,000 rows and 8 columns, and what a fit can answer."""

import numpy as np

from bayescore.mixture import DirichletProcessMixture

from .sizes import size

N_ROWS, N_SWEEPS, N_COLUMNS = size((50_000, 50, 8), (100, 5, 2))


def clusters(n_rows, missing):
    generator = np.random.default_rng(0)
    centres = 3 * generator.normal(size=(16, N_COLUMNS))
    X = centres[generator.integers(16, size=n_rows)] + generator.normal(size=(n_rows, N_COLUMNS))
    X[generator.random(X.shape) < missing] = np.nan
    return X


def one_chain(n_particles=0):
    return DirichletProcessMixture(
        n_draws=N_SWEEPS, n_warmup=N_SWEEPS, n_chains=1, n_particles=n_particles, random_state=0
    )


class Sweeps:
    params, param_names = [0.0, 0.1], ["missing"]

    def setup(self, missing):
        self.X = clusters(N_ROWS, missing)

    def time_fit(self, missing):
        one_chain().fit(self.X)

    peakmem_fit = time_fit

    def track_clusters(self, missing):
        return one_chain().fit(self.X).n_components_


class Particles:
    def setup(self):
        self.X = clusters(size(500, 50), 0.0)

    def time_fit_with_evidence(self):
        one_chain(size(32, 8)).set_params(n_jobs=1).fit(self.X)

    peakmem_fit_with_evidence = time_fit_with_evidence


class Answers:
    def setup(self):
        self.X = clusters(N_ROWS, 0.1)
        self.model = one_chain().set_params(n_jobs=1).fit(self.X[:2000])

    def time_impute(self):
        self.model.impute(self.X, return_std=True)

    def time_predict_distribution(self):
        self.model.predict_distribution(self.X[:2000], column=0)

    def time_sample(self):
        self.model.sample(N_ROWS, random_state=0)

    peakmem_impute = time_impute
    peakmem_predict_distribution = time_predict_distribution
    peakmem_sample = time_sample
