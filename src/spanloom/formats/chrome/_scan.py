"""Scan a run of events into rows, without the GIL. Anything not strictly valid stops the scan."""

import cython
from cython.cimports.libc.stdint import INT64_MAX, int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcmp, memcpy, memset
from cython.cimports.spanloom.formats.chrome._event import (
    PADDING_BYTES,
    Fields,
    Parser,
    parse_event,
    parse_value,
)
from cython.cimports.spanloom.formats.chrome._numbers import nanoseconds, real_number, whole_number
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    FIRST,
    SECOND,
    Bytes,
    Events,
    Labels,
    Memory,
    Slice,
    Text,
    hash_of,
)

# Why a scan stopped, and what `classify` found.
REACHED_STOP, NEEDS_MORE, BROKEN, CLOSED, EVENT, OTHER_OBJECT = range(6)

Tally = cython.struct(
    events=int64_t,
    missing_phase=int64_t,
    unsupported_phase=int64_t,
    invalid_time=int64_t,
    invalid_counter=int64_t,
    missing_id=int64_t,
    unfinished_span=int64_t,
    spare_commas=int64_t,
    missing_commas=int64_t,
)

LONGEST_TOKEN = cython.declare(cython.int, 12)  # a surrogate pair, which fails at its first byte
NO_ARGS = cython.declare(cython.p_const_char, b"{}")


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def equals(text: Slice, word: cython.p_const_char, size: cython.Py_ssize_t) -> cython.bint:
    return text.size == size and memcmp(text.start, word, size) == 0


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def put(out: cython.pointer[uint8_t], text: Slice) -> cython.pointer[uint8_t]:
    """Append one part of a key, then 0xFF, which no UTF-8 holds."""
    if text.size > 16:
        memcpy(out, text.start, text.size)
    elif text.size:
        memcpy(out, text.start, 16)
    out[text.size] = 0xFF
    return out + text.size + 1


