"""Generative classifiers, and the string kernel."""

import numpy as np
from scipy import sparse

from bayescore.generative import GaussianClassifier, NaiveBayes
from bayescore.kernels import Spectrum

from .sizes import size

N_ROWS, N_DOCUMENTS, N_STRINGS = size((100_000, 20_000, 3000), (1100, 200, 50))


def clouds(n_rows=N_ROWS, n_columns=30, n_classes=8):
    generator = np.random.default_rng(0)
    y = generator.integers(n_classes, size=n_rows)
    centres = 0.6 * generator.normal(size=(n_classes, n_columns))
    return centres[y] + generator.normal(size=(n_rows, n_columns)), y


def documents(n_rows=N_DOCUMENTS, n_words=30_000, n_classes=20, length=100):
    """Counts of words, a fifth of which depend on the class."""
    generator = np.random.default_rng(0)
    y = generator.integers(n_classes, size=n_rows)
    words = generator.zipf(1.2, (n_rows, length))
    words[:, : length // 5] += 1000 * y[:, None]
    cells = np.arange(n_rows).repeat(length), words.ravel() % n_words
    return sparse.csr_array((np.ones(words.size), cells), (n_rows, n_words)), y


def sequences(alphabet, n_rows=N_STRINGS, length=300):
    letters = np.random.default_rng(0).choice(list(alphabet), (n_rows, length))
    return ["".join(row) for row in letters]


STRINGS = {
    "DNA, 3": ("ACGT", 3),
    "DNA, 6": ("ACGT", 6),
    "DNA, 10": ("ACGT", 10),
    "protein, 3": ("ACDEFGHIKLMNPQRSTVWY", 3),
}


class Gaussians:
    params = ["full", "tied", "diag"]
    param_names = ["covariance"]

    def setup(self, kind):
        self.X, self.y = clouds()
        self.model = GaussianClassifier(covariance_type=kind, n_jobs=1).fit(self.X, self.y)

    def time_fit(self, kind):
        self.model.fit(self.X, self.y)

    def time_fit_few_labels(self, kind):
        self.model.fit(self.X, np.where(np.arange(len(self.y)) < 1000, self.y, -1))

    def time_predict(self, kind):
        self.model.predict_proba(self.X)

    peakmem_predict = time_predict


class Documents:
    def setup(self):
        self.X, self.y = documents()
        self.model = NaiveBayes(distributions="multinomial", n_jobs=1).fit(self.X, self.y)

    def time_fit(self):
        self.model.fit(self.X, self.y)

    def time_predict(self):
        self.model.predict_proba(self.X)


class Strings:
    params = list(STRINGS)
    param_names = ["words"]

    def setup(self, name):
        self.strings = sequences(STRINGS[name][0])

    def time_matrix(self, name):
        Spectrum(STRINGS[name][1], 1.0)(self.strings)

    peakmem_matrix = time_matrix
