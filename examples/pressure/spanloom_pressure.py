import time
from pathlib import Path

from spanloom.backends import Backend, Profiling, Unavailable

LOAD, RUNNABLE = range(2)


class Pressure(Backend):
    """The machine's load, and when more threads want to run than a limit"""

    options = {"limit": "4"}  # noqa: RUF012

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        if not Path("/proc/loadavg").exists():
            raise Unavailable("there is no /proc/loadavg")
        category = profiling.register_category("scheduler")
        profiling.register_counter(LOAD, category, "load")
        profiling.register_counter(RUNNABLE, category, "runnable", unit="threads")
        self.limit, self.last_ns = profiling.option("limit", int), time.monotonic_ns()

    def sample(self) -> None:
        load, _, _, threads, _ = Path("/proc/loadavg").read_text().split()
        runnable, now_ns = int(threads.partition("/")[0]), time.monotonic_ns()
        self.profiling.report_counters({LOAD: float(load), RUNNABLE: runnable}, now_ns)
        if runnable > self.limit:
            track = self.profiling.track("machine", "scheduler")
            self.profiling.span(track, "crowded", self.last_ns, now_ns)
        self.last_ns = now_ns
