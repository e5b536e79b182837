"""A file of named records that survives a kill at any moment. See docs/checkpoints.md.

Records are appended, and count only once the header's length covers them.
"""

import hashlib
import io
import json
import os
import struct
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from bayescore._core.encoding import decode, encode, read_npy, write_npy
from bayescore._core.files import FilePath, atomic_write, check_writable, claim

FORMAT_VERSION = 1
_MAGIC = b"bayescore checkpoint\n"
_HEADER = struct.Struct(f"<{len(_MAGIC)}sIQ")  # then the format and the length, and their CRC
_START = _HEADER.size + 4
_SIZES = struct.Struct("<IQ")  # of a record's name and body
_DIGEST_BYTES = 32
_BINARY = getattr(os, "O_BINARY", 0)
_PIECE_BYTES = 2**22
_SPARE_BYTES = 2**20  # of dead records, that are never worth a rewrite


def pack(value: Any) -> bytes:
    """A line of JSON, then the arrays that it refers to."""
    arrays: list[np.ndarray] = []
    body = io.BytesIO()
    body.write(json.dumps(encode(value, arrays), separators=(",", ":")).encode() + b"\n")
    for array in arrays:
        write_npy(body, array)
    return body.getvalue()


def unpack(packed: bytes) -> Any:
    """The value that :func:`pack` was given."""
    body = io.BytesIO(packed)
    node, arrays = json.loads(body.readline()), []
    while body.tell() < len(packed):
        arrays.append(read_npy(body, len(packed), "an array"))
    return decode(node, arrays.__getitem__)


def _header(length: int) -> bytes:
    fields = _HEADER.pack(_MAGIC, FORMAT_VERSION, length)
    return fields + zlib.crc32(fields).to_bytes(4, "little")


def _record(name: str, body: bytes) -> list[bytes]:
    front = _SIZES.pack(len(name.encode()), len(body)) + name.encode()
    digest = hashlib.sha256(front)
    digest.update(body)
    return [front, body, digest.digest()]


def _framed_size(name: str, size: int) -> int:
    return _SIZES.size + len(name.encode()) + size + _DIGEST_BYTES


