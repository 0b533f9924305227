from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

cdef extern from "Python.h":
    ctypedef struct ThreadState "PyThreadState":
        uint64_t id  # never reused, unlike a thread's ident
        uint64_t context_ver  # changes on every switch of asyncio task or greenlet

    ctypedef void* PyCFunction
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc

    const int METH_FASTCALL, METH_KEYWORDS
    object PyCFunction_NewEx(PyMethodDef* definition, PyObject* self, object module)
    object PyObject_Vectorcall(object function, PyObject** values, size_t count, PyObject* keywords)
    ThreadState* PyThreadState_Get() noexcept
    const char* PyUnicode_AsUTF8AndSize(object text, Py_ssize_t* size) except NULL
