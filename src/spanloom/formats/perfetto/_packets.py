"""Decode Perfetto's packets into events.

Track events need their sequence's interned texts, defaults and clocks. Packets of other kinds are
counted by field. Descriptors, which are few, go to the reader as they are.
"""

import cython
from cython.cimports.libc.stdint import int64_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.formats.perfetto._annotations import (
    annotation,
    interned_text,
    written_as_json,
)
from cython.cimports.spanloom.formats.perfetto._wire import (
    Field,
    fields_in,
    next_field,
    real,
    repeated,
    valid,
)
from cython.cimports.spanloom.model._cells import bytes_of
from cython.cimports.spanloom.model._columns import ABSENT, FIRST, SECOND, Events, Slice, hash_of

from spanloom.formats.perfetto._wire import DamageError, fields_of

BOOTTIME = cython.declare(cython.int, 6)
CORRELATIONS = ("spanloom.correlation", "correlation", "connection_id", "correlation_id")


@cython.final
@cython.cclass
class Sequence:
    interned: dict  # by table and iid
    clocks: dict  # those of its own: offset, multiplier, and the latest value if incremental
    counters: dict  # the running totals of incremental ones
    track: int64_t
    clock: int64_t
    is_lost: cython.bint
    latest_ns: int64_t  # older producers give times as deltas from it

    def __init__(self) -> None:
        self.clocks, self.latest_ns = {}, ABSENT
        self.reset()

    @cython.cfunc
    def reset(self) -> cython.int:
        self.interned, self.counters, self.track, self.clock, self.is_lost = {}, {}, 0, 0, False
        return 0


