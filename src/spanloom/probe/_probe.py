"""`span`, `mark` and `counter`, which write records to this process's ring (see `ring.pxd`).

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
from cython.cimports.cpython.object import PyObject
from cython.cimports.libc.stdint import int64_t, uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.posix.time import CLOCK_MONOTONIC, clock_gettime, timespec
from cython.cimports.posix.unistd import usleep
from cython.cimports.spanloom.probe._probe import (
    METH_FASTCALL,
    METH_KEYWORDS,
    PyCFunction,
    PyCFunction_NewEx,
    PyMethodDef,
    PyObject_Vectorcall,
    PyThreadState_Get,
    PyUnicode_AsUTF8AndSize,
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

VARIABLE = "SPANLOOM_RINGS"

is_on = cython.declare(cython.bint, False)
ring = cython.declare(object, None)
quote = cython.declare(object, None)
encode_value = cython.declare(object, None)
create_ring = cython.declare(object, None)
attaching = cython.declare(set, set())
dropped = cython.declare(uint64_t, 0)
header = cython.declare(cython.pointer[Header], cython.NULL)
capacity = cython.declare(uint64_t, 0)
head = cython.declare(uint64_t, 0)
free_until = cython.declare(uint64_t, 0)
last_ns = cython.declare(int64_t, 0)
# Counts this process's rings. A span that began in an earlier one must not end in this one.
generation = cython.declare(uint64_t, 1)
# The latest track, good until the thread or its context changes.
track = cython.declare(uint32_t, 0)
track_thread = cython.declare(uint64_t, 0)
track_context = cython.declare(uint64_t, 0)


def restart() -> None:
    """Leave the ring, and look again for a recorder: after a fork, or as recording toggles."""
    global is_on, quote, encode_value, create_ring
    stop()
    if VARIABLE in os.environ:
        # Not left for the first event, which may come from a signal handler or during a fork.
        from spanloom.probe import arguments, attachment

        quote, encode_value = arguments.quote, arguments.encode
        is_on, create_ring = True, attachment.Ring.create


@cython.cfunc
def stop() -> cython.int:
    global is_on, ring, header, generation, track_thread
    is_on, header, track_thread = False, cython.NULL, 0
    generation += 1
    left, ring = ring, None
    if left is not None:
        left.close()
    return 0


@cython.cfunc
def attach() -> cython.int:
    global ring, header, capacity, head, free_until, dropped
    before: uint64_t = generation
    attaching.add(thread := PyThreadState_Get().id)
    try:
        made = create_ring(os.environ.get(VARIABLE), cython.sizeof(Header), RING_VERSION)
    finally:
        attaching.discard(thread)
    if ring is not None or generation != before:  # another thread was quicker
        if made is not None:
            made.close()
        return 0
    if made is None:
        return stop()
    memory = cython.declare(Py_buffer)
    PyObject_GetBuffer(made.memory, cython.address(memory), PyBUF_WRITABLE)
    ring, header = made, cython.cast(cython.pointer[Header], memory.buf)
    PyBuffer_Release(cython.address(memory))  # `ring` keeps it mapped
    head, capacity, free_until = 0, header.capacity, header.capacity
    header.dropped, dropped = dropped, 0
    return 0


@cython.cfunc
@cython.inline
def find_track() -> cython.int:
    """Set `track`, and return whether anything is recording."""
    state = PyThreadState_Get()
    if state.id == track_thread and state.context_ver == track_context:
        return True
    return switch_track()


@cython.cfunc
def switch_track() -> cython.int:
    global track, track_thread, track_context, dropped
    if ring is None and is_on:
        if PyThreadState_Get().id in attaching:  # a signal handler; starting over may never end
            dropped += 1
            return False
        attach()
    asked = ring
    if asked is None:
        return False
    number = asked.tracks.current(announce)
    if ring is not asked:
        return False
    state = PyThreadState_Get()
    track, track_thread, track_context = number, state.id, state.context_ver
    return True


def announce(tracks: object, number: uint32_t, description: str) -> None:
    if ring is not None and ring.tracks is tracks:
        write(TRACK_NAMED, number, "", description, 0)


@cython.cfunc
def wait_for_room(size: uint64_t) -> cython.int:
    """Make `size` bytes free in one piece at `head`. False if this ring was left meanwhile."""
    global head, free_until
    began_in: uint64_t = generation
    waits: uint64_t = 0
    while generation == began_in:
        to_end: uint64_t = capacity - (head & (capacity - 1))
        free: uint64_t = atomic_load(cython.address(header.tail), ACQUIRE) + capacity - head
        if size <= min(free, to_end):
            free_until = head + min(free, to_end)
            return True
        if to_end <= free:
            if size > to_end:
                record_at(head).kind = SKIP
                head = free_until = head + to_end
                atomic_store(cython.address(header.head), head, RELEASE)
            continue
        with cython.nogil:
            usleep(100)
        PyErr_CheckSignals()
        waits += 1
        if waits % 128 == 0 and generation == began_in and not ring.has_recorder():
            if generation == began_in:
                stop()
            break
    return False


@cython.cfunc
@cython.inline
@cython.exceptval(check=False)
def record_at(position: uint64_t) -> cython.pointer[Record]:
    records = cython.cast(cython.pointer[uint8_t], header + 1)
    return cython.cast(cython.pointer[Record], records + (position & (capacity - 1)))


@cython.cfunc
def write(
    kind: uint32_t, on_track: uint32_t, name: str | None, text: str | None, value: uint64_t
) -> int64_t:
    """Returns the record's position, or -2 if nothing is recording any more."""
    global head, last_ns
    name_size: cython.Py_ssize_t = 0
    text_size: cython.Py_ssize_t = 0
    name_bytes: cython.p_const_char = cython.NULL
    text_bytes: cython.p_const_char = cython.NULL
    try:
        if name is not None:
            name_bytes = PyUnicode_AsUTF8AndSize(name, cython.address(name_size))
        if text is not None:
            text_bytes = PyUnicode_AsUTF8AndSize(text, cython.address(text_size))
    except UnicodeEncodeError:  # a lone surrogate, as in a file name that is not UTF-8
        return write(kind, on_track, encodable(name), encodable(text), value)
    size: uint64_t = (cython.sizeof(Record) + name_size + text_size + 7) & ~7
    if size > capacity // 4:
        header.shortened += 1
        kept_text = text if 8 * cython.cast(uint64_t, text_size) < capacity else None
        return write(kind, on_track, name[:1024], kept_text, value)
    if head + size > free_until and not wait_for_room(size):
        return -2
    now = cython.declare(timespec)
    clock_gettime(CLOCK_MONOTONIC, cython.address(now))
    # Times never tie, so nesting is exact even on a coarse clock.
    last_ns = max(cython.cast(int64_t, now.tv_sec) * 1000000000 + now.tv_nsec, last_ns + 1)
    record: cython.pointer[Record] = record_at(head)
    record[0] = Record(kind, on_track, name_size, text_size, last_ns, value)
    if name_size:
        memcpy(record + 1, name_bytes, name_size)
    if text_size:
        memcpy(cython.cast(cython.p_char, record + 1) + name_size, text_bytes, text_size)
    head += size
    atomic_store(cython.address(header.head), head, RELEASE)
    return head - size


