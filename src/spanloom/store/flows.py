"""Join flow ends, which are stored singly, into flows."""

from pathlib import Path
from typing import TYPE_CHECKING

from spanloom.model import engine
from spanloom.store import folders

if TYPE_CHECKING:
    import duckdb

COLUMNS = {
    "flow_id": "VARCHAR",
    "name": "VARCHAR",
    "category": "VARCHAR",
    "from_track": "INTEGER",
    "from_ns": "BIGINT",
    "to_track": "INTEGER",
    "to_ns": "BIGINT",
}

# Roles: 0 start, 1 step, 2 finish. A step or finish comes from the latest start or step before
# it, so ids can be reused. An id's first start sorts first whatever its time, because a device's
# clock can put the work before its launch.
_JOIN = """
    WITH keyed AS (
        SELECT *, CASE WHEN role = 0 AND time_ns = min(time_ns) FILTER (role = 0)
                                         OVER (PARTITION BY category, flow_id)
                       THEN NULL ELSE time_ns END AS order_ns
        FROM {ends}),
    linked AS (
        SELECT *, lead(role) OVER flow AS next_role,
               lag(CASE WHEN role < 2 THEN track_id END IGNORE NULLS) OVER flow AS source_track,
               lag(CASE WHEN role < 2 THEN time_ns END IGNORE NULLS) OVER flow AS source_ns
        FROM keyed
        WINDOW flow AS (PARTITION BY category, flow_id
                        ORDER BY order_ns NULLS FIRST, role, track_id))
    SELECT flow_id, name, category,
           if(role = 0, track_id, source_track) AS from_track,
           if(role = 0, time_ns, source_ns) AS from_ns,
           if(role = 0, NULL, track_id) AS to_track,
           if(role = 0, NULL, time_ns) AS to_ns
    FROM linked WHERE role > 0 OR coalesce(next_role, 0) = 0"""
# Most ids have at most one start and one finish, and those need no sorting to be joined.
_GROUPED = """
    SELECT flow_id, coalesce(any_value(if(role = 2, name, NULL)), any_value(name)) AS name,
           category, max(if(role = 0, track_id, NULL)) AS from_track,
           max(if(role = 0, time_ns, NULL)) AS from_ns,
           max(if(role = 2, track_id, NULL)) AS to_track, max(if(role = 2, time_ns, NULL)) AS to_ns,
           count(*) = (from_ns IS NOT NULL)::INTEGER + (to_ns IS NOT NULL)::INTEGER AS is_simple
    FROM {ends} GROUP BY category, flow_id"""
_ORDER = "ORDER BY coalesce(to_ns, from_ns), category, flow_id"
_SHARE_ROWS = 2_000_000  # a window must fit in memory


def joined(ends: str) -> str:
    """SQL for the flows that `ends` make."""
    return f"{_JOIN.format(ends=ends)} {_ORDER}"


def shares(database: "duckdb.DuckDBPyConnection", ends: str, count: int, file: Path) -> list[str]:
    """`count` ends, as sets of whole flows that are small enough to join. It may write `file`."""
    if (share_count := -(-count // _SHARE_ROWS)) < 2:
        return [ends]
    shared = f"SELECT *, hash(category, flow_id) % {share_count} AS share FROM {ends}"
    database.execute(f"COPY ({shared} ORDER BY share) TO {engine.literal(file)} (FORMAT parquet)")
    rows = engine.read_parquet([file])
    return [f"(FROM {rows} WHERE share = {number})" for number in range(share_count)]


def derive(ends: str, count: int, folder: Path) -> None:
    target, shared = folder / "flows.parquet", folder / "ends"
    with engine.connect(folder / "spill") as database:
        columns = ", ".join(map(" ".join, COLUMNS.items()))
        database.execute(f"CREATE TABLE flows ({columns}, is_simple BOOLEAN)")
        for share in shares(database, ends, count, shared):
            ((first,),) = database.execute("SELECT count(*) FROM flows").fetchall()
            ids = f"(FROM flows WHERE rowid >= {first} AND NOT is_simple)"
            others = f"(FROM {share} SEMI JOIN {ids} USING (category, flow_id))"
            database.execute(f"""
                INSERT INTO flows {_GROUPED.format(ends=share)};
                INSERT INTO flows SELECT *, true FROM ({_JOIN.format(ends=others)})""")
        database.execute(f"""
            COPY (SELECT * EXCLUDE (is_simple) FROM flows WHERE is_simple {_ORDER})
            TO {engine.literal(target)} (CODEC zstd, COMPRESSION_LEVEL 1, PARQUET_VERSION v2)""")
    shared.unlink(missing_ok=True)
    folders.sync(target)
