from libc.stdint cimport int64_t, uint8_t

cdef uint8_t* put_number(uint8_t* out, int64_t value) noexcept nogil
cdef uint8_t* put_thousandths(uint8_t* out, int64_t value) noexcept nogil
