"""Write a trace's index: lanes of spans, marks and samples, their names, and an outline."""

import json
import math
import re
from collections import defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pyarrow as pa

from spanloom.analysis.listing import COMPARED
from spanloom.model import progress
from spanloom.model.notices import notice_totals
from spanloom.store import folders
from spanloom.store._order import bounds_of, events_of
from spanloom.store.extent import extent_of, widest
from spanloom.store.order import Order
from spanloom.store.stored import StoredTrace
from spanloom.viewer._names import Names
from spanloom.viewer._pieces import InstantSink, SpanSink, Writer

_COLUMNS = {
    "spans": ("track_id", "name", "start_ns", "duration_ns"),
    "marks": ("track_id", "name", "time_ns"),
    "samples": ("track_id", "name", "unit", "time_ns", "value"),
}
_PIECE_ROWS = 1 << 18
_MOST_NAMES = 1 << 22
_ACTIVITY_BUCKETS = 1024
_MOST_GAPS = 10_000

Row = dict[str, Any]
Bounds = tuple[int | None, int | None, int | None]


def build(trace: StoredTrace, folder: Path) -> None:
    names, bounds = Names(_MOST_NAMES), list[Bounds]()

    def to_events(rows: pa.RecordBatch, *place: int) -> pa.Buffer:
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        starts = columns["start_ns" if "start_ns" in columns else "time_ns"]
        run = events_of(columns["track_id"], starts, columns.get("duration_ns"), *place)
        bounds.append(bounds_of(run))
        if "value" in columns:
            names.make_samples(run, columns["name"], columns["unit"], columns["value"])
        else:
            names.name_events(run, columns["name"])
        return run

    tracks, notices = trace.rows("tracks"), trace.rows("notices")
    with (
        progress.task("Indexing", 2 * sum(map(trace.row_count, _COLUMNS))) as advance,
        ExitStack() as files,
        ThreadPoolExecutor(1, "spanloom-sync") as syncer,
    ):
        orders = {table: Order(folder) for table in _COLUMNS}
        for table, order in orders.items():
            order.read(trace.parts(table), _COLUMNS[table], to_events, advance)
        extent = _extent(trace, bounds, notices)
        devices = {track["track_id"] for track in tracks if track["kind"] == "device"}
        writers, activity = {}, []
        for table, order in orders.items():
            events = files.enter_context((folder / table).open("wb"))
            nodes = files.enter_context((folder / f"{table}.nodes").open("wb"))
            writers[table] = writer = Writer(events, nodes, table == "samples", _PIECE_ROWS)
            sink = (
                SpanSink(writer, devices, extent["start"], extent["end"], _ACTIVITY_BUCKETS)
                if table == "spans"
                else InstantSink(writer)
            )
            syncing: Future[None] | None = None
            for amount in order.feed(sink):
                advance(amount)
                if not syncing or syncing.done():  # so that little is left for the end
                    syncing = syncer.submit(folders.sync, folder / table)
            activity += sink.finish() or []
            (folder / f"{table}.pieces").write_bytes(writer.table())
    outline = {
        **{name: str(time_ns) for name, time_ns in extent.items()},
        "activity": activity,
        "tracks": _described(tracks, writers, names),
        **_notices(notices),
    }
    (folder / "outline.json").write_text(json.dumps(outline, separators=(",", ":")))
    named = pa.record_batch(names.finish(), ["name", "colour", "family"])
    with pa.ipc.new_stream(str(folder / "names"), named.schema) as stream:
        stream.write_batch(named)
    for path in folder.iterdir():
        folders.sync(path)


def _extent(trace: StoredTrace, bounds: list[Bounds], notices: list[Row]) -> dict[str, int]:
    """Times count from `origin`. The view opens on `start` to `end`; strays go back to `first`."""
    earliest, latest, zero_end = widest(bounds)
    start, end = extent_of(earliest, latest, zero_end, trace.manifest.get("job")) or (0, 0)
    times = [start, end, *(time for time in (earliest, latest, zero_end) if time is not None)]
    first, end = min(*times, start if zero_end is None else 0), max(times)
    gone = [row["end_ns"] for row in notices if row["kind"] in ("overwritten_event", "left_out")]
    kept = min(max(filter(None, gone), default=start), end)
    shown = max(start, kept - (end - kept) // 10)  # enough of what is gone to say so
    return {"first": first, "origin": start, "start": shown, "end": end}


def _described(tracks: list[Row], writers: dict[str, Writer], names: Names) -> list[Row]:
    """The tracks that hold something, in the order to show them."""
    counters: dict[int, list[Row]] = defaultdict(list)
    for group, (_, _, low, high) in writers["samples"].groups.items():
        track_id, name, unit = names.series(group)
        low, high = (0, 0) if math.isnan(low) else (min(low, 0), max(high, 0))
        counter = {"series": str(group), "name": name, "unit": unit, "low": low, "high": high}
        counters[track_id].append(counter)
    with_spans, with_counters = (
        {_process(track) for track in tracks if track["track_id"] in ids}
        for ids in (writers["spans"].groups, counters)
    )
    described = []
    for track in sorted(tracks, key=lambda track: _place(track, with_spans, with_counters)):
        track_id = track["track_id"]
        spans, depths, _, _ = writers["spans"].groups.get(track_id, (0, 0, 0, 0))
        marks = writers["marks"].groups.get(track_id, (0,))[0]
        if spans or marks or track_id in counters:
            shown = ("host", "rank", "process", "thread", "pid", "tid", "kind", "labels")
            own = sorted(counters[track_id], key=lambda counter: _natural(counter["name"]))
            described.append(
                {key: track[key] for key in shown}
                | {
                    "id": track_id,
                    "spans": spans,
                    "depths": depths,
                    "marks": marks,
                    "counters": own,
                }
            )
    return described


def _place(track: Row, with_spans: set[object], with_counters: set[object]) -> tuple[object, ...]:
    """Processes with spans, with counters, then the rest; each kind in the producer's order."""
    return (
        track["host"] if track["host"] in COMPARED else "",
        track["rank"] or 0,
        _natural(track["host"] or ""),
        0 if _process(track) in with_spans else 1 if _process(track) in with_counters else 2,
        track["process_order"] or 0,
        track["kind"] == "device",
        _natural(track["pid"]),
        (track["tid"] != "steps", track["kind"] == "counters", track["kind"] in ("task", "async")),
        track["thread_order"] is None,
        track["thread_order"] or 0,
        _natural(track["tid"]),
    )


def _process(track: Row) -> object:
    return track["host"], track["rank"], track["pid"]


def _natural(text: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(24), text)


def _notices(notices: list[Row]) -> dict[str, list[Row]]:
    """Totals, and the stretches in which events were lost or not recorded."""
    placed = [row for row in notices if row["start_ns"] is not None and row["end_ns"] is not None]
    placed.sort(key=lambda row: row["start_ns"] - row["end_ns"])
    gaps = [
        {key: row[key] for key in ("kind", "count", "message")}
        | {"track": row["track_id"], "start": str(row["start_ns"]), "end": str(row["end_ns"])}
        for row in placed[:_MOST_GAPS]
    ]
    totals = [
        {"kind": kind, "count": count, "message": message}
        for kind, count, message in notice_totals(notices)
    ]
    return {"gaps": gaps, "notices": totals}
