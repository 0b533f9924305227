"""How busy each device was, with what, and why it was not."""

from spanloom.analysis.intervals import after_gaps, unions, with_overlap
from spanloom.analysis.work import (
    activities,
    launched,
    marked_steps,
    named,
    places,
    scanned_work,
    spans_that_are,
    steps_in_scope,
    waits,
    windowed,
    work,
)
from spanloom.analysis.workbook import MOST_ROWS, Workbook, table

SHORT_GAP_NS = 30_000
_LARGE_COPY_BYTES = 1 << 20
_OUTLIER_DEVIATIONS, _OUTLIER_SHARE = 4.5, 0.1  # 4.5 median deviations are 3 standard ones
_SHARES = """
    end_ns - start_ns AS window_ns, compute AS compute_ns, communication AS communication_ns,
    compute + communication - kernels AS overlap_ns, busy - kernels AS copy_ns,
    end_ns - start_ns - busy AS idle_ns"""


def _unions(rows: str, keys: str) -> str:
    return unions(
        rows,
        keys,
        busy="true",
        compute="type = 'compute'",
        communication="type = 'communication'",
        kernels="type <> 'memory'",
    )


@table
def breakdown(book: Workbook) -> str:
    # The whole of it needs no launches, which are most of the cost.
    rows = activities(book) if book.has_every_step else windowed(book)
    return f"""SELECT rank, device, {_SHARES}, count AS activities, start_ns
               FROM ({_unions(rows, "rank, device")}) ORDER BY rank, device"""


@table
def steps(book: Workbook) -> str:
    return f"""
        WITH usual AS (
            SELECT rank, median(time_ns) AS median_ns, mad(time_ns) AS deviation_ns
            FROM {steps_in_scope(book)} WHERE NOT is_warm_up GROUP BY rank),
        -- A step's window opens when the work before it ends, so it has the wait for its first.
        opened AS (
            SELECT * REPLACE (if(lag(end_ns) OVER turn IS NULL, start_ns,
                least(start_ns, greatest(lag(end_ns) OVER turn, own_ns))) AS start_ns)
            FROM ({_unions(launched(book), "rank, step, device")})
            JOIN (SELECT rank, step, own_ns FROM {marked_steps(book)}) USING (rank, step)
            WINDOW turn AS (PARTITION BY rank, device ORDER BY step)),
        busy AS (SELECT rank, step, device, {_SHARES} FROM opened)
        SELECT rank, step, name, time_ns, duration_ns AS host_ns, is_warm_up,
               coalesce(NOT is_warm_up AND time_ns - median_ns > greatest(
                   {_OUTLIER_DEVIATIONS} * deviation_ns, {_OUTLIER_SHARE} * median_ns), false)
                   AS is_outlier,
               busy.* EXCLUDE (rank, step), start_ns, span_id
        FROM {steps_in_scope(book)} LEFT JOIN usual USING (rank) LEFT JOIN busy USING (rank, step)
        ORDER BY rank, step, device"""


@table
def kernels(book: Workbook) -> str:
    if book.has_every_step and not book.has_spans_at_zero:
        rows = scanned_work(book, "name")  # a join would spill every name
    else:
        rows = named(
            book, f"(SELECT span_id, rank, device, type, start_ns, end_ns FROM {work(book)})"
        )
    return f"""
        SELECT rank, device, name, type::VARCHAR AS type, count(*) AS count,
               sum(end_ns - start_ns)::BIGINT AS total_ns, min(end_ns - start_ns) AS min_ns,
               total_ns // count AS mean_ns, max(end_ns - start_ns) AS max_ns
        FROM {rows}
        GROUP BY rank, device, name, type ORDER BY total_ns DESC, name, rank, device, type
        LIMIT {10 * MOST_ROWS}"""


