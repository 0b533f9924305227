import pyarrow as pa

from spanloom.formats.pairing import Lanes

class Matcher:
    unmatched: int
    unfinished: int
    def __init__(self, lanes: Lanes) -> None: ...
    def match(
        self,
        times: pa.Array,
        edges: pa.Array,
        kinds: pa.Array,
        tracks: pa.Array,
        categories: pa.Array,
    ) -> list[pa.Array]: ...
    def finish(self) -> list[pa.Array]: ...
