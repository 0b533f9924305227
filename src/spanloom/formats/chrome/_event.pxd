from libc.stdint cimport uint8_t

from spanloom.model._columns cimport Bytes, Slice

cdef extern from *:
    int trailing_zeros "__builtin_ctzll" (unsigned long long) noexcept nogil

cdef enum:
    # Zero bytes that must follow the input, and spare bytes that must follow the scratch.
    PADDING_BYTES = 64
    MAX_NESTING = 256

# Each slice is a string's decoded content or another value's text; it is empty if absent.
cdef struct Fields:
    Slice ph, name, cat, pid, tid, ts, dur, id, id2, scope, bind_id, flow_in, flow_out, args
    Slice ignored
    Bytes correlation  # its value, inside `args`
    bint is_empty

cdef struct Parser:
    uint8_t* scratch  # as large as the input; slices may point into it
    uint8_t* out
    Bytes failed_at
    Bytes correlation

cdef Bytes parse_event(Parser* parser, Bytes p, Fields* fields) noexcept nogil
cdef Bytes parse_value(Parser* parser, Bytes p, Slice* value) noexcept nogil
