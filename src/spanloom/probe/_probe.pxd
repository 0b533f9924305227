from libc.stdint cimport uint64_t

cdef extern from "Python.h":
    ctypedef struct ThreadState "PyThreadState":
        uint64_t id  # never reused, unlike a thread's ident
        uint64_t context_ver  # changes on every switch of asyncio task or greenlet

    ThreadState* PyThreadState_Get() noexcept
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL
