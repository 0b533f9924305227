from spanloom.model._columns import Events

class DamageError(ValueError): ...

class Decoder:
    spans: Events
    marks: Events
    samples: Events
    tally: dict[str, int]
    totals: dict[int, int]
    inferences: int
    latest_ns: int
    shift_ns: int
    thread_bytes: int
    def __init__(self, reader: object, is_big_endian: bool) -> None: ...
    def feed(self, data: bytes) -> int: ...
    def finish(self) -> None: ...
