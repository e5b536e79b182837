import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from bayescore._core import checkpoint_file, description, records
from bayescore._core.checkpoint_file import Checkpoint
from bayescore._core.description import describe

JOB = {"X": np.arange(6.0).reshape(3, 2), "tol": 0.5}


@pytest.fixture
def path(tmp_path):
    with Checkpoint(path := tmp_path / "job.ckpt", JOB) as file:
        file.put("state", {"count": 1, "draws": np.arange(3.0)})
    return path


def refused(path, match, job=JOB, **options):
    before = path.read_bytes()
    with pytest.raises(ValueError, match=match) as caught:
        Checkpoint(path, job, **options)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
    assert path.read_bytes() == before


def test_values_and_the_seed_come_back(path):
    with Checkpoint(path, JOB) as file:
        seed = file.seed
        assert_array_equal(file.get("state")["draws"], [0, 1, 2])
        file.put("other", 2)
        file.drop("state")
    with Checkpoint(path, JOB) as file:
        assert (file.seed, file.names(), file.get("state")) == (seed, ["other"], None)


def test_another_job_is_refused_with_what_differs(path):
    refused(path, "tol was 0.5, and is now 0.25", JOB | {"tol": 0.25})
    refused(path, "X was 3 x 2 values .* now 2 x 3 values", JOB | {"X": JOB["X"].reshape(2, 3)})
    refused(path, "weight was not given, and is now 2", JOB | {"weight": 2})
    refused(path, "tol was 0.5, and is now not given", {"X": JOB["X"]})


def test_a_changed_default_matches_only_if_it_has_become_auto(tmp_path):
    with Checkpoint(path := tmp_path / "job", {"tol": 1}, defaults={"tol"}) as file:
        file.put("step", 3)
    with Checkpoint(path, {"tol": "auto"}, defaults={"tol"}) as file:
        assert file.get("step") == 3
    for tol, defaults in [(2, {"tol"}), ("auto", ())]:
        with pytest.raises(ValueError, match="tol was 1"):
            Checkpoint(path, {"tol": tol}, defaults=defaults)


def test_a_later_option_matches_at_its_default(path):
    with Checkpoint(path, JOB | {"novel": 1}, defaults={"novel"}) as file:
        assert file.names() == ["state"]


@pytest.mark.parametrize("content", [b"x", b"a,b\n1,2\n" * 100, b"PK\x03\x04" + bytes(100)])
def test_another_kind_of_file_is_left_alone(path, content):
    path.write_bytes(content)
    refused(path, "some other kind of file")


def test_a_device_or_folder_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not an ordinary file"):
        Checkpoint(os.devnull, JOB)
    with pytest.raises(IsADirectoryError, match="it is a folder"):
        Checkpoint(tmp_path, JOB)


def test_every_changed_byte_and_every_truncation_is_refused(path):
    whole = path.read_bytes()
    for place in range(len(whole)):
        for content in (
            whole[:place] + bytes([whole[place] ^ 16]) + whole[place + 1 :],
            whole[:place],
        ):
            if content:
                path.unlink()
                path.write_bytes(content)
                refused(path, "damaged|other kind of file")


def test_a_later_format_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(records, "FORMAT_VERSION", 2)
        with Checkpoint(path, JOB) as file:
            file.put("state", 2)
    refused(path, "format 2, and this release reads up to 1. Upgrade")


def test_a_commit_that_is_cut_at_any_byte_is_as_none(path):
    before = path.read_bytes()
    with Checkpoint(path, JOB) as file:
        file.put("state", {"count": 2})
        file.put("more", 3)
    # The header is written last.
    added = path.read_bytes()[len(before) :]
    for size in range(len(added) + 1):
        path.write_bytes(before + added[:size])
        with Checkpoint(path, JOB) as file:
            assert (file.names(), file.get("state")["count"]) == (["state"], 1)
    with Checkpoint(path, JOB) as file:
        file.put("less", 4)
    with Checkpoint(path, JOB) as file:
        assert file.names() == ["state", "less"]


def test_a_running_job_keeps_its_file_to_itself_through_rewrites(path):
    with Checkpoint(path, JOB) as file:
        refused(path, "a running job is using it")
        for count in range(12):
            file.put("large", np.full(2**16, count))
            file.commit()
            assert path.stat().st_size < 5 * 2**19
        refused(path, "a running job is using it")
    with Checkpoint(path, JOB) as file:
        assert (file.get("large")[-1], file.get("state")["count"]) == (11, 1)
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize("compact", [False, True])
def test_a_full_disk_warns_once_and_loses_nothing(path, largest_file, compact):
    before = path.read_bytes()
    with Checkpoint(path, JOB) as file:
        file.put("state", {"count": 2, "draws": np.zeros(5000)})
        with largest_file(len(before) + 100):
            with pytest.warns(RuntimeWarning, match=r"Cannot update the checkpoint .*job\.ckpt"):
                file.commit(compact=compact)
            file.commit(compact=compact)
        assert path.read_bytes() == before
    with Checkpoint(path, JOB) as file:
        assert file.get("state")["count"] == 2


def test_a_slow_commit_puts_off_the_next_fifty_times_as_long(path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(checkpoint_file.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(os, "fsync", lambda handle: now.__setitem__(0, now[0] + 0.5))
    with Checkpoint(path, JOB) as file:
        file.put("state", 2)
        file.commit()
        assert now == [1.0]
        now[0] = 50.9
        assert not file.due()
        now[0] = 51.0
        assert file.due()


def test_equal_tables_have_one_description_however_they_are_held(tmp_path, monkeypatch):
    X = np.array([[1.0, np.nan], [0.0, 4.0], [5.0, 6.5]])
    np.save(tmp_path / "X.npy", X)
    expected = describe(X)
    monkeypatch.setattr(description, "_BLOCK_VALUES", 2)
    for same in (
        X.astype(">f4"),
        np.asfortranarray(X),
        np.where(X == 0, -0.0, np.copysign(X, 1 - 2 * np.isnan(X))),
        np.ma.array(np.nan_to_num(X), mask=np.isnan(X)),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        pd.DataFrame(X).convert_dtypes(),
    ):
        assert describe(same) == expected


def test_values_that_differ_anywhere_have_other_descriptions():
    long = np.zeros(2**20 + 3)
    values = [
        *(long, np.append(long[1:], 5e-324), long[:, None]),
        *(np.array([2**60]), np.array([2**60 + 1])),
        *(pd.DataFrame({"id": [2**60 + step], "x": [0.5]}) for step in (0, 1)),
        *(np.array(["a", "bc"]), np.array(["ab", "c"]), np.array(["1", "2"]), np.array([1, 2])),
        *(pd.DataFrame({"a": pd.Categorical(["x"], order)}) for order in (["x", "y"], ["y", "x"])),
        *(sparse.csr_array(np.eye(3)), sparse.csr_array(np.eye(3)[::-1])),
        *([[{"word": "a" * 99 + end}]] for end in "ab"),
        *(np.random.default_rng(seed) for seed in (0, 1)),
        *(None, "None", 0.1, np.float32(0.1)),
    ]
    assert len(set(map(describe, values))) == len(values)
