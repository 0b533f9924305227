"""Join flow ends, which are stored singly, into flows."""

from pathlib import Path

from spanloom.model import engine
from spanloom.store import folders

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
    FROM linked WHERE role > 0 OR coalesce(next_role, 0) = 0
    ORDER BY time_ns, category, flow_id"""


def joined(ends: str) -> str:
    """SQL for the flows that `ends` make."""
    return _JOIN.format(ends=ends)


def derive(ends: str, folder: Path) -> None:
    target = folder / "flows.parquet"
    with engine.connect(folder / "spill") as database:
        database.execute(f"COPY ({joined(ends)}) TO {engine.literal(target)} (CODEC zstd)")
    folders.sync(target)
