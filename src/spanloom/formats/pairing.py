"""Join begins and ends into spans, in whatever order they arrived.

They wait on disk until the last has come. Only their narrow columns are sorted by time and
matched. Names stay in arrival order and meet their durations afterwards. Arguments, which can be
of any size, stay out of the database, in a file of lines.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from spanloom.formats._matching import Matcher
from spanloom.formats._spool import Spool, merged_args
from spanloom.model import engine
from spanloom.model._columns import counting
from spanloom.model.notices import Notices
from spanloom.model.schema import LABEL, Batch, schema_of

# `kind` has its lowest bit set for an end. The other bits tell one tree of async spans from
# another, and are 0 for spans that belong to their track.
EDGES = schema_of(
    track_id=pa.int32(),
    name=LABEL,
    category=LABEL,
    time_ns=pa.int64(),
    kind=pa.int64(),
    correlation=pa.int64(),
    args=pa.string(),
    optional="correlation",
)
_SPOOLED = pa.schema(
    [*list(EDGES)[:-1], ("edge", pa.int64()), ("args_at", pa.int64()), ("turn", pa.int32())]
)
_PAIRS = pa.schema(
    [
        ("edge", pa.int64()),
        ("duration_ns", pa.int64()),
        ("track_id", pa.int32()),
        ("correlation", pa.int64()),
        ("args_at", pa.int64()),
    ]
)


class Lanes(Protocol):
    def pid(self, track_id: int) -> str: ...
    def add_lane(self, pid: str, name: str) -> int: ...


class Pairing:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch.absolute()
        self._spool = Spool()
        self._edges: pq.ParquetWriter | None = None
        self._count = 0

    def add(self, columns: Sequence[pa.Array]) -> None:
        self._edges = self._edges or self._open("edges", _SPOOLED, ["name", "category"])
        track, _, _, time, kind, _, args = columns
        lines, places, turns = self._spool.take(track, time, kind, args)
        with (self._scratch / "args").open("ab") as file:
            file.write(lines)
        spooled = [*columns[:-1], counting(self._count, len(track)), places, turns]
        self._edges.write_batch(pa.RecordBatch.from_arrays(spooled, schema=_SPOOLED))
        self._count += len(track)

    def spans(self, lanes: Lanes, notices: Notices) -> Iterator[Batch]:
        if self._edges is None:
            return
        self._edges.close()
        pa.default_memory_pool().release_unused()
        edges, pairs = (engine.read_parquet([self._scratch / name]) for name in ("edges", "pairs"))
        matcher = Matcher(lanes)
        with engine.connect(self._scratch / "spill") as database:
            in_time_order = database.sql(f"""
                SELECT time_ns, edge, kind, track_id::BIGINT, coalesce(correlation, -1), args_at,
                       CASE WHEN kind > 1 THEN category END
                FROM {edges} ORDER BY time_ns, turn, edge""")
            with self._open("pairs", _PAIRS, []) as matched:
                for batch in in_time_order.to_arrow_reader(engine.BATCH_ROWS):
                    matched.write_batch(_pairs(matcher.match(batch)))
                matched.write_batch(_pairs(matcher.finish()))
            notices.add("unmatched_end", matcher.unmatched)
            notices.add("unfinished_span", matcher.unfinished)
            spans = database.sql(f"""
                SELECT pair.track_id, name, category, time_ns, duration_ns,
                       coalesce(begin.correlation, nullif(pair.correlation, -1)),
                       begin.args_at, pair.args_at
                FROM (FROM {edges} WHERE kind & 1 = 0) AS begin
                POSITIONAL JOIN (FROM {pairs} ORDER BY edge) AS pair""")
            for batch in spans.to_arrow_reader(engine.BATCH_ROWS // 4):
                yield from self._with_args(batch)

    def _with_args(self, batch: pa.RecordBatch) -> Iterator[Batch]:
        path = self._scratch / "args"
        with path.open("rb") as begins, path.open("rb") as ends:
            while batch.num_rows:
                args = merged_args(begins, batch.column(6), ends, batch.column(7))
                track, name, category, *times = batch.slice(0, len(args)).columns[:6]
                labels = name.dictionary_encode(), category.dictionary_encode()
                yield Batch.of_columns("spans", [track, *labels, *times, args])
                batch = batch.slice(len(args))

    def _open(self, name: str, schema: pa.Schema, labels: list[str]) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            self._scratch / name, schema, use_dictionary=labels, write_statistics=False
        )


def _pairs(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(columns, schema=_PAIRS)
