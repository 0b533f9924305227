"""Write records to this process's ring (see `ring.pxd`).

No Python code runs between reserving a record and publishing it, so neither another thread nor
a signal handler can come between. The module does not declare itself safe without the GIL.
"""

import os

import cython
from cython.cimports.cpython.buffer import (
    Py_buffer,
    PyBUF_WRITABLE,
    PyBuffer_Release,
    PyObject_GetBuffer,
)
from cython.cimports.cpython.exc import PyErr_CheckSignals
from cython.cimports.libc.stdint import int64_t, uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec
from cython.cimports.posix.unistd import usleep
from cython.cimports.spanloom.probe._writer import (
    NOT_WRITTEN,
    PyThreadState_EnterTracing,
    PyThreadState_Get,
    PyThreadState_LeaveTracing,
    PyUnicode_AsUTF8AndSize,
)
from cython.cimports.spanloom.probe.ring import (
    ACQUIRE,
    BEGIN,
    DROP,
    END,
    GIVE_UP,
    MESSAGE,
    RELEASE,
    SKIP,
    WAITED,
    Header,
    Record,
    Switches,
    atomic_load,
    atomic_store,
)

VARIABLE = "SPANLOOM_RINGS"

is_on, generation, track, steps = False, 1, 0, None
attachment = cython.declare(object, None)
ring = cython.declare(object, None)
attaching = cython.declare(set, set())
dropped_early = cython.declare(uint64_t, 0)
switches = cython.declare(cython.pointer[Switches], cython.NULL)
heeded_pauses = cython.declare(uint64_t, 0)
is_held_back = cython.declare(cython.bint, False)
header = cython.declare(cython.pointer[Header], cython.NULL)
capacity = cython.declare(uint64_t, 0)
head = cython.declare(uint64_t, 0)
free_until = cython.declare(uint64_t, 0)
called_at = cython.declare(uint64_t, 0)  # `head`, when the recorder was last woken
open_count = cython.declare(uint64_t, 0)  # room is kept for their ends
dropping_at = cython.declare(int64_t, -1)  # `tail`, while events are being dropped
last_ns = cython.declare(int64_t, 0)
# `track` is good until the thread or its context changes.
track_thread = cython.declare(uint64_t, 0)
track_context = cython.declare(uint64_t, 0)
review_ns = cython.declare(int64_t, 0)  # when to look whether the process has a new name or rank


def restart(is_backend: bool = False) -> None:
    """Leave the ring, and look again for a recorder: after a fork, or as recording toggles."""
    global is_on, attachment, switches
    stop()
    if folder := os.environ.get(VARIABLE):
        # Not left for the first event, which may come from a signal handler or during a fork.
        from spanloom.probe.attachment import Attachment

        attachment = Attachment.to(folder, is_backend)
        if attachment is not None:
            switches = cython.cast(cython.pointer[Switches], address_of(attachment.control.memory))
            is_on = True
            heed(-1, False)
            attachment.begin()


def attached() -> object:
    return attachment


def heed(pauses: int64_t, held_back: bool) -> None:
    """Choose which of the job's pauses apply here, and whether to pause regardless."""
    global heeded_pauses, is_held_back
    heeded_pauses, is_held_back = pauses, held_back


def count_steps(counter: object) -> None:
    global steps
    steps = counter


def is_enabled() -> bool:
    return bool(is_recording())


def current_track() -> int | None:
    return track if is_on and find_track() else None


def send(section: str, rows: str, events: uint64_t) -> bool:
    """Write a message, paused or not."""
    if not attach():
        return False
    return write(MESSAGE, 0, section, rows, None, events) != NOT_WRITTEN


def largest_text() -> int:
    return capacity // 4 - 64 if attach() else 0


def is_recording() -> cython.int:
    if not is_on:
        return False
    if atomic_load(cython.address(switches.pauses), ACQUIRE) & heeded_pauses or is_held_back:
        if switches.is_closed:
            stop()
        return False
    return True


