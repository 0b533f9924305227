"""A trace as Chrome JSON, in the order of its rows. Its first line is our header."""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO, NamedTuple, TypeVar

import pyarrow as pa

from spanloom.export import carried
from spanloom.export._chrome import encode
from spanloom.export.layout import TIME_COLUMNS, Layout
from spanloom.model import progress
from spanloom.model.parallel import ahead
from spanloom.model.schema import SCHEMAS
from spanloom.store import sources
from spanloom.store.parts import reading
from spanloom.store.stored import StoredPart

Result = TypeVar("Result")

ENDING = b"\n]}\n"
_BATCH_ROWS = 1 << 15


class Encoded(NamedTuple):
    table: str
    rows: pa.RecordBatch
    part: StoredPart
    number: int  # of its first row, among those of all tables
    text: pa.Buffer
    sizes: pa.Array


def write(layout: Layout, file: BinaryIO) -> None:
    file.write(opening(layout) + carried_over(layout, layout.carried))
    for text in each_encoded(layout, "Writing", lambda encoded: encoded.text):
        file.write(text)
    file.write(ENDING)


def opening(layout: Layout, **more: object) -> bytes:
    """Up to the last name, so every event that follows starts with a comma."""
    metadata = {key: value for key, value in layout.metadata.items() if key != "spanloom"}
    base = metadata.get("baseTimeNanoseconds")
    metadata["baseTimeNanoseconds"] = (base if type(base) is int else 0) + layout.base_ns
    names = [
        _described("process_labels" if key == "labels" else f"process_{key}", pid, 0, key, value)
        for pid, process in layout.processes.items()
        for key, value in process.items()
        if value is not None
    ]
    for pid, tid, name, order in layout.threads:
        names.append(_described("thread_name", pid, tid, "name", name))
        if order is not None:
            names.append(_described("thread_sort_index", pid, tid, "sort_index", order))
    names = names or [_described("process_name", 1, 0, "name", "empty")]
    head = f'{{"spanloom":{_compact(layout.header() | more)},\n{_compact(metadata)[1:-1]},\n'
    return (head + '"traceEvents":[\n' + ",\n".join(names)).encode()


def carried_over(layout: Layout, samples: Sequence[carried.Sample]) -> bytes:
    if not samples:
        return b""
    columns = carried.as_batch(samples).rows.columns
    text, _ = encode("samples", columns, layout.carrying_numbers, None, 0, -layout.base_ns, None)
    marked = b'\n{"ph":"C","cat":"%b"' % carried.CATEGORY
    return bytes(text).replace(b'\n{"ph":"C"', marked)


def each_encoded(layout: Layout, label: str, use: Callable[[Encoded], Result]) -> Iterator[Result]:
    """What `use` makes of each batch, in order. It runs on several threads."""
    trace = layout.trace

    def batches() -> Iterator[tuple[str, pa.RecordBatch, StoredPart, int, int]]:
        number = 0
        for table in TIME_COLUMNS:
            first = 0
            for part in trace.parts(table):
                for rows in part.batches(SCHEMAS[table].names, _BATCH_ROWS):
                    yield table, rows, part, first, number + first
                    first += rows.num_rows
                layout.page_out()
            number += first

    def work(job: tuple[str, pa.RecordBatch, StoredPart, int, int]) -> tuple[Result, int]:
        table, rows, part, first, number = job
        track_shift, time_shift = part.shifts
        apart = sources.correlation_shift(part.source) if layout.has_correlations else None
        siblings = layout.siblings[table].slice(2 * first) if table in layout.siblings else None
        with reading(part.path):
            columns = [rows[name] for name in SCHEMAS[table].names]
            if table == "flow_ends" and (placement := part.source.get("placement")):
                import pyarrow.compute as pc

                columns[-1] = pc.utf8_replace_slice(columns[-1], 0, 0, f"{placement['number']}:")
            shifts = track_shift, time_shift - layout.base_ns, apart
            text, sizes = encode(table, columns, layout.numbers, siblings, *shifts)
        return use(Encoded(table, rows, part, number, text, sizes)), rows.num_rows

    with progress.task(label, sum(map(trace.row_count, TIME_COLUMNS))) as advance:
        for result, count in ahead(work, batches()):
            yield result
            advance(count)
    pa.default_memory_pool().release_unused()


def _described(kind: str, pid: int, tid: int, key: str, value: object) -> str:
    return _compact({"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": {key: value}})


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
