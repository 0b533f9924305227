"""Find a moment at which a thread is outside a library.

This is compiled so that looking makes no Python frame, which a tracing compiler would take up.
"""

import sys

import cython
from cython.cimports.libc.string import strstr
from cython.cimports.spanloom.inject._moments import (
    Place,
    Py_AddPendingCall,
    PyEval_GetFrame,
    backtrace,
    dladdr,
)
from cython.cimports.spanloom.probe._writer import (
    PyThreadState_EnterTracing,
    PyThreadState_Get,
    PyThreadState_LeaveTracing,
)

offered = cython.declare(object, None)


@cython.ccall
def is_under(library: bytes) -> cython.bint:
    """Whether native code from a file with this in its name is on the calling thread's stack."""
    addresses = cython.declare(cython.p_void[512])
    place = cython.declare(Place)
    count: cython.int = backtrace(addresses, 512)
    index: cython.int
    for index in range(count):
        if dladdr(addresses[index], cython.address(place)) and strstr(place.dli_fname, library):
            return True
    return count == 512


@cython.ccall
def is_within(frame: object, folders: tuple) -> cython.bint:
    """Whether this frame, or one that called it, runs a file whose path starts so."""
    while frame is not None:
        if frame.f_code.co_filename.startswith(folders):
            return True
        frame = frame.f_back
    return False


def offer(function: object, library: bytes, folders: tuple) -> None:
    """Have the main thread call `function` soon, between two bytecodes, unless it is in these."""
    global offered
    # One at a time: Python 3.11 can spin for ever on a call that is added during another.
    if offered is None and Py_AddPendingCall(take_offer, cython.NULL) == 0:
        offered = function, library, folders


@cython.cfunc
def take_offer(argument: cython.p_void) -> cython.int:
    """An exception, such as one for Ctrl-C, goes on to the program."""
    global offered
    function, library, folders = offered
    state, frame = PyThreadState_Get(), PyEval_GetFrame()
    PyThreadState_EnterTracing(state)
    try:
        if frame == cython.NULL or sys.is_finalizing():
            return 0
        if not is_within(cython.cast(object, frame), folders) and not is_under(library):
            function()
    finally:
        offered = None
        PyThreadState_LeaveTracing(state)
    return 0
