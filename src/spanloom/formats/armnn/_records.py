"""Arm NN's packets, and the timeline records within them, as rows. Any length may be false.

All that a GUID names is an `Entry` in one table. Events and executions are forgotten once they are
spent, so the table stays small.
"""

import json

import cython
from cython.cimports.libc.stdint import int32_t, int64_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.spanloom.formats.armnn.codes import (
    BACKEND_IS,
    CHILD,
    CLASS_RECORD,
    END,
    ENTITY_RECORD,
    EVENT_RECORD,
    EXECUTION,
    EXECUTION_OF,
    INFERENCE,
    LABEL_RECORD,
    LABELLING,
    LONGEST_PACKET,
    MOST_ENTRIES,
    MOST_LASTING_WORKLOADS,
    NAME_IS,
    NETWORK,
    NO_LABEL,
    RELATIONSHIP_RECORD,
    RETENTION,
    START,
    TYPE_IS,
    UNNAMED,
    WORKLOAD,
    WORKLOAD_EXECUTION,
)
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    FIRST,
    SECOND,
    Bytes,
    Events,
    Labels,
    Memory,
    Slice,
)

# Texts are indexes of labels, 0 for none. `owner` is the parent, or what an execution is of.
Entry = cython.struct(
    guid=uint64_t,
    owner=uint64_t,
    time=int64_t,
    track=int32_t,
    name=int32_t,
    kind=int32_t,
    backend=int32_t,
    owned_backend=int32_t,
    args=int32_t,
    listed=int32_t,  # a layer: its workloads so far; a workload: its layers
    place=int32_t,  # a layer: among the layers; a workload: in its layer's list
    is_used=cython.bint,
    has_owner=cython.bint,
    is_firm=cython.bint,
    is_open=cython.bint,
)
Entries = cython.typedef(cython.pointer[Entry])

KNOWN = [b"", b"name", b"type", b"backendId", b"child", b"execution_of"]
KNOWN += [b"start_of_life", b"end_of_life", b"network", b"inference", b"workload"]
KNOWN += [b"workload_execution", b"<Unnamed>"]


class DamageError(ValueError):
    """Nothing more of the stream can be read."""


