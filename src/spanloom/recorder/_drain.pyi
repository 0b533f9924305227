import mmap
from collections.abc import Callable

from spanloom.model._columns import Events

class Tables:
    spans: Events
    marks: Events
    samples: Events

class RingReader:
    shortened: int
    dropped: int
    is_damaged: bool
    def __init__(self, memory: mmap.mmap, add_track: Callable[[bytes], int]) -> None: ...
    def drain(self, tables: Tables) -> float: ...
    def finish(self, tables: Tables) -> int: ...
