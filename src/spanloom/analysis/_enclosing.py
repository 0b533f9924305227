"""For moments on a track, the innermost span of each kind that holds them."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int64_t
from cython.cimports.spanloom.model._columns import ABSENT, Memory, Rows, address_of, integers
from cython.cimports.spanloom.store._order import NAME_MASK, ROW_SHIFT, Event, Sink, end_of

Held = cython.struct(id=int64_t, end=int64_t, below=int64_t)


def label(run: pa.Buffer, ids: pa.Array, kinds: pa.Array) -> None:
    """A span has a bit for each of its kinds, from bit 1. A moment has none."""
    events = cython.cast(cython.pointer[Event], address_of(run))
    number, kind = integers(ids), integers(kinds)
    row: cython.Py_ssize_t
    for row in range(len(ids)):
        events[row].tag = number[row] << ROW_SHIFT | kind[row]


@cython.final
@cython.cclass
class Enclosing(Sink):
    """Each kind has a stack, linked through one pool, whose freed entries are stack 0."""

    kinds: cython.int
    tops: int64_t[8]
    pool: Memory
    found: Rows
    track: int64_t

    def __init__(self, kinds: cython.int) -> None:
        self.kinds, self.pool, self.found = min(kinds, 7), Memory(), Rows(kinds + 1)
        self.track = ABSENT

    def take_columns(self) -> list[pa.Array]:
        """The ids of the moments so far, and of their span of each kind."""
        columns = [self.found.column(field, pa.int64()) for field in range(self.kinds + 1)]
        self.found.clear()
        return columns

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take(self, event: cython.pointer[Event]) -> cython.int:
        kind: cython.int
        if event.group != self.track:
            self.track, self.pool.size = event.group, 0
            for kind in range(8):
                self.tops[kind] = -1
        own: cython.int = event.tag & NAME_MASK
        if own:
            for kind in range(1, self.kinds + 1):
                if own >> kind & 1:
                    self.push(kind, event)
            return 0
        row: cython.pointer[int64_t] = self.found.add()
        row[0] = event.tag >> ROW_SHIFT
        for kind in range(1, self.kinds + 1):
            row[kind] = self.top(kind, event.start)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def push(self, kind: cython.int, span: cython.pointer[Event]) -> cython.int:
        self.top(kind, span.start)
        place: int64_t = self.tops[0]
        if place < 0:
            place = self.pool.size // cython.sizeof(Held)
            cython.cast(cython.pointer[Held], self.pool.extend(cython.sizeof(Held))).below = -1
        held = cython.cast(cython.pointer[Held], self.pool.data) + place
        self.tops[0] = held.below
        held[0] = Held(span.tag >> ROW_SHIFT, end_of(span.start, span.duration), self.tops[kind])
        self.tops[kind] = place
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def top(self, kind: cython.int, time: int64_t) -> int64_t:
        """After letting go of the spans that have ended."""
        pool = cython.cast(cython.pointer[Held], self.pool.data)
        while self.tops[kind] >= 0 and pool[self.tops[kind]].end <= time:
            freed: int64_t = self.tops[kind]
            self.tops[kind], pool[freed].below = pool[freed].below, self.tops[0]
            self.tops[0] = freed
        return pool[self.tops[kind]].id if self.tops[kind] >= 0 else ABSENT
