from spanloom.model._columns import Events

class Decoder:
    spans: Events
    marks: Events
    samples: Events
    flow_ends: Events
    links: Events
    edges: Events
    tally: dict[str, int]
    others: dict[int, int]
    def __init__(self, reader: object, header_field: int) -> None: ...
    def feed(self, data: bytes, is_unpacked: bool = False) -> int: ...
