"""ICA and mixtures of factor analysers, on one thread."""

import numpy as np

from bayescore.latent import ICA, MixtureOfFactorAnalyzers

from .sizes import size

N_ROWS, N_COLUMNS = size((100_000, 32), (1000, 8))


def signals(n_rows=N_ROWS, n_columns=N_COLUMNS):
    """A random mixture of Laplace and uniform sources, half of each."""
    generator, shape = np.random.default_rng(0), (n_rows, n_columns // 2)
    sources = np.hstack([generator.laplace(size=shape), generator.uniform(-1, 1, shape)])
    return sources @ generator.normal(size=(n_columns, n_columns))


class Unmixing:
    def setup(self):
        self.X, self.model = signals(), ICA(random_state=0, n_jobs=1)

    def time_fit(self):
        self.model.fit(self.X)

    peakmem_fit = time_fit

    def track_score(self):
        return self.model.fit(self.X).score(self.X)

    def time_factor_mixture(self):
        options = {"n_factors": 4, "n_init": 1, "max_iter": 10, "tol": 0, "n_jobs": 1}
        MixtureOfFactorAnalyzers(4, random_state=0, **options).fit(self.X)
