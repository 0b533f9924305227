"""Sinks that write sorted events as the pieces that `_lanes.py` describes."""

import cython
import pyarrow as pa
from cython.cimports.cpython.memoryview import PyMemoryView_FromMemory
from cython.cimports.libc.math import NAN, fmax, fmin, isfinite
from cython.cimports.libc.stdint import INT64_MAX, int64_t, uint64_t
from cython.cimports.libc.stdlib import qsort
from cython.cimports.spanloom.model._columns import Memory
from cython.cimports.spanloom.store._nesting import Open, Shelves, Sweep
from cython.cimports.spanloom.store._order import UNFINISHED, Event, Sink, end_of
from cython.cimports.spanloom.viewer._lanes import BLOCK, FAN, Node, Piece, Tree, lay_out, value_of

Events = cython.typedef(cython.pointer[Event])
Nodes = cython.typedef(cython.pointer[Node])
Pieces = cython.typedef(cython.pointer[Piece])
READ_ONLY = cython.declare(cython.int, 0x100)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def node_of(event: Events, is_sample: cython.bint) -> Node:
    node = cython.declare(Node)
    node.first = node.end = event.start
    if is_sample:
        value: cython.double = value_of(event) if isfinite(value_of(event)) else NAN
        node.summary.values.low = node.summary.values.high = node.summary.values.last = value
    else:
        node.end = end_of(event.start, event.duration)
        node.summary.longest.start = event.start
        node.summary.longest.duration = event.duration
        node.summary.longest.tag = event.tag
    return node


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def grow(tree: cython.pointer[Tree], events: Events, is_sample: cython.bint) -> cython.void:
    level: cython.int
    at: int64_t
    for level in range(tree.top):
        node: Nodes = tree.nodes[level + 1] - 1
        last: int64_t = FAN - 1 if level else BLOCK - 1
        for at in range(tree.counts[level]):
            child: Node = tree.nodes[level][at] if level else node_of(events + at, is_sample)
            if not at & last:
                node += 1
                node[0] = child
            elif is_sample:
                node.summary.values.low = fmin(node.summary.values.low, child.summary.values.low)
                node.summary.values.high = fmax(node.summary.values.high, child.summary.values.high)
                node.summary.values.last = child.summary.values.last
            elif child.summary.longest.duration > node.summary.longest.duration:
                node.summary = child.summary
            node.end = child.end


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def by_lane(left: cython.p_const_void, right: cython.p_const_void) -> cython.int:
    first, second = cython.cast(Pieces, left), cython.cast(Pieces, right)
    if first.group != second.group:
        return 1 if first.group > second.group else -1
    if first.depth != second.depth:
        return 1 if first.depth > second.depth else -1
    return 1 if first.event > second.event else -1


@cython.cfunc
def write(file: object, content: cython.p_void, size: cython.Py_ssize_t) -> object:
    return file.write(PyMemoryView_FromMemory(cython.cast(cython.p_char, content), size, READ_ONLY))


