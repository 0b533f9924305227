from libc.stdint cimport uint64_t

from spanloom.model._columns cimport Slice

cdef struct Field:
    int number
    int wire
    uint64_t value
    Slice text

cdef int next_field(Slice* rest, Field* field) except -1
cdef bytes valid(Slice text)
cdef double real(uint64_t bits) noexcept
cdef list repeated(Field* field, bint is_fixed)
cdef dict fields_in(Slice rest)
