"""All about one span or mark: its arguments, its neighbours, and the flows that touch it."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any

from spanloom.model import engine
from spanloom.store import flows as stored_flows
from spanloom.viewer.asked import Asked
from spanloom.viewer.index import MARKS, Event, Index
from spanloom.viewer.scene import Scene

_MOST_ARGUMENTS, _MOST_CHARACTERS = 1000, 65_536
_MOST_FLOWS, _MOST_PARENTS = 200, 64


class _Number(str):
    """As it was written, since the page's own parser would round it."""


def details(scene: Scene, asked: Asked) -> dict[str, Any] | None:
    """None if there is no such event."""
    trace, index, given = scene.trace, scene.index, asked.text("id")
    is_mark = given.startswith("m")
    row = place = index.row_of(given)
    table = "marks" if is_mark else "spans"
    for part in trace.parts(table):
        if 0 <= place < part.rows:
            break
        place -= part.rows
    else:
        return None
    ((track, start_ns, correlation, name, category, args),) = scene.rows(f"""
        SELECT track_id, {"time_ns, NULL" if is_mark else "start_ns, correlation"},
               name, category, args
        FROM {part.stored(table, f"file_row_number = {place}")}""")
    depths = range(MARKS, 0) if is_mark else range(index.depths.get(track, 0))
    if not (event := index.locate(track, depths, start_ns, row)):
        return None
    end_ns = start_ns + int(event["duration"])
    inner = index.around(track, event["depth"] + 1, start_ns)[1]
    return {
        "event": event,
        "span_id": None if is_mark else str(row + trace.first_span_id),
        "name": _cut(name),
        "category": category,
        "correlation": None if correlation is None else str(correlation),
        "args": [
            (key, _cut(text)) for key, text in islice(_arguments(args or "{}"), _MOST_ARGUMENTS)
        ],
        "parents": index.holding(track, start_ns, max(end_ns, start_ns + 1), event["depth"])[
            :_MOST_PARENTS
        ],
        "child": inner if inner and int(inner["start"]) < end_ns else None,
        "previous": index.around(track, event["depth"], start_ns, row)[0],
        "next": index.around(track, event["depth"], start_ns, row + 1)[1],
    }


def flows(scene: Scene, asked: Asked) -> dict[str, Any]:
    """Those with an end on `track` from `start` to `end`, so an operator shows all it launched."""
    track, start_ns, end_ns = (asked.number(name) for name in ("track", "start", "end"))
    if not scene.trace.row_count("flow_ends"):
        return {"flows": [], "is_cut": False}
    ends = scene.trace.stored("flow_ends")
    within = f"BETWEEN {start_ns} AND {end_ns}"
    ids = scene.rows(
        f"""SELECT flow_id FROM {ends} WHERE track_id = {track} AND time_ns {within}
            GROUP BY flow_id ORDER BY min(time_ns) LIMIT {_MOST_FLOWS + 1}""",
    )
    listed = ", ".join(f"{engine.literal(flow_id)}" for (flow_id,) in ids) or "NULL"
    joined = scene.rows(
        f"""SELECT name, from_track, from_ns, to_track, to_ns
            FROM ({stored_flows.joined(f"(FROM {ends} WHERE flow_id IN ({listed}))")})
            WHERE from_ns IS NOT NULL AND to_ns IS NOT NULL
              AND ((from_track = {track} AND from_ns {within})
                   OR (to_track = {track} AND to_ns {within}))
            LIMIT {_MOST_FLOWS + 1}""",
    )
    found = []
    for name, *places in joined[:_MOST_FLOWS]:
        source = _end(scene.index, places[0], places[1], may_follow=False)
        target = _end(scene.index, places[2], places[3], may_follow=True)
        # An end at the very edge may belong to the next span.
        if any(_is_within(end, track, start_ns, end_ns) for end in (source, target)):
            found.append({"name": name, "from": source, "to": target})
    return {"flows": found, "is_cut": max(len(ids), len(joined)) > _MOST_FLOWS}


def _end(index: Index, track: int, time_ns: int, *, may_follow: bool) -> dict[str, Any]:
    """A flow's end belongs to the innermost span at its time; a finish in none, to the next."""
    holders = index.holding(track, time_ns, time_ns, index.depths.get(track, 0))
    going_on = [
        each
        for each in holders
        if int(each["start"]) + max(int(each["duration"]), 1) > time_ns  # not one that just ended
    ]
    event: Event | None = next(iter(going_on or holders), None)
    if not event and may_follow:
        event = index.around(track, 0, time_ns)[1]
    return {"track": track, "time": str(time_ns), "event": event}


def _is_within(end: dict[str, Any], track: int, start_ns: int, end_ns: int) -> bool:
    time_ns = int(end["time"])
    if end["track"] != track or not start_ns <= time_ns <= end_ns:
        return False
    began_ns = int(end["event"]["start"]) if end["event"] else start_ns
    return time_ns < end_ns or start_ns == end_ns or start_ns <= began_ns < end_ns


def _arguments(args: str) -> Iterator[tuple[str, str]]:
    try:
        parsed = json.loads(args, parse_int=_Number, parse_float=_Number)
    except ValueError:
        parsed = args
    yield from _flattened("", parsed)


def _flattened(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and (value or not key):
        for inner, each in value.items():
            yield from _flattened(f"{key}.{inner}" if key else inner, each)
    else:
        yield key, value if isinstance(value, str) else _written(value)


def _written(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_written, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_written(k)}: {_written(v)}" for k, v in value.items()) + "}"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _cut(text: str) -> str:
    return text if len(text) <= _MOST_CHARACTERS else text[:_MOST_CHARACTERS] + "…"
