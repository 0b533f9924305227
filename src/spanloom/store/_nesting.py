"""Depth, parent and self time, from spans sorted by track, start and falling duration.

A span's parent is the innermost span that holds all of it. Its depth is the first row below its
parent's that is free when it starts, so spans that overlap without nesting get different rows.
An unfinished span lasts for ever, unless it began in a finished one: then only its start is known.
"""

from collections.abc import Iterator

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MAX, INT64_MIN, int32_t, int64_t
from cython.cimports.spanloom.model._columns import ABSENT, Memory, Rows, address_of
from cython.cimports.spanloom.store._nesting import Open
from cython.cimports.spanloom.store._order import FOREVER, ROW_SHIFT, Event, Sink, end_of

Result = cython.struct(row=int32_t, depth=int32_t, parent_id=int64_t, self_ns=int64_t)


class Shelves:
    """Numbered memories that grow without the GIL."""

    def __init__(self) -> None:
        self.held, self.pointers = [], Memory()

    def extend(self, number: cython.Py_ssize_t, size: cython.Py_ssize_t) -> cython.p_void:
        while number >= self.count:
            with cython.gil:
                self.held.append(Memory())
                slot = cython.cast(
                    cython.pp_void, self.pointers.extend(cython.sizeof(cython.p_void))
                )
                slot[0] = cython.cast(cython.p_void, self.held[self.count])
            self.count += 1
        shelf: cython.p_void = cython.cast(cython.pp_void, self.pointers.data)[number]
        return cython.cast(Memory, shelf).extend(size)

    def take(self) -> list[Memory]:
        taken, self.held = self.held, []
        self.count = self.pointers.size = 0
        return taken


class Depths:
    """When each row falls free, as a tree of minima, to find a free one among any number."""

    def __init__(self) -> None:
        self.memory = Memory()
        self.resize(8)

    def resize(self, leaves: int64_t) -> cython.int:
        self.tree = cython.cast(cython.pointer[int64_t], self.memory.room(16 * leaves))
        node: int64_t
        for node in range(leaves):
            self.tree[leaves + node] = self.tree[self.leaves + node] if node < self.used else ABSENT
        for node in range(leaves - 1, 0, -1):
            self.tree[node] = min(self.tree[2 * node], self.tree[2 * node + 1])
        self.leaves = leaves
        return 0

    def occupy(self, lowest: int64_t, start: int64_t, end: int64_t) -> int64_t:
        if self.used == self.leaves:  # so the last row is always free
            self.resize(2 * self.leaves)
        node: int64_t = self.leaves + lowest
        while self.tree[node] > start:
            while node & 1:
                node >>= 1
            node += 1
        while node < self.leaves:
            node = 2 * node + (self.tree[2 * node] > start)
        depth: int64_t = node - self.leaves
        self.used = max(self.used, depth + 1)
        self.tree[node] = end
        while node > 1:
            end = min(end, self.tree[node ^ 1])
            node >>= 1
            if self.tree[node] == end:
                break
            self.tree[node] = end
        return depth


class Sweep(Sink):
    """Tells a subclass of each span as it opens and closes. Those of one depth close in order.

    Self time counts only between `from_ns` and `to_ns`.
    """

    def __init__(self) -> None:
        self.stack, self.depths, self.finds_depths = Memory(), Depths(), True
        self.track_mask, self.from_ns, self.to_ns = -1, INT64_MIN, INT64_MAX

    def take(self, event: cython.pointer[Event]) -> cython.int:
        if (event.group ^ self.track) & self.track_mask:
            self.end_track()
        self.track, self.has_track = event.group, True
        is_finished: cython.bint = event.duration != FOREVER
        start: int64_t = event.start
        end: int64_t = end_of(start, event.duration) if is_finished else start
        parent: cython.pointer[Open] = cython.NULL
        while self.stack.size and not parent:
            parent = cython.cast(cython.pointer[Open], self.stack.data + self.stack.size) - 1
            if parent.end < end or parent.end <= start:
                parent = cython.NULL
                self.close()
        first: int64_t = max(start, self.from_ns)
        last: int64_t = max(min(end, self.to_ns), first)
        span = Open(start, end, event.tag, 0, ABSENT, last - first, first, 0)
        if not is_finished:
            span.self_ns = ABSENT
            if not parent or parent.self_ns == ABSENT:
                span.end = INT64_MAX
        if parent:
            span.parent_tag, span.depth = parent.tag, parent.depth + 1
            if parent.self_ns != ABSENT and last > parent.covered:
                parent.self_ns -= last - max(first, parent.covered)
                parent.covered = last
        if self.finds_depths:
            span.depth = self.depths.occupy(span.depth, start, span.end)
        self.opened(cython.address(span), parent)
        cython.cast(cython.pointer[Open], self.stack.extend(cython.sizeof(Open)))[0] = span
        return 0

    def close(self) -> cython.int:
        self.stack.size -= cython.sizeof(Open)
        return self.closed(cython.cast(cython.pointer[Open], self.stack.data + self.stack.size))

    def end_track(self) -> cython.int:
        if self.has_track:
            while self.stack.size:
                self.close()
            self.depths.used = 0
            self.depths.resize(8)
            self.track_ended()
        self.has_track = False
        return 0

    def opened(self, span: cython.pointer[Open], parent: cython.pointer[Open]) -> cython.int:
        return 0

    def closed(self, span: cython.pointer[Open]) -> cython.int:
        return 0

    def track_ended(self) -> cython.int:
        return 0


