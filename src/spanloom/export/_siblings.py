"""Deal each track's spans to siblings within which they nest, since viewers drop overlaps."""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import int64_t, uint16_t
from cython.cimports.spanloom.model._columns import Memory, address_of
from cython.cimports.spanloom.store._nesting import Shelves
from cython.cimports.spanloom.store._order import FOREVER, ROW_SHIFT, Event, Sink, end_of

from spanloom.model import limits

Held = cython.struct(start=int64_t, end=int64_t)
MOST_SIBLINGS = cython.declare(cython.int, limits.SIBLINGS)


def mark_as_flow_ends(run: pa.Buffer) -> None:
    events = cython.cast(cython.pointer[Event], address_of(run))
    row: cython.Py_ssize_t
    for row in range(run.size // cython.sizeof(Event)):
        events[row].tag |= 1


@cython.final
@cython.cclass
class Siblings(Sink):
    """Fills `spans` and `flow_ends`, which start as zeros, with two bytes for each row.

    A flow end that no span holds gets the top bit.
    """

    counts = cython.declare(dict, visibility="readonly")  # by track, where more than one
    moved = cython.declare(int64_t, visibility="readonly")
    spans: cython.pointer[uint16_t]
    flow_ends: cython.pointer[uint16_t]
    stacks: Shelves
    track: int64_t
    used: cython.int

    def __init__(self, spans: pa.Buffer, flow_ends: pa.Buffer) -> None:
        self.spans = cython.cast(cython.pointer[uint16_t], address_of(spans))
        self.flow_ends = cython.cast(cython.pointer[uint16_t], address_of(flow_ends))
        self.counts, self.stacks = {}, Shelves()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def top(self, sibling: cython.int, time: int64_t) -> cython.pointer[Held]:
        """After letting go of those that ended before `time`."""
        stack: cython.p_void = cython.cast(cython.pp_void, self.stacks.pointers.data)[sibling]
        while cython.cast(Memory, stack).size:
            end = cython.cast(Memory, stack).data + cython.cast(Memory, stack).size
            held: cython.pointer[Held] = cython.cast(cython.pointer[Held], end) - 1
            if held.end >= time:
                return held
            cython.cast(Memory, stack).size = cython.cast(Memory, stack).size - cython.sizeof(Held)
        return cython.NULL

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take(self, event: cython.pointer[Event]) -> cython.int:
        sibling: cython.int
        if event.group != self.track:
            for sibling in range(self.used):
                stack = cython.cast(cython.pp_void, self.stacks.pointers.data)[sibling]
                cython.cast(Memory, stack).size = 0
            self.track, self.used = event.group, 0
        chosen: cython.int = 0
        latest: cython.pointer[Held] = cython.NULL
        if event.tag & 1:
            for sibling in range(self.used):
                held = self.top(sibling, event.start)
                if held and (not latest or held.start > latest.start):
                    chosen, latest = sibling, held
            if chosen or not latest:
                self.flow_ends[event.tag >> ROW_SHIFT] = chosen if latest else 1 << 15
            return 0
        end: int64_t = FOREVER if event.duration == FOREVER else end_of(event.start, event.duration)
        while chosen < min(self.used, MOST_SIBLINGS - 1):
            held = self.top(chosen, end_of(event.start, 1))
            if not held or held.end >= end:
                break
            chosen += 1
        cython.cast(cython.pointer[Held], self.stacks.extend(chosen, cython.sizeof(Held)))[0] = (
            Held(event.start, end)
        )
        if chosen:
            self.spans[event.tag >> ROW_SHIFT] = chosen
            self.moved += 1
        if chosen == self.used:
            self.used += 1
            if chosen:
                with cython.gil:
                    self.counts[self.track] = self.used
        return 0
