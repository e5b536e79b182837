import errno
import os
import signal
import stat
import subprocess
import sys

import pytest

from bayescore._core.files import atomic_write

KILLED_WRITER = """
import os, signal, sys
from bayescore._core.files import atomic_write
with atomic_write(sys.argv[1]) as stream:
    stream.write(b"half" * 10000)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def write(path, content):
    with atomic_write(path) as stream:
        stream.write(content)


@pytest.fixture
def earlier(tmp_path):
    (path := tmp_path / "model.bayes").write_bytes(b"earlier")
    return path


@pytest.mark.parametrize("size", [2000, 200_000], ids=["at the flush", "at the write"])
def test_a_full_disk_leaves_the_earlier_file_and_names_it(earlier, largest_file, size):
    with largest_file(1000), pytest.raises(OSError, match=r"model\.bayes'$") as caught:
        write(earlier, bytes(size))
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(earlier))
    assert earlier.read_bytes() == b"earlier"
    assert os.listdir(earlier.parent) == [earlier.name]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_device_is_named():
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        write("/dev/full", b"rows")


def test_an_error_of_the_callers_own_keeps_its_file_name(earlier):
    with pytest.raises(FileNotFoundError, match=r"absent\.csv"), atomic_write(earlier):
        (earlier.parent / "absent.csv").read_bytes()


def test_kills_leave_the_earlier_file_and_one_draft_at_most(earlier):
    for _ in range(2):
        killed = subprocess.run([sys.executable, "-c", KILLED_WRITER, earlier], check=False)
        assert killed.returncode == -signal.SIGKILL
        assert earlier.read_bytes() == b"earlier"
        assert len(os.listdir(earlier.parent)) == 2
    write(earlier, b"later")
    assert os.listdir(earlier.parent) == [earlier.name]


def test_two_writers_keep_their_own_drafts(earlier):
    with atomic_write(earlier) as slow:
        slow.write(b"slow")
        write(earlier, b"quick")
        assert earlier.read_bytes() == b"quick"
    assert earlier.read_bytes() == b"slow"


def test_the_file_is_synced_before_it_is_in_place_and_its_folder_after(earlier, monkeypatch):
    synced = []

    def note(handle):
        synced.append((stat.S_ISDIR(os.fstat(handle).st_mode), earlier.read_bytes()))

    monkeypatch.setattr(os, "fsync", note)
    write(earlier, b"later")
    assert synced == [(False, b"earlier"), (True, b"later")]


def test_the_longest_name_can_be_written(tmp_path):
    write(path := tmp_path / ("é" * 127), b"rows")
    assert path.read_bytes() == b"rows"
