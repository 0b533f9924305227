"""Time within an area, by name and by call path. Spans count only for their part inside it."""

from heapq import heappush, heapreplace

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MIN, int32_t, int64_t, uint8_t
from cython.cimports.libc.string import memset
from cython.cimports.spanloom.model._columns import Labels, Memory, Slice, address_of
from cython.cimports.spanloom.store._nesting import Open, Sweep
from cython.cimports.spanloom.store._order import NAME_MASK, Event, Merger, end_of
from cython.cimports.spanloom.viewer._lanes import Lanes, Piece, count_before

Total = cython.struct(count=int64_t, total_ns=int64_t, self_ns=int64_t)
Totals = cython.typedef(cython.pointer[Total])
BY_ALL = cython.declare(cython.int, 0)
BY_TOTAL = cython.declare(cython.int, 1)
BY_SELF = cython.declare(cython.int, 2)


@cython.final
@cython.cclass
class Area(Sweep):
    """A path is its parent's number and a family of names. Past `most_paths`, none is added."""

    families: pa.Array
    family: cython.pointer[int32_t]
    paths: Labels
    by_name: Memory
    by_path: Memory

    def __init__(
        self, from_ns: int64_t, to_ns: int64_t, families: pa.Array, most_paths: cython.Py_ssize_t
    ) -> None:
        Sweep.__init__(self)
        self.finds_depths = False
        self.track_mask, self.from_ns, self.to_ns = 0, from_ns, to_ns
        self.families, self.paths = families, Labels(most_paths)
        self.family = cython.cast(cython.pointer[int32_t], address_of(families.buffers()[1]))
        self.by_name, self.by_path = zeroed(len(families)), zeroed(most_paths + 1)

    def spans_of(self, lanes: Lanes, track: int64_t) -> Merger:
        """Ends the track before. The result must be fed to this area."""
        self.end_track()
        merger = Merger(by_group=False)
        piece: cython.pointer[Piece] = lanes.find(track, 0)
        while piece < lanes.end and piece.group == track:
            if piece.first < self.to_ns and piece.end >= self.from_ns:
                events: cython.pointer[Event] = lanes.events + piece.event
                first = events + count_before(events, piece.count, self.from_ns, INT64_MIN)
                before = first - 1 if first > events else first
                if before < first and end_of(before.start, before.duration) > self.from_ns:
                    first = before
                merger.add(first, events + count_before(events, piece.count, self.to_ns, INT64_MIN))
            piece += 1
        return merger

    def absorb(self, later: Sweep) -> bool:
        """Add the totals of later tracks. False, and no change, if they left out paths."""
        other = cython.cast(Area, later, typecheck=True)
        self.end_track()
        other.end_track()
        theirs = cython.cast(Totals, other.by_path.data)
        if theirs[other.paths.most].count:
            return False
        keys = cython.cast(cython.pointer[int32_t], other.paths.text.content.data)
        held = Memory()
        numbers = cython.cast(cython.pointer[int32_t], held.room(4 * other.paths.count))
        at: cython.Py_ssize_t
        for at in range(other.paths.count):
            parent: int32_t = keys[2 * at]
            numbers[at] = self.path(numbers[parent] if parent >= 0 else -1, keys[2 * at + 1])
            charge(cython.cast(Totals, self.by_path.data) + numbers[at], theirs[at])
        theirs = cython.cast(Totals, other.by_name.data)
        for at in range(len(self.families)):
            charge(cython.cast(Totals, self.by_name.data) + at, theirs[at])
        return True

    def names(self, most: int) -> tuple[list[tuple[int, int, int, int]], int, int]:
        """The top by either time: total time, self time, count and number. Then the counts of
        all names and of all spans.
        """
        self.end_track()
        totals = cython.cast(Totals, self.by_name.data)
        count: cython.Py_ssize_t = len(self.families)
        names: int64_t = 0
        spans: int64_t = 0
        at: cython.Py_ssize_t
        for at in range(count):
            names += totals[at].count > 0
            spans += totals[at].count
        top = [
            (totals[at].total_ns, totals[at].self_ns, totals[at].count, at)
            for at in {
                *largest(totals, count, most, BY_ALL),
                *largest(totals, count, most, BY_SELF),
            }
        ]
        return sorted(top, reverse=True), names, spans

    def call_paths(self, most: int) -> tuple[dict[int, tuple[int, int, int, int, int]], bool]:
        """The longest, by number: total time, self time, count, parent and name; and whether that
        is all.
        """
        self.end_track()
        totals = cython.cast(Totals, self.by_path.data)
        keys = cython.cast(cython.pointer[int32_t], self.paths.text.content.data)
        paths = {}
        at: cython.Py_ssize_t
        for at in sorted(largest(totals, self.paths.count, most, BY_TOTAL)):
            own = totals[at]
            paths[at] = own.total_ns, own.self_ns, own.count, keys[2 * at], keys[2 * at + 1]
        return paths, not totals[self.paths.most].count and len(paths) == self.paths.count

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def opened(self, span: cython.pointer[Open], parent: cython.pointer[Open]) -> cython.int:
        span.note = self.path(parent.note if parent else -1, self.family[span.tag & NAME_MASK])
        return 0

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def path(self, parent: int32_t, family: int32_t) -> cython.Py_ssize_t:
        key = cython.declare(int32_t[2])
        key[0], key[1] = parent, family
        return self.paths.index(Slice(cython.cast(cython.pointer[uint8_t], key), 8))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def closed(self, span: cython.pointer[Open]) -> cython.int:
        inside: int64_t = min(span.end, self.to_ns) - max(span.start, self.from_ns)
        own = Total(1, inside, span.self_ns)
        charge(cython.cast(Totals, self.by_name.data) + (span.tag & NAME_MASK), own)
        charge(cython.cast(Totals, self.by_path.data) + span.note, own)
        return 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def charge(total: Totals, more: Total) -> cython.void:
    total.count += more.count
    total.total_ns = end_of(total.total_ns, more.total_ns)
    total.self_ns = end_of(total.self_ns, more.self_ns)


@cython.cfunc
def largest(totals: Totals, count: cython.Py_ssize_t, most: int, ranking: cython.int) -> list:
    """Of equals, the lower number wins; but by all three measures, the higher."""
    heap: list = []
    floor = Total(INT64_MIN, INT64_MIN, INT64_MIN)  # what the least in a full heap has
    turn: cython.Py_ssize_t
    for turn in range(count):
        at: cython.Py_ssize_t = count - 1 - turn if ranking == BY_ALL else turn
        own: Total = totals[at]
        if not own.count:
            continue
        if ranking != BY_ALL:
            own = Total(0, own.self_ns if ranking == BY_SELF else own.total_ns, 0)
        if is_above(own, floor):
            entry = own.total_ns, own.self_ns, own.count, -turn, at
            (heapreplace if len(heap) == most else heappush)(heap, entry)
            if len(heap) == most:
                floor.total_ns, floor.self_ns, floor.count, _, _ = heap[0]
    return [each[4] for each in heap]


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def is_above(first: Total, second: Total) -> cython.bint:
    if first.total_ns != second.total_ns:
        return first.total_ns > second.total_ns
    if first.self_ns != second.self_ns:
        return first.self_ns > second.self_ns
    return first.count > second.count


@cython.cfunc
def zeroed(count: cython.Py_ssize_t) -> Memory:
    memory = Memory()
    memset(memory.extend(count * cython.sizeof(Total)), 0, count * cython.sizeof(Total))
    return memory
