cimport cython
from libc.stdint cimport int64_t

from spanloom.model._columns cimport Memory

cdef extern from *:
    # The duration of an unfinished span, which so sorts before all that start with it.
    const int64_t FOREVER "INT64_MAX"

# Events sort by `group`, `start`, falling `duration`, then `tag`.
cdef struct Event:
    int64_t group, start, duration, tag

# A tag is the event's row in its table, a flag, and the number of its name.
cdef enum:
    ROW_SHIFT = 23
    UNFINISHED = 1 << 22
    NAME_MASK = (1 << 22) - 1

cdef struct Run:
    Event* next
    Event* end

cdef bint precedes(Event* first, Event* second, int64_t group_mask) noexcept nogil
cdef int64_t end_of(int64_t start, int64_t duration) noexcept nogil


cdef class Sink:
    cdef int take(self, Event* event) except -1 nogil


@cython.final
cdef class Merger:
    cdef Memory heap
    cdef Py_ssize_t count
    cdef int64_t group_mask
    cdef int add(self, Event* first, Event* end) except -1
    cdef void settle(self) noexcept nogil
