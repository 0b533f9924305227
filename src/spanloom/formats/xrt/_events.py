"""The lines of a VTF file's EVENTS and DEPENDENCIES, as rows. Any byte may be wrong.

An event is `id,start id,ms,row,TYPE[,more]`. What follows the row repeats, so Python explains each
such tail once.
"""

import re

import cython
from cython.cimports.libc.stdint import int64_t
from cython.cimports.libc.string import memchr, memcpy
from cython.cimports.spanloom.formats.chrome._numbers import nanoseconds
from cython.cimports.spanloom.model._cells import bytes_of
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    FIRST,
    SECOND,
    Bytes,
    Events,
    Labels,
    Memory,
    Rows,
    Slice,
)

MOST_TAILS = cython.declare(cython.Py_ssize_t, 1 << 16)
MOST_OPEN = cython.declare(cython.Py_ssize_t, 1 << 19)  # on one row
MOST_ANCHORS = cython.declare(cython.Py_ssize_t, 1 << 21)
WITH_EXPONENT = re.compile(rb"([\d.]+)[eE]([-+]?\d{1,3})")  # as a spreadsheet writes small times
LATEST_NS = cython.declare(int64_t, 1 << 61)


@cython.final
@cython.cclass
class Meaning:
    """If `is_anchor`, a dependency may name the event."""

    name: bytes
    category: bytes
    args: bytes
    is_mark: cython.bint
    is_anchor: cython.bint

    def __init__(
        self, name: str, category: str, args: str, is_mark: cython.bint, is_anchor: cython.bint
    ) -> None:
        self.name, self.category, self.args = name.encode(), category.encode(), args.encode()
        self.is_mark, self.is_anchor = is_mark, is_anchor


@cython.final
@cython.cclass
class Edge:
    """A start that waits for its end. Or the reverse: XRT's sort can swap two of one time."""

    time: int64_t
    meaning: Meaning  # None for an end


@cython.final
@cython.cclass
class Lane:
    track: int64_t
    waiting: dict  # by the start's id


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def number_at(cursor: cython.pointer[Bytes], end: Bytes) -> int64_t:
    """The field at the cursor, which moves past its comma; or -1."""
    p: Bytes = cursor[0]
    last: Bytes = p + min(end - p, 18)
    number: int64_t = 0
    while p < last and b"0" <= p[0] <= b"9":
        number = number * 10 + (p[0] - 48)
        p += 1
    if p == cursor[0] or (p < end and p[0] != b","):
        return -1
    cursor[0] = p + (p < end)
    return number


@cython.cfunc
@cython.inline
def slice_of(text: bytes) -> Slice:
    return Slice(text, len(text))


