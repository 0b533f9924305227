"""This process's tie to a recording, and the making of its ring."""

import errno
import fcntl
import os
import signal
import struct
import sys
from contextlib import suppress

from spanloom.probe import arguments, uncaught  # noqa: F401  (no event may import anything)
from spanloom.probe._mapping import Mapping
from spanloom.probe.control import VERSION, Control, is_recorded
from spanloom.probe.steps import Steps
from spanloom.probe.tracks import Tracks

RING_SUFFIX = ".ring"
FAILURE_SUFFIX = ".failed"
LEAST_RING_BYTES = 1 << 16
_BACKEND_RING_BYTES = 1 << 18
# Containers often have 64 MB of shared memory, so later processes settle for less.
_SHARE_OF_FREE = 8


class Attachment:
    def __init__(self, control: Control, is_backend: bool) -> None:
        self.control = control
        self.tracks = Tracks(control)
        self.steps = Steps(control)
        self._is_backend = is_backend

    @classmethod
    def to(cls, folder: str, is_backend: bool) -> "Attachment | None":
        """None if the recording is over. Its recorder may be dead: the rings can be recovered."""
        try:
            control = Control(folder)
        except OSError as error:
            if is_recorded(folder):
                _report(folder, error.errno)
            return None
        if control.version != VERSION:
            _report(folder, errno.EPROTO)
            return None
        return None if control.is_closed else cls(control, is_backend)

    def begin(self) -> None:
        if self.control.end_step:
            self.steps.watch()

    def create_ring(self, header_size: int) -> memoryview | None:
        """None if there is no room; the recorder is told."""
        folder = self.control.folder
        path = os.path.join(folder, _unique_name())
        try:
            room = os.statvfs(folder)
            share = room.f_bavail * room.f_frsize // _SHARE_OF_FREE
            wanted = _BACKEND_RING_BYTES if self._is_backend else self.control.ring_bytes
            capacity = max(LEAST_RING_BYTES, min(wanted, share)) & ~7
            with open(path, "x+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)  # the map keeps it once the file is closed
                _reserve(file.fileno(), header_size + capacity)
                memory = Mapping(file.fileno()).view()
            struct.pack_into("QQQ", memory, 0, self.control.version, capacity, self._is_backend)
            os.rename(path, path + RING_SUFFIX)
        except OSError as error:
            with suppress(OSError):
                os.unlink(path)
            _report(folder, error.errno)
            return None
        return memory


def _unique_name() -> str:
    return f"{os.getpid()}-{os.urandom(4).hex()}"


def _report(folder: str, code: int | None) -> None:
    with suppress(OSError):  # a name takes no space
        os.mkdir(os.path.join(folder, f"{_unique_name()}-{code}{FAILURE_SUFFIX}"))


def _reserve(descriptor: int, size: int) -> None:
    """Take the space now: a store into a sparse file on a full disk kills the program."""
    if sys.platform == "darwin":
        os.write(descriptor, bytes(size))
    else:
        # In shared memory each signal makes it start over, so a fast timer would starve it.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            os.posix_fallocate(descriptor, 0, size)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
