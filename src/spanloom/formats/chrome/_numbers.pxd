from libc.stdint cimport int64_t

from spanloom.model._columns cimport Bytes, Slice

cdef int64_t nanoseconds(Slice microseconds) noexcept nogil
cdef int64_t whole_number(Bytes p) noexcept nogil
cdef int real_number(Slice text, double* value) except -1 nogil
