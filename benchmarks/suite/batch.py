"""Fits from a Parquet file, from memory and on two Dask workers."""

import warnings
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.exceptions import ConvergenceWarning

from bayescore import batch
from bayescore._core.cluster import connect
from bayescore.gp import SparseGPRegressor
from bayescore.hmm import GaussianHMM
from bayescore.io import read_table

from .hmm import generate
from .sizes import size

INPUTS = ["a", "b", "c", "d"]
MODELS = {
    "sparse GP": lambda: SparseGPRegressor(n_active=size(256, 16), n_init=1, random_state=0),
    "HMM": lambda: GaussianHMM(4, n_init=1, max_iter=size(20, 2), tol=0, random_state=0),
}
_GROUP_ROWS = 2**20  # pyarrow's own choice


def _columns(name, n_rows, seed):
    if name == "HMM":
        source = GaussianHMM.from_parameters(**generate("Gaussian", 4, 1)[0])
        return dict(zip(INPUTS, source.sample(n_rows, random_state=seed)[0].T, strict=True))
    generator = np.random.default_rng(seed)
    a, b, c, d = inputs = generator.uniform(-2, 2, (4, n_rows))
    y = np.sin(2 * a) * np.cos(b) + 0.3 * c * d + 0.1 * generator.normal(size=n_rows)
    return dict(zip(INPUTS, inputs, strict=True)) | {"y": y}


def write(name, n_rows, path):
    """Four inputs and a target, or one long sequence of four columns."""
    with pq.ParquetWriter(path, pa.table(_columns(name, 1, 0)).schema) as writer:
        for seed, start in enumerate(range(0, n_rows, _GROUP_ROWS)):
            writer.write_table(pa.table(_columns(name, min(_GROUP_ROWS, n_rows - start), seed)))
    return str(path)


def arguments(name, table):
    return (table[INPUTS],) if name == "HMM" else (table[INPUTS], table["y"])


def loaded(name, path):
    with read_table(path) as table:
        return [np.asarray(rows) for rows in arguments(name, table)]


def fit(name, data, client=None):
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return batch.fit(MODELS[name](), *data, client=client)


class FromParquet:
    params = list(MODELS), size([200_000, 1_000_000], [500])
    param_names = ["model", "rows"]

    def setup_cache(self):
        return {
            (name, n_rows): write(name, n_rows, f"{name} {n_rows}.parquet")
            for name in MODELS
            for n_rows in self.params[1]
        }

    def time_fit(self, paths, name, n_rows):
        with read_table(paths[name, n_rows]) as table:
            fit(name, arguments(name, table))

    peakmem_fit = time_fit


class OnWorkers:
    params = size(list(MODELS), ["HMM"]), [0, 2]
    param_names = ["model", "workers"]

    def setup_cache(self):
        return {name: write(name, size(1_000_000, 2000), f"{name}.parquet") for name in MODELS}

    def setup(self, paths, name, n_workers):
        self.stack = ExitStack()
        self.data = loaded(name, paths[name])
        self.client = self.stack.enter_context(connect(n_workers=n_workers or None))

    def teardown(self, *params):
        self.stack.close()

    def time_fit(self, paths, name, n_workers):
        fit(name, self.data, self.client)
