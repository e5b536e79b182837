"""Rows that are not in memory, and passes that go as they would on a cluster."""

import pickle
import tracemalloc
from functools import reduce

import cloudpickle
import numpy as np

from bayescore._core.stored import Mapped
from bayescore._core.workers import Workers


def mapped(folder, values, name=None):
    if values is None:
        return None
    name = name or f"unnamed{len(list(folder.iterdir()))}"
    np.save(folder / f"{name}.npy", values)
    return np.load(folder / f"{name}.npy", mmap_mode="r")


class Counted(Mapped):
    """A memory map that counts the rows that it is asked for in blocks."""

    n_read = 0

    def _read(self, start, stop):
        self.n_read += stop - start
        return super()._read(start, stop)


def read_little(monkeypatch):
    """Make every block short, so that a small table has many."""
    monkeypatch.setattr("bayescore._core.stored._READ_BYTES", 2**16)
    monkeypatch.setattr("bayescore.inference._cells._READ_CELLS", 2**14)
    monkeypatch.setattr("bayescore.inference._table._CELLS", 2**15)
    monkeypatch.setattr("bayescore.inference._table._SAMPLE_ROWS", 1000)
    monkeypatch.setattr("bayescore.inference._sequences._GROUP_CELLS", 2**13)
    monkeypatch.setattr("bayescore.inference._sequences._SEGMENT_CELLS", 2**14)
    monkeypatch.setattr("bayescore.hmm._data._CELLS", 2**14)
    monkeypatch.setattr("bayescore.hmm._data._SAMPLE_RUNS", 5)
    monkeypatch.setattr("bayescore.latent._table._READ_CELLS", 2**12)
    monkeypatch.setattr("bayescore.latent._search._SAMPLE_CELLS", 2**12)


def peak_bytes(function, *arguments, **options):
    tracemalloc.start()
    try:
        function(*arguments, **options)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def scan_remotely(monkeypatch):
    """Pickle each pass and its totals, and merge in runs of two. Return the passes' lengths."""
    lengths = []

    def scan(self, statistics, merge, items, *, over, inputs=None, backlog=1):
        statistics, merge = pickle.loads(cloudpickle.dumps((statistics, merge)))
        lengths.append(len(items))
        runs = [items[first : first + 2] for first in range(0, len(items), 2)]
        sent = [pickle.dumps(reduce(merge, map(statistics, run))) for run in reversed(runs)]
        return reduce(merge, map(pickle.loads, reversed(sent)))

    monkeypatch.setattr(Workers, "scan", scan)
    return lengths


def fitted(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")} | {
        "shared fingerprint": model._shared_fingerprint
    }


def assert_same_fit(found, expected):
    np.testing.assert_equal(fitted(found), fitted(expected))


def assert_close_fit(found, expected, tolerance=1e-8):
    assert fitted(found).keys() == fitted(expected).keys()
    for name, value in fitted(expected).items():
        if isinstance(value, np.ndarray | float):
            np.testing.assert_allclose(
                getattr(found, name), value, tolerance, tolerance, err_msg=name
            )
    assert found.data_fingerprint_ == expected.data_fingerprint_
