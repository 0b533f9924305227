"""Where the time went: the trace's extent, its busiest tracks, its top names and its counters."""

from functools import partial
from typing import TYPE_CHECKING

import pyarrow as pa

from spanloom.analysis.answers import answers
from spanloom.analysis.vocabulary import IS_RECORDED_STEP
from spanloom.model import engine, progress
from spanloom.store.extent import extent_of
from spanloom.store.stored import NOTICE_TOTALS, UNFINISHED, StoredTrace

if TYPE_CHECKING:
    import duckdb

SECTIONS = ("overview", "open_spans", "tracks", "by_total", "by_self", "counters", "notices")
_VERSION = 4
_MOST_THREADS, MOST_NAMES = 1024, 8
_SIGNS_OF_TROUBLE = (
    "unfinished_span",
    "still_recording",
    "recorder_stopped",
    "recorder_died",
    "recording_cut_off",
)
# With the message's first line that is not just a rule.
_RAISED = r"""concat(name, nullif(': ' || regexp_extract(args ->> 'message', '.*[\pL\d].*'), ': '),
                     ', at ' || (args ->> 'place'), ' in ' || (args ->> 'stack'))"""


def summarize(trace: StoredTrace, top: int) -> dict[str, pa.Table]:
    """Each ranking holds its `top` rows. Notices are all there."""
    if top < 1:
        raise ValueError("top must be at least 1")
    return answers(trace, ("summary", _VERSION, top), SECTIONS, partial(_tables, trace, top))


def overview_of(trace: StoredTrace) -> dict[str, int]:
    with engine.scratch(trace.name) as (database, _):
        return dict(database.sql(_overview(database, trace)[0]).to_arrow_table().to_pylist()[0])


def _tables(trace: StoredTrace, top: int) -> dict[str, pa.Table]:
    with engine.scratch(trace.name) as (database, _):
        queries = _queries(trace, top, database)
        return {name: database.sql(query).to_arrow_table() for name, query in queries.items()}


def _queries(trace: StoredTrace, top: int, database: "duckdb.DuckDBPyConnection") -> dict[str, str]:
    spans, busy = trace.nested_spans(), trace.busy_tracks()
    with progress.task("Summarizing"):
        _total_names(database, trace, spans, top)
        overview, unfinished = _overview(database, trace)
        return {
            "overview": overview,
            "open_spans": _open_spans(database, trace, unfinished),
            "tracks": f"""
                SELECT track_id, rank, coalesce(process, pid) AS process,
                       coalesce(thread, tid) AS thread, labels, spans, busy_ns
                FROM {busy} AS busy JOIN {trace.stored("tracks")} USING (track_id)
                WHERE NOT (tid = 'steps' AND thread IS NOT DISTINCT FROM tid)
                ORDER BY busy_ns DESC, track_id LIMIT {top}""",
            "by_total": f"FROM names ORDER BY total_ns DESC, name LIMIT {top}",
            "by_self": f"FROM names ORDER BY self_ns DESC, name LIMIT {top}",
            "counters": f"""
                SELECT name, unit, count(*) AS count, min(value) AS min,
                       avg(value) FILTER (isfinite(value)) AS mean,
                       max(value) FILTER (NOT isnan(value)) AS max, arg_max(value, time_ns) AS last
                FROM {trace.stored("samples")} GROUP BY name, unit
                ORDER BY min(track_id) IN (
                    SELECT track_id FROM {trace.stored("tracks")} WHERE kind = 'counters'),
                    min(track_id) IN (
                    SELECT track_id FROM {trace.stored("tracks")} WHERE process = 'machine'),
                    count DESC, name, unit LIMIT {top}""",
            "notices": NOTICE_TOTALS.format(notices=trace.stored("notices")),
        }


