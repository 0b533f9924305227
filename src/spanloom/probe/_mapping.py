"""Shared memory with no descriptor kept: programs close, reuse and write to any that they find."""

import os

import cython
from cython.cimports.cpython.buffer import PyBuffer_FillInfo
from cython.cimports.libc.errno import errno
from cython.cimports.libc.stdint import int64_t
from cython.cimports.posix.mman import MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap
from cython.cimports.spanloom.probe.ring import ACQUIRE_RELEASE, atomic_add


@cython.final
@cython.cclass
class Mapping:
    """A whole file, until the last reference goes. It keeps any `flock` on the descriptor."""

    start: cython.p_void
    size: cython.Py_ssize_t

    def __init__(self, descriptor: cython.int) -> None:
        size: cython.Py_ssize_t = os.fstat(descriptor).st_size
        start = mmap(cython.NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0)
        if start == MAP_FAILED:
            code: cython.int = errno
            raise OSError(code, os.strerror(code))
        self.start, self.size = start, size

    def __dealloc__(self) -> None:
        if self.size:
            munmap(self.start, self.size)

    def __getbuffer__(self, view: cython.pointer[Py_buffer], flags: cython.int) -> None:  # noqa: F821
        PyBuffer_FillInfo(view, self, self.start, self.size, False, flags)

    def view(self) -> memoryview:
        return memoryview(self)

    def add(self, index: cython.Py_ssize_t, amount: int64_t) -> int:
        """Atomically, to a 64-bit field. Returns the value from before."""
        fields = cython.cast(cython.pointer[int64_t], self.start)
        return atomic_add(fields + index, amount, ACQUIRE_RELEASE)
