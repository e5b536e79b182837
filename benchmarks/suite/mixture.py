"""Finite mixtures."""

import numpy as np
from scipy import sparse

from bayescore.mixture import GaussianMixture, MultinomialMixture

from .sizes import size

N_ROWS, N_STEPS = size(200_000, 2000), 10


def clusters(n_rows=N_ROWS, n_columns=8, n_components=16, missing=0.0):
    """Overlapping, correlated clusters, and options that take N_STEPS from one start."""
    generator = np.random.default_rng(0)
    labels = generator.integers(n_components, size=n_rows)
    X = generator.normal(size=(n_rows, n_columns))
    for k in range(n_components):
        shape = np.eye(n_columns) + 0.3 * generator.normal(size=(n_columns, n_columns))
        X[labels == k] = X[labels == k] @ shape + 2 * generator.normal(size=n_columns)
    options = {
        "n_components": n_components,
        "weights_init": np.full(n_components, 1 / n_components),
        "means_init": X[:n_components].copy(),
        "max_iter": N_STEPS,
        "tol": 0,
    }
    X[generator.random(X.shape) < missing] = np.nan
    return X, options, np.tile(np.eye(n_columns), (n_components, 1, 1))


class GaussianEM:
    params = (0.0, 0.2)
    param_names = ("missing",)

    def setup(self, missing):
        self.X, options, identities = clusters(missing=missing)
        self.model = GaussianMixture(covariances_init=identities, n_jobs=1, **options)

    def time_fit(self, missing):
        self.model.fit(self.X)

    peakmem_fit = time_fit

    def track_score(self, missing):
        return self.model.fit(self.X).score(self.X)


class Imputation:
    def setup(self):
        self.X, options, identities = clusters(missing=0.2)
        model = GaussianMixture(covariances_init=identities, n_jobs=1, **options)
        self.model = model.fit(self.X[:5000])

    def time_impute(self):
        self.model.impute(self.X, return_std=True)

    peakmem_impute = time_impute


class SparseMultinomialEM:
    """Documents of 80 words, on 10 topics that each perturb Zipf's law."""

    def setup(self):
        generator, n_rows, n_words = np.random.default_rng(0), size(50_000, 200), size(30_000, 500)
        topics = generator.gamma(2, size=(10, n_words)) / np.arange(1, n_words + 1)
        words = [generator.choice(n_words, 8 * n_rows, p=row / row.sum()) for row in topics]
        cells = np.arange(n_rows).repeat(80), np.concatenate(words)
        self.X = sparse.csr_array((np.ones(80 * n_rows), cells), (n_rows, n_words))
        self.model = MultinomialMixture(
            10, inference="map", n_init=1, max_iter=N_STEPS, tol=0, random_state=0, n_jobs=1
        )

    def time_fit(self):
        self.model.fit(self.X)

    peakmem_fit = time_fit

    def track_score(self):
        return self.model.fit(self.X).score(self.X)
