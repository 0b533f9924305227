"""Match begins and ends that arrive in time order. An end closes the innermost open span.

Async spans of one category overlap freely, so each tree of them borrows a lane, a track that
is free for as long as the tree is open. An async end looks in its own process first.
"""

from heapq import heappop, heappush

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.spanloom.formats._matching import BATCH_SHIFT, Pair
from cython.cimports.spanloom.model._columns import ABSENT, Labels, Memory, Slice, integers

Edge = cython.struct(
    time=int64_t,
    number=int64_t,
    kind=int64_t,
    track_id=int64_t,
    correlation=int64_t,
    args_at=int64_t,
    category=int64_t,
)


@cython.final
@cython.cclass
class Stack:
    """The open spans of a track or a lane, each as its edge's number and its time."""

    spans: Memory
    track_id: int64_t
    free_lanes: list

    def __init__(self, track_id: int64_t, free_lanes: list | None = None) -> None:
        self.spans = Memory()
        self.track_id = track_id
        self.free_lanes = free_lanes


@cython.final
@cython.cclass
class Matcher:
    """Each `Pair` goes to the bucket for its begin's batch."""

    unmatched = cython.declare(int64_t, visibility="readonly")
    unfinished = cython.declare(int64_t, visibility="readonly")
    held_bytes = cython.declare(int64_t, visibility="readonly")
    lanes: object
    categories: Labels
    buckets: list
    by_track: dict
    by_tree: dict
    pids: dict
    free_lanes: dict
    lane_counts: dict

    def __init__(self, lanes: object, categories: Labels, batches: int) -> None:
        self.lanes, self.categories = lanes, categories
        self.buckets = [Memory() for _ in range(batches)]
        self.by_track, self.by_tree, self.pids = {}, {}, {}
        self.free_lanes, self.lane_counts = {}, {}

    def match(self, edges: pa.RecordBatch) -> None:
        """Its first columns are the fields of `Edge`."""
        columns = cython.declare(cython.pointer[int64_t][7])
        for index in range(7):
            columns[index] = integers(edges.column(index))
        row: cython.Py_ssize_t
        stack: Stack = None
        for row in range(len(edges)):
            edge = Edge(
                columns[0][row],
                columns[1][row],
                columns[2][row],
                columns[3][row],
                columns[4][row],
                columns[5][row],
                columns[6][row],
            )
            if edge.kind > 1:
                self.match_async(edge)
                continue
            if stack is None or stack.track_id != edge.track_id:
                stack = self.by_track.get(edge.track_id)
            if stack is None:
                stack = self.by_track[edge.track_id] = Stack(edge.track_id)
            if edge.kind == 0:
                self.open(stack, edge)
            elif stack.spans.size:
                self.close(stack, edge)
            else:
                self.unmatched += 1

    def finish(self) -> None:
        """The spans still open get no end and no duration."""
        open_spans: Stack
        for open_spans in self.by_track.values():
            while open_spans.spans.size:
                self.close(open_spans, Edge(0, ABSENT, 1, 0, -1, -1, 0))

    def take_pairs(self) -> dict[int, bytes]:
        taken = {}
        bucket: Memory
        for number, bucket in enumerate(self.buckets):
            if bucket.size:
                taken[number] = cython.cast(cython.p_char, bucket.data)[: bucket.size]
                self.buckets[number] = Memory()
        self.held_bytes = 0
        return taken

    @cython.cfunc
    def match_async(self, edge: Edge) -> cython.void:
        pid = self.pids.get(edge.track_id)
        if pid is None:
            pid = self.pids[edge.track_id] = self.lanes.pid(edge.track_id)
        tree: object = edge.kind >> 1
        by_process: dict = self.by_tree.get(tree)
        stack: Stack
        if edge.kind & 1 == 0:
            if by_process is None:
                by_process = self.by_tree[tree] = {}
            stack = by_process.get(pid)
            if stack is None:
                stack = by_process[pid] = self.borrow_lane(pid, edge.category)
            self.open(stack, edge)
        elif by_process is None:
            self.unmatched += 1
        else:
            pid = pid if pid in by_process else next(reversed(by_process))
            stack = by_process[pid]
            self.close(stack, edge)
            if not stack.spans.size:
                heappush(stack.free_lanes, stack.track_id)
                del by_process[pid]
                if not by_process:
                    del self.by_tree[tree]

    @cython.cfunc
    def borrow_lane(self, pid: str, category: int64_t) -> Stack:
        key = pid, category
        free: list = self.free_lanes.get(key)
        if free:
            return self.by_track[heappop(free)]
        number = self.lane_counts[key] = self.lane_counts.get(key, 0) + 1
        text: Slice = self.categories.text.at(category)
        name = cython.cast(cython.p_char, text.start)[: text.size].decode() or "async"
        track_id = self.lanes.add_lane(pid, f"{name} #{number}")
        self.by_track[track_id] = Stack(track_id, self.free_lanes.setdefault(key, []))
        return self.by_track[track_id]

    @cython.cfunc
    def open(self, stack: Stack, edge: Edge) -> cython.void:
        span = cython.cast(cython.pointer[int64_t], stack.spans.extend(16))
        span[0], span[1] = edge.number, edge.time

    @cython.cfunc
    def close(self, stack: Stack, edge: Edge) -> cython.void:
        stack.spans.size -= 16
        span = cython.cast(cython.pointer[int64_t], stack.spans.data + stack.spans.size)
        duration: int64_t = cython.cast(uint64_t, edge.time) - cython.cast(uint64_t, span[1])
        if edge.number == ABSENT or duration < 0:
            duration = ABSENT
            self.unfinished += 1
        bucket: Memory = self.buckets[span[0] >> BATCH_SHIFT]
        cython.cast(cython.pointer[Pair], bucket.extend(cython.sizeof(Pair)))[0] = Pair(
            span[0], duration, stack.track_id, edge.correlation, edge.args_at
        )
        self.held_bytes += cython.sizeof(Pair)