@cython.cfunc
def stop() -> cython.int:
    global is_on, attachment, ring, header, generation, track_thread, steps
    is_on, header, track_thread = False, cython.NULL, 0
    generation += 1
    ring = attachment = steps = None
    return 0


@cython.cfunc
def address_of(memory: object) -> cython.p_void:
    """Good for as long as `memory` lives."""
    view = cython.declare(Py_buffer)
    PyObject_GetBuffer(memory, cython.address(view), PyBUF_WRITABLE)
    start: cython.p_void = view.buf
    PyBuffer_Release(cython.address(view))
    return start


@cython.cfunc
def attach() -> cython.int:
    """Make the ring if there is none yet, and return whether there is one."""
    global ring, header, capacity, head, free_until, called_at, open_count
    global dropped_early, dropping_at
    if ring is not None or not is_on:
        return is_on
    before: uint64_t = generation
    thread = PyThreadState_Get().id
    if thread in attaching:  # a signal handler; starting over may never end
        dropped_early += 1
        return False
    attaching.add(thread)
    try:
        made = attachment.create_ring(cython.sizeof(Header))
    finally:
        attaching.discard(thread)
    if ring is not None or generation != before:  # another thread was quicker
        return ring is not None
    if made is None:
        return stop()
    ring, header = made, cython.cast(cython.pointer[Header], address_of(made))
    capacity, dropping_at = header.capacity, -1
    head = free_until = called_at = open_count = 0
    header.dropped, dropped_early = dropped_early, 0
    return True


def find_track() -> cython.int:
    """Set `track`, and return whether it can be written to."""
    state = PyThreadState_Get()
    if state.id == track_thread and state.context_ver == track_context and last_ns < review_ns:
        return True
    PyThreadState_EnterTracing(state)  # hides our own calls from a hook that would record them
    try:
        return switch_track()
    finally:
        PyThreadState_LeaveTracing(state)


@cython.cfunc
def switch_track() -> cython.int:
    global track, track_thread, track_context, review_ns
    if not attach():
        return False
    before: uint64_t = generation
    tracks = attachment.tracks
    if last_ns >= review_ns:
        review_ns = now_ns() + 20_000_000
        tracks.review()
    number = tracks.current()
    if generation != before:
        return False
    if number is None:
        return drop(1)
    state = PyThreadState_Get()
    track, track_thread, track_context = number, state.id, state.context_ver
    return True


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def now_ns() -> int64_t:
    """Times never tie, so nesting is exact even on a coarse clock."""
    global last_ns
    now = cython.declare(timespec)
    clock_gettime(CLOCK_MONOTONIC, cython.address(now))
    last_ns = max(cython.cast(int64_t, now.tv_sec) * 1000000000 + now.tv_nsec, last_ns + 1)
    return last_ns


@cython.cfunc
def drop(events: uint64_t) -> cython.int:
    global dropping_at
    tail: int64_t = atomic_load(cython.address(header.tail), ACQUIRE)
    header.dropping_to_ns = now_ns()
    if dropping_at != tail:
        header.dropping_from_ns, dropping_at = header.dropping_to_ns, tail
    atomic_store(cython.address(header.dropped), header.dropped + events, RELEASE)
    return False


@cython.cfunc
@cython.exceptval(check=False)
def has_room(size: uint64_t, spare: uint64_t) -> cython.bint:
    """Whether `size` bytes are free in one piece at `head`, and `spare` more after them."""
    global head, free_until
    to_end: uint64_t = capacity - head % capacity
    free: uint64_t = atomic_load(cython.address(header.tail), ACQUIRE) + capacity - head
    skipped: uint64_t = to_end if size > to_end else 0
    if skipped + size + spare > free:
        return False
    if skipped:
        record_at(head).kind = SKIP
        head += skipped
        atomic_store(cython.address(header.head), head, RELEASE)
    free_until = head + min(free - skipped, capacity - head % capacity, capacity // 8)
    return True


@cython.cfunc
def make_room(kind: uint32_t, on_track: uint32_t, size: uint64_t) -> cython.int:
    """False if the record must be dropped, or this ring was left meanwhile."""
    global called_at
    began_in: uint64_t = generation
    began_ns: int64_t = 0
    waits: uint64_t = 0
    if head - called_at >= capacity // 8:
        called_at = head
        attachment.control.wake()
    while generation == began_in:
        # Two more records: one for a wait, and one that may be lost at the ring's end.
        spare: uint64_t = min((open_count + 3) * cython.sizeof(Record), capacity // 3)
        is_waited: cython.bint = waits and kind != MESSAGE
        if has_room(size + is_waited * cython.sizeof(Record), 0 if kind == END else spare):
            if is_waited:
                publish(Record(WAITED, 0, on_track, 0, 0, now_ns(), began_ns))
            return True
        if switches.when_full == GIVE_UP or (switches.when_full == DROP and not header.is_backend):
            return False
        tail: int64_t = atomic_load(cython.address(header.tail), ACQUIRE)
        if dropping_at == tail:  # the recorder was found dead, and none has come since
            return False
        began_ns = began_ns or now_ns()
        if header.wanted_tail <= cython.cast(uint64_t, tail):
            header.wanted_tail = tail + 1
            attachment.control.wake()
        with cython.nogil:
            usleep(100)
        PyErr_CheckSignals()
        waits += 1
        if waits % 128 == 0 and generation == began_in and not attachment.control.has_recorder():
            return False
    return False


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def record_at(position: uint64_t) -> cython.pointer[Record]:
    records = cython.cast(cython.pointer[uint8_t], header + 1)
    return cython.cast(cython.pointer[Record], records + position % capacity)


@cython.cfunc
@cython.exceptval(check=False)
def publish(record: Record) -> cython.void:
    global head
    record_at(head)[0] = record
    head += cython.sizeof(Record)
    atomic_store(cython.address(header.head), head, RELEASE)


def write(
    kind: uint32_t,
    on_track: uint32_t,
    name: str | None,
    text: str | None,
    category: bytes | None,
    value: uint64_t,
) -> int64_t:
    """Returns the record's position, or `NOT_WRITTEN`."""
    global head, open_count
    name_size: cython.Py_ssize_t = 0
    text_size: cython.Py_ssize_t = 0
    category_size: cython.Py_ssize_t = 0 if category is None else len(category)
    name_bytes: cython.p_const_char = cython.NULL
    text_bytes: cython.p_const_char = cython.NULL
    try:
        if name is not None:
            name_bytes = PyUnicode_AsUTF8AndSize(name, cython.address(name_size))
        if text is not None:
            text_bytes = PyUnicode_AsUTF8AndSize(text, cython.address(text_size))
    except UnicodeEncodeError:  # a lone surrogate, as in a file name that is not UTF-8
        return write(kind, on_track, encodable(name), encodable(text), category, value)
    size: uint64_t = (cython.sizeof(Record) + name_size + text_size + category_size + 7) & ~7
    if size > capacity // 4:
        header.shortened += 1
        kept_text = text if 8 * cython.cast(uint64_t, text_size) < capacity else None
        return write(kind, on_track, name[:1024], kept_text, category, value)
    if head + size + (open_count + 3) * cython.sizeof(Record) > free_until:
        began_in: uint64_t = generation
        if not make_room(kind, on_track, size):
            if generation == began_in:
                drop(value if kind == MESSAGE else 1)
            return NOT_WRITTEN
    open_count += (kind == BEGIN) - (kind == END)
    record: cython.pointer[Record] = record_at(head)
    record[0] = Record(kind, category_size, on_track, name_size, text_size, now_ns(), value)
    content = cython.cast(cython.p_char, record + 1)
    if name_size:
        memcpy(content, name_bytes, name_size)
    if text_size:
        memcpy(content + name_size, text_bytes, text_size)
    if category_size:
        memcpy(content + name_size + text_size, cython.cast(cython.p_char, category), category_size)
    head += size
    atomic_store(cython.address(header.head), head, RELEASE)
    return head - size


@cython.cfunc
def encodable(text: str | None) -> str | None:
    return None if text is None else text.encode(errors="replace").decode()
