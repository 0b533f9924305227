"""Create this process's ring in the recorder's folder.

Each side holds a `flock` for as long as it lives, which is how the other tells that it died.
"""

import fcntl
import mmap
import os
import signal
import struct
import sys
from contextlib import suppress

from spanloom.probe.tracks import Tracks

RECORDER_LOCK = "recorder.lock"
RING_SUFFIX = ".ring"
FAILURE_SUFFIX = ".failed"
# Containers often have 64 MB of shared memory, so later processes settle for less.
_CAPACITIES = (8 << 20, 1 << 20, 1 << 17)
_SHARE_OF_FREE = 8


def is_held(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except OSError:  # it is held, or we are out of descriptors and cannot tell
        return True
    return False


def is_recorded(folder: str) -> bool:
    """Whether the recorder that owns this folder of rings is alive."""
    return is_held(os.path.join(folder, RECORDER_LOCK))


class Ring:
    def __init__(self, folder: str, memory: mmap.mmap) -> None:
        self.memory = memory
        self.tracks = Tracks()
        self._folder = folder

    @classmethod
    def create(cls, folder: str | None, header_size: int, version: int) -> "Ring | None":
        """None if there is no recorder, or no room; the recorder is told of the latter."""
        if not folder or not is_recorded(folder):
            return None
        path = os.path.join(folder, f"{os.getpid()}-{os.urandom(4).hex()}")
        try:
            room = os.statvfs(folder)
            share = room.f_bavail * room.f_frsize // _SHARE_OF_FREE
            capacity = next((size for size in _CAPACITIES if size <= share), _CAPACITIES[-1])
            with open(path, "x+b", buffering=0) as file:
                fcntl.flock(file, fcntl.LOCK_EX)  # the map keeps it once the file is closed
                _reserve(file.fileno(), header_size + capacity)
                memory = mmap.mmap(file.fileno(), 0)
            struct.pack_into("QQ", memory, 0, version, capacity)
            os.rename(path, path + RING_SUFFIX)
        except OSError as error:
            with suppress(OSError):
                os.unlink(path)
            with suppress(OSError):  # a name takes no space
                os.mkdir(f"{path}-{error.errno}{FAILURE_SUFFIX}")
            return None
        return cls(folder, memory)

    def has_recorder(self) -> bool:
        return is_recorded(self._folder)

    def close(self) -> None:
        self.memory.close()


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
