cimport cython
from libc.stdint cimport int32_t, int64_t, uint8_t

from spanloom.model._columns cimport Slice


@cython.final
cdef class Texts:
    cdef object held
    cdef int32_t* indices
    cdef int32_t* ends
    cdef uint8_t* letters
    cdef Slice at(self, Py_ssize_t row) noexcept nogil


@cython.final
cdef class Numbers:
    cdef object held
    cdef int64_t* values
    cdef uint8_t* known
    cdef Py_ssize_t offset
    cdef int64_t at(self, Py_ssize_t row) noexcept nogil

cdef int32_t* narrow(object column) except? NULL
cdef bytes bytes_of(Slice text)
