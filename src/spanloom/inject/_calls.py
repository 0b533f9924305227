"""The profile function that writes a span for each Python call."""

import cython
from cython.cimports.cpython.object import PyObject
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.spanloom.inject._calls import (
    Callback,
    Frame,
    PyEval_SetProfile,
    PyFrame_GetCode,
    PyTrace_CALL,
    PyTrace_RETURN,
)
from cython.cimports.spanloom.probe._writer import (
    find_track,
    generation,
    is_recording,
    track,
    write,
)
from cython.cimports.spanloom.probe.ring import BEGIN, END

Call = cython.struct(frame=cython.p_void, position=int64_t, track=uint32_t, generation=uint64_t)
MOST_FUNCTIONS = cython.declare(cython.Py_ssize_t, 1 << 17)  # a program may make them endlessly


@cython.final
@cython.cclass
class Functions:
    """`describe` takes a frame, and gives its span's name and arguments, or None to skip it."""

    is_stopped = cython.declare(cython.bint, visibility="public")
    describe: object
    known: dict  # by the code's address, since hashing code is slow; each entry keeps it alive

    def __init__(self, describe: object) -> None:
        self.describe, self.known = describe, {}

    def follow_thread(self, called: object) -> None:
        """`called` is a frame that is just being entered, if any."""
        thread: Thread = Thread.__new__(Thread)
        thread.functions = self
        PyEval_SetProfile(
            cython.cast(Callback, on_event), cython.cast(cython.pointer[PyObject], thread)
        )
        if called is not None:
            thread.enter(cython.cast(cython.pointer[Frame], called))

    @cython.cfunc
    def label_of(self, frame: cython.pointer[Frame]) -> tuple | None:
        code = PyFrame_GetCode(frame)
        key = cython.cast(cython.size_t, cython.cast(cython.p_void, code))
        entry: tuple = self.known.get(key)
        if entry is None:
            if len(self.known) > MOST_FUNCTIONS:
                self.known.clear()
            entry = self.known[key] = self.describe(cython.cast(object, frame)), code
        return entry[0]


@cython.final
@cython.cclass
class Thread:
    """One thread's open calls."""

    functions: Functions
    calls: cython.pointer[Call]
    depth: cython.Py_ssize_t
    capacity: cython.Py_ssize_t

    def __dealloc__(self) -> None:
        free(self.calls)

    def __call__(self, frame: object, event: str, argument: object) -> None:
        """A program that saved `sys.getprofile()` has put it back."""
        PyEval_SetProfile(
            cython.cast(Callback, on_event), cython.cast(cython.pointer[PyObject], self)
        )

    @cython.cfunc
    def enter(self, frame: cython.pointer[Frame]) -> cython.int:
        if not is_recording() or self.functions.is_stopped:
            return 0
        label: tuple = self.functions.label_of(frame)
        if label is None or not find_track():
            return 0
        if self.depth == self.capacity:
            grown: cython.p_void = realloc(self.calls, (2 * self.depth + 64) * cython.sizeof(Call))
            if grown == cython.NULL:
                raise MemoryError
            self.calls, self.capacity = (
                cython.cast(cython.pointer[Call], grown),
                2 * self.depth + 64,
            )
        on_track: uint32_t = track
        position: int64_t = write(BEGIN, on_track, label[0], label[1], b"python", 0)
        if position >= 0:
            self.calls[self.depth] = Call(frame, position, on_track, generation)
            self.depth += 1
        return 0

    @cython.cfunc
    def leave(self, frame: cython.pointer[Frame]) -> cython.int:
        index: cython.Py_ssize_t = self.depth - 1
        if index < 0:
            return 0
        if self.calls[index].frame != frame:  # it has no span, or greenlets took turns
            if self.functions.label_of(frame) is None:
                return 0
            while index >= 0 and self.calls[index].frame != frame:
                index -= 1
            if index < 0:
                return 0
        call: Call = self.calls[index]
        self.depth -= 1
        while index < self.depth:
            self.calls[index] = self.calls[index + 1]
            index += 1
        if call.generation == generation:
            write(END, call.track, None, None, None, call.position)
        return 0


@cython.cfunc
def on_event(
    thread: Thread,
    frame: cython.pointer[Frame],
    event: cython.int,
    argument: cython.pointer[PyObject],
) -> cython.int:
    try:
        if event == PyTrace_CALL:
            thread.enter(frame)
        elif event == PyTrace_RETURN:
            thread.leave(frame)
    except RecursionError:  # our own calls were the ones too many
        return 0
    return 0
