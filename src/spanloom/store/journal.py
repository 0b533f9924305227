"""The journal: numbered segments of append-only blocks, each whole or ignored.

A block is `_FIELDS` and their CRC-32, then an LZ4 frame. That holds the length of a JSON object,
the object, and an Arrow stream for each of its `tables`. Its `changes` update the recording's
state, a dictionary of dictionaries, where null removes a key. A segment opens with all of it.
"""

import json
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
from isal.isal_zlib import crc32

from spanloom.model.schema import Batch
from spanloom.store import folders, spool

State = dict[str, dict[str, Any]]

SYNC_INTERVAL_S = 0.25
_MAGIC = b"LOOM"
_FIELDS = struct.Struct("<4sQQQI")  # magic, sequence, the frame's size, its content's, its CRC-32
_HEADER_BYTES = _FIELDS.size + 4
_LENGTH = struct.Struct("<Q")
_MOST_EXPANSION = 256  # LZ4's


class Block(NamedTuple):
    sequence: int
    time_ns: int
    changes: State
    batches: list[Batch]


class DamageError(Exception):
    """More is missing than the block that was being written."""


def apply(state: State, changes: State) -> None:
    for name, changed in changes.items():
        section = state.setdefault(name, {})
        for key, value in changed.items():
            if value is None:
                section.pop(key, None)
            else:
                section[key] = value


class Writer:
    """What is appended outlives this process at once, and a power cut soon after."""

    def __init__(self, folder: Path, segment: int, sequence: int) -> None:
        self.segment, self.segment_bytes = segment - 1, 0
        self._folder, self._sequence = folder, sequence
        self._file: BinaryIO | None = None
        self._unsynced: list[BinaryIO] = []  # segments that are complete
        self._synced_segment = self.segment
        self._sync_lock = threading.Lock()
        self._is_dirty, self._is_closed = threading.Event(), threading.Event()
        self._failure: OSError | None = None
        threading.Thread(target=self._keep_synced, name="spanloom-sync", daemon=True).start()

    def begin_segment(self, time_ns: int, state: State) -> None:
        file = spool.segment_path(self._folder, self.segment + 1).open("wb", buffering=0)
        self._unsynced += filter(None, [self._file])
        self._file, self.segment, self.segment_bytes = file, self.segment + 1, 0
        self.append(time_ns, state, [])

    def append(self, time_ns: int, changes: State, batches: Sequence[Batch]) -> None:
        if self._failure:
            raise self._failure
        assert self._file
        block = memoryview(_encode(self._sequence, time_ns, changes, batches))
        self.segment_bytes += len(block)
        while block:
            block = block[self._file.write(block) :]
        self._sequence += 1
        self._is_dirty.set()

    def sync(self) -> None:
        """Older segments first, so that a power cut leaves no hole."""
        with self._sync_lock:
            segment, current = self.segment, self._file
            while self._unsynced:
                with self._unsynced.pop(0) as file:
                    os.fsync(file.fileno())
            if current and not current.closed:
                os.fsync(current.fileno())
            if segment != self._synced_segment:
                folders.sync(self._folder)
                self._synced_segment = segment

    def close(self) -> None:
        self._is_closed.set()
        self._is_dirty.set()
        with self._sync_lock:
            for file in filter(None, [*self._unsynced, self._file]):
                file.close()
            self._unsynced, self._file = [], None

    def _keep_synced(self) -> None:
        while self._is_dirty.wait() and not self._is_closed.is_set():
            self._is_dirty.clear()
            try:
                self.sync()
            except OSError as error:
                self._failure = error
                return
            self._is_closed.wait(SYNC_INTERVAL_S)


def read(segments: Sequence[BinaryIO]) -> Iterator[Block]:
    """A segment may end in part of a block, left by a writer that died."""
    expected = None
    for file in segments:
        name = Path(file.name).name
        for block in blocks_of(file, os.fstat(file.fileno()).st_size, name):
            if expected not in (None, block.sequence):
                raise DamageError(name)
            expected = block.sequence + 1
            yield block


def blocks_of(file: BinaryIO, left: int, name: str) -> Iterator[Block]:
    """The whole ones among the next `left` bytes."""
    while left >= _HEADER_BYTES and any(header := file.read(_HEADER_BYTES)):
        _, sequence, packed_size, size, checksum = _FIELDS.unpack_from(header)
        if header != _with_checksum(header[: _FIELDS.size]):
            raise DamageError(name)
        if (left := left - _HEADER_BYTES - packed_size) < 0:
            break
        packed = file.read(packed_size)
        if crc32(packed) != checksum or size > _MOST_EXPANSION * packed_size:
            raise DamageError(name)
        yield Block(sequence, *_decode(packed, size))


def _encode(sequence: int, time_ns: int, changes: State, batches: Sequence[Batch]) -> bytes:
    streams = []
    for batch in batches:
        batch.encode(sink := pa.BufferOutputStream())
        streams.append(sink.getvalue())
    tables = [(batch.table, stream.size) for batch, stream in zip(batches, streams, strict=True)]
    text = json.dumps({"time_ns": time_ns, "changes": changes, "tables": tables}).encode()
    text += b" " * (-len(text) % 8)  # Arrow's buffers must be aligned
    content = pa.allocate_buffer(_LENGTH.size + len(text) + sum(size for _, size in tables))
    pa.FixedSizeBufferWriter(content).writelines([_LENGTH.pack(len(text)), text, *streams])
    packed = pa.compress(content, "lz4")
    fields = _FIELDS.pack(_MAGIC, sequence, packed.size, content.size, crc32(packed))
    return b"".join([_with_checksum(fields), packed])


def _with_checksum(fields: bytes) -> bytes:
    return fields + crc32(fields).to_bytes(4, "little")


def _decode(packed: bytes, size: int) -> tuple[int, State, list[Batch]]:
    content = pa.BufferReader(pa.decompress(packed, size, "lz4"))
    said = json.loads(content.read(*_LENGTH.unpack(content.read(_LENGTH.size))))
    batches = [Batch.decode(name, content.read_buffer(size)) for name, size in said["tables"]]
    return int(said["time_ns"]), said["changes"], [batch.checked() for batch in batches]
