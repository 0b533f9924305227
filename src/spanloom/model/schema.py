"""The stored tables, and the batches in which sources hand them to the store.

Users see these through views: `spans` gains `span_id`, `unfinished` and its nesting, and
`flow_ends` is joined into `flows`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from spanloom.model._columns import array_of

LABEL = pa.dictionary(pa.int32(), pa.string())


def schema_of(optional: str = "", **columns: pa.DataType) -> pa.Schema:
    return pa.schema(
        pa.field(name, kind, name in optional.split()) for name, kind in columns.items()
    )


_TEXT, _INT32, _INT64 = pa.string(), pa.int32(), pa.int64()

SCHEMAS: dict[str, pa.Schema] = {
    "tracks": schema_of(
        track_id=_INT32,
        host=_TEXT,
        rank=_INT32,
        process=_TEXT,
        thread=_TEXT,
        pid=_TEXT,
        tid=_TEXT,
        kind=_TEXT,
        labels=_TEXT,
        process_order=_INT64,
        thread_order=_INT64,
        optional="host rank process thread labels process_order thread_order",
    ),
    "spans": schema_of(
        track_id=_INT32,
        name=LABEL,
        category=LABEL,
        start_ns=_INT64,
        duration_ns=_INT64,
        correlation=_INT64,
        args=_TEXT,
        optional="duration_ns correlation",
    ),
    "marks": schema_of(track_id=_INT32, name=LABEL, category=LABEL, time_ns=_INT64, args=_TEXT),
    "samples": schema_of(
        track_id=_INT32, name=LABEL, unit=LABEL, time_ns=_INT64, value=pa.float64()
    ),
    "flow_ends": schema_of(
        track_id=_INT32, name=LABEL, category=LABEL, time_ns=_INT64, role=_INT32, flow_id=_TEXT
    ),
    "notices": schema_of(
        kind=_TEXT,
        count=_INT64,
        message=_TEXT,
        track_id=_INT32,
        start_ns=_INT64,
        end_ns=_INT64,
        optional="track_id start_ns end_ns",
    ),
}
PERFETTO_HEADER_FIELD = 54_321  # of a packet; it and the next are ours, and Perfetto skips them
EVENT_TABLES = ("spans", "marks", "samples", "flow_ends")


def table_of(rows: Sequence[Mapping[str, object]], columns: Mapping[str, pa.DataType]) -> pa.Table:
    arrays = [array_of([row.get(name) for row in rows], kind) for name, kind in columns.items()]
    return pa.table(arrays, list(columns))


class Batch(NamedTuple):
    """Some rows of one table."""

    table: str
    rows: pa.RecordBatch

    @classmethod
    def of_columns(cls, table: str, columns: Sequence[pa.Array]) -> "Batch":
        return cls(table, pa.RecordBatch.from_arrays(columns, schema=SCHEMAS[table]))

    @classmethod
    def of_rows(cls, table: str, rows: Iterable[Mapping[str, object]]) -> "Batch":
        listed = list(rows)
        columns = [
            array_of([row.get(field.name) for row in listed], field.type)
            for field in SCHEMAS[table]
        ]
        return cls.of_columns(table, columns)

    @classmethod
    def of_tuples(cls, table: str, rows: Iterable[Sequence[object]]) -> "Batch":
        """At least one row, each with a value for every column."""
        columns = zip(zip(*rows, strict=True), SCHEMAS[table].types, strict=True)
        return cls.of_columns(table, [array_of(list(values), kind) for values, kind in columns])

    @classmethod
    def decode(cls, table: str, encoded: pa.Buffer) -> "Batch":
        return cls(table, pa.ipc.open_stream(encoded).read_next_batch())

    def encode(self, sink: pa.NativeFile) -> None:
        with pa.ipc.new_stream(sink, self.rows.schema) as stream:
            stream.write_batch(self.rows)

    def checked(self) -> "Batch":
        """For rows from another process. Raises `ValueError` if they could not be stored."""
        self.rows.validate(full=True)
        columns = zip(SCHEMAS[self.table], self.rows.columns, strict=True)
        if self.rows.schema != SCHEMAS[self.table] or any(
            (column.null_count and not field.nullable)
            or (field.type == LABEL and column.dictionary.null_count)
            for field, column in columns
        ):
            raise ValueError(f"rows do not fit the table {self.table}")
        return self
