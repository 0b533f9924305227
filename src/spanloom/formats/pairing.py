"""Join begins and ends into spans, in whatever order they arrived.

They wait on disk until the last has come. Only their narrow columns are sorted by time and
matched; names and arguments stay in arrival order and meet their durations afterwards.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from spanloom.formats._matching import Matcher
from spanloom.model import engine
from spanloom.model._columns import counting
from spanloom.model.notices import Notices
from spanloom.model.schema import LABEL, Batch

# `kind` has its lowest bit set for an end. The other bits tell one tree of async spans from
# another, and are 0 for spans that belong to their track.
EDGES = pa.schema(
    pa.field(name, kind, name == "correlation")
    for name, kind in {
        "track_id": pa.int32(),
        "name": LABEL,
        "category": LABEL,
        "time_ns": pa.int64(),
        "kind": pa.int64(),
        "correlation": pa.int64(),
        "args": pa.string(),
    }.items()
)
_NUMBERED = EDGES.append(pa.field("edge", pa.int64(), nullable=False))
_PAIRS = pa.schema(
    [
        ("begin", pa.int64()),
        ("end", pa.int64()),
        ("duration_ns", pa.int64()),
        ("track_id", pa.int32()),
    ]
)


class Lanes(Protocol):
    def pid(self, track_id: int) -> str: ...
    def add_lane(self, pid: str, name: str) -> int: ...


class Pairing:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._edges: pq.ParquetWriter | None = None
        self._count = 0

    def add(self, columns: Sequence[pa.Array]) -> None:
        self._edges = self._edges or self._open("edges", _NUMBERED, ["name", "category"])
        numbers = counting(self._count, len(columns[0]))
        self._edges.write_batch(pa.RecordBatch.from_arrays([*columns, numbers], schema=_NUMBERED))
        self._count += len(numbers)

    def spans(self, lanes: Lanes, notices: Notices) -> Iterator[Batch]:
        if self._edges is None:
            return
        self._edges.close()
        edges, pairs = (engine.read_parquet([self._scratch / name]) for name in ("edges", "pairs"))
        matcher = Matcher(lanes)
        with engine.connect(self._scratch / "spill") as database:
            in_time_order = database.sql(f"""
                SELECT time_ns, edge, kind, track_id::BIGINT,
                       CASE WHEN kind > 1 THEN category END
                FROM {edges} ORDER BY time_ns, edge""")
            with self._open("pairs", _PAIRS, []) as matched:
                for batch in in_time_order.to_arrow_reader(engine.BATCH_ROWS):
                    matched.write_batch(_pairs(matcher.match(*batch.columns)))
                matched.write_batch(_pairs(matcher.finish()))
            notices.add("unmatched_end", matcher.unmatched)
            notices.add("unfinished_span", matcher.unfinished)
            spans = database.sql(f"""
                SELECT pair.track_id, name, category, time_ns, duration_ns,
                       coalesce(begin.correlation, pair.correlation),
                       CASE WHEN pair.args IS NULL THEN begin.args
                            WHEN begin.args = '{{}}' THEN pair.args
                            ELSE json_merge_patch(begin.args, pair.args)::VARCHAR END
                FROM (FROM {edges} WHERE kind & 1 = 0) AS begin
                POSITIONAL JOIN (
                    SELECT track_id, duration_ns, correlation, args FROM {pairs}
                    LEFT JOIN (SELECT edge AS "end", correlation, args FROM {edges}
                               WHERE kind & 1 = 1 AND args <> '{{}}') USING ("end")
                    ORDER BY begin) AS pair""")
            for batch in spans.to_arrow_reader(engine.BATCH_ROWS // 8):
                track, name, category, *rest = batch.columns
                columns = [track, name.dictionary_encode(), category.dictionary_encode(), *rest]
                yield Batch.of_columns("spans", columns)

    def _open(self, name: str, schema: pa.Schema, labels: list[str]) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            self._scratch / name, schema, use_dictionary=labels, write_statistics=False
        )


def _pairs(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(columns, schema=_PAIRS)
