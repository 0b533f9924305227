import pyarrow as pa

from spanloom.formats.pairing import Lanes

class Matcher:
    unmatched: int
    unfinished: int
    def __init__(self, lanes: Lanes) -> None: ...
    def match(self, edges: pa.RecordBatch) -> list[pa.Array]: ...
    def finish(self) -> list[pa.Array]: ...
