"""Sort events a part at a time, and merge the sorted runs into a sink. Neither holds the GIL.

A track's events arrive nearly in order, by start or by end, and both steps are quickest then.
"""

import cython
import pyarrow as pa
from cython.cimports.libc.stdint import INT64_MAX, INT64_MIN, int32_t, int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from cython.cimports.spanloom.model._columns import Memory, address_of, integers
from cython.cimports.spanloom.store._order import FOREVER, ROW_SHIFT, UNFINISHED, Event, Run

Events = cython.typedef(cython.pointer[Event])


def end_of(start: int64_t, duration: int64_t) -> int64_t:
    return INT64_MAX if start > 0 and duration > INT64_MAX - start else start + duration


def precedes(first: Events, second: Events, group_mask: int64_t) -> cython.bint:
    if (first.group ^ second.group) & group_mask:
        return first.group < second.group
    if first.start != second.start:
        return first.start < second.start
    if first.duration != second.duration:
        return first.duration > second.duration
    return first.tag < second.tag


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def merge_sort(
    events: Events, count: cython.Py_ssize_t, spare: Events, mask: int64_t
) -> cython.void:
    """Only the events near the seam of the two halves move."""
    if count < 2:
        return
    half: cython.Py_ssize_t = count // 2
    right: Events = events + half
    merge_sort(events, half, spare, mask)
    merge_sort(right, count - half, spare, mask)
    target: Events = right
    while target > events and precedes(right, target - 1, mask):
        target -= 1
    spare_end: Events = spare + (right - target)
    if spare_end != spare:
        memcpy(spare, target, (spare_end - spare) * cython.sizeof(Event))
    while spare < spare_end and right < events + count:
        if precedes(right, spare, mask):
            target[0] = right[0]
            right += 1
        else:
            target[0] = spare[0]
            spare += 1
        target += 1
    if spare_end != spare:
        memcpy(target, spare, (spare_end - spare) * cython.sizeof(Event))


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def sort_by_group(events: Events, count: cython.Py_ssize_t, spare: Events) -> cython.void:
    """A stable radix sort, on the bytes in which groups differ."""
    places = cython.declare(cython.Py_ssize_t[257])
    differing: uint64_t = 0
    row: cython.Py_ssize_t
    shift: cython.int
    for row in range(count):
        differing |= events[row].group ^ events[0].group
    for shift in range(0, 64, 8):
        if (differing >> shift) & 255:
            memset(places, 0, cython.sizeof(places))
            for row in range(count):
                places[((events[row].group >> shift) & 255) + 1] += 1
            for row in range(256):
                places[row + 1] += places[row]
            for row in range(count):
                digit: cython.int = (events[row].group >> shift) & 255
                spare[places[digit]] = events[row]
                places[digit] += 1
            memcpy(events, spare, count * cython.sizeof(Event))


def sort(run: pa.Buffer, by_group: cython.bint = True) -> None:
    events = cython.cast(Events, address_of(run))
    count: cython.Py_ssize_t = run.size // cython.sizeof(Event)
    room = pa.allocate_buffer(run.size)
    spare = cython.cast(Events, address_of(room))
    with cython.nogil:
        if by_group:
            sort_by_group(events, count, spare)
        merge_sort(events, count, spare, -1 if by_group else 0)


def events_of(
    tracks: pa.Array,
    starts: pa.Array,
    durations: pa.Array | None,
    first_row: int64_t,
    track_shift: int32_t = 0,
    time_shift: int64_t = 0,
) -> pa.Buffer:
    """One event for each row, with no name yet. Without durations, they are instants."""
    if tracks.type != pa.int32() or tracks.null_count or starts.null_count:
        raise ValueError("a row has no track or no time")
    count: cython.Py_ssize_t = len(tracks)
    run = pa.allocate_buffer(count * cython.sizeof(Event))
    events = cython.cast(Events, address_of(run))
    offset: cython.Py_ssize_t = tracks.offset
    track = cython.cast(cython.pointer[int32_t], address_of(tracks.buffers()[1])) + offset
    start = integers(starts)
    duration: cython.pointer[int64_t] = cython.NULL
    known: cython.pointer[uint8_t] = cython.NULL
    if durations is not None:
        duration, offset = integers(durations), durations.offset
        if durations.null_count:
            known = cython.cast(cython.pointer[uint8_t], address_of(durations.buffers()[0]))
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(count):
            tag: int64_t = (first_row + row) << ROW_SHIFT
            events[row] = Event(track[row] + track_shift, start[row] + time_shift, 0, tag)
            if known and not (known[(offset + row) >> 3] >> ((offset + row) & 7)) & 1:
                events[row].duration = FOREVER
                events[row].tag |= UNFINISHED
            elif duration:
                events[row].duration = min(max(duration[row], 0), FOREVER - 1)
    return run


def bounds_of(run: pa.Buffer) -> tuple:
    """The first start and last end among events that do not start at 0, then the others' end."""
    events = cython.cast(Events, address_of(run))
    count: cython.Py_ssize_t = run.size // cython.sizeof(Event)
    first: int64_t = INT64_MAX
    last: int64_t = INT64_MIN
    zero_end: int64_t = -1
    row: cython.Py_ssize_t
    for row in range(count):
        duration: int64_t = 0 if events[row].duration == FOREVER else events[row].duration
        if events[row].start:
            first = min(first, events[row].start)
            last = max(last, end_of(events[row].start, duration))
        else:
            zero_end = max(zero_end, duration)
    return *((first, last) if first <= last else (None, None)), zero_end if zero_end >= 0 else None


class Sink:
    """What sorted events are given to."""

    def take(self, event: Events) -> cython.int:
        return 0


class Merger:
    """The runs must outlive it."""

    def __init__(self, by_group: cython.bint = True) -> None:
        self.heap = Memory()
        self.group_mask = -1 if by_group else 0

    def add_run(self, run: pa.Buffer) -> None:
        first = cython.cast(Events, address_of(run))
        size: cython.Py_ssize_t = run.size
        self.add(first, first + size // cython.sizeof(Event))

    def add(self, first: Events, end: Events) -> cython.int:
        if first < end:
            runs = cython.cast(cython.pointer[Run], self.heap.extend(cython.sizeof(Run)))
            runs -= self.count
            place: cython.Py_ssize_t = self.count
            while place and precedes(first, runs[(place - 1) // 2].next, self.group_mask):
                runs[place] = runs[(place - 1) // 2]
                place = (place - 1) // 2
            runs[place] = Run(first, end)
            self.count += 1
        return 0

    def feed(self, sink: Sink, most: cython.Py_ssize_t) -> int:
        """Give `sink` the next events, and say how many. 0 means that none are left."""
        runs = cython.cast(cython.pointer[Run], self.heap.data)
        given: cython.Py_ssize_t = 0
        with cython.nogil:
            while self.count and given < most:
                sink.take(runs.next)
                given += 1
                runs.next += 1
                if runs.next == runs.end:
                    self.count -= 1
                    self.heap.size -= cython.sizeof(Run)
                    runs[0] = runs[self.count]
                self.settle()
        return given

    def settle(self) -> cython.void:
        """Move the heap's first run down to its place."""
        place: cython.Py_ssize_t = 0
        runs = cython.cast(cython.pointer[Run], self.heap.data)
        while 2 * place + 1 < self.count:
            child: cython.Py_ssize_t = 2 * place + 1
            if child + 1 < self.count:
                child += precedes(runs[child + 1].next, runs[child].next, self.group_mask)
            if precedes(runs[place].next, runs[child].next, self.group_mask):
                return
            runs[place], runs[child] = runs[child], runs[place]
            place = child