def _open_spans(database: "duckdb.DuckDBPyConnection", trace: StoredTrace, unfinished: int) -> str:
    """What each thread was doing at the end.

    Unless a recording ended well, threads outside any span are listed too, with their last one:
    in a hung job, the culprit is often one of those. A library's threads, which have labels, are
    not. Those that raised come first, in order, since one rank's failure brings down the others.
    """
    job, spans, lists_all = trace.manifest.get("job"), trace.stored("spans"), False
    if job and job["exit_status"] != 0:
        signs = database.sql(f"FROM {trace.stored('notices')} WHERE kind IN {_SIGNS_OF_TROUBLE}")
        lists_all = bool(job["exit_status"] or signs.fetchall())
    return f"""
        WITH stacks AS (
            SELECT track_id, count(*) AS depth, max(start_ns) AS since_ns,
                   arg_max(name, start_ns, {MOST_NAMES}).list_reverse().array_to_string(' > ')
                       AS stack
            FROM {spans} WHERE {unfinished} > 0 AND duration_ns IS NULL GROUP BY track_id),
        latest AS (
            SELECT track_id, arg_max(name, start_ns + duration_ns) AS last_finished,
                   max(TRY_CAST(name[14:] AS BIGINT)) FILTER ({IS_RECORDED_STEP}) AS last_step,
                   max(start_ns + duration_ns) AS finished_ns
            FROM {spans} WHERE {lists_all} AND category <> 'spanloom' AND duration_ns IS NOT NULL
            GROUP BY track_id),
        steps AS (
            SELECT host, pid, max(last_step) AS last_step
            FROM latest JOIN {trace.stored("tracks")} USING (track_id) GROUP BY ALL),
        raised AS (
            SELECT track_id, max(time_ns) AS raised_ns, arg_max({_RAISED}, time_ns) AS raised
            FROM {trace.stored("marks")} WHERE {bool(job)} AND category = 'exception'
            GROUP BY track_id)
        SELECT track_id, rank, coalesce(process, pid) AS process, coalesce(thread, tid) AS thread,
               labels, coalesce(depth, 0) AS depth, stack,
               coalesce(raised_ns, since_ns, finished_ns) AS since_ns, last_finished, raised,
               (SELECT last_step FROM steps
                WHERE host IS NOT DISTINCT FROM own.host AND pid = own.tid) AS last_step
        FROM stacks FULL JOIN latest USING (track_id) FULL JOIN raised USING (track_id)
        JOIN {trace.stored("tracks")} own USING (track_id)
        WHERE stack IS NOT NULL OR (kind = 'thread' AND tid <> 'steps' AND labels IS NULL)
        ORDER BY raised_ns, stack IS NULL AND pid <> tid, rank, pid <> tid, track_id
        LIMIT {_MOST_THREADS}"""


def _total_names(
    database: "duckdb.DuckDBPyConnection", trace: StoredTrace, spans: str, top: int
) -> None:
    """Make `names`: the top by either measure, over finished spans.

    Percentiles are exact, by nearest rank. They come from counts of equal durations because
    DuckDB's own quantiles cannot spill.
    """
    database.execute(f"""
        CREATE TABLE totals AS
        SELECT name, count(*) AS count, sum(duration_ns) AS total_ns, sum(self_ns) AS self_ns
        FROM {spans} WHERE duration_ns IS NOT NULL AND NOT ({IS_RECORDED_STEP}) GROUP BY name;

        CREATE TABLE top AS (FROM totals ORDER BY total_ns DESC, name LIMIT {top})
                      UNION (FROM totals ORDER BY self_ns DESC, name LIMIT {top});

        CREATE TABLE names AS
        WITH durations AS (
            SELECT name, duration_ns, count(*) AS times FROM {trace.stored("spans")}
            WHERE duration_ns IS NOT NULL AND name IN (SELECT name FROM top) GROUP BY ALL),
        ranked AS (
            SELECT name, duration_ns, sum(times) OVER (
                PARTITION BY name ORDER BY duration_ns ROWS UNBOUNDED PRECEDING) AS rank
            FROM durations)
        SELECT name, count, total_ns, self_ns,
               ((2 * total_ns + count) // (2 * count))::BIGINT AS mean_ns,
               min(duration_ns) FILTER (rank * 2 >= count) AS p50_ns,
               min(duration_ns) FILTER (rank * 100 >= count * 99) AS p99_ns
        FROM ranked JOIN top USING (name) GROUP BY ALL""")


def _overview(database: "duckdb.DuckDBPyConnection", trace: StoredTrace) -> tuple[str, int]:
    """Its query, and how many spans are unfinished."""
    times = " UNION ALL ".join(
        f"SELECT time_ns, time_ns, false FROM {trace.stored(table)}"
        for table in ("marks", "samples", "flow_ends")
    )
    ((start, end, zero_end, unfinished),) = database.sql(f"""
        SELECT min(nullif(start, 0)), max(if(start <> 0, stop, NULL)),
               max(if(start = 0, stop, NULL)), count(nullif(is_open, false))
        FROM (SELECT start_ns AS start, start_ns + coalesce(duration_ns, 0) AS stop,
                     {UNFINISHED} AS is_open
              FROM {trace.stored("spans")} UNION ALL {times})""").fetchall()
    start, end = extent_of(start, end, zero_end, trace.manifest.get("job")) or (None, None)
    extent = {"start_ns": start, "end_ns": end}
    counts = {table: trace.row_count(table) for table in ("tracks", "spans", "marks", "samples")}
    columns = ", ".join(
        f"{'NULL' if value is None else int(value)}::BIGINT AS {name}"
        for name, value in (extent | counts | {"unfinished": unfinished}).items()
    )
    length = "coalesce(end_ns::HUGEINT - start_ns, 0) AS duration_ns"
    return f"SELECT {length}, * FROM (SELECT {columns})", unfinished