@cython.cfunc
def encodable(text: str | None) -> str | None:
    return None if text is None else text.encode(errors="replace").decode()


@cython.cfunc
def emit(kind: uint32_t, name: object, text: str | None, value: uint64_t) -> int64_t:
    label: str = name if type(name) is str else str.__str__(str(name))
    return write(kind, track, label, text, value) if find_track() else -2


@cython.cfunc
def as_json(args: dict | None) -> str | None:
    if not args:
        return None
    pieces: list = []
    for key, value in args.items():
        if type(value) is str:
            text = quote(value)
        elif type(value) is int and -(2**62) < value < 2**62:
            text = repr(value)
        else:
            text = encode_value(value)
        pieces += "," if pieces else "{", quote(key), ":", text
    pieces.append("}")
    return "".join(pieces)


@cython.final
@cython.freelist(16)
@cython.cclass
class Span:
    """One named stretch of code. The same object can be entered again, even while it is open."""

    name: object
    args: dict
    position: int64_t
    track: uint32_t
    generation: uint64_t  # 0 unless open
    outer: list  # earlier entries that are still open

    def __enter__(self) -> object:
        if is_on:
            position: int64_t = emit(BEGIN, self.name, as_json(self.args), 0)
            if position >= 0:
                self.entered(position)
        return self

    @cython.cfunc
    def entered(self, position: int64_t) -> cython.int:
        if self.generation == generation:
            self.outer = self.outer or []
            self.outer.append((self.track, self.position))
        else:
            self.outer = None
        self.position, self.generation = position, generation
        self.track = record_at(position).track
        return 0

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        if self.generation != generation:
            return
        if self.outer:
            self.exit_shared()
        else:
            self.generation = 0
            write(END, self.track, None, None, self.position)

    @cython.cfunc
    def exit_shared(self) -> cython.int:
        """End the latest entry of this thread or task, or else the latest of all."""
        if not find_track() or self.generation != generation:
            return 0
        entry = self.track, self.position
        index: cython.Py_ssize_t
        for index in range(len(self.outer) - 1, -1, -1):
            if self.track != track and self.outer[index][0] == track:
                entry = self.outer.pop(index)
                break
        else:
            if self.outer:
                self.track, self.position = self.outer.pop()
            else:
                self.generation = 0
        write(END, entry[0], None, None, entry[1])
        return 0

    def __call__(self, function: object) -> object:
        from spanloom.probe.decorator import decorate

        return decorate(function, self.name, self.args, named)

    def __reduce__(self) -> tuple:
        return named, (self.name, self.args)


