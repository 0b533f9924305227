"""The interface for sources of live events, and the built-in ones. See docs/backends.md."""

from spanloom.backends.backend import Backend, Unavailable
from spanloom.backends.counters import CounterStatus
from spanloom.backends.launch import Launch
from spanloom.backends.profiling import Profiling
from spanloom.backends.timeline import Guids, Relationship, Timeline

__all__ = [
    "Backend",
    "CounterStatus",
    "Guids",
    "Launch",
    "Profiling",
    "Relationship",
    "Timeline",
    "Unavailable",
]
