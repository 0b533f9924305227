cimport cython
from libc.stdint cimport int64_t

from spanloom.store._order cimport Event

# A node sums up FAN events, or FAN nodes of the level below.
cdef enum:
    FAN = 8
    MOST_LEVELS = 24

cdef struct Longest:
    int64_t start, duration, tag

cdef struct Values:
    double low, high, last

cdef union Summary:
    Longest longest
    Values values

cdef struct Node:
    int64_t first, end
    Summary summary

cdef struct Piece:
    int64_t group, depth, first, end, offset, count

# Level 0 is the events, and `nodes[0]` is unused.
cdef struct Tree:
    Event* events
    Node* nodes[24]
    int64_t counts[24]
    int64_t size
    int top

cdef void lay_out(Tree* tree, char* base, int64_t count) noexcept nogil
cdef double value_of(Event* sample) noexcept nogil
cdef int64_t count_before(Event* events, int64_t count, int64_t start, int64_t tag) noexcept nogil


@cython.final
cdef class Lanes:
    cdef object held
    cdef char* data
    cdef Piece* pieces
    cdef Piece* end
    cdef Piece* find(self, int64_t group, int64_t depth) noexcept nogil
    cdef Event* before(self, int64_t group, int64_t depth, int64_t start, int64_t tag,
                       Event** after) noexcept nogil