@cython.final
@cython.cclass
class Decoder:
    """One for all the dumps of a file, since a span may end in a later one."""

    spans = cython.declare(Events, visibility="readonly")
    marks = cython.declare(Events, visibility="readonly")
    flow_ends = cython.declare(Events, visibility="readonly")
    tally = cython.declare(dict, visibility="readonly")  # by kind of notice
    shift_ns = cython.declare(int64_t, visibility="public")
    layout: object
    flow_prefix: str
    lanes: dict  # by track, as a row's number can change from dump to dump
    rows: dict
    row: int64_t
    lane: Lane
    tails: Labels
    meanings: list
    anchor_ids: Labels
    anchors: Rows
    links: Labels
    digits: Memory

    def __init__(self, flow_prefix: str) -> None:
        self.spans, self.marks, self.flow_ends = Events(), Events(), Events()
        self.tally, self.lanes, self.flow_prefix = {}, {}, flow_prefix
        self.tails, self.digits = Labels(), Memory()
        self.anchor_ids, self.anchors = Labels(MOST_ANCHORS), Rows(2)
        self.links = Labels(MOST_ANCHORS)

    def begin(self, layout: object) -> None:
        """A dump. `layout` has `track_of(row)`, and `meaning_of(tail)`, which may give None."""
        self.layout, self.rows, self.row, self.meanings = layout, {}, -1, []
        self.tails.clear()

    def feed(self, data: bytes, at: cython.Py_ssize_t, is_dependencies: cython.bint) -> int:
        """Decodes whole lines up to one that begins with a letter. Gives where it stopped."""
        start: Bytes = data
        size: cython.Py_ssize_t = len(data)
        while 0 <= at < size and not b"A" <= start[at] <= b"Z":
            line: Bytes = start + at
            end: Bytes = cython.cast(Bytes, memchr(line, 10, size - at))
            if end == cython.NULL:
                break
            at = end + 1 - start
            while end > line and (end - 1)[0] in b"\r, \t":
                end -= 1
            if end > line and not (
                self.dependency(line, end) if is_dependencies else self.event(line, end)
            ):
                self.count("skipped_event")
        return at

    def finish(self) -> None:
        for lane in self.lanes.values():
            self.give_up(lane)

    @cython.cfunc
    def count(self, kind: str) -> cython.int:
        self.tally[kind] = self.tally.get(kind, 0) + 1
        return 0

    @cython.cfunc
    def event(self, p: Bytes, end: Bytes) -> cython.int:
        own: int64_t = number_at(cython.address(p), end)
        start: int64_t = number_at(cython.address(p), end)
        comma: Bytes = cython.cast(Bytes, memchr(p, 44, end - p))
        if own < 0 or start < 0 or comma == cython.NULL:
            return 0
        time: int64_t = self.time_of(Slice(p, comma - p))
        p = comma + 1
        row: int64_t = number_at(cython.address(p), end)
        if time == ABSENT or row < 0 or p == end:
            return 0
        meaning: Meaning = None
        if start == 0 and (meaning := self.meaning_of(Slice(p, end - p))) is None:
            return 0
        lane: Lane = self.lane_of(row)
        if meaning is not None and meaning.is_mark:
            return self.add(self.marks, lane.track, meaning, time, 0)
        key: object = start or own
        edge: Edge = lane.waiting.pop(key, None)
        if edge is not None and (edge.meaning is None) == (meaning is None):
            self.abandon(lane, edge)
            edge = None
        if meaning is not None and meaning.is_anchor:
            self.anchor(own, lane.track, time)
        if edge is None:
            if len(lane.waiting) >= MOST_OPEN:
                self.give_up(lane)
            edge = Edge.__new__(Edge)
            edge.time, edge.meaning = time, meaning
            lane.waiting[key] = edge
        elif meaning is None:
            self.span(lane, edge.meaning, edge.time, time - edge.time)
            if edge.meaning.is_anchor:
                self.anchor(own, lane.track, time)
        else:
            self.span(lane, meaning, time, edge.time - time)
        return 1

    @cython.cfunc
    def time_of(self, milliseconds: Slice) -> int64_t:
        self.digits.room(milliseconds.size + 2)
        memcpy(self.digits.data, milliseconds.start, milliseconds.size)
        memcpy(self.digits.data + milliseconds.size, cython.cast(cython.p_char, b"e3"), 2)
        time: int64_t = nanoseconds(Slice(self.digits.data, milliseconds.size + 2))
        if time == ABSENT and (found := WITH_EXPONENT.fullmatch(bytes_of(milliseconds))):
            text: bytes = b"%se%d" % (found[1], int(found[2]) + 3)
            time = nanoseconds(slice_of(text))
        return time + self.shift_ns if -LATEST_NS < time < LATEST_NS else ABSENT

    @cython.cfunc
    def meaning_of(self, tail: Slice) -> Meaning:
        if len(self.meanings) >= MOST_TAILS:
            self.tails.clear()
            self.meanings = []
        index: cython.Py_ssize_t = self.tails.index(tail)
        if index == len(self.meanings):
            self.meanings.append(self.layout.meaning_of(bytes_of(tail)))
        return self.meanings[index]

    @cython.cfunc
    def lane_of(self, row: int64_t) -> Lane:
        if row != self.row:
            lane: Lane = self.rows.get(row)
            if lane is None:
                track = self.layout.track_of(row)
                if (lane := self.lanes.get(track)) is None:
                    lane = self.lanes[track] = Lane()
                    lane.track, lane.waiting = track, {}
                self.rows[row] = lane
            self.row, self.lane = row, lane
        return self.lane

    @cython.cfunc
    def add(
        self, table: Events, track: int64_t, meaning: Meaning, time: int64_t, first: int64_t
    ) -> cython.int:
        cells: cython.pointer[int64_t] = table.add(
            track, slice_of(meaning.name), slice_of(meaning.category), time
        )
        cells[FIRST], cells[SECOND] = first, ABSENT
        table.text.add(slice_of(meaning.args))
        return 1

    @cython.cfunc
    def span(self, lane: Lane, meaning: Meaning, time: int64_t, duration: int64_t) -> cython.int:
        if duration < 0:
            self.count("unfinished_span")
        return self.add(self.spans, lane.track, meaning, time, ABSENT if duration < 0 else duration)

    @cython.cfunc
    def abandon(self, lane: Lane, edge: Edge) -> cython.int:
        if edge.meaning is None:
            return self.count("unmatched_end")
        return self.span(lane, edge.meaning, edge.time, -1)

    @cython.cfunc
    def give_up(self, lane: Lane) -> cython.int:
        for edge in lane.waiting.values():
            self.abandon(lane, edge)
        lane.waiting.clear()
        return 0

    @cython.cfunc
    def anchor_of(self, own: int64_t, is_added: cython.bint) -> cython.pointer[int64_t]:
        """An event's track and time, or null."""
        self.anchor_ids.most = MOST_ANCHORS if is_added else self.anchor_ids.count
        index: cython.Py_ssize_t = self.anchor_ids.index(
            Slice(cython.cast(Bytes, cython.address(own)), 8)
        )
        if index == self.anchor_ids.count:
            return cython.NULL
        if index == len(self.anchors):
            self.anchors.add()
        return cython.cast(cython.pointer[int64_t], self.anchors.memory.data) + 2 * index

    @cython.cfunc
    def anchor(self, own: int64_t, track: int64_t, time: int64_t) -> cython.int:
        cells: cython.pointer[int64_t] = self.anchor_of(own, True)
        if cells != cython.NULL:
            cells[0], cells[1] = track, time
        return 0

    @cython.cfunc
    def dependency(self, p: Bytes, end: Bytes) -> cython.int:
        """Releases differ in which event they put first, so the flow runs from the earlier."""
        ids = cython.declare(int64_t[2])
        ids[0] = number_at(cython.address(p), end)
        ids[1] = number_at(cython.address(p), end)
        source: cython.pointer[int64_t] = self.anchor_of(ids[0], False)
        target: cython.pointer[int64_t] = self.anchor_of(ids[1], False)
        if p != end or source == cython.NULL or target == cython.NULL:
            return 0
        known: cython.Py_ssize_t = self.links.count
        if self.links.index(Slice(cython.cast(Bytes, cython.address(ids[0])), 16)) == known:
            if target[1] < source[1]:
                source, target = target, source
            flow = Meaning("dependency", "xrt", f"{self.flow_prefix}{ids[0]}-{ids[1]}", 0, 0)
            self.add(self.flow_ends, source[0], flow, source[1], 0)
            self.add(self.flow_ends, target[0], flow, target[1], 2)
        return 1
