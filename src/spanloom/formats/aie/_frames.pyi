from collections.abc import Sequence

from spanloom.formats.aie._packets import Packets
from spanloom.model._columns import Events

WINDOW: int
FUNCTIONS: int
PAIRS: int

class Unit:
    key: int
    mode: int
    start_timer: int
    length_cycles: int
    overruns: int
    has_stop: bool
    is_unaligned: bool
    counts: dict[int, int]
    def describe(
        self, calls: int, returns: int, pairs: Sequence[tuple[int, int]], heartbeats: int
    ) -> None: ...
    def place(self, cycle: int, time_ns: int, cycle_ns: float) -> None: ...
    def time_of(self, cycle: int) -> int: ...

class Decoder:
    spans: Events
    units: dict[int, Unit]
    holes: list[tuple[Unit, int, int]]
    device: int
    damaged: int
    skipped: int
    joined: int
    cut: int
    def __init__(self, reader: object) -> None: ...
    def decode(self, packets: Packets, most_spans: int) -> bool: ...
    def finish(self, most_spans: int) -> bool: ...
    def name_functions(self, has_ended: bool) -> None: ...
