"""Batches of begins and ends: whether they are in order, their numbers, and then their spans."""

import os
from collections.abc import Iterator

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int32_t, int64_t, uint8_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.formats._matching import BATCH_SHIFT, Pair
from cython.cimports.spanloom.model._cells import Texts, narrow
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
    integers,
)

Latest = cython.struct(time=int64_t, turn=int64_t)
BATCH_BYTES = cython.declare(cython.Py_ssize_t, 8 << 20)
WINDOW_BYTES = cython.declare(cython.Py_ssize_t, 8 << 10)


@cython.final
@cython.cclass
class Edges:
    """The columns of a batch, which must outlive it."""

    count: cython.Py_ssize_t
    track: cython.pointer[int32_t]
    time: cython.pointer[int64_t]
    kind: cython.pointer[int64_t]
    correlation: cython.pointer[int64_t]  # `ABSENT` lies under each null
    name: Texts
    category: Texts
    args: Texts

    def __init__(self, batch: pa.RecordBatch) -> None:
        tracks, names, categories, times, kinds, correlations, args = batch.columns
        self.count, self.track = len(batch), narrow(tracks)
        self.time, self.kind = integers(times), integers(kinds)
        self.correlation = integers(correlations)
        self.name, self.category, self.args = Texts(names), Texts(categories), Texts(args)


@cython.cfunc
@cython.inline
def latest_of(known: Memory, number: cython.Py_ssize_t) -> cython.pointer[Latest]:
    while known.size <= number * 16:
        cython.cast(cython.pointer[Latest], known.extend(16))[0] = Latest(ABSENT, 0)
    return cython.cast(cython.pointer[Latest], known.data) + number


@cython.final
@cython.cclass
class Arrivals:
    """No sort is needed if time never runs back: on any track, or among all async edges."""

    are_in_order = cython.declare(cython.bint, visibility="readonly")
    latest: Memory

    def __init__(self) -> None:
        self.are_in_order, self.latest = True, Memory()

    def note(self, batch: pa.RecordBatch) -> None:
        edges = Edges(batch)
        row: cython.Py_ssize_t
        for row in range(edges.count):
            latest = latest_of(self.latest, 0 if edges.kind[row] > 1 else edges.track[row] + 1)
            self.are_in_order &= edges.time[row] >= latest.time
            latest.time = edges.time[row]


@cython.final
@cython.cclass
class Numbering:
    categories = cython.declare(Labels, visibility="readonly")  # of async edges
    written: int64_t
    latest: Memory  # by track
    rows: Rows
    args: Memory

    def __init__(self) -> None:
        self.categories, self.latest, self.rows, self.args = Labels(), Memory(), Rows(8), Memory()

    def take(self, batch: pa.RecordBatch, number: int64_t) -> tuple:
        """The matcher's columns and each edge's turn; and the ends' arguments, each after its size.

        Edges of one track and time keep their order while they arrive together. In an unsorted
        file they may not, and then those led by an end take their turn first.
        """
        edges = Edges(batch)
        self.rows.clear()
        self.args.size = 0
        row: cython.Py_ssize_t
        for row in range(edges.count):
            time, kind, track = edges.time[row], edges.kind[row], edges.track[row]
            added = self.rows.add()
            added[0], added[1], added[2], added[3] = time, number << BATCH_SHIFT | row, kind, track
            added[4] = -1 if edges.correlation[row] == ABSENT else edges.correlation[row]
            added[5] = self.keep(edges.args.at(row)) if kind & 1 else -1
            added[6] = added[7] = 0
            if kind > 1:
                added[6] = self.categories.index(edges.category.at(row))
                continue
            latest = latest_of(self.latest, track)
            if latest.time != time:
                latest[0] = Latest(time, not kind)
            added[7] = latest.turn
        self.written += self.args.size
        return [self.rows.column(field, pa.int64()) for field in range(8)], self.args.to_arrow()

    @cython.cfunc
    def keep(self, args: Slice) -> int64_t:
        if args.size <= 2:
            return -1
        place: int64_t = self.written + self.args.size
        size: int32_t = args.size
        memcpy(self.args.extend(4), cython.address(size), 4)
        memcpy(self.args.extend(size), args.start, size)
        return place


