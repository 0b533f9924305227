from libc.stdint cimport int64_t

# An edge's number is that of its batch, and then its row there.
cdef enum:
    BATCH_SHIFT = 32

# The last two fields are the end's. Without arguments, `args_at` is -1.
cdef struct Pair:
    int64_t begin, duration, track_id, correlation, args_at
