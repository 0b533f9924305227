"""XRT's samples of the tiles' timers against its own clock."""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from spanloom.model.errors import TraceError, naming

_HEADER = struct.Struct("<80xdI4x")  # the clock in MHz, and the size of a packet
_PACKET = struct.Struct("<8xI20x")  # the size of its content
_SAMPLE = struct.Struct("<IQQQII")  # its kind; the time before and after; the timer; the tile
_KIND = 777
_END_BYTES = 1 << 18  # read at each end of the file
_LEAST_BASELINE = 10_000  # times the samples' doubt, for a measured rate to beat the stated one


class Sample(NamedTuple):
    doubt_ns: int
    time_ns: int
    timer: int


class Timers(NamedTuple):
    clock_mhz: float
    tiles: dict[tuple[int, int], tuple[Sample, Sample]]  # the best near each end

    def fit(self, column: int, row: int) -> tuple[Sample, float | None]:
        """A sample, and the length of a cycle if it could be measured."""
        first, last = self.tiles.get((column, row)) or next(iter(self.tiles.values()))
        passed_ns, cycles = last.time_ns - first.time_ns, last.timer - first.timer
        is_long = passed_ns > _LEAST_BASELINE * (first.doubt_ns + last.doubt_ns) and cycles > 0
        return first, passed_ns / cycles if is_long else None


def read_timers(path: Path) -> Timers:
    with naming(path), path.open("rb") as file:
        clock_mhz, size = _HEADER.unpack(file.read(_HEADER.size).ljust(_HEADER.size, b"\0"))
        if not _PACKET.size + _SAMPLE.size <= size <= 1 << 26:
            raise TraceError(f"{path}: does not hold XRT's timer samples")
        count = -((_HEADER.size - os.fstat(file.fileno()).st_size) // size)
        some = min(max(1, _END_BYTES // size), -(-count // 2))
        first, last = (
            {tile: sample for sample, tile in sorted(_samples(file, size, numbers), reverse=True)}
            for numbers in (range(some), range(count - some, count))
        )
    return Timers(clock_mhz, {tile: (first[tile], last.get(tile, first[tile])) for tile in first})


def _samples(file: BinaryIO, size: int, numbers: range) -> Iterator[tuple[Sample, tuple[int, int]]]:
    file.seek(_HEADER.size + numbers.start * size)
    for _ in numbers:
        packet = file.read(size).ljust(_PACKET.size, b"\0")
        content = packet[_PACKET.size :][: _PACKET.unpack_from(packet)[0]]
        whole = content[: len(content) - len(content) % _SAMPLE.size]
        for kind, before, after, timer, column, row in _SAMPLE.iter_unpack(whole):
            if kind == _KIND and before <= after < 1 << 60 and timer < 1 << 56:
                yield Sample((after - before + 1) // 2, (before + after) // 2, timer), (column, row)
