"""Set the arguments of begins and ends aside as lines of JSON, and merge them once paired."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int32_t, int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    Memory,
    Rows,
    Slice,
    Text,
    address_of,
    integers,
)

Latest = cython.struct(time=int64_t, turn=int64_t)
BATCH_BYTES = cython.declare(cython.Py_ssize_t, 8 << 20)


@cython.final
@cython.cclass
class Spool:
    written: int64_t
    latest: Memory  # by track

    def __init__(self) -> None:
        self.latest = Memory()

    def take(self, tracks: pa.Array, times: pa.Array, kinds: pa.Array, args: pa.Array) -> tuple:
        """The lines to append, each edge's place in them (-1 for none), and its turn.

        Edges of one track and time keep their order while they arrive together. In an unsorted
        file they may not, and then those led by an end take their turn first.
        """
        track = cython.cast(cython.pointer[int32_t], address_of(tracks.buffers()[1]))
        ends = cython.cast(cython.pointer[int32_t], address_of(args.buffers()[1]))
        text = cython.cast(cython.p_char, address_of(args.buffers()[2]))
        time, kind = integers(times), integers(kinds)
        lines, rows = Memory(), Rows(2)
        row: cython.Py_ssize_t
        for row in range(len(tracks)):
            size: cython.Py_ssize_t = ends[row + 1] - ends[row]
            added = rows.add()
            added[0] = self.written + lines.size if size > 2 else -1
            added[1] = self.turn(track[row], time[row], kind[row]) if kind[row] < 2 else 0
            if size > 2:
                memcpy(lines.extend(size), text + ends[row], size)
                lines.extend(1)[0] = b"\n"
        self.written += lines.size
        return lines.to_arrow(), rows.column(0, pa.int64()), rows.column(1, pa.int32())

    @cython.cfunc
    def turn(self, track: cython.Py_ssize_t, time: int64_t, is_end: cython.bint) -> cython.int:
        while self.latest.size <= track * 16:
            cython.cast(cython.pointer[Latest], self.latest.extend(16))[0] = Latest(ABSENT, 0)
        latest = cython.cast(cython.pointer[Latest], self.latest.data) + track
        if latest.time != time:
            latest[0] = Latest(time, not is_end)
        return latest.turn


def merged_args(
    begins: object, begin_places: pa.Array, ends: object, end_places: pa.Array
) -> pa.Array:
    """The arguments of as many leading spans as fit one batch. The end's keys win."""
    begin_at, end_at = integers(begin_places), integers(end_places)
    merged = Text()
    row: cython.Py_ssize_t
    for row in range(len(begin_places)):
        first, last = line_at(begins, begin_at[row]), line_at(ends, end_at[row])
        if first == b"{}":
            first = last
        elif last != b"{}" and first.startswith(b"{") and last.startswith(b"{"):
            first = b"{" + b",".join((members(first) | members(last)).values()) + b"}"
        merged.add(Slice(first, len(first)))
        if merged.content.size > BATCH_BYTES:
            break
    return merged.to_arrow()


@cython.cfunc
def line_at(file: object, place: int64_t) -> bytes:
    if place < 0:
        return b"{}"
    file.seek(place)
    return file.readline().rstrip()


@cython.cfunc
def members(written: bytes) -> dict:
    """Each `"key":value` of a valid object that has no spaces, by its key."""
    text: cython.p_char = written
    found: dict = {}
    start: cython.Py_ssize_t = 1
    colon: cython.Py_ssize_t = 0
    depth: cython.Py_ssize_t = 0
    at: cython.Py_ssize_t = 1
    while at < len(written):
        if text[at] == b'"':
            at += 1
            while text[at] != b'"':
                at += 1 + (text[at] == b"\\")
        elif depth == 0 and text[at] == b":":
            colon = at
        elif depth == 0 and text[at] in b",}":
            found[text[start:colon]] = text[start:at]
            start = at + 1
        else:
            depth += (text[at] in b"{[") - (text[at] in b"}]")
        at += 1
    return found
