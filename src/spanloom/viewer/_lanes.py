"""The index's layout, and lookups in it.

A lane is one row of the timeline: a track's spans of one depth, its marks, or one counter. Its
events are in order and never overlap. They are stored in pieces, each an array of events in one
file and the levels of a tree over them in another. A table sorted by lane and time says where.

| in a lane | `group` | `duration` | `tag` |
|---|---|---|---|
| span | its self time | up to the trace's end, if unfinished | row, flag and name |
| mark | 0 | 0 | row and name |
| sample | unused | unused | the bits of its value |
"""

import mmap

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MAX, INT64_MIN, int64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.posix.mman import MADV_WILLNEED, madvise
from cython.cimports.posix.unistd import pread
from cython.cimports.spanloom.model._columns import address_of
from cython.cimports.spanloom.store._order import NAME_MASK, ROW_SHIFT, UNFINISHED, Event
from cython.cimports.spanloom.viewer._lanes import BLOCK, FAN, Node, Piece, Tree

Events = cython.typedef(cython.pointer[Event])
PAGE_BYTES = cython.declare(cython.size_t, mmap.PAGESIZE)


def lay_out(tree: cython.pointer[Tree], nodes: cython.pointer[Node], count: int64_t) -> cython.void:
    """Where the levels over `count` events lie. The top level is one node."""
    tree.counts[0], tree.size, tree.top = count, 0, 0
    while count > 1 or not tree.top:
        count = (count + FAN - 1) // FAN if tree.top else (count + BLOCK - 1) // BLOCK
        tree.top += 1
        tree.nodes[tree.top], tree.counts[tree.top] = nodes + tree.size, count
        tree.size += count


def value_of(sample: Events) -> cython.double:
    value: cython.double = 0
    memcpy(cython.address(value), cython.address(sample.tag), 8)
    return value


def count_before(events: Events, count: int64_t, start: int64_t, tag: int64_t) -> int64_t:
    low: int64_t = 0
    while low < count:
        middle: int64_t = (low + count) // 2
        event: Events = events + middle
        if event.start < start or (event.start == start and event.tag < tag):
            low = middle + 1
        else:
            count = middle
    return low


class Lanes:
    def __init__(
        self, file: object, events: pa.Buffer, nodes: pa.Buffer, pieces: pa.Buffer
    ) -> None:
        """`events` maps `file`."""
        self.held, self.descriptor = (file, events, nodes, pieces), file.fileno()
        self.events = cython.cast(Events, address_of(events))
        self.nodes = cython.cast(cython.pointer[Node], address_of(nodes))
        self.pieces = cython.cast(cython.pointer[Piece], address_of(pieces))
        size: cython.Py_ssize_t = pieces.size
        self.end = self.pieces + size // cython.sizeof(Piece)

    def read(self, first: int64_t, count: int64_t, target: Events) -> cython.int:
        """For scattered events, a copy costs a tenth of what mapping their page does."""
        size: cython.Py_ssize_t = count * cython.sizeof(Event)
        if pread(self.descriptor, target, size, first * cython.sizeof(Event)) != size:
            with cython.gil:
                raise OSError("the index in the cache cannot be read")
        return 0

    def expect(self, first: int64_t, count: int64_t) -> cython.void:
        """Have the disk fetch events that are not in memory, and do not wait for it."""
        start: cython.size_t = cython.cast(cython.size_t, self.events + first)
        before: cython.size_t = start % PAGE_BYTES
        size: cython.size_t = before + count * cython.sizeof(Event)
        madvise(cython.cast(cython.p_void, start - before), size, MADV_WILLNEED)

    def find(self, group: int64_t, depth: int64_t) -> cython.pointer[Piece]:
        """The lane's first piece, or else that of the next lane."""
        low, high = self.pieces, self.end
        while low < high:
            middle: cython.pointer[Piece] = low + (high - low) // 2
            if middle.group < group or (middle.group == group and middle.depth < depth):
                low = middle + 1
            else:
                high = middle
        return low

    def around(self, group: int64_t, depth: int64_t, start: int64_t, row: int64_t) -> tuple:
        """The last event before `start` and `row`, and the first that is not. Each may be None.

        An event is its start, duration, row, name, whether it is unfinished, and its self time.
        """
        after: Events = cython.NULL
        before: Events = self.before(group, depth, start, row << ROW_SHIFT, cython.address(after))
        return described(before), described(after)

    def sample_at(self, group: int64_t, time: int64_t) -> tuple | None:
        """The time and value of the sample in force."""
        after: Events = cython.NULL
        time = min(time, INT64_MAX - 1) + 1
        sample: Events = self.before(group, 0, time, INT64_MIN, cython.address(after))
        return (sample.start, value_of(sample)) if sample else None

    def before(
        self,
        group: int64_t,
        depth: int64_t,
        start: int64_t,
        tag: int64_t,
        after: cython.pointer[Events],
    ) -> Events:
        found: Events = cython.NULL
        piece, end = self.find(group, depth), self.find(group, depth + 1)
        while piece + 1 < end and piece[1].first < start:
            piece += 1
        while piece < end:
            events: Events = self.events + piece.event
            place: int64_t = count_before(events, piece.count, start, tag)
            if place:
                found = events + place - 1
            if place < piece.count:
                after[0] = events + place
                break
            piece += 1
        return found


@cython.cfunc
def described(event: Events) -> tuple | None:
    if not event:
        return None
    row, name = event.tag >> ROW_SHIFT, event.tag & NAME_MASK
    return event.start, event.duration, row, name, event.tag & UNFINISHED != 0, event.group
