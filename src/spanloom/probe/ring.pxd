# The ring: one file per process, in shared memory, so it outlives its program.
#
# A `Header`, then `capacity` bytes of records, each a `Record`, its name, its text and its
# category, padded to eight bytes. The program writes whole records and then advances `head`; the
# GIL keeps its threads apart. The recorder reads up to `head`, and advances `tail` once that is in
# the journal. Both only grow, and are taken modulo `capacity`. A record never wraps: SKIP fills
# the rest of the ring instead.
# Records carry their own names, so none depends on a table that could be lost or fill up.

from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

cdef extern from *:
    const int ACQUIRE "__ATOMIC_ACQUIRE"
    const int RELEASE "__ATOMIC_RELEASE"
    const int ACQUIRE_RELEASE "__ATOMIC_ACQ_REL"
    uint64_t atomic_load "__atomic_load_n" (uint64_t* source, int order) noexcept nogil
    void atomic_store "__atomic_store_n" (uint64_t* target, uint64_t value, int order) noexcept nogil
    int64_t atomic_add "__atomic_fetch_add" (int64_t* target, int64_t value, int order) noexcept nogil

cdef struct Header:
    uint64_t version
    uint64_t capacity
    uint64_t is_backend
    uint64_t shortened  # records whose name or text was cut to fit
    uint64_t dropped  # events that found no room
    int64_t dropping_from_ns, dropping_to_ns  # the latest stretch of them
    uint64_t wanted_tail  # a writer waits until `tail` has moved past this, less one
    uint64_t before_head[8]  # each side's position has its cache lines to itself
    uint64_t head
    uint64_t before_tail[15]
    uint64_t tail
    uint64_t before_records[15]

cdef enum Kind:
    SKIP  # only `kind` is written
    MESSAGE  # name: a section; text: its rows, as JSON (see `feed.py`); value: how many events
    BEGIN  # text: arguments; value: a correlation, or 0
    END  # value: the position of its BEGIN
    MARK  # text: arguments
    SAMPLE  # text: unit; value: a double
    WAITED  # value: when the wait for room began

cdef struct Record:
    uint16_t kind
    uint16_t category_size  # 0 stands for "user"
    uint32_t track
    uint32_t name_size
    uint32_t text_size
    int64_t time_ns
    uint64_t value

# The first fields of `control.py`'s block, which are read while writing.
cdef struct Switches:
    uint64_t pauses
    uint64_t when_full
    uint64_t is_closed

cdef enum:
    WAIT, DROP, GIVE_UP
