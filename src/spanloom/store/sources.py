"""A trace of several sources. Their parts stay as they were, and are placed on reading."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.model import engine
from spanloom.store import cache
from spanloom.store.manifest import Placement, Source

if TYPE_CHECKING:
    import pyarrow as pa

EVENT_TIMES = ("start_ns", "end_ns", "time_ns")
_CORRELATIONS_APART = 10**15


def _amounts(placement: Mapping[str, Any], times: Collection[str]) -> dict[str, Any]:
    ids = {"track_id": placement["track_id"], "span_id": placement["span_id"]}
    return ids | dict.fromkeys(times, placement["time_ns"])


def placed(
    rows: str, columns: Collection[str], source: Source, times: Collection[str] = EVENT_TIMES
) -> str:
    """SQL for `rows` with the whole trace's ids and clock."""
    if not (placement := source.get("placement")):
        return rows
    rank, host = placement["rank"], placement["host"]
    named = {
        "rank": "NULL" if rank is None else rank,
        "host": engine.literal(host) if host else "NULL",
        "has_lost_times": placement.get("has_lost_times"),
    }
    return _changed(rows, columns, {**placement, **named}, times)


def placed_by_file(rows: str, columns: Collection[str], owners: Sequence[Placement]) -> str:
    """As `placed`, for one scan of files that have those `owners`.

    It keeps the rows' order, which a union does not; but no filter reaches the files.
    """

    def by_file(key: str, write: Callable[[Any], str] = str) -> str:
        values = (
            "NULL" if (value := dict(owner).get(key)) is None else write(value) for owner in owners
        )
        return f"[{', '.join(values)}][file_index::BIGINT + 1]"

    amounts = {key: by_file(key) for key in ("track_id", "span_id", "time_ns", "number", "rank")}
    if any(owner.get("has_lost_times") for owner in owners):
        amounts["has_lost_times"] = by_file("has_lost_times")
    return _changed(rows, columns, amounts | {"host": by_file("host", engine.literal)}, EVENT_TIMES)


def _changed(
    rows: str, columns: Collection[str], values: Mapping[str, Any], times: Collection[str]
) -> str:
    """`values` is a placement, as SQL."""
    changes = {name: f"{name} + {amount}" for name, amount in _amounts(values, times).items()} | {
        "correlation": f"try(correlation + {values['number']} * {_CORRELATIONS_APART})",
        "flow_id": f"{values['number']} || ':' || flow_id",
        "rank": f"coalesce({values['rank']}, rank)::INTEGER",
        "host": f"coalesce({values['host']}::VARCHAR, host)",
    }
    if is_lossy := values.get("has_lost_times"):
        changes |= {name: f"if({is_lossy} AND {name} = 0, 0, {changes[name]})" for name in times}
    replaced = ", ".join(f"{sql} AS {name}" for name, sql in changes.items() if name in columns)
    return f"(SELECT * {replaced and f'REPLACE ({replaced})'} FROM {rows})"


def correlation_shift(source: Source) -> int:
    return source["placement"]["number"] * _CORRELATIONS_APART if "placement" in source else 0


def placed_row(row: dict[str, Any], source: Source) -> dict[str, Any]:
    """As `placed`, for a track or a notice."""
    if not (placement := source.get("placement")):
        return row
    amounts = _amounts(placement, EVENT_TIMES)
    moved = {key: row[key] + amounts[key] for key in amounts if row.get(key) is not None}
    named = {"rank": placement["rank"], "host": placement["host"]}
    return row | moved | {key: value for key, value in named.items() if value is not None}


def with_zeros_as(time_ns: int, rows: "pa.RecordBatch") -> "pa.RecordBatch":
    import pyarrow as pa
    import pyarrow.compute as pc

    from spanloom.model._columns import array_of

    lost = array_of([time_ns], pa.int64())[0]
    for at, field in enumerate(rows.schema):
        if field.name in EVENT_TIMES:
            rows = rows.set_column(at, field, pc.if_else(rows[at].cast(pa.bool_()), rows[at], lost))
    return rows


def link(file: Path, target: Path) -> None:
    """A file in the cache may be evicted. One of the user's must not even gain a link."""
    real = file.resolve()
    if real.is_relative_to(cache.root().resolve()):
        os.link(real, target)
    else:
        os.symlink(real, target)
