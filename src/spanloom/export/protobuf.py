"""A trace as Perfetto's protobuf."""

import json
import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import BinaryIO

import pyarrow as pa

from spanloom.export import carried
from spanloom.export._protobuf import Encoder
from spanloom.export.layout import TIME_COLUMNS, Layout
from spanloom.model import engine, progress
from spanloom.model._columns import array_of
from spanloom.model.schema import PERFETTO_HEADER_FIELD
from spanloom.store.parts import column_bytes
from spanloom.store.stored import StoredTrace

_MEMORY_BYTES = 384 << 20
_BATCH_ROWS, _BATCH_BYTES = 1 << 13, 8 << 20
_USUAL_BYTES, _LARGE_BYTES = 512, 8 << 10  # what the sort has room for: in every row, and in some


def write(layout: Layout, file: BinaryIO) -> None:
    trace = layout.trace
    # Its times are whole numbers, so they need a base only to be positive.
    base_ns = min(layout.base_ns, 0)
    header = layout.header() | {
        "base_ns": base_ns,
        "has_correlations": False,
        "has_lost_times": False,
        "metadata": layout.metadata,
    }
    encoder = Encoder(layout.numbers, base_ns, json.dumps(header).encode(), PERFETTO_HEADER_FIELD)
    for pid, process in layout.processes.items():
        encoder.describe(pid, 0, " ".join(filter(None, [process["labels"], process["name"]])))
    for pid, tid, name, _ in layout.threads:
        encoder.describe(pid, tid, name)
    with (
        engine.scratch(trace.name, _MEMORY_BYTES) as (database, folder),
        progress.task("Writing", sum(map(trace.row_count, TIME_COLUMNS))) as advance,
        (folder / "args").open("w+b") as spool,
    ):

        def batches(queries: Iterable[str]) -> Iterator[list[pa.Array]]:
            for query in queries:
                for batch in database.sql(query).to_arrow_reader(_BATCH_ROWS):
                    yield batch.columns
                    file.write(encoder.take())
                    layout.page_out()
                    advance(batch.num_rows)

        def by_part(table: str) -> Iterator[list[pa.Array]]:
            """So that a batch is never larger than a part."""
            return batches(f"FROM {part.stored(table, 'true')}" for part in trace.parts(table))

        large = _LargeArguments(trace, spool)
        in_order = f"""
            SELECT track_id, name, category, start_ns, duration_ns, correlation,
                   if(strlen(args) > {large.least_bytes}, NULL, args),
                   span_id - {trace.first_span_id}
            FROM {trace.in_order("spans")}
            ORDER BY track_id, start_ns, duration_ns DESC NULLS FIRST, span_id"""
        for batch in batches([in_order]):
            for *columns, rows in large.restored(batch):
                encoder.add_spans(columns, rows, layout.siblings["spans"])
                file.write(encoder.take())
        encoder.end_spans()
        for columns in by_part("marks"):
            encoder.add_marks(columns)
        if layout.carried:
            encoder.add_samples(carried.as_batch(layout.carried).rows.columns, carried.CATEGORY)
        for columns in by_part("samples"):
            encoder.add_samples(columns)
        siblings = layout.siblings["flow_ends"]
        for columns in by_part("flow_ends"):
            encoder.add_flow_ends(columns, siblings)
            siblings = siblings.slice(2 * len(columns[0]))
    file.write(encoder.take())


class _LargeArguments:
    """They stay out of the sort, which holds 100,000 rows at a time, and wait in a file."""

    def __init__(self, trace: StoredTrace, spool: BinaryIO) -> None:
        self._parts, self._spool = trace.parts("spans"), spool
        are_many = any(
            column_bytes(part.path, "args") > _USUAL_BYTES * part.rows for part in self._parts
        )
        self.least_bytes = _USUAL_BYTES if are_many else _LARGE_BYTES

    def restored(self, columns: list[pa.Array]) -> Iterator[list[pa.Array]]:
        """The last two columns are the arguments, or null, and the spans' rows."""
        *others, args, rows = columns
        if not args.null_count:
            yield columns
            return
        texts, first, size = [], 0, 0
        for end, (text, row) in enumerate(zip(args.to_pylist(), rows.to_pylist(), strict=True), 1):
            texts.append(self._read(row) if text is None else text)
            size += len(texts[-1])
            if size > _BATCH_BYTES or end == len(rows):
                whole = array_of(texts, pa.string())
                yield [*(column[first:end] for column in others), whole, rows[first:end]]
                texts, first, size = [], end, 0

    def _read(self, row: int) -> str:
        rows, offsets = self._places
        at = bisect_left(rows, row)
        size = offsets[at + 1] - offsets[at]
        return os.pread(self._spool.fileno(), size, offsets[at]).decode()

    @cached_property
    def _places(self) -> tuple[Sequence[int], Sequence[int]]:
        """Fills the file. Gives their rows, and where each starts and the last ends."""
        batches = (each for part in self._parts for each in part.batches(["args"], _BATCH_ROWS))
        texts = (text for each in batches for text in each["args"].view(pa.binary()).to_pylist())
        rows, offsets = array("q"), array("q", [0])
        for row, text in enumerate(texts):
            if len(text) > self.least_bytes:
                rows.append(row)
                offsets.append(offsets[-1] + self._spool.write(text))
        self._spool.flush()
        return rows, offsets
