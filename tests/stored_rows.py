"""For tests of fits out of core."""

import pickle
import tracemalloc
from functools import reduce

import cloudpickle
import numpy as np
import pytest

from bayescore._core.workers import Workers


def mapped(folder, values):
    """The values as a memory map of a new file."""
    path = folder / f"{len(list(folder.iterdir()))}.npy"
    np.save(path, values)
    return np.load(path, mmap_mode="r")


def peak_memory(function, *arguments):
    tracemalloc.start()
    try:
        function(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def scans_by_pickle(monkeypatch):
    """Runs passes as another process would, in runs of two blocks. Lists the rows of each."""
    lengths = []

    def sent(value):
        return pickle.loads(cloudpickle.dumps(value))

    def scan(self, statistics, merge, items, **options):
        lengths.append(items[-1].stop)
        statistics, merge = sent((statistics, merge))
        statistics(items[0])  # as a worker that was lost did
        runs = [items[first : first + 2] for first in range(0, len(items), 2)]
        return reduce(merge, [sent(reduce(merge, map(statistics, run))) for run in runs])

    monkeypatch.setattr(Workers, "scan", scan)
    return lengths
