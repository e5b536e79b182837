"""Gaussian random fields and harmonic labelling, on one thread."""

import numpy as np
from scipy import sparse

from bayescore.graphical import GaussianRandomField, HarmonicClassifier

from .sizes import size

SIDE, N_ROWS = size((500, 20_000), (40, 500))


class GaussianGrid:
    def setup(self):
        steps = sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(SIDE - 1, SIDE))
        laplacian = sparse.kronsum(steps.T @ steps, steps.T @ steps)
        self.precision = laplacian + 0.01 * sparse.eye_array(SIDE**2)
        self.field = GaussianRandomField(self.precision)
        self.image = np.random.default_rng(0).normal(size=SIDE**2)

    def time_factor(self):
        GaussianRandomField(self.precision)

    def time_variance(self):
        self.field.variance()

    peakmem_variance = time_variance

    def time_condition(self):
        self.field.condition(self.image, noise_variance=1.0).mean()

    def time_sample(self):
        self.field.sample(16, random_state=0)

    peakmem_condition = time_condition


class Harmonic:
    params, param_names = [2, 20], ["columns"]

    def setup(self, columns):
        generator = np.random.default_rng(0)
        self.truth = generator.integers(2, size=N_ROWS)
        self.X = generator.normal(size=(N_ROWS, columns)) + 4 / columns**0.5 * self.truth[:, None]
        self.y = np.where(np.arange(N_ROWS) < 200, self.truth, -1)

    def time_fit(self, columns):
        HarmonicClassifier(n_jobs=1).fit(self.X, self.y)

    def track_accuracy(self, columns):
        return np.mean(HarmonicClassifier(n_jobs=1).fit(self.X, self.y).transduction_ == self.truth)