@table
def stream_idle(book: Workbook) -> str:
    """Summed before the join, since one key's rows cannot spill."""
    causes = "host_wait", "kernel_wait", "other"
    sums = (f"sum(length) FILTER (cause = '{name}') AS {name}" for name in causes)
    columns = (f"coalesce({name}, 0)::BIGINT AS {name}_ns" for name in causes)
    return f"""
        SELECT rank, device, stream, {", ".join(columns)}, track_id
        FROM (FROM {places(book)} SEMI JOIN (SELECT DISTINCT track_id FROM {work(book)})
            USING (track_id))
        LEFT JOIN (
            SELECT track_id, {", ".join(sums)}
            FROM (SELECT track_id, start_ns - gap_start_ns AS length,
                         CASE WHEN launch_ns > gap_start_ns THEN 'host_wait'
                              WHEN length < {SHORT_GAP_NS} THEN 'kernel_wait'
                              ELSE 'other' END AS cause
                  FROM ({after_gaps(work(book), "track_id")})) GROUP BY track_id) USING (track_id)
        ORDER BY rank, device, track_id"""


@table
def bare_gaps(book: Workbook) -> str:
    columns = "span_id, rank, device, step, start_ns, end_ns, launch_end_ns, origin_track"
    return f"""
        SELECT rank, device, step, span_id, origin_track AS track_id, gap_start_ns AS start_ns,
               least(g.start_ns, greatest(gap_start_ns, launch_end_ns)) AS fed_ns,
               g.start_ns AS end_ns,
               if(g.start_ns - gap_start_ns < {SHORT_GAP_NS}, g.start_ns - fed_ns, 0) AS short_ns
        FROM ({after_gaps(f"(SELECT {columns} FROM {windowed(book)})", "rank, device")}) g"""


def _unrecorded(book: Workbook) -> str:
    """The time that the recording took from the program, or missed. It is not the host's fault."""
    return f"""(
        SELECT rank, span_id, start_ns, end_ns FROM {spans_that_are(book, "profiler")} UNION ALL
        SELECT rank, 0, start_ns, end_ns
        FROM {book.trace.stored("notices")}, (SELECT DISTINCT rank FROM {places(book)})
        WHERE kind = 'paused' AND start_ns IS NOT NULL)"""


@table
def gaps(book: Workbook) -> str:
    """Each stretch in which a device does nothing, by the work that ends it, split by cause.

    It is starved until that work's launch returns. Starved time goes to the data loader, then to
    a blocking call during which the gap opened, up to that call's length, and then to the host.
    """
    starved = f"(FROM {bare_gaps(book)} WHERE fed_ns > start_ns)"
    loaders = spans_that_are(book, "loader")
    rows = with_overlap(starved, "start_ns", "fed_ns", loaders, "track_id", "loader_ns")
    rows = with_overlap(f"({rows})", "start_ns", "fed_ns", _unrecorded(book), "rank", "ours_ns")
    return f"""
        WITH blocked AS (
            SELECT g.*, greatest(0, fed_ns - g.start_ns - loader_ns - ours_ns) AS rest_ns,
                   if(g.start_ns <= w.end_ns, w.span_id, NULL) AS wait_id,
                   if(g.start_ns <= w.end_ns, w.end_ns - w.start_ns, 0) AS wait_ns
            FROM ({rows}) g
            ASOF LEFT JOIN {waits(book)} w ON g.track_id = held_track AND g.start_ns >= w.start_ns)
        SELECT * EXCLUDE (ours_ns, rest_ns, wait_ns),
               least(rest_ns, greatest(0, wait_ns + rest_ns - sum(rest_ns) OVER (
                   PARTITION BY rank, device, wait_id ORDER BY start_ns)))::BIGINT AS sync_ns,
               rest_ns - sync_ns AS host_ns
        FROM blocked
        UNION ALL SELECT *, 0, NULL, 0, 0 FROM {bare_gaps(book)} WHERE fed_ns = start_ns"""


@table
def idle(book: Workbook) -> str:
    causes = {
        "data_loader": "loader_ns",
        "blocking_call": "sync_ns",
        "host": "g.host_ns",
        "between_kernels": "short_ns",
        "other": "end_ns - start_ns - loader_ns - sync_ns - g.host_ns - short_ns",
    }
    sums = ", ".join(
        f"coalesce(sum({each}), 0)::BIGINT AS {name}_ns" for name, each in causes.items()
    )
    return f"""
        SELECT rank, device, idle_ns, {sums}
        FROM {gaps(book)} g
        RIGHT JOIN (SELECT rank, device, idle_ns FROM {breakdown(book)}) USING (rank, device)
        GROUP BY rank, device, idle_ns ORDER BY rank, device"""


