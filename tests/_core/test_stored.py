import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from bayescore._core import stored
from bayescore._core.stored import as_stored

VALUES = np.random.default_rng(0).normal(size=(3000, 4))
VIEWS = {
    "whole": np.s_[:],
    "inputs": np.s_[:, :-1],
    "target": np.s_[:, -1],
    "reversed": np.s_[2900:100:-3, ::-2],
}


@pytest.fixture(autouse=True)
def small_reads(monkeypatch):
    monkeypatch.setattr(stored, "_READ_BYTES", 1000)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(("order", "dtype"), [("C", "<f8"), ("F", ">f4")])
def test_any_view_of_a_map_reads_as_the_array_does(tmp_path, view, order, dtype):
    values = np.array(VALUES, dtype, order=order)
    np.save(tmp_path / "a.npy", values)
    rows, values = as_stored(np.load(tmp_path / "a.npy", mmap_mode="r")[view]), values[view]
    picks = np.random.default_rng(1).integers(-len(values), len(values), (40, 3))
    packed = pickle.dumps(rows)
    assert len(packed) < 600
    for each in (rows, pickle.loads(packed)):
        for which in (np.s_[5:700], np.s_[::7], np.s_[9:9], picks, 17):
            np.testing.assert_array_equal(each[which], values[which])
        np.testing.assert_array_equal(np.asarray(each), values)
    with pytest.raises(IndexError):
        rows[np.array([len(values)])]


def test_values_that_no_file_holds_are_not_stored(tmp_path):
    np.save(tmp_path / "a.npy", VALUES)
    private = np.load(tmp_path / "a.npy", mmap_mode="c")
    copy = np.load(tmp_path / "a.npy", mmap_mode="r") + 1
    assert [as_stored(values) for values in (VALUES, private, copy, [1.0])] == [None] * 4


def test_unflushed_writes_survive_a_read(tmp_path):
    writable = np.memmap(tmp_path / "a", float, "w+", offset=5000, shape=VALUES.shape)
    writable[:] = VALUES
    np.testing.assert_array_equal(np.asarray(as_stored(writable)), VALUES)
    np.testing.assert_array_equal(writable, VALUES)


def test_a_read_cannot_change_the_file(tmp_path):
    writable = np.memmap(tmp_path / "a", float, "w+", shape=VALUES.shape)
    with pytest.raises(ValueError, match="read-only"):
        as_stored(writable)[:10][0] = 1
    assert writable.flags.writeable


@pytest.mark.skipif(sys.platform != "linux", reason="reads the process's own maps")
@pytest.mark.parametrize("order", "CF")
def test_a_pass_leaves_few_pages_resident(tmp_path, monkeypatch, order):
    monkeypatch.setattr(stored, "_READ_BYTES", 2**21)
    np.save(path := tmp_path / "a.npy", np.ones((2**22, 2), order=order))
    rows, most = as_stored(np.load(path, mmap_mode="r")), 0
    for start in range(0, len(rows), 2**17):
        assert rows[start : start + 2**17].sum() == 2**18
        entry = Path("/proc/self/smaps").read_text().split(str(path))[1]
        most = max(most, 1024 * int(re.search(r"Rss: +(\d+)", entry)[1]))
    assert 0 < most < path.stat().st_size / 4