@cython.final
@cython.cclass
class Joiner:
    """`descriptor` is that of a file with the ends' arguments."""

    descriptor: object
    window: bytes
    window_at: int64_t
    spans: Events
    pairs: Memory  # by row
    keys: Labels
    members: Memory  # by key
    merged: Memory

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self.window, self.spans = descriptor, b"", Events()
        self.pairs, self.keys, self.members, self.merged = Memory(), Labels(), Memory(), Memory()

    def join(self, batch: pa.RecordBatch, pairs: bytes) -> Iterator[Events]:
        """Takes a pair for each begin. A result is valid until the next is asked for."""
        edges = Edges(batch)
        by_row = cython.cast(
            cython.pointer[Pair], self.pairs.room(edges.count * cython.sizeof(Pair))
        )
        given = cython.cast(cython.pointer[Pair], cython.cast(cython.p_char, pairs))
        row: cython.Py_ssize_t
        count: cython.Py_ssize_t = len(pairs) // cython.sizeof(Pair)
        for row in range(count):
            by_row[cython.cast(int32_t, given[row].begin)] = given[row]
        for row in range(edges.count):
            if edges.kind[row] & 1 == 0:
                self.add(edges, row, by_row[row])
            is_full: cython.bint = self.spans.text.content.size > BATCH_BYTES
            if (is_full or row == edges.count - 1) and len(self.spans):
                yield self.spans
                self.spans.clear()

    @cython.cfunc
    def add(self, edges: Edges, row: cython.Py_ssize_t, pair: Pair) -> cython.void:
        name, category = edges.name.at(row), edges.category.at(row)
        span = self.spans.add(pair.track_id, name, category, edges.time[row])
        span[FIRST], span[SECOND] = pair.duration, edges.correlation[row]
        if span[SECOND] == ABSENT and pair.correlation != -1:
            span[SECOND] = pair.correlation
        args: Slice = edges.args.at(row)
        if pair.args_at >= 0:
            size: int32_t = 0
            memcpy(cython.address(size), self.read(pair.args_at, 4), 4)
            last = Slice(self.read(pair.args_at + 4, size), size)
            if args.size <= 2:
                args = last
            elif args.start[0] == last.start[0] == b"{":
                args = self.merge(args, last)
        elif args.size <= 2:
            args = Slice(cython.cast(Bytes, cython.cast(cython.p_char, b"{}")), 2)
        self.spans.text.add(args)

    @cython.cfunc
    def read(self, place: int64_t, size: cython.Py_ssize_t) -> Bytes:
        """An inner span's end lies before the outer's, so the window reaches back too."""
        if place < self.window_at or place + size > self.window_at + len(self.window):
            self.window_at = max(0, place - WINDOW_BYTES // 2)
            self.window = os.pread(self.descriptor, size + WINDOW_BYTES, self.window_at)
            if place + size > self.window_at + len(self.window):
                raise OSError("a scratch file is cut short")
        return cython.cast(Bytes, cython.cast(cython.p_char, self.window)) + place - self.window_at

    @cython.cfunc
    def merge(self, first: Slice, last: Slice) -> Slice:
        """The last one's keys win."""
        self.keys.clear()
        self.merged.size = 0
        self.take_members(first)
        self.take_members(last)
        members = cython.cast(cython.pointer[Slice], self.members.data)
        at: cython.Py_ssize_t
        for at in range(self.keys.count):
            out: cython.pointer[uint8_t] = self.merged.extend(1 + members[at].size)
            out[0] = ord(",") if at else ord("{")
            memcpy(out + 1, members[at].start, members[at].size)
        self.merged.extend(1)[0] = b"}"
        return Slice(self.merged.data, self.merged.size)

    @cython.cfunc
    def take_members(self, written: Slice) -> cython.void:
        """Each `"key":value` of a valid object that has no spaces."""
        text: Bytes = written.start
        start: cython.Py_ssize_t = 1
        colon: cython.Py_ssize_t = 1
        depth: cython.Py_ssize_t = 0
        at: cython.Py_ssize_t = 1
        while at < written.size:
            if text[at] == b'"':
                at += 1
                while text[at] != b'"':
                    at += 1 + (text[at] == b"\\")
            elif depth == 0 and text[at] == b":":
                colon = at
            elif depth == 0 and text[at] in b",}":
                key: cython.Py_ssize_t = self.keys.index(Slice(text + start, max(0, colon - start)))
                room = self.members.room(self.keys.count * cython.sizeof(Slice))
                members = cython.cast(cython.pointer[Slice], room)
                members[key] = Slice(text + start, at - start)
                start = at + 1
            else:
                depth += (text[at] in b"{[") - (text[at] in b"}]")
            at += 1
