"""Probabilistic PCA, factor analysis and Bayesian PCA, on one thread."""

import numpy as np

from bayescore import latent

from .sizes import size

N_FACTORS = size(10, 2)


def generate(n_rows, n_columns, n_factors=10, missing=0.0, tied=False):
    """Rows of a factor model whose noise differs by column, unless ``tied``."""
    generator = np.random.default_rng(0)
    loadings = generator.normal(size=(n_factors, n_columns))
    X = generator.normal(size=(n_rows, n_columns))
    X *= 1.0 if tied else generator.uniform(0.5, 2.0, n_columns)
    X += generator.normal(size=(n_rows, n_factors)) @ loadings
    if missing:
        X[generator.random(X.shape) < missing] = np.nan
    return X


class FactorModels:
    params = (["PPCA", "FactorAnalysis", "BayesianPCA"], ["tall", "gaps", "wide"])
    param_names = ["model", "data"]

    def setup(self, model, data):
        shape = size((500, 50_000), (30, 60)) if data == "wide" else size((50_000, 200), (150, 15))
        self.X = generate(
            *shape, N_FACTORS, missing=0.2 * (data == "gaps"), tied=model != "FactorAnalysis"
        )
        self.model = getattr(latent, model)(None if model == "BayesianPCA" else N_FACTORS, n_jobs=1)
        self.model.set_params(**size({}, {"max_iter": 2}))

    def time_fit(self, model, data):
        self.model.fit(self.X)

    peakmem_fit = time_fit

    def track_score(self, model, data):
        return self.model.fit(self.X).score(self.X)