class Records:
    """Bytes by name, in a file that this process alone holds. An absent or empty file is new."""

    def __init__(self, path: FilePath) -> None:
        check_writable(path)
        self.path = path
        if Path(path).exists() and not Path(path).is_file():
            raise self.refusal("it is not an ordinary file", "Name another")
        #: The offset and size of each living record's body.
        self.places: dict[str, tuple[int, int]] = {}
        self._length = 0
        self._file = _unbuffered(os.open(path, os.O_RDWR | os.O_CREAT | _BINARY, 0o666))
        try:
            if claim(self._file, path) is False:
                raise self.refusal("a running job is using it", "Wait for that, or name another")
            if size := os.fstat(self._file.fileno()).st_size:
                self._length = self._read_header(size)
                self._read_places()
        except BaseException:
            self._file.close()
            raise

    def refusal(self, reason: str, remedy: str = "Delete it to start again") -> ValueError:
        """The error for a file that must be left as it is."""
        return ValueError(f"Cannot use the checkpoint {self.path}: {reason}. {remedy}.")

    def _read_header(self, size: int) -> int:
        header = self._file.read(_START)
        if not header.startswith(_MAGIC):
            raise self.refusal("it is some other kind of file", "Name another")
        if len(header) < _START or zlib.crc32(header[:-4]).to_bytes(4, "little") != header[-4:]:
            raise self.refusal("its header is damaged")
        _, version, length = _HEADER.unpack(header[:-4])
        if version > FORMAT_VERSION:
            reason = f"it has format {version}, and this release reads up to {FORMAT_VERSION}"
            raise self.refusal(reason, "Upgrade bayescore")
        if not _START < length <= size:
            raise self.refusal(f"it is damaged, with {size:,} of its {length:,} bytes")
        return length

    def _pieces(self, start: int, size: int) -> Iterator[bytes]:
        self._file.seek(start)
        while size and (piece := self._file.read(min(size, _PIECE_BYTES))):
            size -= len(piece)
            yield piece

    def _read_places(self) -> None:
        start = _START
        while start < self._length:
            damaged = self.refusal(f"it is damaged after byte {start:,}")
            n_name, n_body = _SIZES.unpack(self._file.read(_SIZES.size).ljust(_SIZES.size))
            end = start + _SIZES.size + n_name + n_body
            if n_name > 2**16 or end + _DIGEST_BYTES > self._length:
                raise damaged
            name, digest = self._file.read(n_name).decode(errors="replace"), hashlib.sha256()
            for piece in self._pieces(start, end - start):
                digest.update(piece)
            if self._file.read(_DIGEST_BYTES) != digest.digest():
                raise damaged
            self.places.pop(name, None)
            if n_body:
                self.places[name] = (end - n_body, n_body)
            start = end + _DIGEST_BYTES

    def read(self, name: str) -> bytes:
        """The body of a record in ``places``."""
        return b"".join(self._pieces(*self.places[name]))

    def commit(self, changes: dict[str, bytes]) -> None:
        """Make all of the changes or none. An empty body removes its record."""
        kept = {name: place for name, place in self.places.items() if name not in changes}
        living = sum(_framed_size(name, size) for name, (_, size) in kept.items())
        added = sum(_framed_size(name, len(body)) for name, body in changes.items() if body)
        dead = self._length - living
        if not self._length:
            return self.rewrite(changes)
        if dead > living + added + _SPARE_BYTES:
            with suppress(OSError):  # there may be room to append, though not to copy
                return self.rewrite(changes)
        try:
            self._file.truncate(self._length)  # whatever a kill left half written
            self._file.seek(self._length)
            for name, body in changes.items():
                _append(self._file, name, body, kept)
            os.fsync(self._file.fileno())
        except OSError:
            with suppress(OSError):
                self._file.truncate(self._length)
            raise
        # Noted first: if Ctrl-C comes between, the next commit must not cut what the header covers.
        self._length, self.places = self._file.tell(), kept
        self._file.seek(0)
        self._file.write(_header(self._length))
        os.fsync(self._file.fileno())

    def rewrite(self, changes: dict[str, bytes]) -> None:
        """Commit by way of a new file, which has no dead records."""
        places: dict[str, tuple[int, int]] = {}
        new = None
        try:
            with atomic_write(self.path) as stream:
                stream.seek(_START)
                for name in {**self.places, **changes}:
                    if body := changes[name] if name in changes else self.read(name):
                        _append(stream, name, body, places)
                length = stream.tell()
                stream.seek(0)
                stream.write(_header(length))
                if sys.platform == "win32":
                    self._file.close()  # an open file cannot be replaced there
                else:
                    new = _unbuffered(os.dup(stream.fileno()))  # and with it the draft's lock
        except BaseException:
            if new is not None:
                new.close()
            raise
        else:
            self._file.close()
            self._length, self.places = length, places
        finally:
            if self._file.closed:
                self._file = new or _unbuffered(os.open(self.path, os.O_RDWR | _BINARY))

    def remove(self) -> None:
        if sys.platform == "win32":
            self._file.close()
        with suppress(OSError):
            Path(self.path).resolve().unlink()

    def close(self) -> None:
        self._file.close()


def _unbuffered(handle: int) -> BinaryIO:
    # A buffer would keep the bytes of a failed write, and try them again at every seek.
    return open(handle, "r+b", buffering=0)


def _append(stream: BinaryIO, name: str, body: bytes, places: dict[str, tuple[int, int]]) -> None:
    for part in _record(name, body):
        left = memoryview(part)
        while left:
            left = left[stream.write(left) :]
    if body:
        places[name] = (stream.tell() - _DIGEST_BYTES - len(body), len(body))
