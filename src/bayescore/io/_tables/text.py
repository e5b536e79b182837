"""Bytes, compressed or not, as blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import Any

from bayescore.io._tables.arrow import pa
from bayescore.io._tables.options import ReadOptions

BLOCK_CHARACTERS = 2**21
MAX_LINE_BYTES = 2**20


class _Streams:
    """Compressed streams end to end. ``bz2.open`` and ``lzma.open`` skip a damaged later one."""

    def __init__(self, raw: Any, start: Callable[[], Any]) -> None:
        self._raw, self._start, self._stream = raw, start, start()

    def readinto(self, buffer: Any) -> int:
        text = b""
        while not text:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                # Zeros may pad a stream.
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._raw.read(2**16)):
                        return 0
                self._stream = self._start()
            elif self._stream.needs_input and not (data := self._raw.read(2**16)):
                raise EOFError("it ends too soon")
            text = self._stream.decompress(data, len(buffer))
        buffer[: len(text)] = text
        return len(text)


_CODECS: dict[str, tuple[bytes, Any]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "bz2": (rb"BZh[1-9](1AY&SY|\x17rE8P)", lambda raw: _Streams(raw, bz2.BZ2Decompressor)),
    "xz": (rb"\xfd7zXZ\x00", lambda raw: _Streams(raw, lzma.LZMADecompressor)),
    "zstd": (rb"\x28\xb5\x2f\xfd|.\x2a\x4d\x18", lambda raw: pa.CompressedInputStream(raw, "zstd")),
}
_WIDE_ENCODINGS = {
    "utf-32": rb"\xff\xfe\0\0|\0\0\xfe\xff",
    "utf-16": rb"\xff\xfe|\xfe\xff",
    "utf-16-le": rb"([^\0]\0){4}",
    "utf-16-be": rb"(\0[^\0]){4}",
}


def _as_windows_1252(error: Any) -> tuple[str, int]:
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


# Byte by byte, so that it does not matter how late the first one comes that is not UTF-8.
codecs.register_error("bayescore.cp1252", _as_windows_1252)


class _Resumed(io.RawIOBase):
    """Bytes already read, then the rest of their stream, which may be a pipe."""

    def __init__(self, head: bytes, rest: Any, damage: str | None = None) -> None:
        self._head, self._rest, self._damage = io.BytesIO(head), rest, damage

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return self._head.readinto(buffer) or self._rest.readinto(buffer)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if self._damage is None or getattr(error, "errno", None):
                raise
            raise ValueError(f"{self._damage}: {error}.") from None


def peek(stream: Any) -> tuple[bytes, Any]:
    """The first bytes of a stream, and a stream that still has them."""
    head = stream.read(64)
    return head, io.BufferedReader(_Resumed(head, stream), 2**16)


def decompressed(raw: Any, label: str) -> tuple[Any, str | None]:
    """The content of a stream, and the name of its compression if it has one."""
    head, stream = peek(raw)
    for codec, (magic, opener) in _CODECS.items():
        if re.match(magic, head, re.DOTALL):
            content = _Resumed(b"", opener(stream), f"{label} is a damaged {codec} file")
            return io.BufferedReader(content, 2**16), codec
    return stream, None


class Text:
    """A text file, all of whose line ends read as a line feed."""

    def __init__(self, stream: Any, head: bytes, label: str, options: ReadOptions) -> None:
        self.label, self._options = label, options
        if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError(
                f"{label} is not a text table but a workbook or a zip archive. Save the sheet as "
                "CSV, or unpack the archive."
            )
        wide = (name for name, magic in _WIDE_ENCODINGS.items() if re.match(magic, head))
        encoding = options.encoding or next(wide, None)
        errors = "strict" if encoding else "bayescore.cp1252"
        self._stream = io.TextIOWrapper(stream, encoding or "utf-8", errors)
        # Enough for any header, however small the blocks.
        self.opening = self._ahead = self._read(2 * MAX_LINE_BYTES)

    def _read(self, size: int) -> str:
        try:
            text = self._stream.read(size) + self._stream.readline(MAX_LINE_BYTES + 1)
        except UnicodeError as error:
            raise ValueError(
                f"{self.label} is not {self._stream.encoding} text throughout: "
                f"{getattr(error, 'reason', error)}. Name its encoding with "
                f"{self._options.spell('encoding')}, or save it as UTF-8."
            ) from None
        if "\0" in text:
            raise ValueError(
                f"{self.label} is not a text table: it has zero bytes. Save it as CSV, in UTF-8."
            )
        # Files that were joined have byte-order marks in the middle too.
        return text.replace("\ufeff", "")

    def read(self, blocks: int = 1) -> str:
        """The next blocks, or "" at the end. Only a line that is over the limit is ever cut."""
        if len(self._ahead) < (size := blocks * BLOCK_CHARACTERS):
            text, self._ahead = self._ahead, ""
            return text + self._read(size - len(text))
        end = self._ahead.find("\n", size) + 1 or len(self._ahead)
        text, self._ahead = self._ahead[:end], self._ahead[end:]
        return text