@cython.final
@cython.cclass
class Nesting(Sweep):
    """Results come out of order, so each goes to the bucket for its range of rows."""

    held_bytes = cython.declare(int64_t, visibility="readonly")
    bucket_rows: int64_t
    buckets: Shelves
    tracks: Rows
    span_count: int64_t
    busy_ns: int64_t
    busy_until: int64_t

    def __init__(self, bucket_rows: int64_t) -> None:
        Sweep.__init__(self)
        self.bucket_rows, self.buckets = bucket_rows, Shelves()
        self.tracks, self.busy_until = Rows(3), ABSENT

    def finish(self) -> list[pa.Array]:
        """Each track's id, span count and busy time."""
        self.end_track()
        return [self.tracks.column(field, pa.int64()) for field in range(3)]

    def take_buckets(self) -> Iterator[tuple[int, pa.Buffer]]:
        bucket: Memory
        buckets = self.buckets.take()
        while buckets:
            bucket = buckets.pop()
            if bucket.size:
                yield len(buckets), bucket.to_arrow()
        self.held_bytes = 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def opened(self, span: cython.pointer[Open], parent: cython.pointer[Open]) -> cython.int:
        end: int64_t = span.start if span.self_ns == ABSENT else span.end
        self.span_count += 1
        self.busy_ns += max(end, self.busy_until) - max(span.start, self.busy_until)
        self.busy_until = max(end, self.busy_until)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def closed(self, span: cython.pointer[Open]) -> cython.int:
        row: int64_t = span.tag >> ROW_SHIFT
        number: cython.Py_ssize_t = row // self.bucket_rows
        parent: int64_t = ABSENT if span.parent_tag == ABSENT else span.parent_tag >> ROW_SHIFT
        slot = self.buckets.extend(number, cython.sizeof(Result))
        cython.cast(cython.pointer[Result], slot)[0] = Result(
            row - number * self.bucket_rows, span.depth, parent, span.self_ns
        )
        self.held_bytes += cython.sizeof(Result)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def track_ended(self) -> cython.int:
        totals: cython.pointer[int64_t] = self.tracks.add()
        totals[0], totals[1], totals[2] = self.track, self.span_count, self.busy_ns
        self.span_count, self.busy_ns, self.busy_until = 0, 0, ABSENT
        return 0


def in_span_order(pieces: list[pa.Buffer]) -> list[pa.Array]:
    """Depth, parent and self time from all that one bucket was given."""
    count: int64_t = sum([piece.size for piece in pieces]) // cython.sizeof(Result)
    rows = Rows(3)
    cells = cython.cast(cython.pointer[int64_t], rows.memory.extend(24 * count))
    for piece in pieces:
        result = cython.cast(cython.pointer[Result], address_of(piece))
        size: int64_t = piece.size
        for _ in range(size // cython.sizeof(Result)):
            row: cython.pointer[int64_t] = cells + 3 * result.row
            row[0], row[1], row[2] = result.depth, result.parent_id, result.self_ns
            result += 1
    return [rows.column(0, pa.int32()), rows.column(1, pa.int64()), rows.column(2, pa.int64())]
