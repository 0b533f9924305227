"""A file or pipe as UTF-8 bytes, whatever its compression, with room to put bytes back."""

import codecs
import json
import sys
from collections import deque
from collections.abc import Callable
from importlib import import_module
from io import RawIOBase
from typing import Any, Protocol, cast

from spanloom.model import limits
from spanloom.model.errors import naming
from spanloom.model.notices import Notices

HEAD_BYTES = 1 << 16  # by which a file's format is told
_PIECE_BYTES = 1 << 20
_INFLATED_BYTES = 1 << 17  # a call that meets damage returns nothing, so this much can be lost
_GZIP = b"\x1f\x8b"
_ZSTD = (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18")  # a frame, and the note that pzstd opens with


class Readable(Protocol):
    def readinto(self, target: memoryview, /) -> int | None: ...


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int) -> bytes: ...


class Stream:
    """Bytes in order. `position` counts those taken and not put back."""

    def __init__(self, source: Readable) -> None:
        self.position = 0
        self._source = source
        self._returned: deque[memoryview] = deque()
        self._ended = False

    def readinto(self, target: memoryview, /) -> int:
        """Fill `target`. Only the end of the stream leaves it short."""
        filled = 0
        while self._returned and filled < len(target):
            piece = self._returned.popleft()
            size = min(len(piece), len(target) - filled)
            target[filled : filled + size] = piece[:size]
            filled += size
            if size < len(piece):
                self._returned.appendleft(piece[size:])
        while not self._ended and filled < len(target):
            size = self._source.readinto(target[filled:]) or 0
            self._ended = not size
            filled += size
        self.position += filled
        return filled

    def read(self, size: int) -> bytes:
        target = memoryview(bytearray(size))
        return bytes(target[: self.readinto(target)])

    def unread(self, data: bytes | bytearray | memoryview) -> None:
        self._returned.appendleft(memoryview(bytes(data)))
        self.position -= len(data)

    def peek(self, size: int) -> bytes:
        self.unread(data := self.read(size))
        return data


class _Watched:
    """Reports progress, and names the file when reading fails."""

    def __init__(self, file: RawIOBase, name: str, advance: Callable[[int], None]) -> None:
        self._file, self._name, self._advance = file, name, advance

    def readinto(self, target: memoryview, /) -> int:
        with naming(self._name):
            size = self._file.readinto(target) or 0
        self._advance(size)
        return size


class _Inflated:
    """Decompresses member after member. The libraries' file objects lose data at a cut."""

    def __init__(
        self,
        packed: Stream,
        start: Callable[[], _Decompressor],
        error: type[Exception],
        notices: Notices,
    ) -> None:
        self._packed, self._start, self._error, self._notices = packed, start, error, notices
        self._member = start()
        self._pending, self._size = b"", 0

    def readinto(self, target: memoryview, /) -> int:
        while self._member_is_open():
            hungry = self._member.needs_input
            data = (self._pending or self._read_packed()) if hungry else b""
            self._pending = b""
            try:
                piece = self._member.decompress(data, min(len(target), _INFLATED_BYTES))
            except self._error as error:
                self._notices.add("damaged_compression", detail=str(error))
                break
            if piece:
                self._size += len(piece)
                limits.check_expansion(self._packed.position, self._size)
                target[: len(piece)] = piece
                return len(piece)
            if hungry and not data and not self._member.eof:
                self._notices.add("cut_off")
                break
        return 0

    def _read_packed(self) -> bytes:
        """The last byte completes the checksum. It goes alone, so a bad one costs no data."""
        data = self._packed.read(_PIECE_BYTES // 16)
        self._packed.unread(data[max(1, len(data) - 1) :])
        return data[: max(1, len(data) - 1)]

    def _member_is_open(self) -> bool:
        if self._member.eof:
            # Tape and some copy tools pad the end with zeros.
            self._pending = self._member.unused_data.lstrip(b"\0")
            while not self._pending:
                if not (more := self._read_packed()):
                    return False
                self._pending = more.lstrip(b"\0")
            self._member = self._start()
        return True


class _Recoded:
    def __init__(self, source: Stream, encoding: str) -> None:
        pieces = iter(lambda: source.read(_PIECE_BYTES), b"")
        self._texts = codecs.iterdecode(pieces, encoding, "replace")
        self._piece = memoryview(b"")

    def readinto(self, target: memoryview, /) -> int:
        self._piece = self._piece or memoryview(next(self._texts, "").encode())
        size = min(len(target), len(self._piece))
        target[:size], self._piece = self._piece[:size], self._piece[size:]
        return size


def open_text(
    file: RawIOBase, name: str, notices: Notices, advance: Callable[[int], None]
) -> Stream:
    return as_utf8(open_unpacked(file, name, notices, advance))


def zstd_module() -> Any:
    return import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")


def open_unpacked(
    file: RawIOBase, name: str, notices: Notices, advance: Callable[[int], None]
) -> Stream:
    """`advance` is told of each stretch of the file that has been read."""
    stream = Stream(_Watched(file, name, advance))
    magic = stream.peek(4)
    if magic and (magic.startswith(_GZIP) or _GZIP.startswith(magic)):
        from isal import igzip_lib

        def member() -> _Decompressor:
            return igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_GZIP)

        error = cast(type[Exception], igzip_lib.IsalError)  # its stub calls it an instance
        stream = Stream(_Inflated(stream, member, error, notices))
    elif magic in _ZSTD or (magic and _ZSTD[0].startswith(magic)):
        zstd = zstd_module()

        def frame() -> _Decompressor:
            options = {zstd.DecompressionParameter.window_log_max: 31}
            return cast(_Decompressor, zstd.ZstdDecompressor(options=options))

        stream = Stream(_Inflated(stream, frame, zstd.ZstdError, notices))
    return stream


def open_quietly(file: RawIOBase, name: str) -> Stream:
    """For a look at its start."""
    return open_unpacked(file, name, Notices(), lambda _: None)


def as_utf8(stream: Stream) -> Stream:
    encoding = json.detect_encoding(stream.peek(4))
    return stream if encoding.startswith("utf-8") else Stream(_Recoded(stream, encoding))
