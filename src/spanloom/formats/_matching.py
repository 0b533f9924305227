"""Match begins and ends that arrive in time order. An end closes the innermost open span.

Async spans of one category overlap freely, so each tree of them borrows a lane, a track that
is free for as long as the tree is open. An async end looks in its own process first.
"""

from heapq import heappop, heappush

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.spanloom.model._columns import ABSENT, Memory, Rows, integers

Edge = cython.struct(
    time=int64_t,
    number=int64_t,
    kind=int64_t,
    track_id=int64_t,
    correlation=int64_t,
    args_at=int64_t,
)


@cython.final
@cython.cclass
class Stack:
    """The open spans of a track or a tree, each as its edge's number and its time."""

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
    unmatched = cython.declare(int64_t, visibility="readonly")
    unfinished = cython.declare(int64_t, visibility="readonly")
    lanes: object
    pairs: Rows
    by_track: dict
    by_tree: dict
    free_lanes: dict
    lane_counts: dict

    def __init__(self, lanes: object) -> None:
        self.lanes = lanes
        self.pairs = Rows(5)
        self.by_track, self.by_tree, self.free_lanes, self.lane_counts = {}, {}, {}, {}

    def match(self, edges: pa.RecordBatch) -> list[pa.Array]:
        """Takes the fields of `Edge`, then the categories of async edges.

        Gives for each end its begin's number, the duration, the track and its own last two fields.
        """
        *numbers, categories = edges.columns
        columns = cython.declare(cython.pointer[int64_t][6])
        for index, column in enumerate(numbers):
            columns[index] = integers(column)
        names: list = categories.to_pylist() if categories.null_count < len(categories) else []
        row: cython.Py_ssize_t
        stack: Stack
        for row in range(len(categories)):
            edge = Edge(
                columns[0][row],
                columns[1][row],
                columns[2][row],
                columns[3][row],
                columns[4][row],
                columns[5][row],
            )
            if edge.kind > 1:
                self.match_async(edge, names[row])
                continue
            stack = self.by_track.get(edge.track_id)
            if stack is None:
                stack = self.by_track[edge.track_id] = Stack(edge.track_id)
            if edge.kind == 0:
                self.open(stack, edge)
            elif stack.spans.size:
                self.close(stack, edge)
            else:
                self.unmatched += 1
        return self.take()

    def finish(self) -> list[pa.Array]:
        """The spans still open, with no end and no duration."""
        stacks = [stack for tree in self.by_tree.values() for stack in tree.values()]
        open_spans: Stack
        for open_spans in (*self.by_track.values(), *stacks):
            while open_spans.spans.size:
                self.close(open_spans, Edge(0, ABSENT, 1, 0, -1, -1))
        return self.take()

    @cython.cfunc
    def match_async(self, edge: Edge, category: str) -> cython.void:
        pid = self.lanes.pid(edge.track_id)
        tree: object = edge.kind >> 1
        by_process: dict = self.by_tree.get(tree)
        stack: Stack
        if edge.kind & 1 == 0:
            if by_process is None:
                by_process = self.by_tree[tree] = {}
            if pid not in by_process:
                by_process[pid] = self.borrow_lane(pid, category)
            self.open(by_process[pid], edge)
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
    def borrow_lane(self, pid: str, category: str) -> Stack:
        key = pid, category
        free: list = self.free_lanes.setdefault(key, [])
        if free:
            return Stack(heappop(free), free)
        number = self.lane_counts[key] = self.lane_counts.get(key, 0) + 1
        return Stack(self.lanes.add_lane(pid, f"{category or 'async'} #{number}"), free)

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
        pair = self.pairs.add()
        pair[0], pair[1], pair[2] = span[0], duration, stack.track_id
        pair[3], pair[4] = edge.correlation, edge.args_at

    @cython.cfunc
    def take(self) -> list:
        kinds = pa.int64(), pa.int64(), pa.int32(), pa.int64(), pa.int64()
        columns = [self.pairs.column(field, kind) for field, kind in enumerate(kinds)]
        self.pairs.clear()
        return columns
