"""Turn a ring's records into rows. The program can write anything there, so all is checked."""

import cython
from cython.cimports.libc.stdint import int64_t, uint8_t, uint64_t
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    FIRST,
    SECOND,
    Bytes,
    Events,
    Memory,
    Slice,
)
from cython.cimports.spanloom.probe.ring import (
    ACQUIRE,
    BEGIN,
    END,
    MARK,
    RELEASE,
    RING_VERSION,
    SAMPLE,
    SKIP,
    TRACK_NAMED,
    Header,
    Record,
    atomic_load,
    atomic_store,
)

NO_ARGS = cython.declare(cython.p_const_char, b"{}")
CATEGORY = cython.declare(cython.p_const_char, b"user")


@cython.final
@cython.cclass
class Tables:
    spans = cython.declare(Events, visibility="readonly")
    marks = cython.declare(Events, visibility="readonly")
    samples = cython.declare(Events, visibility="readonly")

    def __init__(self) -> None:
        self.spans, self.marks, self.samples = Events(), Events(), Events()


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def size_of(record: cython.pointer[Record]) -> uint64_t:
    return (cython.sizeof(Record) + record.name_size + record.text_size + 7) & ~7


@cython.cfunc
def add_row(
    table: Events, record: cython.pointer[Record], track_id: int64_t
) -> cython.pointer[int64_t]:
    name: Slice = Slice(cython.cast(Bytes, record + 1), record.name_size)
    text: Slice = Slice(name.start + name.size, record.text_size)
    if record.kind == SAMPLE:
        return table.add(track_id, name, text, record.time_ns)
    table.text.add(text if text.size else Slice(cython.cast(Bytes, NO_ARGS), 2))
    return table.add(track_id, name, Slice(cython.cast(Bytes, CATEGORY), 4), record.time_ns)


@cython.final
@cython.cclass
class RingReader:
    """A span gets its row when it ends. If it outlasts a drain, a copy of its BEGIN waits."""

    is_damaged = cython.declare(cython.bint, visibility="readonly")
    memory: cython.uchar[::1]
    header: cython.pointer[Header]
    records: cython.pointer[uint8_t]
    capacity: uint64_t
    tail: uint64_t
    add_track: object
    track_ids: dict
    last_track: int64_t
    last_track_id: int64_t
    open_spans: dict
    begins: Memory

    def __init__(self, memory: cython.uchar[::1], add_track: object) -> None:
        self.memory, self.add_track = memory, add_track
        self.track_ids, self.open_spans, self.begins, self.last_track = {}, {}, Memory(), -1
        size: uint64_t = len(memory)
        self.header = cython.cast(cython.pointer[Header], cython.address(memory[0]))
        self.records = cython.cast(cython.pointer[uint8_t], self.header + 1)
        self.capacity = size - cython.sizeof(Header)
        if size <= cython.sizeof(Header) or self.capacity & (self.capacity - 1):
            raise OSError("a ring has the wrong size")
        if self.header.version != RING_VERSION:
            raise OSError("the program imports another version of spanloom")

    @property
    def shortened(self) -> int:
        return self.header.shortened

    @property
    def dropped(self) -> int:
        return self.header.dropped

    def drain(self, tables: Tables) -> float:
        """Take all that has been published. Returns the share of the ring that it filled."""
        head: uint64_t = atomic_load(cython.address(self.header.head), ACQUIRE)
        filled: uint64_t = head - self.tail
        self.is_damaged |= filled > self.capacity or head & 7 != 0
        while self.tail < head and not self.is_damaged:
            record: cython.pointer[Record] = self.at(self.tail)
            to_end: uint64_t = self.capacity - (self.tail & (self.capacity - 1))
            if record.kind == SKIP and to_end <= head - self.tail:
                self.tail += to_end
            elif to_end < cython.sizeof(Record) or size_of(record) > min(to_end, head - self.tail):
                self.is_damaged = True
            else:
                self.take(record, tables)
                self.tail += size_of(record)
        positions = cython.cast(cython.pointer[uint64_t], self.begins.data)
        index: cython.Py_ssize_t
        for index in range(self.begins.size // 8):
            self.keep_open(positions[index])
        self.begins.size = 0
        self.tail = head  # even past damage, so that the program is not left waiting
        atomic_store(cython.address(self.header.tail), head, RELEASE)
        return filled / cython.cast(cython.double, self.capacity)

    def finish(self, tables: Tables) -> int:
        """Add the spans that never ended, and return their count."""
        count = len(self.open_spans)
        for position in sorted(self.open_spans):
            kept: bytes = self.open_spans.pop(position)
            self.add_span(
                cython.cast(cython.pointer[Record], cython.cast(cython.p_char, kept)),
                ABSENT,
                tables,
            )
        return count

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def at(self, position: uint64_t) -> cython.pointer[Record]:
        return cython.cast(cython.pointer[Record], self.records + (position & (self.capacity - 1)))

    @cython.cfunc
    def take(self, record: cython.pointer[Record], tables: Tables) -> cython.int:
        if record.kind == BEGIN:
            cython.cast(cython.pointer[uint64_t], self.begins.extend(8))[0] = self.tail
        elif record.kind == END:
            self.end(record, tables)
        elif record.kind == MARK:
            add_row(tables.marks, record, self.track_id(record))
        elif record.kind == SAMPLE:
            add_row(tables.samples, record, self.track_id(record))[FIRST] = record.value
        elif record.kind == TRACK_NAMED:
            text = cython.cast(cython.p_char, record + 1) + record.name_size
            self.track_ids[record.track] = self.add_track(text[: record.text_size])
        else:
            self.is_damaged = True
        return 0

    @cython.cfunc
    def end(self, record: cython.pointer[Record], tables: Tables) -> cython.int:
        positions = cython.cast(cython.pointer[uint64_t], self.begins.data)
        # Spans mostly end innermost first. Any that this one overtakes go to the slower store.
        while self.begins.size and positions[self.begins.size // 8 - 1] >= record.value:
            self.begins.size -= 8
            if positions[self.begins.size // 8] == record.value:
                return self.add_span(self.at(record.value), record.time_ns, tables)
            self.keep_open(positions[self.begins.size // 8])
        kept: bytes = self.open_spans.pop(record.value, None)
        if kept is None:
            self.is_damaged = True
            return 0
        begin = cython.cast(cython.pointer[Record], cython.cast(cython.p_char, kept))
        return self.add_span(begin, record.time_ns, tables)

    @cython.cfunc
    def keep_open(self, position: uint64_t) -> cython.int:
        record: cython.pointer[Record] = self.at(position)
        self.open_spans[position] = cython.cast(cython.p_char, record)[: size_of(record)]
        return 0

    @cython.cfunc
    def add_span(
        self, begin: cython.pointer[Record], end_ns: int64_t, tables: Tables
    ) -> cython.int:
        row = add_row(tables.spans, begin, self.track_id(begin))
        row[FIRST] = end_ns - begin.time_ns if end_ns >= begin.time_ns else ABSENT
        row[SECOND] = ABSENT
        return 0

    @cython.cfunc
    def track_id(self, record: cython.pointer[Record]) -> int64_t:
        if record.track != self.last_track:
            if record.track not in self.track_ids:
                self.is_damaged = True
                self.track_ids[record.track] = self.add_track(b"{}")
            self.last_track, self.last_track_id = record.track, self.track_ids[record.track]
        return self.last_track_id
