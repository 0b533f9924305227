"""Time within an area, by name and by call path. Spans count only for their part inside it."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MIN, int32_t, int64_t, uint8_t
from cython.cimports.libc.string import memset
from cython.cimports.spanloom.model._columns import Labels, Memory, Slice, address_of
from cython.cimports.spanloom.store._nesting import Open, Sweep
from cython.cimports.spanloom.store._order import NAME_MASK, Event, Merger, end_of
from cython.cimports.spanloom.viewer._lanes import Lanes, Piece, count_before

from spanloom.store._order import sort

Total = cython.struct(count=int64_t, total_ns=int64_t, self_ns=int64_t)
Totals = cython.typedef(cython.pointer[Total])
Path = cython.struct(parent=int32_t, family=int32_t)
Paths = cython.typedef(cython.pointer[Path])
Numbers = cython.typedef(cython.pointer[int32_t])


@cython.final
@cython.cclass
class Area(Sweep):
    """A path is its parent's number and a family of names. Past `most_paths`, none is added."""

    families: pa.Array
    family: Numbers
    most_paths: cython.Py_ssize_t
    path_count: cython.Py_ssize_t
    paths: Memory
    firsts: Memory  # 1 more than each family's first path; most have no other, and need no hashing
    others: Labels
    other_numbers: Memory
    by_name: Memory
    by_path: Memory

    def __init__(
        self, from_ns: int64_t, to_ns: int64_t, families: pa.Array, most_paths: cython.Py_ssize_t
    ) -> None:
        Sweep.__init__(self)
        self.finds_depths = False
        self.track_mask, self.from_ns, self.to_ns = 0, from_ns, to_ns
        self.families, self.most_paths, self.paths = families, most_paths, Memory()
        self.family = cython.cast(Numbers, address_of(families.buffers()[1]))
        self.firsts, self.others, self.other_numbers = zeroed(4 * len(families)), Labels(), Memory()
        self.by_name = zeroed(len(families) * cython.sizeof(Total))
        self.by_path = zeroed(cython.sizeof(Total))  # the last is for what is left out

    def spans_of(self, lanes: Lanes, track: int64_t) -> Merger:
        """Ends the track before. The result must be fed to this area."""
        self.end_track()
        merger = Merger(by_group=False)
        piece: cython.pointer[Piece] = lanes.find(track, 0)
        while piece < lanes.end and piece.group == track:
            if piece.first < self.to_ns and piece.end >= self.from_ns:
                events: cython.pointer[Event] = lanes.events + piece.event
                first, end = events, events + piece.count
                if piece.first < self.from_ns:
                    first += count_before(events, piece.count, self.from_ns, INT64_MIN)
                if piece.end >= self.to_ns:
                    end = events + count_before(events, piece.count, self.to_ns, INT64_MIN)
                before = first - 1 if first > events else first
                if before < first and end_of(before.start, before.duration) > self.from_ns:
                    first = before
                merger.add(first, end)
            piece += 1
        return merger

    def absorb(self, later: Sweep) -> bool:
        """Add the totals of later tracks. False, and no change, if they left out paths."""
        other = cython.cast(Area, later, typecheck=True)
        self.end_track()
        other.end_track()
        theirs = cython.cast(Totals, other.by_path.data)
        if theirs[other.path_count].count:
            return False
        paths = cython.cast(Paths, other.paths.data)
        held = Memory()
        numbers = cython.cast(Numbers, held.room(4 * other.path_count))
        at: cython.Py_ssize_t
        for at in range(other.path_count):
            parent: int32_t = paths[at].parent
            numbers[at] = self.path(numbers[parent] if parent >= 0 else -1, paths[at].family)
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
            for at in {*largest(totals, count, most, False), *largest(totals, count, most, True)}
        ]
        return sorted(top, reverse=True), names, spans

    def call_paths(self, most: int) -> tuple[dict[int, tuple[int, int, int, int, int]], bool]:
        """The longest, by number: total time, self time, count, parent and name; and whether that
        is all.
        """
        self.end_track()
        totals = cython.cast(Totals, self.by_path.data)
        keys = cython.cast(Paths, self.paths.data)
        paths = {}
        at: cython.Py_ssize_t
        for at in sorted(largest(totals, self.path_count, most, False)):
            own = totals[at]
            paths[at] = own.total_ns, own.self_ns, own.count, keys[at].parent, keys[at].family
        return paths, not totals[self.path_count].count and len(paths) == self.path_count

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
        key: Path = Path(parent, family)
        first: Numbers = cython.cast(Numbers, self.firsts.data) + family
        is_full: cython.bint = self.path_count == self.most_paths
        if first[0]:
            if cython.cast(Paths, self.paths.data)[first[0] - 1].parent == parent:
                return first[0] - 1
            known: cython.Py_ssize_t = self.others.count
            self.others.most = known if is_full else known + 1
            text: Slice = Slice(cython.cast(cython.pointer[uint8_t], cython.address(key)), 8)
            other: cython.Py_ssize_t = self.others.index(text)
            if other < known:
                return cython.cast(Numbers, self.other_numbers.data)[other]
        if is_full:
            return self.path_count
        if first[0]:
            cython.cast(Numbers, self.other_numbers.extend(4))[0] = self.path_count
        else:
            first[0] = self.path_count + 1
        cython.cast(Paths, self.paths.extend(cython.sizeof(Path)))[0] = key
        cython.cast(Totals, self.by_path.extend(cython.sizeof(Total)))[0] = Total(0, 0, 0)
        self.path_count += 1
        return self.path_count - 1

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
def largest(
    totals: Totals, count: cython.Py_ssize_t, most: cython.Py_ssize_t, by_self: cython.bint
) -> list:
    """Of equals, the lower number wins. Candidates are events, since those can be sorted."""
    room = pa.allocate_buffer(2 * most * cython.sizeof(Event))
    best = cython.cast(cython.pointer[Event], address_of(room))
    held: cython.Py_ssize_t = 0
    floor: int64_t = -1
    at: cython.Py_ssize_t
    for at in range(count):
        time_ns: int64_t = max(totals[at].self_ns if by_self else totals[at].total_ns, 0)
        if time_ns > floor and totals[at].count:
            best[held] = Event(0, -time_ns, 0, at)
            held += 1
            if held == 2 * most:
                sort(room, False)
                held, floor = most, -best[most - 1].start
    sort(room[: held * cython.sizeof(Event)], False)
    return [best[at].tag for at in range(min(held, most))]


@cython.cfunc
def zeroed(size: cython.Py_ssize_t) -> Memory:
    memory = Memory()
    memset(memory.extend(size), 0, size)
    return memory
