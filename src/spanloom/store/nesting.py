"""Derive each span's depth, parent and self time, and each track's busy time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from spanloom.model import limits, progress
from spanloom.store._nesting import Nesting, in_span_order
from spanloom.store._order import events_of
from spanloom.store.order import Order
from spanloom.store.parts import write_part
from spanloom.store.stored import StoredPart

_BUCKET_ROWS = 1 << 18
_HELD_BYTES = 64 << 20


def derive(parts: list[StoredPart], folder: Path) -> None:
    """Write `nesting-*.parquet`, whose rows are in the order of the spans', and `busy.parquet`.

    `parent_id` is the number of the parent's row.
    """
    sweep, order, count = Nesting(_BUCKET_ROWS), Order(folder), sum(part.rows for part in parts)
    with progress.task("Nesting spans", 2 * count) as advance:
        order.read(parts, ("track_id", "start_ns", "duration_ns"), _events, advance)
        for amount in order.feed(sweep):
            advance(amount)
            if sweep.held_bytes > _HELD_BYTES:
                for number, results in sweep.take_buckets():
                    with (folder / f"bucket-{number}").open("ab") as spilled:
                        spilled.write(results)
    write_part(folder / "busy.parquet", pa.table(sweep.finish(), ["track_id", "spans", "busy_ns"]))
    held = dict(sweep.take_buckets())

    def write_bucket(number: int) -> None:
        pieces = [held.pop(number)] if number in held else []
        if (spilled := folder / f"bucket-{number}").exists():
            pieces.append(pa.py_buffer(spilled.read_bytes()))
            spilled.unlink()
        rows = pa.table(in_span_order(pieces), ["depth", "parent_id", "self_ns"])
        write_part(folder / f"nesting-{number:06}.parquet", rows)

    with ThreadPoolExecutor(limits.thread_count()) as pool:
        list(pool.map(write_bucket, range(max(1, -(-count // _BUCKET_ROWS)))))


def _events(rows: pa.RecordBatch, *place: int) -> pa.Buffer:
    return events_of(rows["track_id"], rows["start_ns"], rows["duration_ns"], *place)
