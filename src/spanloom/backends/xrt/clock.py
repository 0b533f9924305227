"""When a process's XRT clock was at zero. No file says so, but its files' appearance bounds it.

XRT creates `summary.csv`, starts its clock, creates a trace file, and only then times a call.
"""

import mmap
import re
from dataclasses import dataclass, field
from pathlib import Path

from spanloom.backends.xrt.arrivals import Arrival

_CALL = re.compile(rb"\n\d+,0,(\d{1,12})\.(\d{6}),\d+,(?:\w*API_CALL|USER_RANGE)")


@dataclass
class Clock:
    """`zero_ns` stays as it is once rows have used it. Later bounds only tell how good it is."""

    run: int
    # Before the run's first file, and after its first trace file. They may be another process's.
    before_ns: int
    after_ns: int
    lows_ns: list[int] = field(default_factory=list)
    highs_ns: list[int] = field(default_factory=list)
    zero_ns: int | None = None

    def learn(self, arrival: Arrival) -> None:
        """From one of the process's own files, other than a later dump, once it is written."""
        self.highs_ns.append(arrival.present_ns)
        if (call_ns := _first_call_ns(arrival.path)) is not None:
            self.lows_ns.append(arrival.absent_ns - call_ns)

    def fixed(self) -> int:
        if self.zero_ns is None:
            low_ns, high_ns = self._bounds()
            self.zero_ns = (min(max(low_ns, self.before_ns), high_ns) + high_ns) // 2
        return self.zero_ns

    def error_ns(self) -> int:
        return max(abs(bound_ns - self.fixed()) for bound_ns in self._bounds())

    def _bounds(self) -> tuple[int, int]:
        low_ns = max(self.lows_ns, default=self.before_ns)
        is_own = self.after_ns >= low_ns or not self.highs_ns
        return low_ns, min(self.highs_ns + [self.after_ns] * is_own)


def _first_call_ns(path: Path) -> int | None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        at = text.find(b"\nEVENTS\n")
        found = _CALL.search(text[at : at + 4096]) if at >= 0 else None
    return int(found[1] + found[2]) if found else None
