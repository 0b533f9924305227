from collections.abc import Iterator

import pyarrow as pa

from spanloom.model._columns import Events, Labels

class Arrivals:
    are_in_order: bool
    def note(self, edges: pa.RecordBatch) -> None: ...

class Numbering:
    categories: Labels
    def take(self, edges: pa.RecordBatch, batch: int) -> tuple[list[pa.Array], pa.Buffer]: ...

class Joiner:
    def __init__(self, descriptor: int) -> None: ...
    def join(self, edges: pa.RecordBatch, pairs: bytes) -> Iterator[Events]: ...