@table
def launches(book: Workbook) -> str:
    return f"""
        WITH pairs AS (
            SELECT rank, device, launch_id, end_ns - start_ns AS device_ns,
                   launch_end_ns - launch_ns AS call_ns, start_ns - launch_end_ns AS lag_ns
            FROM {work(book)}),
        calls AS (
            SELECT rank, device, count(*) AS calls, sum(call_ns) AS calls_ns,
                   count_if(call_ns > 50000) AS slow
            FROM (SELECT DISTINCT rank, device, launch_id, call_ns FROM pairs
                  WHERE launch_id IS NOT NULL) GROUP BY ALL)
        SELECT rank, device, count(lag_ns) AS launched, count(*) - count(lag_ns) AS without_launch,
               coalesce(any_value(calls), 0) AS calls,
               coalesce(any_value(calls_ns), 0)::BIGINT AS host_ns,
               coalesce(any_value(slow), 0)::BIGINT AS calls_over_50us,
               coalesce(sum(device_ns) FILTER (lag_ns IS NOT NULL), 0)::BIGINT AS device_ns,
               count(*) FILTER (device_ns < call_ns) AS shorter_than_call,
               sum(greatest(lag_ns, 0))::BIGINT AS delay_ns,
               count(*) FILTER (lag_ns > 100000) AS delays_over_100us
        FROM pairs LEFT JOIN calls USING (rank, device) GROUP BY rank, device ORDER BY rank,
            device"""


@table
def queues(book: Workbook) -> str:
    return f"""
        WITH asked AS (SELECT track_id, launch_ns, start_ns FROM {work(book)}
        WHERE launch_ns IS NOT NULL),
        changes AS (
            SELECT track_id, launch_ns AS time_ns, 1 AS change FROM asked
            UNION ALL SELECT track_id, greatest(start_ns, launch_ns), -1 FROM asked),
        depths AS (
            SELECT *, sum(change) OVER (PARTITION BY track_id ORDER BY time_ns, change DESC
                                        ROWS UNBOUNDED PRECEDING) AS depth FROM changes)
        SELECT rank, device, stream, max(depth)::BIGINT AS peak_depth,
               round(avg(depth), 1) AS mean_depth,
               arg_max(time_ns, (depth, -time_ns)) AS peak_at_ns,
               track_id
        FROM depths JOIN {places(book)} USING (track_id) WHERE change = 1
        GROUP BY rank, device, stream, track_id ORDER BY rank, device, track_id"""


@table
def copies(book: Workbook) -> str:
    """Small copies measure latency, so the rate is of the large ones."""
    return f"""
        WITH moved AS MATERIALIZED (FROM {work(book)} WHERE type = 'memory'),
        sizes AS MATERIALIZED (
            SELECT span_id, {book.fact("bytes")} AS size, {book.fact("call_bytes")} AS call_size
            FROM {book.spans} SEMI JOIN (
                SELECT span_id FROM moved UNION ALL SELECT launch_id FROM moved) USING (span_id)),
        sized AS (
            SELECT m.*, coalesce(own.size, call.call_size) AS size, end_ns - start_ns AS length
            FROM moved m JOIN sizes own USING (span_id) LEFT JOIN sizes call
                ON call.span_id = launch_id)
        SELECT rank, device, coalesce(direction, 'fill or other') AS direction, memory,
               count(*) AS count, TRY_CAST(sum(size) AS BIGINT) AS total_bytes,
               sum(length)::BIGINT AS total_ns,
               count(*) FILTER (size >= {_LARGE_COPY_BYTES}) AS large,
               round(sum(size) FILTER (size >= {_LARGE_COPY_BYTES})
                     / nullif(sum(length) FILTER (size >= {_LARGE_COPY_BYTES}), 0), 2) AS gb_per_s
        FROM sized GROUP BY ALL ORDER BY total_ns DESC, rank, device, direction, memory"""
