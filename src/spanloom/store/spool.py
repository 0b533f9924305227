"""A stream of bytes that waits on the disk to be fetched, as numbered segments.

They lie in a job's folder, or in `trace` within that. The reader removes those that it has.
"""

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_MOST_SEGMENT_BYTES, _LEAST_SEGMENT_BYTES = 8 << 20, 1 << 16
_OWN_SEGMENTS = 2  # a job may always hold so many, or others' could block it for ever
_SPARE_SEGMENTS = 4  # of room that is left on the disk


class Cursor(NamedTuple):
    segment: int
    offset: int


def segment_path(folder: Path, number: int, stream: str = "journal") -> Path:
    return folder / f"{stream}-{number:06}"


def segment_numbers(folder: Path, stream: str = "journal") -> list[int]:
    numbers = (path.name.removeprefix(f"{stream}-") for path in folder.glob(f"{stream}-*"))
    return sorted(int(number) for number in numbers if number.isdecimal())


class Quota:
    """What all jobs' segments together may take."""

    def __init__(self, jobs: str, most_bytes: int) -> None:
        self._jobs, self._most_bytes = Path(jobs), most_bytes
        share = min(most_bytes, shutil.disk_usage(jobs).free) // 16
        self.segment_bytes = max(_LEAST_SEGMENT_BYTES, min(_MOST_SEGMENT_BYTES, share))

    def has_room(self, folder: Path, stream: str) -> bool:
        """For one more segment."""
        return len(segment_numbers(folder, stream)) < _OWN_SEGMENTS or not self.is_spent()

    def is_spent(self) -> bool:
        room = min(
            self._most_bytes - held_bytes(*self._jobs.glob("*"), *self._jobs.glob("*/trace")),
            shutil.disk_usage(self._jobs).free - _SPARE_SEGMENTS * self.segment_bytes,
        )
        return room < 2 * self.segment_bytes


def held_bytes(*folders: Path) -> int:
    total = 0
    for path in (path for folder in folders for path in folder.glob("*-[0-9]*[0-9]")):
        with suppress(FileNotFoundError):
            total += path.stat().st_size
    return total


def read(folder: Path, stream: str, cursor: Cursor, most: int) -> tuple[Cursor, bytes]:
    """The next bytes, and where they begin. `LookupError` if they have been removed."""
    while True:
        # Asked first, since a segment is complete only once the next is there.
        is_complete = segment_path(folder, cursor.segment + 1, stream).exists()
        try:
            with segment_path(folder, cursor.segment, stream).open("rb", buffering=0) as file:
                size = min(most, os.fstat(file.fileno()).st_size - cursor.offset)
                data = os.pread(file.fileno(), max(size, 0), cursor.offset)
        except FileNotFoundError:
            if min(segment_numbers(folder, stream), default=0) > cursor.segment:
                raise LookupError(stream) from None
            return cursor, b""
        if data or not is_complete:
            return cursor, data
        cursor = Cursor(cursor.segment + 1, 0)


def release(folder: Path, stream: str, segment: int) -> None:
    """Remove the segments before it, the oldest first."""
    if segment and segment_path(folder, segment - 1, stream).exists():
        for number in segment_numbers(folder, stream)[:-1]:
            if number < segment:
                segment_path(folder, number, stream).unlink(missing_ok=True)