@cython.final
@cython.cclass
class Writer:
    """Holds up to `piece_rows` events of one group, then writes a piece for each depth."""

    events: object
    nodes: object
    is_sample: cython.bint
    piece_rows: int64_t
    held_rows: int64_t
    event_count: int64_t
    node_count: int64_t
    room: Memory
    lanes: Shelves
    pieces: Memory
    groups = cython.declare(dict, visibility="readonly")  # rows, depths, and range of values

    def __init__(
        self, events: object, nodes: object, is_sample: cython.bint, piece_rows: int64_t
    ) -> None:
        self.events, self.nodes, self.room = events, nodes, Memory()
        self.is_sample, self.piece_rows = is_sample, piece_rows
        self.lanes, self.pieces, self.groups = Shelves(), Memory(), {}

    def table(self) -> pa.Buffer:
        if self.pieces.size:
            count: cython.size_t = self.pieces.size // cython.sizeof(Piece)
            qsort(self.pieces.data, count, cython.sizeof(Piece), by_lane)
        return self.pieces.to_arrow()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def add(self, group: int64_t, depth: int64_t, event: Event) -> cython.int:
        cython.cast(Events, self.lanes.extend(depth, cython.sizeof(Event)))[0] = event
        self.held_rows += 1
        if self.held_rows >= self.piece_rows:
            self.flush(group)
        return 0

    @cython.cfunc
    @cython.with_gil
    @cython.exceptval(-1, check=False)
    def flush(self, group: int64_t) -> cython.int:
        if not self.held_rows:
            return 0
        rows, depths, low, high = self.groups.get(group, (0, 0, NAN, NAN))
        tree = cython.declare(Tree)
        lane: Memory
        for depth, lane in enumerate(self.lanes.take()):
            count: int64_t = lane.size // cython.sizeof(Event)
            if not count:
                continue
            # A tree has fewer nodes than events, or just one.
            nodes = cython.cast(Nodes, self.room.room(count * cython.sizeof(Node)))
            lay_out(cython.address(tree), nodes, count)
            with cython.nogil:
                grow(cython.address(tree), cython.cast(Events, lane.data), self.is_sample)
            root: Nodes = tree.nodes[tree.top]
            cython.cast(Pieces, self.pieces.extend(cython.sizeof(Piece)))[0] = Piece(
                group, depth, root.first, root.end, count, self.event_count, self.node_count
            )
            self.event_count += count
            self.node_count += tree.size
            write(self.events, lane.data, lane.size)
            write(self.nodes, nodes, tree.size * cython.sizeof(Node))
            depths = max(depths, depth + 1)
            if self.is_sample:
                low, high = fmin(low, root.summary.values.low), fmax(high, root.summary.values.high)
        self.groups[group] = rows + self.held_rows, depths, low, high
        self.held_rows = 0
        return 0


@cython.final
@cython.cclass
class InstantSink(Sink):
    """Marks or samples, which need only one lane for each group."""

    writer: Writer
    group: int64_t

    def __init__(self, writer: Writer) -> None:
        self.writer = writer

    def finish(self) -> None:
        self.writer.flush(self.group)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take(self, event: Events) -> cython.int:
        if event.group != self.group:
            self.writer.flush(self.group)
            self.group = event.group
        return self.writer.add(self.group, 0, Event(0, event.start, 0, event.tag))


@cython.final
@cython.cclass
class SpanSink(Sweep):
    """Also counts the spans that start in each part of the trace, on hosts and on devices."""

    writer: Writer
    devices: set
    start_ns: int64_t
    end_ns: int64_t
    scale: cython.double
    buckets: cython.Py_ssize_t
    counts: Memory
    track_counts: cython.pointer[int64_t]

    def __init__(
        self, writer: Writer, devices: set, start_ns: int64_t, end_ns: int64_t, buckets: cython.int
    ) -> None:
        Sweep.__init__(self)
        self.writer, self.devices, self.start_ns, self.end_ns = writer, devices, start_ns, end_ns
        self.buckets, self.counts = buckets, Memory()
        self.scale = buckets / (cython.cast(uint64_t, end_ns - start_ns) + 1.0)
        for _ in range(2 * buckets):
            cython.cast(cython.pointer[int64_t], self.counts.extend(8))[0] = 0

    def finish(self) -> list[list[int]]:
        self.end_track()
        counts = cython.cast(cython.pointer[int64_t], self.counts.data)
        return [
            [counts[side * self.buckets + at] for at in range(self.buckets)] for side in range(2)
        ]

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def closed(self, span: cython.pointer[Open]) -> cython.int:
        if not self.track_counts:
            self.track_counts = cython.cast(cython.pointer[int64_t], self.counts.data)
            with cython.gil:
                self.track_counts += self.buckets if self.track in self.devices else 0
        if self.start_ns <= span.start <= self.end_ns:
            place: cython.double = cython.cast(uint64_t, span.start - self.start_ns) * self.scale
            self.track_counts[min(cython.cast(cython.Py_ssize_t, place), self.buckets - 1)] += 1
        end: int64_t = span.end
        if span.tag & UNFINISHED and end == INT64_MAX:
            end = max(self.end_ns, span.start)
        duration: int64_t = end - span.start
        if not 0 <= duration < INT64_MAX:  # over 292 years
            duration = INT64_MAX - 1
        event = Event(span.self_ns, span.start, duration, span.tag)
        return self.writer.add(self.track, span.depth, event)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def track_ended(self) -> cython.int:
        self.track_counts = cython.NULL
        return self.writer.flush(self.track)
