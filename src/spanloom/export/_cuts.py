"""Choose where to cut a trace, and deal its events to the slices.

Events come in the order of time, with their weight as their `group`. A cut is the first event of a
slice. Flows come as events of no weight that last from one end to the other.
"""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MAX, int32_t, int64_t, uint8_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.spanloom.model._columns import Memory, address_of, integers
from cython.cimports.spanloom.store._order import Event, Sink, end_of, precedes

Events = cython.typedef(cython.pointer[Event])
Place = cython.struct(event=Event, before=int64_t, crossing=int64_t)


def weigh(run: pa.Buffer, sizes: pa.Array | None, extra: int64_t, factor: float) -> int:
    """Gives the total weight: see `Budget`. Without `sizes`, they are flows."""
    events = cython.cast(Events, address_of(run))
    size: cython.pointer[int64_t] = cython.NULL
    if sizes is not None:
        size = integers(sizes)
    total: int64_t = 0
    row: cython.Py_ssize_t
    for row in range(run.size // cython.sizeof(Event)):
        slowness: int64_t = cython.cast(cython.longlong, size[row] * factor) + extra if size else 0
        events[row].group = max(size[row], slowness) if size else 0
        total += events[row].group
    return total


@cython.final
@cython.cclass
class Planner(Sink):
    """Makes as few slices as `room` allows, of about one size, and one at each `forced` time.

    Within what that leaves free, a cut falls where the fewest spans and flows cross it.
    """

    heaviest = cython.declare(int64_t, visibility="readonly")
    room: int64_t
    total: int64_t
    held: pa.Array
    forced: cython.pointer[int64_t]
    forced_end: cython.pointer[int64_t]
    ends: Memory  # a heap of those that are open
    cuts: Memory
    time: int64_t
    done: int64_t
    began: int64_t
    low: int64_t
    even: int64_t
    high: int64_t
    best: Place  # in the window from `low` to `high`
    latest: Place

    def __init__(self, room: int64_t, total: int64_t, forced: pa.Array) -> None:
        self.room, self.total, self.held, self.forced = room, total, forced, integers(forced)
        count: cython.Py_ssize_t = len(forced)
        self.forced_end, self.ends, self.cuts = self.forced + count, Memory(), Memory()
        self.begin(0)

    def finish(self) -> pa.Buffer:
        return self.cuts.to_arrow()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def begin(self, before: int64_t) -> cython.void:
        rest: int64_t = self.total - before
        slices: int64_t = (rest - 1) // self.room + 1
        self.began, self.best.before = before, 0
        self.low = self.high = INT64_MAX
        if slices > 1:
            share: int64_t = rest // slices
            self.even = before + share
            self.low = before + max(rest - (slices - 1) * self.room, share - share // 4)
            self.high = before + min(self.room, share + share // 4)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def cut(self, place: Place) -> cython.int:
        cython.cast(Events, self.cuts.extend(cython.sizeof(Event)))[0] = place.event
        self.begin(place.before)
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def take(self, event: Events) -> cython.int:
        here = Place(event[0], self.done, 0)
        if event.start != self.time or not self.done:
            self.time, here.crossing = event.start, self.open_at(event.start)
            self.latest = here
            if self.low <= self.done <= self.high and (
                not self.best.before
                or here.crossing < self.best.crossing
                or (
                    here.crossing == self.best.crossing
                    and self.done - self.even < self.even - self.best.before
                )
            ):
                self.best = here
            while self.forced < self.forced_end and self.forced[0] <= event.start:
                self.forced += 1
                if self.done > self.began:
                    self.cut(here)
        self.heaviest = max(self.heaviest, event.group)
        reach: int64_t = self.done + event.group
        while self.done > self.began:
            if self.best.before and reach > self.high:
                self.cut(self.best)
            elif reach - self.began > self.room:
                self.cut(self.latest if self.latest.before > self.began else here)
            else:
                break
        self.done = reach
        if event.duration:  # a flow's last end is an event, so a cut there parts it too
            self.push(end_of(end_of(event.start, event.duration), not event.group))
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(-1, check=False)
    def push(self, end: int64_t) -> cython.int:
        self.ends.extend(8)
        heap = cython.cast(cython.pointer[int64_t], self.ends.data)
        place: cython.Py_ssize_t = self.ends.size // 8 - 1
        while place and heap[(place - 1) // 2] > end:
            heap[place] = heap[(place - 1) // 2]
            place = (place - 1) // 2
        heap[place] = end
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def open_at(self, time: int64_t) -> int64_t:
        heap = cython.cast(cython.pointer[int64_t], self.ends.data)
        count: cython.Py_ssize_t = self.ends.size // 8
        while count and heap[0] <= time:
            count -= 1
            place: cython.Py_ssize_t = 0
            while 2 * place + 1 < count:
                child: cython.Py_ssize_t = 2 * place + 1
                child += child + 1 < count and heap[child + 1] < heap[child]
                if heap[child] >= heap[count]:
                    break
                heap[place], place = heap[child], child
            heap[place] = heap[count]
        self.ends.size = 8 * count
        return count


def times_of(cuts: pa.Buffer) -> list[int]:
    events = cython.cast(Events, address_of(cuts))
    return [events[at].start for at in range(cuts.size // cython.sizeof(Event))]


def deal(run: pa.Buffer, text: pa.Buffer, sizes: pa.Array, cuts: pa.Buffer) -> list[tuple]:
    """For each slice that gets some of the rows: its number, their count and their text."""
    events, cut = cython.cast(Events, address_of(run)), cython.cast(Events, address_of(cuts))
    count: cython.Py_ssize_t = len(sizes)
    slices: cython.Py_ssize_t = cuts.size // cython.sizeof(Event) + 1
    size, work, dealt = integers(sizes), Memory(), pa.allocate_buffer(text.size)
    ends = cython.cast(cython.pointer[int64_t], work.extend(16 * slices + 4 * count))
    counts = ends + slices
    owner = cython.cast(cython.pointer[int32_t], counts + slices)
    source = cython.cast(cython.pointer[uint8_t], address_of(text))
    target = cython.cast(cython.pointer[uint8_t], address_of(dealt))
    row: cython.Py_ssize_t
    low: cython.Py_ssize_t = 0
    high: cython.Py_ssize_t
    with cython.nogil:
        memset(ends, 0, 16 * slices)
        for row in range(count):
            low, high = 0, slices - 1
            while low < high:
                middle: cython.Py_ssize_t = (low + high) // 2
                if precedes(events + row, cut + middle, 0):
                    high = middle
                else:
                    low = middle + 1
            owner[row] = low
            counts[low] += 1
            ends[low] += size[row]
    if counts[low] == count:
        return [(low, count, text)]
    found, offset = [], 0
    for row in range(slices):
        if counts[row]:
            found.append((row, counts[row], dealt.slice(offset, ends[row])))
        offset, ends[row] = offset + ends[row], offset
    with cython.nogil:
        for row in range(count):
            memcpy(target + ends[owner[row]], source, size[row])
            ends[owner[row]] += size[row]
            source += size[row]
    return found