@cython.final
@cython.cclass
class Scanner:
    """The rows of the events scanned since `clear`. Tracks are numbered as in `tracks`."""

    spans = cython.declare(Events, visibility="readonly")
    marks = cython.declare(Events, visibility="readonly")
    samples = cython.declare(Events, visibility="readonly")
    flow_ends = cython.declare(Events, visibility="readonly")
    edges = cython.declare(Events, visibility="readonly")
    tracks = cython.declare(Labels, visibility="readonly")
    descriptions = cython.declare(Text, visibility="readonly")
    tally = cython.declare(Tally, visibility="readonly")
    after_event = cython.declare(cython.bint, visibility="public")
    scratch: Memory
    key: Memory
    parser: Parser
    fields: Fields

    def __init__(self) -> None:
        self.spans, self.marks, self.samples = Events(), Events(), Events()
        self.flow_ends, self.edges = Events(), Events()
        self.tracks, self.descriptions = Labels(), Text()
        self.scratch, self.key = Memory(), Memory()

    def clear(self) -> None:
        tables = self.spans, self.marks, self.samples, self.flow_ends, self.edges
        for builder in (*tables, self.tracks, self.descriptions):
            builder.clear()
        memset(cython.address(self.tally), 0, cython.sizeof(Tally))

    @cython.cfunc
    def prepare(self, data: bytearray, size: cython.Py_ssize_t) -> Bytes:
        if not 0 <= size <= len(data) - PADDING_BYTES or data[size] != 0:
            raise ValueError("the data must be followed by its padding")
        # A counter's arguments are copied twice: whole, then value by value.
        self.parser.scratch = self.scratch.room(2 * (size + PADDING_BYTES))
        return cython.cast(Bytes, cython.cast(cython.p_char, data))

    def scan(
        self,
        data: bytearray,
        start: cython.Py_ssize_t,
        stop: cython.Py_ssize_t,
        size: cython.Py_ssize_t,
    ) -> tuple[int, int]:
        """Take the events that open in `data[start:stop]`. Returns why and where it stopped."""
        base: Bytes = self.prepare(data, size)
        p: Bytes = base + start
        end: Bytes = base + size
        following: Bytes
        commas: cython.Py_ssize_t
        self.parser.failed_at = cython.NULL
        with cython.nogil:
            while True:
                following = p
                commas = 0
                while following[0] in b", \n\r\t":
                    commas += following[0] == b","
                    following += 1
                if following == end:  # leave the gap, to judge it whole
                    break
                p = following
                needed: cython.bint = self.after_event and p[0] != b"]"
                self.tally.spare_commas += commas > needed
                self.tally.missing_commas += commas < needed and p[0] == b"{"
                self.after_event = False
                if p[0] != b"{" or p >= base + stop:
                    break
                following = parse_event(cython.address(self.parser), p, cython.address(self.fields))
                if following == cython.NULL:
                    break
                self.take(Slice(p, following - p))
                self.after_event = True
                p = following
        if following == end or (following == cython.NULL and self.ran_out(end)):
            return NEEDS_MORE, p - base
        if p >= base + stop:
            return REACHED_STOP, p - base
        return CLOSED if p[0] == b"]" else BROKEN, p - base

    @cython.cfunc
    def ran_out(self, end: Bytes) -> cython.bint:
        """Whether the failure may be only a token that the end of the data cut short."""
        p: Bytes = self.parser.failed_at
        if end - p >= LONGEST_TOKEN:
            return False
        while p < end and p[0] not in b'",]} \n':
            p += 1
        return p == end

    def classify(self, data: bytearray, start: cython.Py_ssize_t, size: cython.Py_ssize_t) -> int:
        """What the object that opens at `start` is. Adds no rows."""
        base: Bytes = self.prepare(data, size)
        if not parse_event(cython.address(self.parser), base + start, cython.address(self.fields)):
            return NEEDS_MORE if self.ran_out(base + size) else BROKEN
        timed: cython.bint = self.fields.ts.size or equals(self.fields.ph, b"M", 1)
        return EVENT if self.fields.ph.size == 1 and timed else OTHER_OBJECT

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take(self, written: Slice) -> cython.int:
        fields: cython.pointer[Fields] = cython.address(self.fields)
        if fields.ph.size == 0:
            self.tally.missing_phase += not fields.is_empty
            return 0
        self.tally.events += 1
        phase: uint8_t = fields.ph.start[0] if fields.ph.size == 1 else 0
        if phase == b"M":
            return self.descriptions.add(written)
        if phase not in b"XBEbeSFiIRnTpCstf":
            self.tally.unsupported_phase += 1
            return 0
        time: int64_t = nanoseconds(fields.ts)
        if time == ABSENT:
            self.tally.invalid_time += 1
            return 0
        if fields.args.size == 0:
            fields.args = Slice(cython.cast(Bytes, NO_ARGS), 2)
        key: cython.pointer[uint8_t] = self.key.room(written.size + PADDING_BYTES)
        track: int64_t = self.tracks.index(Slice(key, put(put(key, fields.pid), fields.tid) - key))
        if phase == b"X":
            self.take_span(track, time)
        elif phase in b"stf":
            role: int64_t = 0 if phase == b"s" else 1 if phase == b"t" else 2
            self.take_flow_end(track, time, role, self.scoped_id())
        elif phase == b"C":
            self.take_samples(track, time)
        elif phase in b"BEbeSF":
            self.take_edge(track, time, phase)
        else:
            self.marks.add(track, fields.name, fields.cat, time)
            self.marks.text.add(fields.args)
        if fields.bind_id.size and phase in b"XBiI":
            entering: cython.bint = equals(fields.flow_in, b"true", 4)
            leaving: cython.bint = equals(fields.flow_out, b"true", 4)
            if entering or leaving:
                fields.cat.size = 0  # these ids are shared by all categories
                self.take_flow_end(track, time, entering * (2 - leaving), fields.bind_id)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_span(self, track: int64_t, time: int64_t) -> cython.int:
        duration: int64_t = nanoseconds(self.fields.dur)
        if duration < 0 or time > INT64_MAX - duration:
            duration = ABSENT
            self.tally.unfinished_span += 1
        row = self.spans.add(track, self.fields.name, self.fields.cat, time)
        row[FIRST] = duration
        row[SECOND] = whole_number(self.fields.correlation)
        return self.spans.text.add(self.fields.args)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def scoped_id(self) -> Slice:
        """The event's `id`, or its `id2`, with the process before it if that is local."""
        second: Slice = self.fields.id2
        local: cython.bint = second.size > 9 and memcmp(second.start, b'{"local":', 9) == 0
        if not local and (second.size <= 10 or memcmp(second.start, b'{"global":', 10)):
            return self.fields.id
        value: Slice = Slice(second.start + 10 - local, second.size - 11 + local)
        if value.size >= 2 and value.start[0] == b'"':
            value = Slice(value.start + 1, value.size - 2)
        if not local:
            return value
        end: cython.pointer[uint8_t] = put(put(self.key.data, self.fields.pid), value)
        self.key.data[self.fields.pid.size] = b":"
        return Slice(self.key.data, end - 1 - self.key.data)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_flow_end(self, track: int64_t, time: int64_t, role: int64_t, id: Slice) -> cython.int:
        if id.size == 0:
            self.tally.missing_id += 1
            return 0
        self.flow_ends.add(track, self.fields.name, self.fields.cat, time)[FIRST] = role
        return self.flow_ends.text.add(id)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_edge(self, track: int64_t, time: int64_t, phase: uint8_t) -> cython.int:
        """A begin or an end, in the columns that `pairing` describes."""
        tree: uint64_t = 0
        if phase not in b"BE":
            tree = hash_of(self.fields.cat, hash_of(self.fields.scope, 0))
            if phase in b"SF":  # these do not nest, and their name is part of their identity
                tree = hash_of(self.fields.name, tree)
            tree = hash_of(self.scoped_id(), tree) >> 2 | 1
        row = self.edges.add(track, self.fields.name, self.fields.cat, time)
        row[FIRST] = tree << 1 | (phase in b"EeF")
        row[SECOND] = whole_number(self.fields.correlation)
        return self.edges.text.add(self.fields.args)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take_samples(self, track: int64_t, time: int64_t) -> cython.int:
        """One sample per argument, named by the event, its instance and the argument's key."""
        if self.fields.args.start[0] != b"{" or self.fields.args.size == 2:
            self.tally.invalid_counter += 1
            return 0
        parser: cython.pointer[Parser] = cython.address(self.parser)
        scratch: cython.pointer[uint8_t] = parser.out + PADDING_BYTES
        instance: Slice = self.fields.id
        key = cython.declare(Slice)
        value = cython.declare(Slice)
        number: cython.double = 0
        taking: cython.int
        taken: cython.bint = False
        for taking in range(2):  # the instance may follow the values
            p: Bytes = self.fields.args.start
            parser.out = scratch
            while p[0] != b"}":
                p = parse_value(parser, p + 1, cython.address(key))
                p = parse_value(parser, p + 1, cython.address(value))
                if equals(key, b"acc_id", 6):  # Ascend's name for the instance
                    instance = value
                elif taking:
                    taken = True
                    if not real_number(value, cython.address(number)):
                        self.tally.invalid_counter += 1
                        continue
                    end = put(put(put(self.key.data, self.fields.name), instance), key)
                    series: Slice = Slice(self.key.data, end - self.key.data)
                    row = self.samples.add(track, series, Slice(cython.NULL, 0), time)
                    memcpy(row + FIRST, cython.address(number), 8)
        self.tally.invalid_counter += not taken
        return 0
