"""Rows as Perfetto's packets. A message's fields are gathered, then put in its parent."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.model._cells import Numbers, Texts
from cython.cimports.spanloom.model._columns import (
    ABSENT,
    Labels,
    Memory,
    Slice,
    address_of,
    hash_of,
    integers,
)

MOST_INTERNED = cython.declare(cython.int, 1 << 20)
FIRST_COUNTER = cython.declare(int64_t, 1 << 30)  # past every tid


@cython.cfunc
def varint(message: Memory, value: uint64_t) -> cython.int:
    out: cython.pointer[uint8_t] = message.room(10)
    size: cython.int = 0
    while value >= 128:
        out[size] = value & 127 | 128
        value >>= 7
        size += 1
    out[size] = value
    message.size += size + 1
    return 0


@cython.cfunc
def number(message: Memory, field: cython.int, value: uint64_t) -> cython.int:
    varint(message, field << 3)
    return varint(message, value)


@cython.cfunc
def text(message: Memory, field: cython.int, value: Slice) -> cython.int:
    varint(message, field << 3 | 2)
    varint(message, value.size)
    if value.size:
        memcpy(message.extend(value.size), value.start, value.size)
    return 0


@cython.cfunc
def words(message: Memory, field: cython.int, value: bytes) -> cython.int:
    return text(message, field, Slice(value, len(value)))


@cython.cfunc
def close(message: Memory, field: cython.int, inner: Memory) -> cython.int:
    text(message, field, Slice(inner.data, inner.size))
    inner.size = 0
    return 0


@cython.final
@cython.cclass
class Encoder:
    """One sequence, with names interned. A track's uuid is its pid or tid."""

    held: pa.Array
    ids: cython.pointer[int64_t]
    base_ns: int64_t
    out: Memory
    packet: Memory
    event: Memory
    interned: Memory
    inner: Memory
    names: Labels
    categories: Labels
    counters: Labels
    open_ends: list  # for each sibling of the track that is being written
    first_tid: int64_t
    header_field: cython.int

    def __init__(
        self, numbers: pa.Array, base_ns: int64_t, header: bytes, header_field: cython.int
    ) -> None:
        self.held, self.ids, self.base_ns = numbers, integers(numbers), base_ns
        self.out, self.packet, self.event = Memory(), Memory(), Memory()
        self.interned, self.inner, self.open_ends = Memory(), Memory(), []
        self.names, self.categories = Labels(MOST_INTERNED), Labels(MOST_INTERNED)
        self.counters, self.header_field = Labels(), header_field
        number(self.packet, 10, 1)
        number(self.packet, 13, 1)
        words(self.packet, header_field, header)
        close(self.out, 1, self.packet)

    def take(self) -> bytes:
        taken = cython.cast(cython.p_char, self.out.room(0) - self.out.size)[: self.out.size]
        self.out.size = 0
        return taken

    def describe(self, pid: int64_t, tid: int64_t, name: str) -> None:
        """A thread, or with a `tid` of 0 a process."""
        number(self.inner, 1, pid)
        if tid:
            number(self.inner, 2, tid)
        words(self.inner, 5 if tid else 6, name.encode())
        number(self.event, 1, tid or pid)
        close(self.event, 4 if tid else 3, self.inner)
        self.send(60, ABSENT)

    def add_spans(self, columns: list[pa.Array], rows: pa.Array, siblings: pa.Buffer) -> None:
        """In the order of track, start and falling duration: equal times go by their packets'."""
        tracks, names, categories = Numbers(columns[0]), Texts(columns[1]), Texts(columns[2])
        starts, durations = Numbers(columns[3]), Numbers(columns[4])
        correlations, args, places = Numbers(columns[5]), Texts(columns[6]), integers(rows)
        sibling = cython.cast(cython.p_ushort, address_of(siblings))
        count: cython.Py_ssize_t = len(rows)
        row: cython.Py_ssize_t
        for row in range(count):
            if self.tid_of(tracks.at(row)) != self.first_tid:
                self.end_spans()
                self.first_tid = self.tid_of(tracks.at(row))
            if self.names.count > 1 << 16:
                self.names.expect(names.at(min(row + 4, count - 1)))
            own: cython.int = sibling[places[row]]
            while len(self.open_ends) <= own:
                self.open_ends.append(Memory())
            self.end_before(own, starts.at(row))
            self.begin_event(
                1, self.first_tid + own, names.at(row), categories.at(row), args.at(row)
            )
            if correlations.at(row) != ABSENT:
                words(self.inner, 10, b"spanloom.correlation")
                number(self.inner, 4, correlations.at(row))
                close(self.event, 4, self.inner)
            self.send(11, starts.at(row))
            if durations.at(row) != ABSENT:
                ends: Memory = self.open_ends[own]
                cython.cast(cython.pointer[int64_t], ends.extend(8))[0] = starts.at(
                    row
                ) + durations.at(row)

    def end_spans(self) -> None:
        for sibling in range(len(self.open_ends)):
            self.end_before(sibling, ~ABSENT)
        self.open_ends = []

    def add_marks(self, columns: list[pa.Array]) -> None:
        tracks, names, categories = Numbers(columns[0]), Texts(columns[1]), Texts(columns[2])
        times, args = Numbers(columns[3]), Texts(columns[4])
        row: cython.Py_ssize_t
        for row in range(len(columns[0])):
            self.begin_event(
                3, self.tid_of(tracks.at(row)), names.at(row), categories.at(row), args.at(row)
            )
            self.send(11, times.at(row))

    def add_samples(self, columns: list[pa.Array], category: bytes = b"") -> None:
        tracks, names, units = Numbers(columns[0]), Texts(columns[1]), Texts(columns[2])
        times, values, key = Numbers(columns[3]), Numbers(columns[4]), Memory()
        row: cython.Py_ssize_t
        for row in range(len(columns[0])):
            key.size = 0
            number(key, 5, self.tid_of(tracks.at(row)))
            text(key, 2, names.at(row))
            text(self.inner, 6, units.at(row))
            close(key, 8, self.inner)
            known: cython.Py_ssize_t = self.counters.count
            uuid: int64_t = FIRST_COUNTER + self.counters.index(Slice(key.data, key.size))
            if self.counters.count > known:  # the key is its descriptor
                number(self.event, 1, uuid)
                memcpy(self.event.extend(key.size), key.data, key.size)
                self.send(60, ABSENT)
            number(self.event, 9, 4)
            number(self.event, 11, uuid)
            if category:
                words(self.event, 22, category)
            varint(self.event, 44 << 3 | 1)
            bits: int64_t = values.at(row)
            memcpy(self.event.extend(8), cython.address(bits), 8)
            self.send(11, times.at(row))

    def add_flow_ends(self, columns: list[pa.Array], siblings: pa.Buffer) -> None:
        """As legacy events, which unlike the newer kind can lie anywhere within a span."""
        tracks, names, categories = Numbers(columns[0]), Texts(columns[1]), Texts(columns[2])
        times, roles, ids = Numbers(columns[3]), Numbers(columns[4]), Texts(columns[5])
        sibling = cython.cast(cython.p_ushort, address_of(siblings))
        row: cython.Py_ssize_t
        for row in range(len(columns[0])):
            tid: int64_t = self.tid_of(tracks.at(row)) + (sibling[row] & 0x7FFF)
            self.begin_event(0, tid, names.at(row), categories.at(row), Slice(cython.NULL, 0))
            words(self.inner, 10, b"spanloom.id")
            text(self.inner, 6, ids.at(row))
            close(self.event, 4, self.inner)
            number(self.inner, 2, 115 if roles.at(row) == 0 else 116 if roles.at(row) == 1 else 102)
            number(self.inner, 6, hash_of(ids.at(row), 0))
            number(self.inner, 12, not sibling[row] >> 15)
            close(self.event, 6, self.inner)
            # To Perfetto, a start or a step in no span is an error, so only we are shown those.
            is_hidden: cython.bint = sibling[row] >> 15 and roles.at(row) != 2
            self.send(self.header_field + 1 if is_hidden else 11, times.at(row))

    @cython.cfunc
    def tid_of(self, track: int64_t) -> int64_t:
        if not 0 <= 2 * track < len(self.held):
            raise ValueError("an event is on no track")
        return self.ids[2 * track + 1]

    @cython.cfunc
    def end_before(self, sibling: cython.int, time: int64_t) -> cython.int:
        ends: Memory = self.open_ends[sibling]
        while ends.size:
            end: int64_t = cython.cast(cython.pointer[int64_t], ends.data + ends.size - 8)[0]
            if end > time:
                break
            ends.size -= 8
            number(self.event, 9, 2)
            number(self.event, 11, self.first_tid + sibling)
            self.send(11, end)
        return 0

    @cython.cfunc
    def begin_event(
        self, kind: cython.int, tid: int64_t, name: Slice, category: Slice, args: Slice
    ) -> cython.int:
        if kind:
            number(self.event, 9, kind)
        number(self.event, 11, tid)
        self.label(self.names, name, 2, 10, 23)
        if category.size or not kind:
            self.label(self.categories, category, 1, 3, 22)
        if args.size and not (args.size == 2 and args.start[0] == 123):
            words(self.inner, 10, b"args")
            text(self.inner, 9, args)
            close(self.event, 4, self.inner)
        return 0

    @cython.cfunc
    def label(
        self,
        labels: Labels,
        value: Slice,
        table: cython.int,
        by_iid: cython.int,
        by_text: cython.int,
    ) -> cython.int:
        known: cython.Py_ssize_t = labels.count
        index: cython.Py_ssize_t = labels.index(value)
        if index == MOST_INTERNED:
            return text(self.event, by_text, value)
        if labels.count > known:
            number(self.inner, 1, index + 1)
            text(self.inner, 2, value)
            close(self.interned, table, self.inner)
        return number(self.event, by_iid, index + 1)

    @cython.cfunc
    def send(self, field: cython.int, time: int64_t) -> cython.int:
        if time != ABSENT:
            number(self.packet, 8, time - self.base_ns)
            number(self.packet, 13, 2)
        number(self.packet, 10, 1)
        if self.interned.size:
            close(self.packet, 12, self.interned)
        close(self.packet, field, self.event)
        return close(self.out, 1, self.packet)
