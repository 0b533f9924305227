from spanloom.model._columns import Events, Labels

REACHED_STOP: int
NEEDS_MORE: int
BROKEN: int
CLOSED: int
EVENT: int
OTHER_OBJECT: int

class Scanner:
    spans: Events
    marks: Events
    samples: Events
    flow_ends: Events
    edges: Events
    tracks: Labels
    descriptions: Labels
    tally: dict[str, int]
    after_event: bool
    def clear(self) -> None: ...
    def scan(self, data: bytearray, start: int, stop: int, size: int) -> tuple[int, int]: ...
    def classify(self, data: bytearray, start: int, size: int) -> int: ...
