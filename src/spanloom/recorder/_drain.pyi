from typing import Any

from spanloom.model._columns import Events

class Tables:
    spans: Events
    marks: Events
    samples: Events

class Rest:
    began: list[tuple[int, list[Any]]]
    ended: list[tuple[int, int]]
    messages: list[tuple[str, str]]
    waits: int
    latest_ns: int

class RingReader:
    is_damaged: bool
    is_backend: bool
    is_waited_for: bool
    position: int
    capacity: int
    head: int
    shortened: int
    dropped: tuple[int, int, int]
    def __init__(self, memory: memoryview, position: int) -> None: ...
    def drain(self, tables: Tables, most_bytes: int) -> Rest: ...
    def release(self) -> None: ...
