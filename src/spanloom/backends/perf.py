"""The `perf` item."""

import errno
import os
import time
from collections import defaultdict
from contextlib import suppress
from typing import ClassVar

from spanloom.backends import Backend, Launch, Profiling, Unavailable
from spanloom.backends import perf_events as events
from spanloom.backends.counters import Rates, is_selected
from spanloom.backends.perf_events import CACHE, HARDWARE, SOFTWARE, Event
from spanloom.model import units

_LAST_LEVEL, _WRITE, _MISS = 2, 1 << 8, 1 << 16
_JOB_EVENTS = {
    "task clock": Event(SOFTWARE, 1),
    "page faults": Event(SOFTWARE, 2),
    "major page faults": Event(SOFTWARE, 6),
    "context switches": Event(SOFTWARE, 3),
    "CPU migrations": Event(SOFTWARE, 4),
    "cycles": Event(HARDWARE, 0),
    "instructions": Event(HARDWARE, 1),
    "cache references": Event(HARDWARE, 2),
    "cache misses": Event(HARDWARE, 3),
    "LLC reads": Event(CACHE, _LAST_LEVEL),
    "LLC read misses": Event(CACHE, _LAST_LEVEL | _MISS),
    "LLC writes": Event(CACHE, _LAST_LEVEL | _WRITE),
    "LLC write misses": Event(CACHE, _LAST_LEVEL | _WRITE | _MISS),
}
# They happen in the kernel, so without the right to watch it they would read 0.
_IN_KERNEL = ("context switches", "CPU migrations")
_MEMORY_EVENTS = ("memory reads", "memory writes")
_NAMES = (*_JOB_EVENTS, *_MEMORY_EVENTS)
_FORBIDDEN = "not permitted; see kernel.perf_event_paranoid"


class Perf(Backend):
    """Linux perf events: faults, switches, cycles, cache and memory traffic"""

    options: ClassVar = {"events": "*"}

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        try:
            os.close(events.open_event(_JOB_EVENTS["task clock"], events.USER_ONLY, pid=0))
        except OSError as error:
            raise Unavailable(f"perf events are {_reason(error)}") from error
        self._flags = events.USER_ONLY
        with suppress(OSError):
            os.close(events.open_event(_JOB_EVENTS["task clock"], 0, pid=0))
            self._flags = 0
        # Each counter's descriptors, with what one count is worth and the latest reading.
        self._sources: dict[int, list[tuple[int, float]]] = defaultdict(list)
        self._readings: dict[int, tuple[int, int, int]] = {}
        self._totals: dict[int, float] = defaultdict(float)
        self._rates = Rates()
        missing = defaultdict(list)
        wanted = profiling.option("events", units.words)
        for key, name in enumerate(_NAMES):
            try:
                if is_selected("perf", name, wanted):
                    self._register(key, name)
            except OSError as error:
                missing[_reason(error)].append(name)
        for reason, names in missing.items():
            profiling.notice(f"{', '.join(names)}: {reason}")

    def prepare(self, launch: Launch) -> None:
        """The program inherits the events. The recorder never calls exec, so it counts nothing."""
        flags, pids = self._flags | events.INHERIT, [launch.parent_pid]
        if launch.is_running:
            pids = list(map(int, os.listdir(f"/proc/{launch.parent_pid}/task")))
        else:
            flags |= events.DISABLED | events.ENABLE_ON_EXEC
        for key in (status.counter_id for status in self.profiling.active_counters()):
            for pid in pids if _NAMES[key] in _JOB_EVENTS else ():
                with suppress(ProcessLookupError):
                    opened = events.open_event(_JOB_EVENTS[_NAMES[key]], flags, pid=pid)
                    self._sources[key].append((opened, 1))
        self._read()

    def sample(self) -> None:
        self.profiling.report_counters(*self._read())

    def _read(self) -> tuple[dict[int, float], int]:
        for key, sources in self._sources.items():
            for descriptor, worth in sources:
                before = self._readings.get(descriptor, (0, 0, 0))
                now = events.read_count(descriptor)
                count, enabled_ns, running_ns = (a - b for a, b in zip(now, before, strict=True))
                # Events take turns on the hardware, so scale each up to the whole period.
                self._totals[key] += worth * count * enabled_ns / running_ns if running_ns else 0
                self._readings[descriptor] = now if running_ns else before
        now_ns = time.monotonic_ns()
        return self._rates.of(self._totals, now_ns), now_ns

    def _register(self, key: int, name: str) -> None:
        profiling, unit, multiplier = self.profiling, "1/s", 1.0
        scope = "the job's, in user space only" if self._flags else "the job's"
        if name in _MEMORY_EVENTS:
            unit, scope = "B/s", "the whole machine's, at its memory controllers"
            found = list(events.memory_events(is_write=name == _MEMORY_EVENTS[1]))
            if not found:
                raise OSError(errno.ENOENT, name)
            self._sources[key] = [
                (events.open_event(e, 0, cpu=cpu), each) for e, cpu, each in found
            ]
        elif name in _IN_KERNEL and self._flags:
            raise PermissionError(errno.EACCES, name)
        else:
            os.close(events.open_event(_JOB_EVENTS[name], self._flags, pid=0))
        if name == "task clock":
            unit, multiplier = "%", 1e-7
        category = profiling.register_category("perf")
        profiling.register_counter(
            key, category, name, unit=unit, description=scope, multiplier=multiplier
        )


def _reason(error: OSError) -> str:
    if isinstance(error, PermissionError):
        return _FORBIDDEN
    is_absent = error.errno in (errno.ENOENT, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOSYS)
    return "not offered by this machine" if is_absent else f"not available: {error.strerror}"
