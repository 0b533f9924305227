cdef extern from "Python.h":
    ctypedef struct Class "PyTypeObject":
        Py_ssize_t tp_vectorcall_offset
