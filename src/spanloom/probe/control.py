"""The page of shared memory through which a recording's processes steer each other.

The recorder holds a `flock` on it for as long as it lives, as each program does on its ring. That
is how either side tells that the other died.
"""

import fcntl
import os
import sys
import time
from contextlib import suppress
from itertools import count

from spanloom.probe._mapping import Mapping

FILE_NAME = "control"
BELL = "bell"  # a pipe that wakes the recorder
VERSION = 2  # of this page and of ring.pxd
WAIT, DROP, GIVE_UP = range(3)
# The reasons to pause. Each is one byte of `pauses`, so that setting it races with no other.
REQUESTED, DELAYED, OUTSIDE_STEPS, ENDING = range(4)


def mask_of(reason: int) -> int:
    return int.from_bytes(bytes(255 * (byte == reason) for byte in range(8)), sys.byteorder)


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
    """Whether a recorder owns this folder of rings."""
    return is_held(os.path.join(folder, FILE_NAME))


def poke(pipe: str) -> None:
    with suppress(OSError):  # it is gone, or full of earlier pokes
        descriptor = os.open(pipe, os.O_RDWR | os.O_NONBLOCK)  # as a reader too: no SIGPIPE
        try:
            os.write(descriptor, b"\0")
        finally:
            os.close(descriptor)


class _Field:
    _indexes = count()

    def __init__(self) -> None:
        self._index = next(self._indexes)

    def __get__(self, control: "Control", owner: object) -> int:
        return control.fields[self._index]

    def __set__(self, control: "Control", value: int) -> None:
        control.fields[self._index] = value

    def add(self, control: "Control", amount: int) -> int:
        return control.mapping.add(self._index, amount)


class Control:
    pauses = _Field()  # these three are `Switches` in ring.pxd
    when_full = _Field()
    is_closed = _Field()
    version = _Field()
    ring_bytes = _Field()
    next_track = _Field()
    next_counter = _Field()
    next_origin = _Field()  # of the processes that run a profiler of their own
    first_step = _Field()
    end_step = _Field()  # 0 unless steps are selected
    steps_seen = _Field()
    within_steps = _Field()  # how many processes are
    paused_ns = _Field()  # when the latest pause began
    resumed_ns = _Field()
    resumes = _Field()
    flushes_asked = _Field()
    flushes_done = _Field()
    pid = _Field()  # the program's
    pid_started = _Field()
    start_ns = _Field()

    def __init__(self, folder: str) -> None:
        self.folder = folder
        with open(os.path.join(folder, FILE_NAME), "r+b") as file:
            self.mapping = Mapping(file.fileno())
        self.memory = self.mapping.view()
        self.fields = self.memory.cast("q")

    def add(self, field: str, amount: int = 1) -> int:
        """Atomically. Returns the value from before."""
        found: _Field = vars(Control)[field]
        return found.add(self, amount)

    def has_recorder(self) -> bool:
        return is_recorded(self.folder)

    def wake(self) -> None:
        poke(os.path.join(self.folder, BELL))

    def has_pause(self, reason: int) -> bool:
        return bool(self.memory[reason])

    def is_paused(self) -> bool:
        """For a reason other than the recording's end."""
        return any(self.memory[:ENDING])

    def set_pause(self, reason: int, is_paused: bool) -> None:
        was_paused = self.is_paused()
        self.memory[reason] = is_paused
        if self.is_paused() and not was_paused:
            self.paused_ns = time.monotonic_ns()
        elif was_paused and not self.is_paused():
            self.resumed_ns = time.monotonic_ns()
            self.add("resumes")
        self.wake()

    def request_pause(self, is_paused: bool) -> None:
        self.set_pause(REQUESTED, is_paused)

    def toggle_pause(self) -> None:
        self.request_pause(not self.has_pause(REQUESTED))
