cimport cython
from libc.stdint cimport int64_t

from spanloom.store._order cimport Event

# A node sums up BLOCK events, or FAN nodes of the level below.
cdef enum:
    BLOCK = 32
    FAN = 8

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

# `event` and `node` are the numbers of its first ones in their files.
cdef struct Piece:
    int64_t group, depth, first, end, count, event, node

# Level 0 is the events, so it has a count but no nodes.
cdef struct Tree:
    Node* nodes[24]
    int64_t counts[24]
    int64_t size
    int top

cdef void lay_out(Tree* tree, Node* nodes, int64_t count) noexcept nogil
cdef double value_of(Event* sample) noexcept nogil
cdef int64_t count_before(Event* events, int64_t count, int64_t start, int64_t tag) noexcept nogil


@cython.final
cdef class Lanes:
    cdef object held
    cdef int descriptor
    cdef Event* events
    cdef Node* nodes
    cdef Piece* pieces
    cdef Piece* end
    cdef int read(self, int64_t first, int64_t count, Event* target) except -1 nogil
    cdef void expect(self, int64_t first, int64_t count) noexcept nogil
    cdef Piece* find(self, int64_t group, int64_t depth) noexcept nogil
    cdef Event* before(self, int64_t group, int64_t depth, int64_t start, int64_t tag,
                       Event** after) noexcept nogil
