"""The critical path of one step of each rank: the typical one among those selected.

It is walked back from the step's end. Its pieces add up to the step's `time_ns`.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from spanloom.analysis.devices import SHORT_GAP_NS
from spanloom.analysis.work import launched, named, steady, steps_in_scope, waits
from spanloom.analysis.workbook import MOST_ROWS, Workbook, table
from spanloom.model._columns import array_of

_MOST_ACTIVITIES = 1_000_000


class Activity(NamedTuple):
    end_ns: int
    start_ns: int
    span_id: int
    track_id: int
    asked_ns: int | None  # when its launch returned; or began, if it blocked


Piece = tuple[int, int, int | None]  # start, end, and an activity's id, `HOST` or None for a gap
HOST = -1


def walk(
    activities: list[Activity], calls: list[tuple[int, int]], from_ns: int, host_ns: int, to_ns: int
) -> Iterator[Piece]:
    """`activities` are sorted by end, and the blocking `calls` by start."""
    ends, streams = [each.end_ns for each in activities], defaultdict(list)
    for place, each in enumerate(activities):
        streams[each.track_id].append(place)
    time_ns, place = to_ns, bisect_right(ends, to_ns)  # only those before `place` are left
    is_on_host, call = host_ns >= to_ns or not place, len(calls)
    place -= not is_on_host
    while time_ns > from_ns:
        if is_on_host:
            call = min(call, bisect_left(calls, (time_ns,))) - 1
            if call < 0:
                yield from_ns, time_ns, HOST
                return
            start_ns, end_ns = calls[call]
            ended = min(bisect_right(ends, min(end_ns, time_ns)), place) - 1
            if ended >= 0 and ends[ended] > start_ns:
                yield max(ends[ended], from_ns), time_ns, HOST
                time_ns, place, is_on_host = ends[ended], ended, False
            continue
        own = activities[place]
        yield max(own.start_ns, from_ns), time_ns, own.span_id
        time_ns = min(time_ns, own.start_ns)
        earlier = min(bisect_right(ends, time_ns), place)
        stream = streams[own.track_id]
        before = stream[at - 1] if (at := bisect_left(stream, place)) else None
        stream_ns = from_ns if before is None else min(ends[before], time_ns)
        launch_ns = min(time_ns, from_ns if own.asked_ns is None else own.asked_ns)
        if time_ns - max(stream_ns, launch_ns) >= SHORT_GAP_NS and earlier:
            before, stream_ns = earlier - 1, ends[earlier - 1]  # it waited for another stream
        is_on_host = before is None or launch_ns > stream_ns
        yield max(launch_ns, stream_ns, from_ns), time_ns, None
        time_ns = max(launch_ns, stream_ns)
        place = place if before is None or is_on_host else before


@table
def critical_pieces(book: Workbook) -> str:
    chosen = book.rows(f"""
        FROM {steps_in_scope(steady(book))} WHERE time_ns IS NOT NULL
        QUALIFY row_number() OVER (PARTITION BY rank ORDER BY time_ns, step)
                = (count(*) OVER (PARTITION BY rank) + 1) // 2""")
    pieces: list[tuple[int | None, ...]] = []
    for step in chosen:
        within = f"""rank = {step["rank"]} AND end_ns > {step["from_ns"]}
                     AND start_ns < {step["done_ns"]}"""
        found = book.database.execute(f"""
            SELECT end_ns, start_ns, span_id, track_id,
                   if(launch_end_ns >= end_ns, launch_ns, launch_end_ns)
            FROM {launched(book)} WHERE {within} AND end_ns <= {step["done_ns"]}
            ORDER BY ALL DESC LIMIT {_MOST_ACTIVITIES}""").fetchall()
        activities = [Activity(*row) for row in reversed(found)]
        query = f"SELECT DISTINCT start_ns, end_ns FROM {waits(book)} WHERE {within} ORDER BY ALL"
        calls = book.database.execute(query).fetchall()
        path = walk(activities, calls, step["from_ns"], step["end_ns"], step["done_ns"])
        pieces += [(step["rank"], step["step"], *piece) for piece in path if piece[1] > piece[0]]
    names = ["rank", "step", "start_ns", "end_ns", "span_id"]
    columns = [array_of([piece[at] for piece in pieces], pa.int64()) for at in range(len(names))]
    name = book.add(pa.table(columns, names))
    return f"""
        SELECT rank::INTEGER AS rank, step, kind, name, start_ns, end_ns - start_ns AS duration_ns,
               nullif(span_id, {HOST}) AS span_id
        FROM (SELECT *, 'device' AS kind FROM {named(book, name)} UNION ALL
              SELECT *, NULL, if(span_id IS NULL, 'gap', 'host') FROM {name}
              WHERE span_id IS NULL OR span_id = {HOST})
        ORDER BY rank, start_ns"""


@table
def critical_path(book: Workbook) -> str:
    return f"""
        SELECT rank, step, kind, name, count(*) AS count, sum(duration_ns)::BIGINT AS total_ns,
               round(total_ns / sum(total_ns) OVER (PARTITION BY rank), 4) AS step_share
        FROM {critical_pieces(book)} GROUP BY rank, step, kind, name
        ORDER BY rank, total_ns DESC, kind, name LIMIT {MOST_ROWS}"""
