"""Write a file whole or not at all."""

import errno
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

if sys.platform != "win32":
    import fcntl

FilePath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_writable(path: FilePath) -> None:
    """Raise now the error that writing would raise, so that no long job ends in it."""
    target = Path(path)
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: there is no folder {target.parent}.")
    if not target.exists() and not os.access(target.parent, os.W_OK):
        raise PermissionError(f"Cannot write {path}: the folder {target.parent} is read-only.")


def claim(stream: BinaryIO, path: FilePath) -> bool | None:
    """Lock an open file until it is closed or this process ends.

    False if another holds it or has replaced it at ``path``; None where there are no locks.
    """
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return os.path.samestat(os.fstat(stream.fileno()), os.stat(path))
    except (BlockingIOError, FileNotFoundError):
        return False
    except OSError:
        return None


def _new_draft(target: Path) -> tuple[Path, BinaryIO]:
    """The first name that no living writer holds. What a killed one left there is removed."""
    stem = os.fsencode(target.name)[:200].decode(errors="ignore")
    for number in count():
        draft = target.with_name(f".{stem}.{number}.tmp")
        with suppress(OSError):
            if draft.is_file():
                # NFS locks only a file that is open for writing.
                with open(draft, "r+b" if os.access(draft, os.W_OK) else "rb") as left:
                    if claim(left, draft):
                        draft.unlink()
        with suppress(FileExistsError):
            stream = open(draft, "x+b")  # noqa: SIM115
            if claim(stream, draft) is not False:
                break
            stream.close()
    return draft, stream


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every system can, and the file is in place by now
        handle = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(handle)
        finally:
            os.close(handle)


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    draft, stream = _new_draft(target)
    try:
        if target.exists():
            shutil.copymode(target, draft)
        yield stream
        stream.flush()
        os.fsync(stream.fileno())
        if sys.platform == "win32":
            stream.close()  # an open file cannot be renamed there
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            if sys.platform == "win32":
                stream.close()
        # Once renamed or unlocked, the name may be another writer's.
        with suppress(OSError):
            if stream.closed or claim(stream, draft) is not False:
                draft.unlink()
        raise
    finally:
        with suppress(OSError):  # a second failure to flush must not hide the first
            stream.close()
    _sync_folder(target.parent)


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Open a new file that replaces ``path`` once it is complete and on disk."""
    check_writable(path)
    # A device or a pipe must be written to, never replaced.
    special = Path(path).exists() and not Path(path).is_file()
    opened = False
    try:
        with open(path, "wb") if special else _replacing(Path(path).resolve()) as stream:
            opened = True
            yield stream
            opened = False
    except OSError as error:
        # The caller's own errors, as from reading its input, are not this file's.
        if not error.errno or (opened and (error.filename or error.errno not in _NO_ROOM)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
