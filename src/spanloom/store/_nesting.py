"""Depth, parent and self time, from spans sorted by track, start and falling duration.

A span's parent is the innermost span that holds all of it. Its depth is the first row below its
parent's that is free when it starts, so spans that overlap without nesting get different rows.
An unfinished span lasts for ever, unless it began in a finished one: then only its start is known.
"""

from collections.abc import Iterator

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MAX, int32_t, int64_t
from cython.cimports.spanloom.model._columns import ABSENT, Memory, Rows, address_of, integers

Open = cython.struct(
    span_id=int64_t, depth=int64_t, parent_id=int64_t, self_ns=int64_t, end=int64_t, covered=int64_t
)
Result = cython.struct(row=int32_t, depth=int32_t, parent_id=int64_t, self_ns=int64_t)


@cython.final
@cython.cclass
class Depths:
    """When each row falls free, as a tree of minima, to find a free one among any number."""

    memory: Memory
    tree: cython.pointer[int64_t]
    leaves: int64_t
    used: int64_t

    def __init__(self) -> None:
        self.memory = Memory()
        self.resize(8)

    @cython.cfunc
    def resize(self, leaves: int64_t) -> cython.int:
        self.tree = cython.cast(cython.pointer[int64_t], self.memory.room(16 * leaves))
        node: int64_t
        for node in range(leaves):
            self.tree[leaves + node] = self.tree[self.leaves + node] if node < self.used else ABSENT
        for node in range(leaves - 1, 0, -1):
            self.tree[node] = min(self.tree[2 * node], self.tree[2 * node + 1])
        self.leaves = leaves
        return 0

    @cython.cfunc
    def clear(self) -> cython.int:
        self.used = 0
        return self.resize(8)

    @cython.cfunc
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


@cython.final
@cython.cclass
class Sweep:
    """Results come out of order, so each goes to the bucket for its range of span ids."""

    held_bytes = cython.declare(int64_t, visibility="readonly")
    bucket_rows: int64_t
    buckets: list
    stack: Memory
    depths: Depths
    tracks: Rows
    totals: cython.pointer[int64_t]  # the current track's id, span count and busy time
    busy_until: int64_t

    def __init__(self, bucket_rows: int64_t) -> None:
        self.bucket_rows, self.buckets = bucket_rows, []
        self.stack, self.depths, self.tracks = Memory(), Depths(), Rows(3)

    def add(
        self, tracks: pa.Array, starts: pa.Array, durations: pa.Array, span_ids: pa.Array
    ) -> None:
        """An unfinished span has a negative duration here."""
        track, start = integers(tracks), integers(starts)
        duration, span_id = integers(durations), integers(span_ids)
        row: cython.Py_ssize_t
        for row in range(len(tracks)):
            if self.totals == cython.NULL or self.totals[0] != track[row]:
                self.begin_track(track[row])
            self.open(span_id[row], start[row], duration[row])

    def finish(self) -> list[pa.Array]:
        """Each track's id, span count and busy time."""
        while self.stack.size:
            self.close()
        return [self.tracks.column(field, pa.int64()) for field in range(3)]

    def take_buckets(self) -> Iterator[tuple[int, pa.Buffer]]:
        bucket: Memory
        for number in range(len(self.buckets)):
            bucket, self.buckets[number] = self.buckets[number], Memory()
            if bucket.size:
                yield number, bucket.to_arrow()
        self.held_bytes = 0

    @cython.cfunc
    def begin_track(self, track_id: int64_t) -> cython.int:
        while self.stack.size:
            self.close()
        self.depths.clear()
        self.totals = self.tracks.add()
        self.totals[0], self.totals[1], self.totals[2] = track_id, 0, 0
        self.busy_until = ABSENT
        return 0

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def top(self) -> cython.pointer[Open]:
        return cython.cast(cython.pointer[Open], self.stack.data + self.stack.size) - 1

    @cython.cfunc
    def open(self, span_id: int64_t, start: int64_t, duration: int64_t) -> cython.int:
        end: int64_t = start + max(duration, 0)
        while self.stack.size and (self.top().end < end or self.top().end <= start):
            self.close()
        self.totals[1] += 1
        self.totals[2] += max(end, self.busy_until) - max(start, self.busy_until)
        self.busy_until = max(end, self.busy_until)
        span = Open(span_id, 0, ABSENT, duration if duration >= 0 else ABSENT, end, start)
        if self.stack.size:
            parent: cython.pointer[Open] = self.top()
            span.parent_id, span.depth = parent.span_id, parent.depth + 1
            if duration < 0 and parent.self_ns == ABSENT:
                span.end = INT64_MAX
            if parent.self_ns != ABSENT and span.end > parent.covered:
                parent.self_ns -= span.end - max(start, parent.covered)
                parent.covered = span.end
        elif duration < 0:
            span.end = INT64_MAX
        span.depth = self.depths.occupy(span.depth, start, span.end)
        cython.cast(cython.pointer[Open], self.stack.extend(cython.sizeof(Open)))[0] = span
        return 0

    @cython.cfunc
    def close(self) -> cython.int:
        span: cython.pointer[Open] = self.top()
        number: cython.Py_ssize_t = span.span_id // self.bucket_rows
        while number >= len(self.buckets):
            self.buckets.append(Memory())
        bucket: Memory = self.buckets[number]
        cython.cast(cython.pointer[Result], bucket.extend(cython.sizeof(Result)))[0] = Result(
            span.span_id - number * self.bucket_rows, span.depth, span.parent_id, span.self_ns
        )
        self.held_bytes += cython.sizeof(Result)
        self.stack.size -= cython.sizeof(Open)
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
            if not 0 <= result.row < count:
                raise ValueError("span ids are not consecutive")
            row: cython.pointer[int64_t] = cells + 3 * result.row
            row[0], row[1], row[2] = result.depth, result.parent_id, result.self_ns
            result += 1
    return [rows.column(0, pa.int32()), rows.column(1, pa.int64()), rows.column(2, pa.int64())]
