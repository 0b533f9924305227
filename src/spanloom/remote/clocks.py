"""A host's clock against the client's, from round trips.

The host's reading lies between our two, so their middle is off by at most half of the time in
transit. The quickest trip of each burst is kept, and the best of those are joined by lines.
"""

import bisect
import json
import time
from pathlib import Path
from typing import NamedTuple

from spanloom.remote.link import Link

FILE_NAME = "clock.jsonl"
INTERVAL_S = 2
_MOST_PINGS, _LEAST_PINGS, _BURST_S = 48, 4, 0.05
_MOST_KNOTS = 4096

# The time of day, without the steps that setting it makes. This clock counts a laptop's sleep.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_BASE_NS = time.time_ns() - time.clock_gettime_ns(_CLOCK)


class Reading(NamedTuple):
    host_ns: int
    offset_ns: int  # to add to the host's time
    error_ns: int


class Fit(NamedTuple):
    knots: list[Reading]
    error_ns: int

    @property
    def drift_ppm(self) -> float:
        """How much faster the host's clock runs."""
        first, last = self.knots[0], self.knots[-1]
        return 1e6 * (first.offset_ns - last.offset_ns) / max(1, last.host_ns - first.host_ns)


def measure(link: Link, folder: Path) -> None:
    readings, began_s = list[Reading](), time.monotonic()
    while len(readings) < (_MOST_PINGS if time.monotonic() - began_s < _BURST_S else _LEAST_PINGS):
        sent, arrived, left, back = link.ping(lambda: time.clock_gettime_ns(_CLOCK))
        offset_ns = _BASE_NS + (sent + back - arrived - left) // 2
        readings.append(Reading(arrived, offset_ns, max(back - sent - left + arrived, 0) // 2 + 1))
    with (folder / FILE_NAME).open("a") as file:
        file.write("\n" + json.dumps(min(readings, key=lambda each: each.error_ns)))


def fit(folder: Path) -> Fit | None:
    readings = list[Reading]()
    for line in (
        (folder / FILE_NAME).read_text().splitlines() if (folder / FILE_NAME).exists() else ()
    ):
        try:
            reading = Reading(*map(int, json.loads(line)))
        except (ValueError, TypeError):  # the client was killed as it wrote
            continue
        if readings and not _is_same_clock(readings[-1], reading):
            break
        readings.append(reading)
    if not readings:
        return None
    good_ns = 2 * sorted(each.error_ns for each in readings)[len(readings) // 4]
    inner = [each for each in readings[1:-1] if each.error_ns <= good_ns]
    knots = sorted({readings[0], *inner[:: len(inner) // _MOST_KNOTS + 1], readings[-1]})
    # Should a reading that was left out contradict the lines, the bound grows by as much.
    excess_ns = max(abs(_offset_at(knots, e.host_ns) - e.offset_ns) - e.error_ns for e in readings)
    return Fit(knots, max(max(each.error_ns for each in knots), excess_ns))


def _is_same_clock(earlier: Reading, later: Reading) -> bool:
    """False after the host has started again, when the job is long over."""
    elapsed_ns = later.host_ns - earlier.host_ns
    return elapsed_ns > 0 and abs(later.offset_ns - earlier.offset_ns) < elapsed_ns // 100 + 10**9


def _offset_at(knots: list[Reading], host_ns: int) -> int:
    after = min(bisect.bisect_left(knots, (host_ns,)), len(knots) - 1)
    a, b = knots[max(after - 1, 0)], knots[after]
    return b.offset_ns - (b.offset_ns - a.offset_ns) * (b.host_ns - host_ns) // max(
        1, b.host_ns - a.host_ns
    )
