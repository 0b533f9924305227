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
    MESSAGE,
    RELEASE,
    SAMPLE,
    SKIP,
    WAITED,
    Header,
    Record,
    atomic_load,
    atomic_store,
)


@cython.final
@cython.cclass
class Tables:
    spans = cython.declare(Events, visibility="readonly")
    marks = cython.declare(Events, visibility="readonly")
    samples = cython.declare(Events, visibility="readonly")

    def __init__(self) -> None:
        self.spans, self.marks, self.samples = Events(), Events(), Events()


@cython.final
@cython.cclass
class Rest:
    """What one drain found beside whole rows."""

    began = cython.declare(list, visibility="readonly")  # spans left open: position and row
    ended = cython.declare(list, visibility="readonly")  # those of earlier drains: position, end
    messages = cython.declare(list, visibility="readonly")
    waits = cython.declare(cython.Py_ssize_t, visibility="readonly")
    latest_ns = cython.declare(int64_t, visibility="readonly")

    def __init__(self) -> None:
        self.began, self.ended, self.messages = [], [], []


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def size_of(record: cython.pointer[Record]) -> uint64_t:
    fixed: uint64_t = cython.sizeof(Record) + record.category_size
    return (fixed + record.name_size + record.text_size + 7) & ~7


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def constant(text: cython.p_const_char, size: cython.Py_ssize_t) -> Slice:
    return Slice(cython.cast(Bytes, text), size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def name_of(record: cython.pointer[Record]) -> Slice:
    return Slice(cython.cast(Bytes, record + 1), record.name_size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def text_of(record: cython.pointer[Record]) -> Slice:
    if record.text_size == 0 and record.kind != SAMPLE:
        return constant(b"{}", 2)
    return Slice(cython.cast(Bytes, record + 1) + record.name_size, record.text_size)


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def category_of(record: cython.pointer[Record]) -> Slice:
    if record.category_size == 0:
        return constant(b"user", 4)
    start: Bytes = cython.cast(Bytes, record + 1) + record.name_size + record.text_size
    return Slice(start, record.category_size)


@cython.cfunc
def decoded(text: Slice) -> str:
    return cython.cast(cython.p_char, text.start)[: text.size].decode("utf-8", "replace")


@cython.cfunc
@cython.inline
def add_row(table: Events, record: cython.pointer[Record]) -> cython.pointer[int64_t]:
    table.text.add(text_of(record))
    return table.add(record.track, name_of(record), category_of(record), record.time_ns)


@cython.final
@cython.cclass
class RingReader:
    """A span gets its row when it ends. The ring's room is not given back until `release`."""

    is_damaged = cython.declare(cython.bint, visibility="public")
    position = cython.declare(uint64_t, visibility="readonly")
    capacity = cython.declare(uint64_t, visibility="readonly")
    memory: cython.uchar[::1]
    header: cython.pointer[Header]
    records: cython.pointer[uint8_t]
    begins: Memory  # positions of the open spans, as a stack
    overtaken: set  # and of those that did not end innermost first

    def __init__(self, memory: cython.uchar[::1], position: uint64_t) -> None:
        self.memory, self.position = memory, position
        self.begins, self.overtaken = Memory(), set()
        size: uint64_t = len(memory)
        if size <= cython.sizeof(Header) or size & 7 or position & 7:
            raise ValueError("a ring has the wrong size")
        self.header = cython.cast(cython.pointer[Header], cython.address(memory[0]))
        self.records = cython.cast(cython.pointer[uint8_t], self.header + 1)
        self.capacity = size - cython.sizeof(Header)

    @property
    def is_backend(self) -> bool:
        return self.header.is_backend != 0

    @property
    def is_waited_for(self) -> bool:
        return self.header.wanted_tail > self.header.tail

    @property
    def head(self) -> int:
        return atomic_load(cython.address(self.header.head), ACQUIRE)

    @property
    def shortened(self) -> int:
        return self.header.shortened & 0xFFFFFFFFFFFF

    @property
    def dropped(self) -> tuple[int, int, int]:
        """How many so far, and the start and end of the latest stretch of them."""
        count: uint64_t = atomic_load(cython.address(self.header.dropped), ACQUIRE)
        return count & 0xFFFFFFFFFFFF, self.header.dropping_from_ns, self.header.dropping_to_ns

    def release(self) -> None:
        atomic_store(cython.address(self.header.tail), self.position, RELEASE)

    def drain(self, tables: Tables, most_bytes: uint64_t) -> Rest:
        """Take what has been published, up to the record that passes `most_bytes`."""
        rest: Rest = Rest()
        head: uint64_t = atomic_load(cython.address(self.header.head), ACQUIRE)
        self.is_damaged |= head - self.position > self.capacity or head & 7 != 0
        stop: uint64_t = min(head, self.position + most_bytes)
        while self.position < stop and not self.is_damaged:
            offset: uint64_t = self.position % self.capacity
            record = cython.cast(cython.pointer[Record], self.records + offset)
            room: uint64_t = min(self.capacity - offset, head - self.position)
            if record.kind == SKIP and room == self.capacity - offset:
                self.position += room
            elif room < cython.sizeof(Record) or size_of(record) > room:
                self.is_damaged = True
            else:
                self.take(record, tables, rest)
                self.position += size_of(record)
                rest.latest_ns = record.time_ns
        self.list_open(rest)
        if self.is_damaged:  # the program must not be left waiting
            self.position = head & ~7
        return rest

    @cython.cfunc
    @cython.inline
    @cython.exceptval(check=False)
    def at(self, position: uint64_t) -> cython.pointer[Record]:
        return cython.cast(cython.pointer[Record], self.records + position % self.capacity)

    @cython.cfunc
    def take(self, record: cython.pointer[Record], tables: Tables, rest: Rest) -> cython.int:
        row: cython.pointer[int64_t]
        if record.kind == BEGIN:
            cython.cast(cython.pointer[uint64_t], self.begins.extend(8))[0] = self.position
        elif record.kind == END:
            if self.close(record.value):
                begin: cython.pointer[Record] = self.at(record.value)
                row = add_row(tables.spans, begin)
                is_later: cython.bint = record.time_ns >= begin.time_ns >= 0
                row[FIRST] = record.time_ns - begin.time_ns if is_later else ABSENT
                row[SECOND] = cython.cast(int64_t, begin.value) if begin.value else ABSENT
            else:
                rest.ended.append((record.value, record.time_ns))
        elif record.kind == MARK:
            add_row(tables.marks, record)
        elif record.kind == SAMPLE:
            row = tables.samples.add(record.track, name_of(record), text_of(record), record.time_ns)
            row[FIRST] = record.value
        elif record.kind == MESSAGE:
            rest.messages.append((decoded(name_of(record)), decoded(text_of(record))))
        elif record.kind == WAITED:
            name: Slice = constant(b"waiting for the recorder", 24)
            tables.spans.text.add(constant(b"{}", 2))
            row = tables.spans.add(record.track, name, constant(b"spanloom", 8), record.value)
            row[FIRST], row[SECOND] = record.time_ns - record.value, ABSENT
            rest.waits += 1
        else:
            self.is_damaged = True
        return 0

    @cython.cfunc
    @cython.inline
    def close(self, position: uint64_t) -> cython.int:
        """Whether a span that began at `position` in this drain was open."""
        positions = cython.cast(cython.pointer[uint64_t], self.begins.data)
        while self.begins.size and positions[self.begins.size // 8 - 1] >= position:
            self.begins.size -= 8
            if positions[self.begins.size // 8] == position:
                return True
            self.overtaken.add(positions[self.begins.size // 8])
        if position in self.overtaken:
            self.overtaken.remove(position)
            return True
        return False

    @cython.cfunc
    def list_open(self, rest: Rest) -> cython.int:
        positions = cython.cast(cython.pointer[uint64_t], self.begins.data)
        index: cython.Py_ssize_t
        for index in range(self.begins.size // 8):
            self.overtaken.add(positions[index])
        for position in sorted(self.overtaken):
            begin: cython.pointer[Record] = self.at(position)
            labels = decoded(name_of(begin)), decoded(category_of(begin))
            correlation = cython.cast(int64_t, begin.value) or None
            row = [begin.track, *labels, begin.time_ns, None, correlation, decoded(text_of(begin))]
            rest.began.append((position, row))
        self.begins.size = 0
        self.overtaken.clear()
        return 0
