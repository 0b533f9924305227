"""The tables that the analyses share: tracks, steps, and each piece of device work with its launch.

They hold no names, since a kernel's can take a kilobyte. A join on `span_id` gets them.
"""

import copy

from spanloom.analysis.workbook import Workbook, shared
from spanloom.model import engine
from spanloom.store.extent import LOST_TIME_NS

_WARM_UP_FACTOR = 1.5
_BUCKETS = 1 << 18
LONGEST_NS = 1 << 52  # 52 days: more is damage, and would overflow sums
_STUB_NS = 1_000_000
_RARE = (("loader",), ("profiler",))  # few, and asked for often
_FOREVER = (1 << 63) - 1
TIMES = "start_ns, start_ns + duration_ns AS end_ns"


@shared
def places(book: Workbook) -> str:
    return f"""
        SELECT track_id, coalesce(rank, -1) AS rank, tid AS stream, pid, kind, process, thread,
               coalesce({book.fact("device")}, labels, 'GPU ' || pid) AS device
        FROM all_tracks"""


def spans_that_are(
    book: Workbook, *roles: str, columns: str = "correlation", where: str = "true"
) -> str:
    """Finished ones only."""
    if roles in _RARE and (columns, where) == ("correlation", "true"):
        return book.stored(
            f"{roles[0]}_spans", lambda: f"FROM {_scanned(book, roles, columns, where)}"
        )
    return _scanned(book, roles, columns, where)


def _scanned(book: Workbook, roles: tuple[str, ...], columns: str, where: str) -> str:
    return f"""(
        SELECT * EXCLUDE (stream, pid, kind, process, thread) FROM (
            SELECT span_id, track_id, {TIMES}, {columns} FROM {book.spans}
            WHERE {book.is_a(*roles)} AND duration_ns < {LONGEST_NS} AND {where})
        JOIN {places(book)} USING (track_id))"""


def scanned_work(book: Workbook, more: str) -> str:
    """All device work, with `more` of its span's columns."""
    is_copy = book.is_a("copy")
    columns = f"""{more},
        CASE WHEN {is_copy} THEN 'memory' WHEN {book.is_a("communication")} THEN 'communication'
             ELSE 'compute' END::ENUM('compute', 'communication', 'memory') AS type,
        if({is_copy}, {book.fact("direction")}, NULL) AS direction,
        if({is_copy}, {book.fact("memory")}, NULL) AS memory"""
    return spans_that_are(book, "compute", "communication", "copy", columns=columns)


@shared
def activities(book: Workbook) -> str:
    rows = scanned_work(book, "correlation")
    if not book.has_spans_at_zero:
        return f"FROM {rows}"
    book.database.execute(f"CREATE TABLE timed_work AS FROM {rows}")
    return f"""FROM timed_work WHERE start_ns <> 0
               OR (SELECT min(start_ns) FROM timed_work WHERE start_ns <> 0) <= {LOST_TIME_NS}
               OR NOT EXISTS (FROM timed_work WHERE start_ns <> 0)"""


@shared
def marked_steps(book: Workbook) -> str:
    """Each rank's come from the one track that has the most. An unfinished one lasts for ever.

    A step owns the time from `own_ns`, the end of the one before, since programs often load a batch
    between their steps. In our own recordings that time is the profiler's, and between
    inferences it is no part of their latency.
    """
    is_step, is_guess = f"{book.is_a('step')} OR name = 'step'", "name = 'step'"
    if pattern := book.scope.step_span:
        is_step, is_guess = f"name LIKE {engine.like(pattern)}", "true"
    return f"""
        WITH found AS MATERIALIZED (
            SELECT span_id, track_id, name, category, start_ns, duration_ns, rank, kind,
                   coalesce(start_ns + duration_ns, {_FOREVER}) AS end_ns, {is_guess} AS is_guess
            FROM (FROM {book.spans} WHERE {is_step}) JOIN {places(book)} USING (track_id)
            WINDOW turn AS (PARTITION BY track_id, {is_guess}
                            ORDER BY start_ns, end_ns DESC, span_id)
            -- One that holds another is the loop around them.
            QUALIFY NOT is_guess OR coalesce(lead(end_ns) OVER turn > end_ns, true)),
        best AS (
            SELECT track_id, is_guess FROM found GROUP BY rank, track_id, kind, is_guess
            QUALIFY row_number() OVER (
                PARTITION BY rank ORDER BY kind = 'device', is_guess, count(*) DESC, track_id) = 1
            -- Inferences on several threads do not take turns, and none may be left out.
            AND (is_guess OR count(*) FILTER (bool_or(category = 'inference'))
                             OVER (PARTITION BY rank) < 2))
        SELECT rank, {book.scope.before} - 1 + row_number() OVER turn AS step,
               {book.scope.before + book.scope.after} + count(*) OVER (PARTITION BY rank) AS steps,
               span_id, track_id, name, start_ns, duration_ns, end_ns,
               if(category IN ('step', 'inference'), start_ns,
                  least(start_ns, lag(end_ns) OVER turn)) AS own_ns
        FROM found SEMI JOIN best USING (track_id, is_guess)
        WINDOW turn AS (PARTITION BY rank ORDER BY start_ns, span_id)"""


