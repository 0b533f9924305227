"""Derive each span's depth, parent and self time, and each track's busy time."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa

from spanloom.model import engine, limits, progress
from spanloom.store._nesting import Sweep, in_span_order
from spanloom.store.parts import write_part

_BUCKET_ROWS = 1 << 18
_HELD_BYTES = 64 << 20


def derive(spans: str, count: int, first_id: int, folder: Path) -> None:
    """Write `nesting-*.parquet`, whose rows are in the order of `spans`, and `busy.parquet`.

    `parent_id` counts from `first_id`.
    """
    sweep = Sweep(_BUCKET_ROWS)
    with (
        progress.task("Nesting spans", count) as advance,
        engine.connect(folder / "spill") as database,
    ):
        ordered = database.sql(f"""
            SELECT track_id::BIGINT, start_ns, coalesce(duration_ns, -1), span_id - {first_id}
            FROM (FROM {spans}
                  ORDER BY track_id, start_ns, duration_ns DESC NULLS FIRST, span_id)""")
        for batch in ordered.to_arrow_reader(engine.BATCH_ROWS):
            sweep.add(*batch.columns)
            advance(batch.num_rows)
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
