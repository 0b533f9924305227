cdef extern from "Python.h":
    int Py_AddPendingCall(int (*function)(void*) except? -1, void* argument) noexcept
    void* PyEval_GetFrame() noexcept

cdef extern from "<execinfo.h>":
    int backtrace(void** addresses, int most) noexcept

cdef extern from "<dlfcn.h>":
    ctypedef struct Place "Dl_info":
        const char* dli_fname

    int dladdr(void* address, Place* place) noexcept