@cython.ccall
def named(name: object, args: dict | None) -> Span:
    made: Span = Span.__new__(Span)
    made.name, made.args = name, args
    return made


def any_span(name: object = None, /, **args: object) -> object:
    if name is None:
        name = args.pop("name", None)
    elif callable(name) or isinstance(name, (classmethod, staticmethod)):
        return named(None, args)(name)
    return named(name, args)


@cython.cfunc
def call_span(
    module: cython.pointer[PyObject],
    values: cython.pointer[cython.pointer[PyObject]],
    count: cython.Py_ssize_t,
    keywords: cython.pointer[PyObject],
) -> object:
    """Spares a plain `span("name")` the dictionary that `**args` always makes."""
    if count == 1 and keywords == cython.NULL and type(cython.cast(object, values[0])) is str:
        return named(cython.cast(object, values[0]), None)
    return PyObject_Vectorcall(any_span, values, count, keywords)


span_definition = cython.declare(PyMethodDef)
span_definition.ml_name = b"span"
span_definition.ml_meth = cython.cast(PyCFunction, call_span)
span_definition.ml_flags = METH_FASTCALL | METH_KEYWORDS
span_definition.ml_doc = b"""span(name=None, /, **args)
--

Time a `with` block, or each run of the function that this decorates.

Keyword arguments are stored with the span. A decorator's name defaults to the function's."""
span = PyCFunction_NewEx(cython.address(span_definition), cython.NULL, __name__)


def mark(name: object, /, **args: object) -> None:
    """Record an instant. Keyword arguments are stored with it."""
    if is_on:
        emit(MARK, name, as_json(args), 0)


def counter(name: object, value: cython.double, unit: str = "") -> None:
    """Record a value of the series `name`."""
    bits: uint64_t = 0
    if is_on:
        memcpy(cython.address(bits), cython.address(value), 8)
        emit(SAMPLE, name, unit, bits)


restart()
os.register_at_fork(after_in_child=restart)
