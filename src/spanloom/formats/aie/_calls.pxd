cimport cython
from libc.stdint cimport int64_t, uint32_t

from spanloom.model._columns cimport Memory

# `entered` and `left` count the unit's calls and returns, and are -1 once that count is in doubt.
cdef struct Call:
    int64_t start, end, entered, left, name


@cython.final
cdef class Calls:
    cdef int64_t entered, left
    cdef Memory stack, ended, call_addresses, return_addresses
    cdef int enter(self, int64_t cycle, bint is_in_doubt) except -1
    cdef int leave(self, int64_t cycle, bint is_in_doubt) except -1
    cdef int abandon(self) except -1
    cdef int end(self, int64_t cycle, int64_t number) except -1
    cdef bint has_room(self) noexcept
    cdef int note(self, uint32_t address, bint is_call, int times) except -1
    cdef Py_ssize_t name(self, Calls core, bint is_forced, object name_of) except -1
    cdef void forget(self, Py_ssize_t count) noexcept
