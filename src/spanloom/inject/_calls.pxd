from cpython.object cimport PyObject

cdef extern from "Python.h":
    ctypedef struct Frame "PyFrameObject"
    ctypedef void* Callback "Py_tracefunc"

    const int PyTrace_CALL, PyTrace_RETURN
    void PyEval_SetProfile(Callback function, PyObject* state)

cdef extern from *:
    object PyFrame_GetCode "(PyObject*) PyFrame_GetCode" (Frame* frame)
