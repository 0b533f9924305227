cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t

cdef extern from *:
    # Stands for null among the numbers of a row.
    const int64_t ABSENT "INT64_MIN"
    void prefetch "__builtin_prefetch" (const void*) noexcept nogil

ctypedef const uint8_t* Bytes

cdef struct Slice:
    Bytes start
    Py_ssize_t size

# The fields of a row of `Events`. What the last two mean is up to the table.
cdef enum:
    TRACK, NAME, CATEGORY, TIME, FIRST, SECOND, EVENT_FIELDS

cdef uint64_t hash_of(Slice text, uint64_t seed) noexcept nogil
cdef void* address_of(object buffer) except? NULL
cdef int64_t* integers(object column) except? NULL


@cython.final
cdef class Memory:
    cdef uint8_t* data
    cdef Py_ssize_t size, capacity
    cdef uint8_t* room(self, Py_ssize_t size) except NULL nogil
    cdef uint8_t* extend(self, Py_ssize_t size) except NULL nogil


@cython.final
cdef class Text:
    cdef Memory content, ends
    cdef int add(self, Slice text) except -1 nogil
    cdef Slice at(self, Py_ssize_t index) noexcept nogil


@cython.final
cdef class Labels:
    cdef Text text
    cdef Memory slots, hashes
    cdef Py_ssize_t count, mask, most
    cdef Py_ssize_t index(self, Slice text) except -1 nogil
    cdef int resize(self, Py_ssize_t slots) except -1 nogil
    cdef void expect(self, Slice text) noexcept nogil


@cython.final
cdef class Rows:
    cdef Memory memory
    cdef Py_ssize_t width
    cdef int64_t* add(self) except NULL nogil


@cython.final
cdef class Events:
    cdef readonly Rows rows
    cdef readonly Labels names, categories
    cdef readonly Text text
    cdef int64_t* add(self, int64_t track, Slice name, Slice category, int64_t time) except NULL nogil
