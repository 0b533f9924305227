"""What patching a compiled class needs and Python does not offer."""

import cython
from cython.cimports.spanloom.inject._classes import Class


def heed_init(kind: object) -> None:
    """Clear the optional shortcut by which nanobind makes instances, past any new `__init__`."""
    if not isinstance(kind, type):
        raise TypeError("expected a class")
    metaclass = type(kind)
    offset: cython.Py_ssize_t = cython.cast(cython.pointer[Class], metaclass).tp_vectorcall_offset
    if offset > 0:
        start: cython.p_char = cython.cast(cython.p_char, cython.cast(cython.p_void, kind))
        cython.cast(cython.pp_void, start + offset)[0] = cython.NULL