@shared
def step_list(book: Workbook) -> str:
    return f"SELECT * EXCLUDE (end_ns, own_ns) FROM {marked_steps(book)} ORDER BY rank, step"


@shared
def step_buckets(book: Workbook) -> str:
    """Each step, up to the next, under every stretch of time that it touches."""
    return f"""
        WITH scales AS (
            SELECT rank, min(start_ns) AS first_ns, max(start_ns) AS last_ns,
                   greatest(1, quantile_disc(duration_ns, 0.5),
                            last_ns // {_BUCKETS} - first_ns // {_BUCKETS}) AS width
            FROM {marked_steps(book)} GROUP BY rank),
        apart AS (
            SELECT rank, step, own_ns AS start_ns,
                   least(end_ns, lead(start_ns) OVER (PARTITION BY rank ORDER BY step)) AS end_ns
            FROM {marked_steps(book)})
        SELECT *,
               unnest(generate_series(start_ns // width, least(end_ns, last_ns) // width)) AS bucket
        FROM apart JOIN scales USING (rank)"""


def with_step(book: Workbook, rows: str, time: str) -> str:
    """Adds the `step` in which `time` lies. An ASOF join would first sort the rows."""
    if not book.has(marked_steps(book)):
        return f"(SELECT *, NULL::BIGINT AS step FROM {rows})"
    scales = f"(SELECT DISTINCT rank, last_ns, width FROM {step_buckets(book)})"
    return f"""(
        SELECT r.* EXCLUDE (bucket), s.step
        FROM (SELECT r.*, least({time}, last_ns) // width AS bucket
              FROM {rows} r LEFT JOIN {scales} USING (rank)) r
        LEFT JOIN {step_buckets(book)} s ON r.rank = s.rank AND r.bucket = s.bucket
                                        AND r.{time} >= s.start_ns AND r.{time} < s.end_ns)"""


def flows_of(book: Workbook, category: str) -> str:
    """Each finish, with the start that it comes from."""
    ends = f"(FROM {book.trace.stored('flow_ends')} WHERE category = {category})"
    return f"""(
        SELECT b.track_id, b.time_ns AS start_ns, arg_max(a.track_id, a.time_ns) AS from_track,
               max(a.time_ns) AS from_ns
        FROM (FROM {ends} WHERE role = 2) b JOIN (FROM {ends} WHERE role = 0) a USING (flow_id)
        GROUP BY ALL)"""


