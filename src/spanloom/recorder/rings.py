"""The recorder's side of a recording's folder in shared memory.

It holds the control page, two pipes, a ring for each process, and `plan.json`, from which
another recorder can carry on. Whoever locks the control page is the recorder.
"""

import fcntl
import json
import os
import select
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from spanloom.probe import control
from spanloom.recorder.settings import Settings

TICK_S = 0.25  # how often a recorder looks around, when nothing wakes it
ENDING = "ending"  # a pipe that nobody reads, so one byte wakes every backend
_SHARED_MEMORY = "/dev/shm"
_LEAST_FREE_BYTES = 4 << 20
_PLAN = "plan.json"


class RingFolder:
    def __init__(self, path: Path, trace: int, lock: int | None = None) -> None:
        """`trace` and `lock` are descriptors, of the trace's folder and of the control page."""
        self.path = path
        plan = json.loads((path / _PLAN).read_bytes())
        self.trace_descriptor = trace
        # Not its name: it may be renamed, or removed and another recorded under that.
        self.trace = Path(f"/proc/self/fd/{trace}")
        self.spool_name = f"spool-{path.name}"  # in the trace, for files on their way into it
        self.settings = Settings(**plan["settings"])
        self.control = control.Control(str(path))
        self.lock = os.open(path / control.FILE_NAME, os.O_RDWR) if lock is None else lock
        self.bell = os.open(path / control.BELL, os.O_RDWR | os.O_NONBLOCK)
        self._ending = os.open(path / ENDING, os.O_RDWR | os.O_NONBLOCK)

    @classmethod
    def create(cls, trace: Path, draft: Path, settings: Settings) -> "RingFolder":
        """For the trace that `draft` is about to become."""
        has_room = os.access(_SHARED_MEMORY, os.W_OK)
        has_room = has_room and shutil.disk_usage(_SHARED_MEMORY).free >= _LEAST_FREE_BYTES
        path = Path(tempfile.mkdtemp(prefix="spanloom-", dir=_SHARED_MEMORY if has_room else None))
        try:
            plan = {"trace": str(trace), "identity": _identity(draft), "settings": asdict(settings)}
            (path / _PLAN).write_text(json.dumps(plan))
            (path / control.FILE_NAME).write_bytes(bytes(4096))
            os.mkfifo(path / control.BELL)
            os.mkfifo(path / ENDING)
            rings = cls(path, os.open(draft, os.O_RDONLY))
        except BaseException:
            shutil.rmtree(path)
            raise
        rings.claim()
        rings._set_switches()
        return rings

    @classmethod
    def of(cls, trace: Path, path: str) -> "RingFolder | None":
        """None unless `path` is still there, is ours, and is this very trace's, not a copy's."""
        try:
            if os.geteuid() not in (0, os.lstat(path).st_uid):
                return None
            if json.loads(Path(path, _PLAN).read_bytes())["identity"] != _identity(trace):
                return None
            return cls(Path(path), os.open(trace, os.O_RDONLY))
        except (OSError, ValueError, LookupError, TypeError):
            return None

    @property
    def is_in_shared_memory(self) -> bool:
        return str(self.path.parent) == _SHARED_MEMORY

    def has_trace(self) -> bool:
        return os.fstat(self.trace_descriptor).st_nlink > 0

    def claim(self) -> bool:
        try:
            fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def sleep(self, seconds: float) -> None:
        """Or less, if the bell rings."""
        if is_readable(self.bell, seconds):
            with suppress(BlockingIOError):
                os.read(self.bell, 1 << 16)

    def apply_policy(self) -> None:
        self.control.when_full = control.DROP if self.settings.when_full == "drop" else control.WAIT

    def announce_end(self) -> None:
        self.control.set_pause(control.ENDING, True)
        os.write(self._ending, b"\0")

    def set_program(self, pid: int) -> None:
        self.control.pid_started = started(pid) or 0
        self.control.start_ns = time.monotonic_ns()
        self.control.pid = pid

    def has_program(self) -> bool:
        return started(self.control.pid) == self.control.pid_started

    def watch_program(self) -> float | None:
        """For `Session.run`, in a recorder that is not the program's parent."""
        return TICK_S / 2 if self.has_program() else None

    def remove(self) -> None:
        self.control.is_closed = True
        self.announce_end()
        shutil.rmtree(self.path, ignore_errors=True)

    def close(self) -> None:
        for descriptor in (self.trace_descriptor, self.lock, self.bell, self._ending):
            os.close(descriptor)

    def _set_switches(self) -> None:
        page, settings = self.control, self.settings
        page.version, page.ring_bytes = control.VERSION, settings.buffer_size
        page.first_step, page.end_step = settings.steps or (0, 0)
        page.start_ns = time.monotonic_ns()
        self.apply_policy()
        page.set_pause(control.REQUESTED, settings.paused)
        page.set_pause(control.DELAYED, settings.delay > 0)
        page.set_pause(control.OUTSIDE_STEPS, page.first_step > 0)


def is_readable(descriptor: int, within_s: float) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    return bool(waiting.poll(1000 * min(max(0, within_s), 86_400)))


def _identity(folder: Path) -> list[int]:
    status = folder.stat()
    return [status.st_dev, status.st_ino]


def started(pid: int) -> int | None:
    """What tells a process from a later one with its pid. None once all its threads have ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if fields[0] in b"ZX" and int(fields[17]) <= 1 else int(fields[19])
