"""A backend's directory of counters, and the user's selection from it."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple


class CounterStatus(NamedTuple):
    counter_id: int
    global_id: int
    is_enabled: bool
    period_us: int
    """0 unless it is enabled."""


class Counter(NamedTuple):
    uid: int
    item: str
    name: str
    unit: str
    description: str
    category: str
    device: str | None
    counter_set: str | None
    multiplier: float
    is_delta: bool
    is_enabled: bool


def is_selected(item: str, name: str, patterns: Sequence[str]) -> bool:
    forms = name.lower(), f"{item}/{name}".lower()
    return not patterns or any(
        form == pattern or fnmatchcase(form, pattern)
        for pattern in map(str.lower, patterns)
        for form in forms
    )


class Rates:
    """Turns totals into amounts per second."""

    _LEAST_NS = 20_000_000  # over less, the kernel's coarse totals are mostly noise

    def __init__(self) -> None:
        self._before: dict[int, tuple[int, float]] = {}

    def of(self, totals: dict[int, float], time_ns: int) -> dict[int, float]:
        rates = {}
        for key, total in totals.items():
            then_ns, then = self._before.setdefault(key, (time_ns, total))
            if time_ns - then_ns >= self._LEAST_NS:
                self._before[key] = time_ns, total
                if total >= then:
                    rates[key] = (total - then) * 1e9 / (time_ns - then_ns)
        return rates
