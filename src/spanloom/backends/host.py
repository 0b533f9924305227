"""The `host` item."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum, auto

import psutil

from spanloom.backends import Backend, Launch, Profiling
from spanloom.backends.counters import Rates

_FIRST_PERIOD_S = 0.025  # so that even a short program has rates, and is past its exec
_SEARCH_SHARE = 0.002  # of a core, for finding the job's processes


class Id(IntEnum):
    JOB_CPU = auto()
    JOB_MEMORY = auto()
    JOB_READ = auto()
    JOB_WRITE = auto()
    CPU = auto()
    MEMORY = auto()
    READ = auto()
    WRITE = auto()
    RECEIVED = auto()
    SENT = auto()


_COUNTERS = {
    Id.JOB_CPU: ("job", "CPU", "%", "of one core, over all of the job's processes"),
    Id.JOB_MEMORY: ("job", "memory", "B", "resident; shared pages count once for each process"),
    Id.JOB_READ: ("job", "disk read", "B/s", "from storage, not from the page cache"),
    Id.JOB_WRITE: ("job", "disk write", "B/s", "bound for storage"),
    Id.CPU: ("machine", "CPU", "%", "of all cores"),
    Id.MEMORY: ("machine", "memory", "B", "not available to new programs"),
    Id.READ: ("machine", "disk read", "B/s", "all disks"),
    Id.WRITE: ("machine", "disk write", "B/s", "all disks"),
    Id.RECEIVED: ("machine", "network received", "B/s", "all interfaces, loopback too"),
    Id.SENT: ("machine", "network sent", "B/s", "all interfaces, loopback too"),
}


class Host(Backend):
    """CPU, memory, disk and network, for the job and the machine"""

    period_s = 1  # a sample costs the machine about 4 ms, storing included

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        category = profiling.register_category("host")
        for key, (device, name, unit, description) in _COUNTERS.items():
            profiling.register_device(device)
            profiling.register_counter(
                key, category, name, unit=unit, description=description, device=device
            )
        self._cpu_before: tuple[float, float] | None = None
        self._rates = Rates()
        self._levels: dict[int, float] = {}
        self._totals: dict[int, float] = {}
        self._readers: list[Callable[[], None]] = [
            self._read_job,
            self._read_cpu,
            self._read_memory,
            self._read_disks,
            self._read_network,
        ]
        self._job: list[psutil.Process] = []
        self._search_at_s, self._last_pid = 0.0, b""

    def prepare(self, launch: Launch) -> None:
        self._recorder = os.getppid()

    def start(self, pid: int) -> None:
        with suppress(psutil.NoSuchProcess):
            self._job = [psutil.Process(pid)]
        self._read()
        time.sleep(_FIRST_PERIOD_S)

    def sample(self) -> None:
        self.profiling.report_counters(*self._read())

    def _read(self) -> tuple[dict[int, float], int]:
        now_ns = time.monotonic_ns()
        self._levels, self._totals = {}, {}
        for read in list(self._readers):
            try:
                read()
            except (OSError, NotImplementedError) as error:  # as in some sandboxes
                self._readers.remove(read)
                self.profiling.notice(
                    f"no {read.__name__.removeprefix('_read_')} counters: {error}"
                )
        return self._levels | self._rates.of(self._totals, now_ns), now_ns

    def _read_job(self) -> None:
        """A process that has been waited for counts in its parent's totals."""
        self._find_job()
        seconds = resident = read = written = 0.0
        for process in self._job:
            with suppress(psutil.Error):
                seconds += sum(process.cpu_times()[:4])
                resident += process.memory_info().rss
                with suppress(AttributeError):  # the kernel keeps no such account
                    moved = process.io_counters()
                    read, written = read + moved.read_bytes, written + moved.write_bytes
                    self._totals |= {Id.JOB_READ: read, Id.JOB_WRITE: written}
        if resident:
            self._levels[Id.JOB_MEMORY], self._totals[Id.JOB_CPU] = resident, 100 * seconds

    def _find_job(self) -> None:
        """Searching reads every process, so it is done only if one has been made since."""
        with open("/proc/loadavg", "rb") as file:
            last_pid = file.read().split()[-1]
        if last_pid == self._last_pid or time.monotonic() < self._search_at_s or not self._job:
            return
        began_s = time.process_time()
        with suppress(psutil.Error):
            root = self._job[0]
            found = root.children(recursive=True)
            ours = [process for process in found if process.pid == self._recorder]
            ours += ours[0].children(recursive=True) if ours else []
            self._job = [root, *(process for process in found if process not in ours)]
        self._last_pid = last_pid
        self._search_at_s = time.monotonic() + min(
            2, (time.process_time() - began_s) / _SEARCH_SHARE
        )

    def _read_cpu(self) -> None:
        """A share of the kernel's ticks: they are too coarse to divide by a short time."""
        times = psutil.cpu_times()
        busy = times.user + times.nice + times.system + times.irq + times.softirq
        rest = times.idle + times.iowait + times.steal
        busy_before, rest_before = self._cpu_before or (busy, rest)
        self._cpu_before = busy, rest
        used, unused = max(busy - busy_before, 0), max(rest - rest_before, 0)
        if used or unused:
            self._levels[Id.CPU] = 100 * (used / (used + unused))

    def _read_memory(self) -> None:
        memory = psutil.virtual_memory()
        self._levels[Id.MEMORY] = memory.total - memory.available

    def _read_disks(self) -> None:
        if disks := psutil.disk_io_counters(nowrap=False):
            self._totals |= {Id.READ: disks.read_bytes, Id.WRITE: disks.write_bytes}

    def _read_network(self) -> None:
        if network := psutil.net_io_counters(nowrap=False):
            self._totals |= {Id.RECEIVED: network.bytes_recv, Id.SENT: network.bytes_sent}
