"""A part of a trace, as a trace."""

from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from spanloom.export import carried, origins
from spanloom.export.layout import TIME_COLUMNS, metadata_of
from spanloom.model import engine, progress
from spanloom.model.schema import LABEL, SCHEMAS, Batch
from spanloom.store.stored import StoredTrace
from spanloom.store.writer import TraceWriter

_LAST_NS = (1 << 63) - 1


class Selection(NamedTuple):
    from_ns: int | None = None
    to_ns: int | None = None
    tracks: tuple[str, ...] = ()
    names: tuple[str, ...] = ()


def write_selection(trace: StoredTrace, selection: Selection, folder: Path) -> None:
    """A span that reaches into the stretch is kept whole. With names, flows are left out."""
    held = carried.held_by(trace)
    if selection.from_ns is not None:
        start_ns = max(-_LAST_NS, min(selection.from_ns, _LAST_NS))
        (at_start,) = carried.at_each(trace, held, [start_ns])
        held = at_start + [each for each in held if each.time_ns > start_ns]
    described = "concat_ws(' ', 'rank ' || rank, host, labels, process, pid, thread, tid)"
    tracks = f"(FROM {trace.stored('tracks')} WHERE {_holds(described, selection.tracks)})"
    is_kept = "track_id IN (SELECT track_id FROM kept)"
    low = -(1 << 63) if selection.from_ns is None else selection.from_ns
    high = 1 << 63 if selection.to_ns is None else selection.to_ns
    within = f"{is_kept} AND time_ns >= {low} AND time_ns < {high}"
    is_named = _holds("name", selection.names)
    conditions = {
        "tracks": is_kept,
        "spans": f"""{is_kept} AND {is_named} AND start_ns < {high}
                     AND (start_ns >= {low} OR coalesce(start_ns + duration_ns > {low}, true))""",
        "marks": f"{within} AND {is_named}",
        "samples": f"{within} AND {is_named}",
        "flow_ends": "false" if selection.names else within,
        "notices": "true",
    }
    with (
        progress.task("Selecting"),
        engine.scratch(trace.name) as (database, _),
        TraceWriter(folder) as writer,
    ):
        database.execute(f"CREATE TABLE kept AS FROM {tracks}")
        givers = set[str]()  # sources, by their metadata's file
        for table, condition in conditions.items():
            schema = SCHEMAS[table]
            for part in trace.parts(table):  # so that a batch is never larger than a part
                rows = part.stored(table, "true")
                query = f"SELECT {', '.join(schema.names)} FROM {rows} WHERE {condition}"
                for batch in database.sql(query).to_arrow_reader(engine.BATCH_ROWS // 4):
                    columns = zip(batch.columns, schema.types, strict=True)
                    writer.add(Batch.of_columns(table, [_as(*each) for each in columns]))
                    if table in TIME_COLUMNS and batch.num_rows:
                        givers.add(part.source["metadata"])
        database.register("carried", engine.as_stream(carried.as_batch(held).rows))
        kept = database.sql(f"FROM carried WHERE {conditions['samples']} ORDER BY ALL").fetchall()
        metadata = metadata_of(trace, [carried.Sample(*each) for each in kept])
        first, *others = trace.manifest["sources"]
        writer.finish(first["name"], "spanloom" if others else first["format"], metadata)
    used = [source for source in trace.manifest["sources"] if source["metadata"] in givers]
    whole = origins.of_stored(trace.manifest | {"sources": used} if used else trace.manifest)
    origins.note(folder, origins.parts_of(whole, selection) if selection != Selection() else whole)


def _as(column: pa.Array, kind: pa.DataType) -> pa.Array:
    return column.dictionary_encode() if kind == LABEL else column.cast(kind)


def _holds(column: str, patterns: tuple[str, ...]) -> str:
    """Any of them, anywhere in it and in any letter case. `*` is any text."""
    tests = (f"{column} ILIKE {engine.like(f'*{pattern}*')}" for pattern in patterns)
    return f"({' OR '.join(tests) or 'true'})"