@cython.final
@cython.cclass
class Decoder:
    """`reader` is a `PerfettoReader`."""

    spans = cython.declare(Events, visibility="readonly")
    marks = cython.declare(Events, visibility="readonly")
    samples = cython.declare(Events, visibility="readonly")
    flow_ends = cython.declare(Events, visibility="readonly")
    links = cython.declare(Events, visibility="readonly")  # flow ends whose role depends on time
    edges = cython.declare(Events, visibility="readonly")
    tally = cython.declare(dict, visibility="readonly")  # by kind of notice
    others = cython.declare(dict, visibility="readonly")  # by field
    reader: object
    header_field: cython.int
    sequences: dict
    tracks: dict
    offsets: dict
    trace_clock: int64_t

    def __init__(self, reader: object, header_field: cython.int) -> None:
        self.spans, self.marks, self.samples = Events(), Events(), Events()
        self.flow_ends, self.links, self.edges = Events(), Events(), Events()
        self.reader, self.header_field, self.trace_clock = reader, header_field, BOOTTIME
        self.tally, self.others, self.sequences, self.tracks, self.offsets = {}, {}, {}, {}, {}

    def feed(self, data: bytes, is_unpacked: cython.bint = False) -> int:
        """Decodes the whole packets, and gives the number of bytes that they take."""
        rest, field = Slice(data, len(data)), cython.declare(Field)
        while True:
            used: cython.Py_ssize_t = len(data) - rest.size
            try:
                if (
                    not next_field(cython.address(rest), cython.address(field))
                    or field.number != 1
                    or field.wire != 2
                ):
                    return used
            except DamageError:
                return used
            try:
                self.packet(field.text, is_unpacked)
            except (ValueError, TypeError, OverflowError, AttributeError, RecursionError):
                self.count("skipped_event")

    @cython.cfunc
    def count(self, kind: str) -> cython.int:
        self.tally[kind] = self.tally.get(kind, 0) + 1
        return 0

    @cython.cfunc
    def packet(self, rest: Slice, is_unpacked: cython.bint) -> cython.int:
        field, nothing = cython.declare(Field), Slice(cython.NULL, 0)
        event, interned, defaults, snapshot = nothing, nothing, nothing, nothing
        time: int64_t = ABSENT
        number: int64_t = 0
        clock: int64_t = 0
        flags: uint64_t = 0
        other: cython.int = 0
        thread = None
        was_dropped: cython.bint = False
        while next_field(cython.address(rest), cython.address(field)):
            if field.number == 8:
                time = field.value
            elif field.number == 10:
                number += field.value
            elif field.number == 98:  # each machine numbers its own sequences
                number += field.value << 32
            elif field.number == 11 or field.number == self.header_field + 1:
                event = field.text
            elif field.number == 44:
                thread = fields_in(field.text)
            elif field.number == 12:
                interned = field.text
            elif field.number == 13:
                flags |= field.value
            elif field.number == 41:
                flags |= field.value != 0
            elif field.number == 42:
                was_dropped = field.value != 0
            elif field.number == 58:
                clock = field.value
            elif field.number == 59:
                defaults = field.text
            elif field.number == 6:
                snapshot = field.text
            elif field.number == 60:
                self.reader.describe(bytes_of(field.text))
            elif field.number == self.header_field:
                self.reader.note_header(bytes_of(field.text))
            elif (field.number == 50 or field.number == 133) and not is_unpacked:
                packets = self.reader.unpack(bytes_of(field.text), field.number == 133)
                if self.feed(packets, True) < len(packets):
                    raise DamageError
            elif field.wire == 2:
                other = field.number
        if other:
            self.others[other] = self.others.get(other, 0) + 1
        sequence: Sequence = self.sequences.get(number)
        if sequence is None:
            sequence = self.sequences[number] = Sequence()
        sequence.is_lost |= was_dropped
        if flags & 1:
            sequence.reset()
        if sequence.is_lost and flags & 2:
            return self.count("dropped_event") if event.start else 0
        if thread is not None:
            sequence.track = self.reader.thread_of(
                0, thread.get(1), thread.get(2), thread.get(5, b"")
            )
            sequence.latest_ns = thread.get(6, 0) * 1000
        if defaults.start:
            given = fields_in(defaults)
            sequence.clock = given.get(58, 0)
            sequence.track = fields_of(given.get(11, b"")).get(11, 0)
        while next_field(cython.address(interned), cython.address(field)):
            if field.number < 4 or field.number == 29:
                entry = fields_in(field.text)
                content: bytes = entry.get(2, b"")
                iid: uint64_t = cython.cast(int64_t, entry.get(1, 0))
                sequence.interned[iid << 6 | field.number] = valid(Slice(content, len(content)))
        if snapshot.start:
            self.snapshot(sequence, snapshot)
        elif time != ABSENT:
            time = self.on_trace_clock(sequence, clock or sequence.clock or BOOTTIME, time)
        return self.event(sequence, event, time, number) if event.start else 0

    @cython.cfunc
    def snapshot(self, sequence: Sequence, rest: Slice) -> cython.int:
        field, clocks = cython.declare(Field), {}
        while next_field(cython.address(rest), cython.address(field)):
            if field.number == 1:
                clock = fields_in(field.text)
                clocks[clock.get(1, 0)] = clock.get(2, 0), clock.get(4, 0) or 1, clock.get(3, 0)
            elif field.number == 2 and not self.offsets:
                self.trace_clock = field.value
        shared = [number for number in clocks if not 64 <= number < 128]
        known = [
            number for number in shared if number == self.trace_clock or number in self.offsets
        ]
        if not shared:
            return 0
        reference = self.trace_clock if self.trace_clock in clocks else (known or shared)[0]
        now = clocks[reference][0] * clocks[reference][1] + self.offsets.get(reference, 0)
        for number, (value, multiplier, is_incremental) in clocks.items():
            if number in shared:
                self.offsets[number] = now - value * multiplier
            else:
                sequence.clocks[number] = [
                    now - value * multiplier,
                    multiplier,
                    value if is_incremental else None,
                ]
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=True)
    def on_trace_clock(self, sequence: Sequence, clock: int64_t, time: int64_t) -> int64_t:
        if clock == self.trace_clock:
            return time
        if not 64 <= clock < 128:
            return time + self.offsets.get(clock, 0)
        own = sequence.clocks.get(clock)
        if own is None:
            return ABSENT
        if own[2] is not None:
            own[2] += time
        return own[0] + own[1] * (time if own[2] is None else own[2])

    @cython.cfunc
    def event(self, sequence: Sequence, rest: Slice, time: int64_t, number: int64_t) -> cython.int:
        field = cython.declare(Field)
        name: bytes = b""
        category: bytes = b""
        kind: int64_t = 0
        uuid: int64_t = sequence.track
        value: cython.double = 0
        legacy, annotations, links = None, None, None
        while next_field(cython.address(rest), cython.address(field)):
            if field.number == 9:
                kind = field.value
            elif field.number == 11:
                uuid = field.value
            elif field.number == 10:
                name = interned_text(sequence.interned, 2, field.value)
            elif field.number == 23:
                name = valid(field.text)
            elif field.number == 3:
                for iid in repeated(cython.address(field), False):
                    category += (b"," if category else b"") + interned_text(
                        sequence.interned, 1, iid
                    )
            elif field.number == 22:
                category += (b"," if category else b"") + valid(field.text)
            elif field.number == 4:
                annotations = annotations or {}
                key, said = annotation(sequence.interned, field.text, 0)
                annotations[key] = said
            elif field.number == 30:
                value = cython.cast(int64_t, field.value)
            elif field.number == 44:
                value = real(field.value)
            elif field.number == 6:
                legacy = fields_in(field.text)
            elif field.number == 1 and sequence.latest_ns != ABSENT:
                time = sequence.latest_ns = sequence.latest_ns + field.value * 1000
            elif field.number == 16:
                time = cython.cast(int64_t, field.value) * 1000
            elif field.number in (36, 42, 47, 48):
                role = 2 if field.number == 42 or field.number == 48 else 1
                links = (links or []) + [
                    (each, role) for each in repeated(cython.address(field), field.number > 42)
                ]
            elif field.number == 12 or field.number == 46:
                self.count("invalid_counter")
        if time == ABSENT:
            return self.count("invalid_time")
        if kind == 4:
            is_carried = category == b"carried over" and self.reader.header  # nobody sampled it
            return 0 if is_carried else self.sample(sequence, uuid, time, value)
        if legacy and (18 in legacy or 19 in legacy):
            uuid = self.reader.thread_of(uuid, legacy.get(18), legacy.get(19))
        key = uuid or (number,)
        track = self.tracks.get(key)
        if track is None:
            track = self.tracks[key] = self.reader.track_of(uuid, number)
        label, group = Slice(name, len(name)), Slice(category, len(category))
        for link, role in links or ():
            written: bytes = b"%d" % link
            self.links.add(track, label, Slice(name, 0), time)[FIRST] = role
            self.links.text.add(Slice(written, len(written)))
        phase: int64_t = (
            66
            if kind == 1
            else 69
            if kind == 2
            else 105
            if kind == 3
            else legacy.get(2, 0)
            if legacy
            else 0
        )
        identity: int64_t = (
            (legacy.get(6) or legacy.get(10) or legacy.get(11) or 0) if legacy else 0
        )
        if phase == 115 or phase == 116 or phase == 102:  # s, t, f
            written = (
                (annotations or {})
                .get("spanloom.id", str(cython.cast(uint64_t, identity)))
                .encode()
            )
            self.flow_ends.add(track, label, group, time)[FIRST] = (
                0 if phase == 115 else 1 if phase == 116 else 2
            )
            return self.flow_ends.text.add(Slice(written, len(written)))
        correlation: int64_t = ABSENT
        args: bytes = b"{}"
        if annotations:
            for key in reversed(CORRELATIONS):
                if type(found := annotations.get(key)) is int and found.bit_length() < 64:
                    correlation = found
            annotations.pop("spanloom.correlation", None)
            args = written_as_json(annotations)
        events: Events = self.edges
        second: int64_t = phase == 69 or phase == 101 or phase == 70  # E, e, F
        if phase == 88:  # X
            events, second = self.spans, max(legacy.get(3, 0), 0) * 1000
        elif phase in (105, 73, 82, 110):  # i, I, R, n
            events = self.marks
        elif phase in (98, 101, 83, 70):  # b, e, S, F
            second |= (hash_of(group, cython.cast(uint64_t, identity)) >> 2 | 1) << 1
        elif phase != 66 and phase != 69:
            return self.count("unsupported_phase")
        row: cython.pointer[int64_t] = events.add(track, label, group, time)
        row[FIRST], row[SECOND] = second, correlation
        return events.text.add(Slice(args, len(args)))

    @cython.cfunc
    def sample(
        self, sequence: Sequence, uuid: int64_t, time: int64_t, value: cython.double
    ) -> cython.int:
        name: bytes
        unit: bytes
        track, name, unit, multiplier, is_incremental = self.reader.counter_of(uuid)
        value *= multiplier
        if is_incremental:
            value = sequence.counters[uuid] = sequence.counters.get(uuid, 0) + value
        row = self.samples.add(track, Slice(name, len(name)), Slice(unit, len(unit)), time)
        memcpy(row + FIRST, cython.address(value), 8)
        return 0
