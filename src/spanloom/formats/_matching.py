"""Match begins and ends that arrive in time order. An end closes the innermost open span.

Async spans of one category overlap freely, so each tree of them borrows a lane, a track that
is free for as long as the tree is open. An async end looks in its own process first.
"""

from heapq import heappop, heappush

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.spanloom.model._columns import ABSENT, Memory, Rows, integers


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
        self.pairs = Rows(4)
        self.by_track, self.by_tree, self.free_lanes, self.lane_counts = {}, {}, {}, {}

    def match(
        self,
        times: pa.Array,
        edges: pa.Array,
        kinds: pa.Array,
        tracks: pa.Array,
        categories: pa.Array,
    ) -> list[pa.Array]:
        """The pairs that these edges complete: begin, end, duration and track."""
        time, edge, kind, track = (
            integers(times),
            integers(edges),
            integers(kinds),
            integers(tracks),
        )
        names: list = categories.to_pylist() if categories.null_count < len(categories) else []
        row: cython.Py_ssize_t
        stack: Stack
        for row in range(len(times)):
            is_end: cython.bint = kind[row] & 1
            if kind[row] > 1:
                self.match_async(
                    kind[row] >> 1, is_end, track[row], names[row], edge[row], time[row]
                )
                continue
            stack = self.by_track.get(track[row])
            if stack is None:
                stack = self.by_track[track[row]] = Stack(track[row])
            if not is_end:
                self.open(stack, edge[row], time[row])
            elif stack.spans.size:
                self.close(stack, edge[row], time[row])
            else:
                self.unmatched += 1
        return self.take()

    def finish(self) -> list[pa.Array]:
        """The spans still open, with no end and no duration."""
        stacks = [stack for tree in self.by_tree.values() for stack in tree.values()]
        open_spans: Stack
        for open_spans in (*self.by_track.values(), *stacks):
            while open_spans.spans.size:
                self.close(open_spans, ABSENT, 0)
        return self.take()

    @cython.cfunc
    def match_async(
        self,
        tree: object,
        is_end: cython.bint,
        track_id: int64_t,
        category: str,
        edge: int64_t,
        time: int64_t,
    ) -> cython.void:
        pid = self.lanes.pid(track_id)
        by_process: dict = self.by_tree.get(tree)
        stack: Stack
        if not is_end:
            if by_process is None:
                by_process = self.by_tree[tree] = {}
            if pid not in by_process:
                by_process[pid] = self.borrow_lane(pid, category)
            self.open(by_process[pid], edge, time)
        elif by_process is None:
            self.unmatched += 1
        else:
            pid = pid if pid in by_process else next(reversed(by_process))
            stack = by_process[pid]
            self.close(stack, edge, time)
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
    def open(self, stack: Stack, edge: int64_t, time: int64_t) -> cython.void:
        span = cython.cast(cython.pointer[int64_t], stack.spans.extend(16))
        span[0], span[1] = edge, time

    @cython.cfunc
    def close(self, stack: Stack, edge: int64_t, time: int64_t) -> cython.void:
        stack.spans.size -= 16
        span = cython.cast(cython.pointer[int64_t], stack.spans.data + stack.spans.size)
        duration: int64_t = cython.cast(uint64_t, time) - cython.cast(uint64_t, span[1])
        if edge == ABSENT or duration < 0:
            duration = ABSENT
            self.unfinished += 1
        pair = self.pairs.add()
        pair[0], pair[1], pair[2], pair[3] = span[0], edge, duration, stack.track_id

    @cython.cfunc
    def take(self) -> list:
        kinds = pa.int64(), pa.int64(), pa.int64(), pa.int32()
        columns = [self.pairs.column(field, kind) for field, kind in enumerate(kinds)]
        self.pairs.clear()
        return columns