@shared
def launched(book: Workbook) -> str:
    """`origin` is the moment at which the program asked for the work, often the launch's start."""
    of_work = f"SEMI JOIN {activities(book)} USING (rank, correlation)"
    # Numbers, since DuckDB's aggregates take twice as long over a struct or a text.
    calls = f"""(SELECT *, start_ns::HUGEINT * {1 << 40} + span_id AS turn
                 FROM {spans_that_are(book, "call")} {of_work})"""
    processes = f"(SELECT track_id, dense_rank() OVER (ORDER BY pid) AS pid FROM {places(book)})"
    rows = f"""(
        SELECT a.*, launch_id, coalesce(call_ns, from_ns) AS launch_ns,
               coalesce(call_end_ns, from_ns) AS launch_end_ns,
               coalesce(from_track, call_track) AS origin_track,
               coalesce(from_ns, call_ns) AS origin_ns
        FROM {activities(book)} a
        LEFT JOIN (SELECT rank, correlation, arg_min(span_id, turn) AS launch_id,
                          arg_min(track_id, turn) AS call_track, min(start_ns) AS call_ns,
                          arg_min(end_ns, turn) AS call_end_ns
                   FROM {calls} JOIN {processes} USING (track_id)
                   -- Each process numbers its own, so one that two of them use says nothing.
                   GROUP BY ALL HAVING min(pid) = max(pid)) c USING (rank, correlation)
        LEFT JOIN {flows_of(book, book.fact("origin_flow"))} f USING (track_id, start_ns))"""
    book.database.execute(f"CREATE TABLE linked AS FROM {rows}")
    # Work whose launch came before the recording is in no step, unless none has a launch.
    asked = "origin_ns" if book.has("linked WHERE origin_ns IS NOT NULL") else "start_ns"
    timed = f"(SELECT *, coalesce({asked}, {-_FOREVER}) AS asked_ns FROM linked)"
    return f"FROM {with_step(book, timed, 'asked_ns')}"


@shared
def timed_steps(book: Workbook) -> str:
    """`time_ns` runs to the step's end on host and device, from that of the step before.

    Leading steps are warm-up while they take far longer than the later half's median. A loop that
    ends while PyTorch records leaves a stub of a step, which has no `time_ns`.
    """
    return f"""
        WITH ended AS (
            SELECT s.*, greatest(s.end_ns, last_ns) AS done_ns, last_ns IS NULL AS is_idle
            FROM {marked_steps(book)} s
            LEFT JOIN (SELECT rank, step, max(end_ns) AS last_ns FROM {launched(book)} GROUP BY ALL)
            USING (rank, step)),
        begun AS (
            SELECT *, if(lag(end_ns) OVER turn <= start_ns AND lag(done_ns) OVER turn < done_ns,
                         greatest(own_ns, lag(done_ns) OVER turn), own_ns) AS from_ns,
                   lead(step) OVER turn IS NULL AND is_idle AND duration_ns < {_STUB_NS}
                       AND duration_ns < lag(duration_ns) OVER turn // 10 AS is_stub,
                   if(duration_ns IS NULL OR is_stub OR done_ns::HUGEINT - from_ns >= {LONGEST_NS},
                      NULL, done_ns - from_ns) AS time_ns
            FROM ended WINDOW turn AS (PARTITION BY rank ORDER BY step)),
        usual AS (
            SELECT rank, quantile_disc(time_ns, 0.5) AS usual_ns
            FROM (FROM begun WHERE time_ns IS NOT NULL QUALIFY 2 * row_number() OVER (
                  PARTITION BY rank ORDER BY step) > count(*) OVER (PARTITION BY rank))
            GROUP BY rank)
        SELECT begun.*, bool_and(coalesce(
                   time_ns > {_WARM_UP_FACTOR} * usual_ns AND {book.scope.before} = 0, false))
                   OVER (PARTITION BY rank ORDER BY step) AS is_warm_up
        FROM begun LEFT JOIN usual USING (rank)"""


def _is_selected(book: Workbook) -> str:
    first, end = (
        None if index is None else f"{index} + steps" if index < 0 else str(index)
        for index in (book.scope.first, book.scope.end)
    )
    return f"step >= {first or 0} AND step < {end or 'steps'}"


@shared
def warm_up_ends(book: Workbook) -> str:
    """For the ranks that have a warm-up and something after it.

    Without steps, a span of the program's whose name says so marks it.
    """
    if book.has(marked_steps(book)):
        return f"""
            SELECT rank, min(own_ns) FILTER (NOT is_warm_up AND time_ns IS NOT NULL) AS steady_ns
            FROM {timed_steps(book)} WHERE {_is_selected(book)} GROUP BY rank
            HAVING bool_or(is_warm_up) AND steady_ns IS NOT NULL"""
    named = spans_that_are(book, "annotation", columns="name")
    return f"""
        SELECT rank, steady_ns
        FROM (SELECT rank, max(end_ns) AS steady_ns FROM {named}
              WHERE regexp_matches(name, '(?i)warm[-_ ]?up') GROUP BY rank)
        WHERE steady_ns < (SELECT max(start_ns) FROM {activities(book)})"""