@cython.final
@cython.cclass
class Decoder:
    """`reader` has `track_of(thread)`, `other_packet(header, body)` and `counters`, by uid."""

    spans = cython.declare(Events, visibility="readonly")
    marks = cython.declare(Events, visibility="readonly")
    samples = cython.declare(Events, visibility="readonly")
    tally = cython.declare(dict, visibility="readonly")  # by kind of notice
    totals = cython.declare(dict, visibility="readonly")  # of each counter, as sent
    inferences = cython.declare(int64_t, visibility="readonly")
    latest_ns = cython.declare(int64_t, visibility="readonly")
    shift_ns = cython.declare(int64_t, visibility="public")
    thread_bytes = cython.declare(cython.int, visibility="public")
    reader: object
    is_big: cython.bint
    labels: Labels
    backend_args: dict
    table: Memory
    slots: Entries
    mask: cython.Py_ssize_t
    used: cython.Py_ssize_t
    thread: uint64_t
    track: int32_t

    def __init__(self, reader: object, is_big_endian: cython.bint) -> None:
        self.spans, self.marks, self.samples = Events(), Events(), Events()
        self.reader, self.is_big, self.thread_bytes = reader, is_big_endian, 4
        self.tally, self.totals, self.backend_args, self.labels = {}, {}, {}, Labels(MOST_ENTRIES)
        for label in KNOWN:
            self.intern(label)
        self.finish()

    def feed(self, data: bytes) -> int:
        """Decodes the whole packets, and gives the number of bytes that they take."""
        start: Bytes = data
        at: cython.Py_ssize_t = 0
        while len(data) - at >= 8:
            header: uint32_t = self.u32(start + at)
            size: cython.Py_ssize_t = self.u32(start + at + 4)
            is_timeline: cython.bint = header >> 26 == 1
            skipped: cython.Py_ssize_t = 4 * (size >> 24 & 1) if is_timeline else 0
            size = size & 0xFFFFFF if is_timeline else size
            if size > LONGEST_PACKET:
                raise DamageError
            if size > len(data) - at - 8:
                break
            if header >> 16 == 0x0401:
                self.records(start + at + 8 + min(skipped, size), start + at + 8 + size)
            elif header >> 16 == 0x0C00:
                self.capture(start + at + 8, size)
            else:
                self.reader.other_packet(header >> 16, data[at + 8 : at + 8 + size])
            at += 8 + size
        return at

    def finish(self) -> None:
        """Give the spans that are open as unfinished, and forget every GUID."""
        slot: cython.Py_ssize_t
        for slot in range(self.mask + 1 if self.slots else 0):
            if self.slots[slot].is_used and self.slots[slot].is_open:
                self.span(self.slots + slot, ABSENT)
                self.count("unfinished_span")
        self.slots, self.track = cython.NULL, -1
        self.resize(1 << 10)

    @cython.cfunc
    def count(self, kind: str) -> cython.int:
        self.tally[kind] = self.tally.get(kind, 0) + 1
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def u32(self, at: Bytes) -> uint32_t:
        a: uint32_t = at[0]
        b: uint32_t = at[1]
        c: uint32_t = at[2]
        d: uint32_t = at[3]
        return a << 24 | b << 16 | c << 8 | d if self.is_big else d << 24 | c << 16 | b << 8 | a

    @cython.cfunc
    @cython.exceptval(check=False)
    def u64(self, at: Bytes) -> uint64_t:
        first: uint64_t = self.u32(at)
        second: uint64_t = self.u32(at + 4)
        return first << 32 | second if self.is_big else second << 32 | first

    @cython.cfunc
    @cython.exceptval(check=False)
    def time_at(self, at: Bytes) -> int64_t:
        self.latest_ns = self.u64(at) << 2 >> 2
        return self.latest_ns + self.shift_ns

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def intern(self, text: bytes) -> int32_t:
        index: int32_t = self.labels.index(Slice(text, len(text)))
        return NO_LABEL if index == MOST_ENTRIES else index

    @cython.cfunc
    def text_of(self, label: int32_t) -> str:
        text: Slice = self.labels.text.at(label)
        return cython.cast(cython.p_char, text.start)[: text.size].decode() if text.size else ""

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def resize(self, size: cython.Py_ssize_t) -> cython.int:
        before, count, _held = self.slots, self.mask + 1 if self.slots else 0, self.table
        self.table, self.mask, self.used = Memory(), size - 1, 0
        self.slots = cython.cast(Entries, self.table.extend(size * cython.sizeof(Entry)))
        memset(self.slots, 0, size * cython.sizeof(Entry))
        slot: cython.Py_ssize_t
        for slot in range(count):
            if before[slot].is_used:
                self.entry(before[slot].guid)[0] = before[slot]
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def home(self, guid: uint64_t) -> cython.Py_ssize_t:
        odd: uint64_t = 0x1E3779B97F4A7C15
        return (guid * odd >> 36) & self.mask

    @cython.cfunc
    @cython.exceptval(check=False)
    def find(self, guid: uint64_t) -> Entries:
        """Its entry, or else an empty one that must not be changed."""
        slot: cython.Py_ssize_t = self.home(guid)
        while self.slots[slot].is_used and self.slots[slot].guid != guid:
            slot = (slot + 1) & self.mask
        return self.slots + slot

    @cython.cfunc
    @cython.exceptval(check=False)
    def entry(self, guid: uint64_t) -> Entries:
        """Made if need be. `records` keeps room for those of one record."""
        found: Entries = self.find(guid)
        self.used += not found.is_used
        found.guid, found.is_used = guid, True
        return found

    @cython.cfunc
    @cython.exceptval(check=False)
    def forget(self, guid: uint64_t) -> cython.void:
        """Other entries may move."""
        hole: cython.Py_ssize_t = self.find(guid) - self.slots
        slot: cython.Py_ssize_t = (hole + 1) & self.mask
        if not self.slots[hole].is_used:
            return
        while self.slots[slot].is_used:
            if (slot - self.home(self.slots[slot].guid)) & self.mask >= (slot - hole) & self.mask:
                self.slots[hole], hole = self.slots[slot], slot
            slot = (slot + 1) & self.mask
        memset(self.slots + hole, 0, cython.sizeof(Entry))
        self.used -= 1

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def records(self, at: Bytes, end: Bytes) -> cython.int:
        """A record has no length, so a bad one costs the rest of its packet."""
        while at < end:
            if 2 * self.used > self.mask:
                if self.used > MOST_ENTRIES:
                    raise DamageError
                self.resize(2 * (self.mask + 1))
            kind: uint32_t = self.u32(at) if end - at >= 12 else 99
            size: int64_t = 12
            if kind == RELATIONSHIP_RECORD:
                size = 40
            elif kind == EVENT_RECORD or kind == CLASS_RECORD:
                size = 20 + (self.thread_bytes if kind == EVENT_RECORD else 0)
            elif kind == LABEL_RECORD:
                size = 16 + (
                    (cython.cast(int64_t, self.u32(at + 12)) + 3 & ~3) if end - at >= 16 else 0
                )
            if kind > EVENT_RECORD or size > end - at:
                return self.count("damaged_packet")
            if kind == RELATIONSHIP_RECORD:
                attribute: int32_t = self.find(self.u64(at + 32)).name
                self.relate(self.u32(at + 4), self.u64(at + 16), self.u64(at + 24), attribute)
            elif kind == EVENT_RECORD:
                self.event(at)
            elif kind == ENTITY_RECORD:
                entity: Entries = self.entry(self.u64(at + 4))
                entity.listed = entity.listed if entity.kind == WORKLOAD else 0
            elif kind == CLASS_RECORD:
                name: int32_t = self.find(self.u64(at + 12)).name
                self.entry(self.u64(at + 4)).name = name
            elif not self.find(self.u64(at + 4)).name:
                text = cython.cast(cython.p_char, at + 16)[: size - 16].partition(b"\0")[0]
                name = self.intern(text.decode(errors="replace").encode())
                self.entry(self.u64(at + 4)).name = name
            at += size
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def event(self, at: Bytes) -> cython.int:
        thread: uint64_t = self.u32(at + 12) if self.thread_bytes == 4 else self.u64(at + 12)
        if thread != self.thread or self.track < 0:
            self.thread, self.track = thread, self.reader.track_of(thread)
        event: Entries = self.entry(self.u64(at + 12 + self.thread_bytes))
        event.time, event.track, event.is_firm = self.time_at(at + 4), self.track, True
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def relate(
        self, kind: uint32_t, head: uint64_t, tail: uint64_t, attribute: int32_t
    ) -> cython.int:
        if kind == EXECUTION:
            return self.happen(head, tail, attribute)
        if kind == LABELLING and NAME_IS <= attribute <= BACKEND_IS:
            value: int32_t = self.find(tail).name
            entity: Entries = self.entry(head)
            if attribute == TYPE_IS:
                entity.kind = value
            elif attribute == BACKEND_IS:
                entity.backend = value
            elif value == UNNAMED:
                entity.name = self.intern(b"<Unnamed> %d" % head)
            else:
                entity.name = value
        elif kind == RETENTION and attribute == EXECUTION_OF:
            entity = self.entry(tail)
            entity.owner, entity.has_owner = head, True
        elif kind == RETENTION and attribute == CHILD and self.find(tail).kind == WORKLOAD:
            self.adopt(self.entry(head), self.find(tail))
        return 0

    @cython.cfunc
    @cython.exceptval(check=False)
    def adopt(self, layer: Entries, workload: Entries) -> cython.void:
        """After a late activation every layer lists every workload, and the k-th owns the k-th."""
        if not layer.listed:
            layer.place = workload.listed
        if not workload.has_owner or (not workload.is_firm and layer.listed == layer.place):
            workload.is_firm = layer.listed == layer.place
            workload.owner, workload.has_owner, workload.place = layer.guid, True, layer.listed
            workload.owned_backend, workload.args = workload.backend, NO_LABEL
        layer.listed = min(layer.listed + 1, MOST_LASTING_WORKLOADS)
        workload.listed = min(workload.listed + 1, MOST_LASTING_WORKLOADS)

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def happen(self, guid: uint64_t, event_guid: uint64_t, what: int32_t) -> cython.int:
        event: Entry = self.find(event_guid)[0]
        if not event.is_firm or event.kind:
            return self.count("invalid_time")
        self.forget(event_guid)
        entity: Entries = self.find(guid)
        if what == END and entity.is_open:
            self.span(entity, max(event.time - entity.time, 0))
            owner: Entry = self.find(entity.owner)[0]
            self.forget(guid)
            if owner.kind == WORKLOAD and owner.place == MOST_LASTING_WORKLOADS:
                self.forget(owner.guid)
        elif what == END and entity.kind != NETWORK:
            self.forget(guid)
            self.count("unmatched_end")
        elif what == START and entity.kind != NETWORK:  # a network's end is never sent
            entity = self.entry(guid)
            entity.time, entity.track, entity.is_open = event.time, event.track, True
            self.inferences += entity.kind == INFERENCE
        else:
            name: int32_t = what
            if entity.kind == NETWORK and (what == START or what == END):
                name = self.intern(b"network loaded" if what == START else b"network unloaded")
            args = json.dumps(
                {"guid": guid, "entity": self.text_of(entity.name or entity.kind)}
            ).encode()
            self.marks.add(
                event.track, self.labels.text.at(name), self.labels.text.at(entity.kind), event.time
            )
            self.marks.text.add(Slice(args, len(args)))
        return 0

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def span(self, entity: Entries, duration: int64_t) -> cython.int:
        subject: Entries = entity
        if entity.has_owner and self.find(entity.owner).is_used:
            subject = self.find(entity.owner)
        name: int32_t = entity.name or subject.name
        if not name and subject != entity and subject.has_owner:
            name = self.find(subject.owner).name
        category: int32_t = WORKLOAD if entity.kind == WORKLOAD_EXECUTION else entity.kind
        if not subject.args:
            backend: int32_t = subject.owned_backend or subject.backend
            if entity.kind == INFERENCE and entity.has_owner:
                subject.args = self.intern(b'{"network":%d}' % entity.owner)
            else:
                subject.args = self.args_of(backend)
        texts = self.labels.text
        row = self.spans.add(
            entity.track, texts.at(name or category), texts.at(category), entity.time
        )
        row[FIRST], row[SECOND] = duration, ABSENT
        return self.spans.text.add(texts.at(subject.args) if subject.args else Slice(b"{}", 2))

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def args_of(self, backend: int32_t) -> int32_t:
        if backend not in self.backend_args:
            said = (
                b'{"backend":%b}' % json.dumps(self.text_of(backend)).encode() if backend else b"{}"
            )
            self.backend_args[backend] = self.intern(said)
        return self.backend_args[backend]

    @cython.cfunc
    @cython.exceptval(-1, check=False)
    def capture(self, body: Bytes, size: cython.Py_ssize_t) -> cython.int:
        if size < 8 or (size - 8) % 6:
            return self.count("damaged_packet")
        time, counters = self.time_at(body), self.reader.counters
        name: bytes
        unit: bytes
        at: cython.Py_ssize_t
        for at in range(8, size, 6):
            uid = body[at] << 8 | body[at + 1] if self.is_big else body[at + 1] << 8 | body[at]
            self.totals[uid] = self.totals.get(uid, 0) + self.u32(body + at + 2)
            if uid not in counters:
                self.count("invalid_counter")
            elif counters[uid]:
                track_of, name, unit, multiplier = counters[uid]
                value: cython.double = self.u32(body + at + 2) * multiplier
                row = self.samples.add(
                    track_of(), Slice(name, len(name)), Slice(unit, len(unit)), time
                )
                memcpy(row + FIRST, cython.address(value), 8)
        return 0
