cimport cython
from libc.stdint cimport int64_t

from spanloom.model._columns cimport Memory
from spanloom.store._order cimport Event, Sink

# A span that may still hold the next one. `note` is for a subclass's own use.
cdef struct Open:
    int64_t start, end, tag, depth, parent_tag, self_ns, covered, note


@cython.final
cdef class Shelves:
    cdef list held
    cdef Memory pointers
    cdef Py_ssize_t count
    cdef void* extend(self, Py_ssize_t number, Py_ssize_t size) except NULL nogil


@cython.final
cdef class Depths:
    cdef Memory memory
    cdef int64_t* tree
    cdef int64_t leaves, used
    cdef int resize(self, int64_t leaves) except -1 nogil
    cdef int64_t occupy(self, int64_t lowest, int64_t start, int64_t end) except -1 nogil


cdef class Sweep(Sink):
    cdef Memory stack
    cdef Depths depths
    cdef int64_t track, track_mask, from_ns, to_ns
    cdef bint has_track, finds_depths
    cdef int take(self, Event* event) except -1 nogil
    cdef int close(self) except -1 nogil
    cdef int end_track(self) except -1 nogil
    cdef int opened(self, Open* span, Open* parent) except -1 nogil
    cdef int closed(self, Open* span) except -1 nogil
    cdef int track_ended(self) except -1 nogil
