from libc.stdint cimport int64_t, uint32_t, uint64_t

cdef extern from "Python.h":
    ctypedef struct ThreadState "PyThreadState":
        uint64_t id  # never reused, unlike a thread's ident
        uint64_t context_ver  # changes on every switch of asyncio task or greenlet

    ThreadState* PyThreadState_Get() noexcept
    void PyThreadState_EnterTracing(ThreadState* state) noexcept
    void PyThreadState_LeaveTracing(ThreadState* state) noexcept
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL

cdef enum:
    NOT_WRITTEN = -2

cdef bint is_on
# Counts this process's rings. A span that began in an earlier one must not end in this one.
cdef uint64_t generation
cdef uint32_t track
cdef object steps  # set while anything depends on them

cdef int is_recording() except -1
cdef int find_track() except -1
cdef int64_t write(
    uint32_t kind, uint32_t on_track, str name, str text, bytes category, uint64_t value
) except -1
