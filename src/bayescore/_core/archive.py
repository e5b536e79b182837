"""The model file: a zip of one JSON manifest and ``.npy`` arrays. See docs/model-files.md."""

import hashlib
import io
import json
import math
import os
import stat
import zipfile
from typing import Any

import numpy as np

from bayescore._core.config import __version__
from bayescore._core.encoding import UnknownClass, decode, encode, is_ours, read_npy, write_npy
from bayescore._core.files import FilePath, atomic_write
from bayescore._core.memory import memory_limit
from bayescore._core.validation import check_number

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
# Parsed, JSON and a zip's list of members can take about this many times their size.
_TEXT_GROWTH = 32
_NOT_A_MODEL = "it is damaged, or not a bayescore model file"


class _Refusal(ValueError):
    """A reason that needs no more words."""


def _digest(model: Any, archive: zipfile.ZipFile) -> str:
    """Covers the arrays by their checksums, which the zip verifies as they are read."""
    arrays = [(m.filename, m.file_size, m.CRC) for m in archive.infolist()]
    arrays = sorted(entry for entry in arrays if entry[0].endswith(".npy"))
    return hashlib.sha256(json.dumps([model, arrays]).encode()).hexdigest()


def save(model: object, path: FilePath) -> None:
    """Write a model, kernel, trace or evidence. An earlier file survives any failure."""
    if not is_ours(model):
        raise TypeError(
            f"save(model, path) takes one of bayescore's own models; got a {type(model).__name__}."
        )
    arrays: list[np.ndarray] = []
    described = encode(model, arrays)
    # ZipInfo's fixed date keeps the bytes a function of the model alone.
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for number, array in enumerate(arrays):
            entry = zipfile.ZipInfo(f"arrays/{number}.npy")
            with archive.open(entry, "w", force_zip64=True) as member:
                write_npy(member, array)
        manifest = {
            "format": "bayescore",
            "format_version": FORMAT_VERSION,
            "written_by": __version__,
            "digest": _digest(described, archive),
            "model": described,
        }
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, indent=1))


def _check_size(part: str, size: int, limit: float) -> None:
    if size > limit:
        raise _Refusal(
            f"{part} has {size:,} bytes, over the limit of {limit:,.0f}. Use a machine with more "
            "memory, or raise max_bytes in bayescore.load"
        )


class _Source(io.BufferedReader):
    """zipfile reads and parses its whole list of members at once, however long it is."""

    longest_read = math.inf

    def read(self, size: int | None = -1) -> bytes:
        _check_size("its list of members", size or 0, self.longest_read)
        return super().read(size)


def _read_manifest(archive: zipfile.ZipFile, size: int, text_limit: float) -> dict[str, Any]:
    members = archive.infolist()
    _check_size("its manifest", archive.getinfo(_MANIFEST).file_size, text_limit)
    # Stored members cannot expand, so the arrays need no more memory than the file's size.
    if any(m.compress_type for m in members) or sum(m.file_size for m in members) > size:
        raise _Refusal("its members are compressed, or larger than the file")
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["format"] != "bayescore":
        raise _Refusal("it is not a bayescore model file")
    if manifest["format_version"] > FORMAT_VERSION:
        raise _Refusal(
            f"it has format {manifest['format_version']}, from bayescore "
            f"{manifest.get('written_by')}, and bayescore {__version__} reads formats up to "
            f"{FORMAT_VERSION}. Upgrade bayescore"
        )
    if "digest" in manifest and manifest["digest"] != _digest(manifest["model"], archive):
        raise _Refusal("it was altered or damaged after it was saved")
    return manifest


def _read_model(archive: zipfile.ZipFile, described: Any) -> Any:
    unread = {member.filename: member for member in archive.infolist()}

    def read_array(number: int) -> np.ndarray:
        # Each is read once, or a short manifest could ask for any number of copies.
        if (member := unread.pop(name := f"arrays/{number}.npy", None)) is None:
            raise ValueError(f"{name} is missing, or used twice")
        with archive.open(member) as stream:
            return read_npy(stream, member.file_size, name, last=True)

    if not is_ours(model := decode(described, read_array)):
        raise _Refusal("it holds no model")
    return model


def _read(source: _Source, size: int, limit: float) -> Any:
    _check_size("it", size, limit)
    source.longest_read = text_limit = max(limit / _TEXT_GROWTH, 2**20)
    with zipfile.ZipFile(source) as archive:
        source.longest_read = math.inf
        return _read_model(archive, _read_manifest(archive, size, text_limit)["model"])


def load(path: FilePath, *, max_bytes: float | None = None) -> Any:
    """Read a model that :func:`save` wrote. No code in the file is run.

    A file of more than ``max_bytes`` is refused unread. None is half of this machine's memory.
    """
    limit = memory_limit() / 2 if max_bytes is None else check_number("max_bytes", max_bytes)
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise ValueError(f"Cannot load {path}: it is {kind}, and a model is a file.")
    with _Source(io.FileIO(path)) as source:
        try:
            return _read(source, status.st_size, limit)
        except (_Refusal, UnknownClass) as error:
            reason = str(error)
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy each have their own for bad bytes
            reason = f"{_NOT_A_MODEL} ({str(error)[:200]})"
    raise ValueError(f"Cannot load {path}: {reason}.")
