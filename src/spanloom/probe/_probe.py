"""What a program calls: `span`, `mark`, `counter`, `step`, `pause` and `resume`."""

import os

import cython
from cython.cimports.cpython.object import PyObject
from cython.cimports.libc.stdint import int64_t, uint32_t, uint64_t
from cython.cimports.libc.string import memcpy
from cython.cimports.spanloom.probe._probe import (
    METH_FASTCALL,
    METH_KEYWORDS,
    PyCFunction,
    PyCFunction_NewEx,
    PyMethodDef,
    PyObject_Vectorcall,
)
from cython.cimports.spanloom.probe._writer import (
    find_track,
    generation,
    is_on,
    is_recording,
    steps,
    track,
    write,
)
from cython.cimports.spanloom.probe.ring import BEGIN, END, MARK, SAMPLE

from spanloom.probe._writer import attached, restart

quote = cython.declare(object, None)
encode_value = cython.declare(object, None)


@cython.cfunc
@cython.inline
def text_of(name: object) -> str:
    return name if type(name) is str else str.__str__(str(name))


@cython.cfunc
def emit(kind: uint32_t, name: object, text: str | None, value: uint64_t) -> cython.int:
    label: str = text_of(name)
    if find_track():
        write(kind, track, label, text, None, value)
    return 0


@cython.cfunc
def as_json(args: dict | None) -> str | None:
    global quote, encode_value
    if not args:
        return None
    if quote is None:
        from spanloom.probe import arguments  # loaded already, since something records

        encode_value, quote = arguments.encode, arguments.quote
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
    category: bytes
    correlation: uint64_t
    position: int64_t
    track: uint32_t
    generation: uint64_t  # 0 unless open
    outer: list  # earlier entries that are still open

    def __enter__(self) -> object:
        if is_on:
            if self.is_step():
                steps.expect_spans()
            if is_recording():
                self.begin(text_of(self.name), as_json(self.args))
            elif self.generation == generation and find_track():
                self.entered(track, -1)
        return self

    def __exit__(self, kind: object, error: object, traceback: object, /) -> None:
        if self.generation == generation:
            if self.outer:
                self.exit_shared()
            else:
                self.generation = 0
                if self.position >= 0:
                    write(END, self.track, None, None, None, self.position)
        if self.is_step():
            steps.end("span")

    @cython.cfunc
    @cython.inline
    def is_step(self) -> cython.int:
        if steps is None or self.category is not None:
            return False
        return type(self.name) is str and self.name == "step"

    @cython.cfunc
    def begin(self, name: str, args: str | None) -> cython.int:
        if not find_track():
            return 0
        on_track: uint32_t = track  # another thread may change it while we wait for room
        position: int64_t = write(BEGIN, on_track, name, args, self.category, self.correlation)
        if position >= 0 or self.generation == generation:
            self.entered(on_track, position)
        return 0

    @cython.cfunc
    def entered(self, on_track: uint32_t, position: int64_t) -> cython.int:
        """An entry with no position is noted only so that its exit ends no other."""
        if self.generation == generation:
            self.outer = self.outer or []
            self.outer.append((self.track, self.position))
        else:
            self.outer = None
        self.position, self.track, self.generation = position, on_track, generation
        return 0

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
        if entry[1] >= 0:
            write(END, entry[0], None, None, None, entry[1])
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


def categorized(name: str, category: bytes, correlation: uint64_t = 0) -> Span:
    """A span that a hook puts around another library's call."""
    made: Span = named(name, None)
    made.category, made.correlation = category, correlation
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
    if is_recording():
        emit(MARK, name, as_json(args), 0)


def counter(name: object, value: cython.double, unit: str = "") -> None:
    """Record a value of the series `name`."""
    bits: uint64_t = 0
    if is_recording():
        memcpy(cython.address(bits), cython.address(value), 8)
        emit(SAMPLE, name, unit, bits)


def step() -> None:
    """Say that a step has ended, in a program with no optimizer and no span named "step"."""
    if steps is not None:
        steps.end("call")


def pause() -> None:
    """Pause the recording in all of the job's processes. Spans that are open still end."""
    if attachment := attached():
        attachment.control.request_pause(True)


def resume() -> None:
    """Undo `pause`, or begin a recording that started paused."""
    if attachment := attached():
        attachment.control.request_pause(False)


restart()
os.register_at_fork(after_in_child=restart)
