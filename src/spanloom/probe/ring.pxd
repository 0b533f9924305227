# The ring: one file per process, in shared memory, so it outlives its program.
#
# A `Header`, then `capacity` bytes of records, each a `Record`, its name and its text, padded to
# eight bytes. The program writes whole records and then advances `head`; the GIL keeps its
# threads apart. The recorder reads up to `head` and then advances `tail`. Both only grow, and
# are taken modulo `capacity`. A record never wraps: SKIP fills the rest of the ring instead.
# Records carry their own names, so none depends on a table that could be lost or fill up.

from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef extern from *:
    const int ACQUIRE "__ATOMIC_ACQUIRE"
    const int RELEASE "__ATOMIC_RELEASE"
    uint64_t atomic_load "__atomic_load_n" (uint64_t* source, int order) noexcept nogil
    void atomic_store "__atomic_store_n" (uint64_t* target, uint64_t value, int order) noexcept nogil

cdef enum:
    RING_VERSION = 1

cdef struct Header:
    uint64_t version
    uint64_t capacity
    uint64_t shortened  # records whose name or text was cut to fit
    uint64_t dropped  # events that came while the ring was being made
    uint64_t before_head[12]  # each side's position has its cache lines to itself
    uint64_t head
    uint64_t before_tail[15]
    uint64_t tail
    uint64_t before_records[15]

cdef enum Kind:
    SKIP  # only `kind` is written
    TRACK_NAMED  # text: the track, as JSON
    BEGIN  # text: arguments
    END  # value: the position of its BEGIN
    MARK  # text: arguments
    SAMPLE  # text: unit; value: a double

cdef struct Record:
    uint32_t kind
    uint32_t track
    uint32_t name_size
    uint32_t text_size
    int64_t time_ns
    uint64_t value
