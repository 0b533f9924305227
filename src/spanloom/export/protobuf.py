"""A trace as Perfetto's protobuf."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from spanloom.export._protobuf import Encoder
from spanloom.export.layout import TIME_COLUMNS, Layout
from spanloom.model import engine, progress
from spanloom.model.schema import PERFETTO_HEADER_FIELD, SCHEMAS

_MEMORY_BYTES = 384 << 20


def write(layout: Layout, file: BinaryIO) -> None:
    trace = layout.trace
    # Its times are whole numbers, so they need a base only to be positive.
    base_ns = min(layout.base_ns, 0)
    header = layout.header() | {
        "base_ns": base_ns,
        "has_correlations": False,
        "has_lost_times": False,
        "metadata": trace.metadata,
    }
    encoder = Encoder(layout.numbers, base_ns, json.dumps(header).encode(), PERFETTO_HEADER_FIELD)
    for pid, process in layout.processes.items():
        encoder.describe(pid, 0, " ".join(filter(None, [process["labels"], process["name"]])))
    for pid, tid, name, _ in layout.threads:
        encoder.describe(pid, tid, name)
    with (
        engine.scratch(trace.name, _MEMORY_BYTES) as (database, _),
        progress.task("Writing", sum(map(trace.row_count, TIME_COLUMNS))) as advance,
    ):

        def batches(table: str, more: str = "", order: str = "") -> Iterator[list[pa.Array]]:
            columns = ", ".join(SCHEMAS[table].names)
            query = f"SELECT {columns}{more} FROM {trace.in_order(table)} {order}"
            for batch in database.sql(query).to_arrow_reader(engine.BATCH_ROWS // 4):
                yield batch.columns
                file.write(encoder.take())
                layout.page_out()
                advance(batch.num_rows)

        order = "ORDER BY track_id, start_ns, duration_ns DESC NULLS FIRST, span_id"
        for *columns, rows in batches("spans", f", span_id - {trace.first_span_id}", order):
            encoder.add_spans(columns, rows, layout.siblings["spans"])
        encoder.end_spans()
        for columns in batches("marks"):
            encoder.add_marks(columns)
        for columns in batches("samples"):
            encoder.add_samples(columns)
        siblings = layout.siblings["flow_ends"]
        for columns in batches("flow_ends"):
            encoder.add_flow_ends(columns, siblings)
            siblings = siblings.slice(2 * len(columns[0]))
    file.write(encoder.take())