def steady(book: Workbook) -> Workbook:
    """The same workbook without the warm-up."""
    if book.is_steady or not book.has(warm_up_ends(book)):
        return book
    other = copy.copy(book)
    other.is_steady = True
    return other


def in_scope(book: Workbook, rows: str, time: str) -> str:
    """Those of `rows`, which have a `step`, that the workbook is about."""
    if not book.scope.is_whole:
        selected = f"(FROM {marked_steps(book)} WHERE {_is_selected(book)})"
        rows = f"(FROM {rows} SEMI JOIN {selected} USING (rank, step))"
    if book.is_steady:
        rows = f"""(SELECT r.* FROM {rows} r LEFT JOIN {warm_up_ends(book)} USING (rank)
                    WHERE steady_ns IS NULL OR {time} >= steady_ns)"""
    return rows


def steps_in_scope(book: Workbook) -> str:
    return in_scope(book, timed_steps(book), "start_ns")


def work(book: Workbook) -> str:
    return in_scope(book, launched(book), "coalesce(origin_ns, start_ns)")


def windowed(book: Workbook) -> str:
    """`work`, and an empty piece where each device's window opens, unless that is its first work.

    The wait for a selection's first work is part of the selection.
    """
    if book.has_every_step:
        return work(book)
    openings = f"(SELECT rank, own_ns FROM {steps_in_scope(book)})"
    if not book.has(marked_steps(book)):
        openings = f"(SELECT rank, steady_ns AS own_ns FROM {warm_up_ends(book)})"
    return f"""(
        FROM {work(book)} UNION ALL BY NAME
        SELECT rank, device, greatest(max(a.end_ns), own_ns) AS start_ns,
               greatest(max(a.end_ns), own_ns) AS end_ns
        FROM {launched(book)} a
        JOIN (SELECT rank, min(own_ns) AS own_ns FROM {openings} GROUP BY rank) USING (rank)
        JOIN (SELECT rank, device, min(start_ns) AS first_ns FROM {work(book)} GROUP BY ALL)
        USING (rank, device)
        WHERE a.start_ns < first_ns AND origin_ns < own_ns GROUP BY rank, device, own_ns, first_ns
        HAVING greatest(max(a.end_ns), own_ns) < first_ns)"""


def host_spans(book: Workbook, rows: str) -> str:
    """Those of `rows` that start in scope. The whole needs no steps, which saves a sort."""
    if book.has_every_step:
        return rows
    return in_scope(book, with_step(book, rows, "start_ns"), "start_ns")


@shared
def waits(book: Workbook) -> str:
    """Blocking calls, for each launching thread that they hold up: their own, or all if main's.

    A copy to or from pageable memory blocks, whatever its call is named.
    """
    calls = spans_that_are(book, "wait", where=str(book.has(launched(book))))
    return f"""
        WITH calls AS (
            SELECT span_id, track_id, start_ns, end_ns FROM {calls}
            UNION SELECT launch_id, origin_track, launch_ns, launch_end_ns FROM {launched(book)}
            WHERE memory = 'pageable' AND launch_id IS NOT NULL),
        threads AS (
            SELECT rank, track_id AS held_track, unnest(list_distinct([stream, pid])) AS stream
            FROM {places(book)} WHERE track_id IN (SELECT origin_track FROM {launched(book)}))
        SELECT calls.*, rank, held_track
        FROM calls JOIN {places(book)} USING (track_id) JOIN threads USING (rank, stream)"""


def named(book: Workbook, rows: str, key: str = "span_id", name: str = "name") -> str:
    """Adds the name of the span that `key` gives. Rows without one are left out."""
    return f"""(SELECT r.*, s.name AS {name}
                FROM {book.spans} s JOIN {rows} r ON s.span_id = r.{key})"""
