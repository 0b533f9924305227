from spanloom.model._columns import Events

class Meaning:
    def __init__(
        self, name: str, category: str, args: str, is_mark: bool, is_anchor: bool
    ) -> None: ...

class Decoder:
    spans: Events
    marks: Events
    flow_ends: Events
    tally: dict[str, int]
    shift_ns: int
    def __init__(self, flow_prefix: str) -> None: ...
    def begin(self, layout: object) -> None: ...
    def feed(self, data: bytes, at: int, is_dependencies: bool) -> int: ...
    def finish(self) -> None: ...
