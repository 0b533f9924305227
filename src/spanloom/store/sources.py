"""A trace of several sources. Their parts stay as they were, and are placed on reading."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from spanloom.model import engine
from spanloom.store import cache
from spanloom.store.manifest import Placement, Source

EVENT_TIMES = ("start_ns", "end_ns", "time_ns")
_CORRELATIONS_APART = 10**15


def _amounts(placement: Mapping[str, Any], times: Collection[str]) -> dict[str, Any]:
    ids = {"track_id": placement["track_id"], "span_id": placement["span_id"]}
    return ids | dict.fromkeys(times, placement["time_ns"])


def placed(
    rows: str, columns: Collection[str], source: Source, times: Collection[str] = EVENT_TIMES
) -> str:
    """SQL for `rows` with the whole trace's ids and clock."""
    placement = source.get("placement")
    return _changed(rows, columns, placement, times) if placement else rows


def placed_by_file(rows: str, columns: Collection[str], owners: Sequence[Placement]) -> str:
    """As `placed`, for one scan of files that have those `owners`.

    It keeps the rows' order, which a union does not; but no filter reaches the files.
    """
    amounts = {
        key: f"{[owner[key] for owner in owners]}[file_index::BIGINT + 1]"
        for key in ("track_id", "span_id", "time_ns", "number")
    }
    return _changed(rows, columns, amounts, EVENT_TIMES)


def _changed(
    rows: str, columns: Collection[str], placement: Mapping[str, Any], times: Collection[str]
) -> str:
    number = placement["number"]
    changes = {name: f"{name} + {amount}" for name, amount in _amounts(placement, times).items()}
    changes["correlation"] = f"try(correlation + {number} * {_CORRELATIONS_APART})"
    changes["flow_id"] = f"'{number}:' || flow_id"
    if placement.get("rank") is not None:
        changes["rank"] = f"{placement['rank']}::INTEGER"
    if placement.get("host") is not None:
        changes["host"] = engine.literal(placement["host"])
    replaced = ", ".join(f"{sql} AS {name}" for name, sql in changes.items() if name in columns)
    return f"(SELECT * {replaced and f'REPLACE ({replaced})'} FROM {rows})"


def placed_row(row: dict[str, Any], source: Source) -> dict[str, Any]:
    """As `placed`, for a track or a notice."""
    if not (placement := source.get("placement")):
        return row
    amounts = _amounts(placement, EVENT_TIMES)
    moved = {key: row[key] + amounts[key] for key in amounts if row.get(key) is not None}
    named = {"rank": placement["rank"], "host": placement["host"]}
    return row | moved | {key: value for key, value in named.items() if value is not None}


def all_of(queries: Sequence[str]) -> str:
    """Nested evenly, since DuckDB bounds an expression's depth."""
    if len(queries) == 1:
        return queries[0]
    half = len(queries) // 2
    return f"(FROM {all_of(queries[:half])} UNION ALL FROM {all_of(queries[half:])})"


def link(file: Path, target: Path) -> None:
    """A file in the cache may be evicted. One of the user's must not even gain a link."""
    real = file.resolve()
    if real.is_relative_to(cache.root().resolve()):
        os.link(real, target)
    else:
        os.symlink(real, target)
