"""Bayesian networks on one thread: learning, answers for many rows, and files."""

import tempfile
from pathlib import Path

import numpy as np

from bayescore import io
from bayescore.graphical import BayesianNetwork

from .sizes import size


def banded_network(n_variables=40):
    """Two to four states, and up to two parents among the five variables before."""
    generator = np.random.default_rng(0)
    sizes, parents, tables = generator.integers(2, 5, n_variables), {}, {}
    for v in range(n_variables):
        near = np.arange(max(v - 5, 0), v)
        parents[v] = generator.permutation(near)[: generator.integers(1, 3)].tolist()
        tables[v] = generator.dirichlet(np.full(sizes[v], 0.5), tuple(sizes[parents[v]]))
    return BayesianNetwork.from_parameters(parents=parents, tables=tables, n_jobs=1)


class NetworkRows:
    params, param_names = [0.0, 0.05], ["missing"]

    def setup(self, missing):
        self.truth = banded_network()
        self.X = self.truth.sample(size(1_000_000, 500), random_state=0).astype(np.float32)
        self.X[np.random.default_rng(1).random(self.X.shape, np.float32) < missing] = np.nan
        self.model = BayesianNetwork(self.truth.parents_, tol=1.0, n_jobs=1)

    def time_fit(self, missing):
        self.model.fit(self.X)

    peakmem_fit = time_fit

    def track_evidence_a_row(self, missing):
        return self.model.fit(self.X).log_evidence_ / len(self.X)

    def time_predict(self, missing):
        self.truth.predict(self.X, 20)

    def time_impute(self, missing):
        self.truth.impute(self.X)


class LargeHoles:
    """With half of the cells missing, the gaps are summed out on a junction tree."""

    def setup(self):
        self.model = banded_network()
        self.X = self.model.sample(size(20_000, 50), random_state=0).astype(float)
        self.X[np.random.default_rng(1).random(self.X.shape) < 0.5] = np.nan

    def time_log_likelihood(self):
        self.model.log_likelihood(self.X)

    peakmem_log_likelihood = time_log_likelihood


class NetworkFiles:
    def setup(self):
        self.network, self.folder = banded_network(size(1000, 50)), tempfile.TemporaryDirectory()
        self.bif, self.uai = Path(self.folder.name, "n.bif.gz"), Path(self.folder.name, "n.uai")
        io.write_bif(self.network, self.bif)
        io.write_uai(self.network, self.uai)

    def teardown(self):
        self.folder.cleanup()

    def time_read_bif(self):
        io.read_bif(self.bif)

    def time_read_uai(self):
        io.read_uai(self.uai)

    def time_sample(self):
        self.network.sample(10_000, random_state=0)
