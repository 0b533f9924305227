from io import FileIO

import pyarrow as pa

_Event = tuple[int, int, int, int, bool, int]

class Lanes:
    def __init__(
        self, file: FileIO, events: pa.Buffer, nodes: pa.Buffer, pieces: pa.Buffer
    ) -> None: ...
    def around(
        self, group: int, depth: int, start: int, row: int
    ) -> tuple[_Event | None, _Event | None]: ...
    def sample_at(self, group: int, time: int) -> tuple[int, float] | None: ...
