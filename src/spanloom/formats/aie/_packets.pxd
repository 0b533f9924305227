cimport cython
from libc.stdint cimport int64_t, uint32_t

from spanloom.model._columns cimport Memory


@cython.final
cdef class Packets:
    cdef Memory memory
    cdef uint32_t* words
    cdef Py_ssize_t at, count
    cdef bint is_lost, has_words
    cdef public bint has_ended
    cdef readonly bint ends_padded
    cdef readonly int64_t packets, dropped, short
    # The current packet. Of its `size` words of payload, those past `kept` may be padding.
    cdef uint32_t header
    cdef uint32_t* payload
    cdef int size, kept
    cdef bint lacks_words

    cdef uint32_t* room(self, Py_ssize_t count) except NULL
    cdef bint is_boundary(self, Py_ssize_t at) noexcept
    cdef bint advance(self) noexcept
