"""Find spans and marks by name, in the order of time, a page at a time."""

import json
import re
from typing import Any

from spanloom.model import engine
from spanloom.viewer.asked import Asked
from spanloom.viewer.scene import Scene

_PAGE_ROWS = 200
_BUCKETS, _MOST_SIGHTINGS = 512, 20_000
_LONGEST_NAME = 2000  # a link holds no more of one


def search(scene: Scene, asked: Asked) -> list[tuple[str, str, str]]:
    """The id, time and `place` of the matches past `time` and `place`, or before if `back`."""
    time_ns, place = asked.number("time"), asked.number("place")
    past, order = ("<", "DESC") if asked.has("back") else (">", "ASC")
    # Each table is asked apart, so that its times can rule out whole parts.
    pages = " UNION ALL ".join(
        f"""(FROM {matches} WHERE time {past}= {time_ns}
                              AND (time {past} {time_ns} OR place {past} {place})
             ORDER BY time {order}, place {order} LIMIT {_PAGE_ROWS})"""
        for matches in _matches(scene, asked)
    )
    found = scene.rows(
        f"FROM ({pages}) ORDER BY time {order}, place {order} LIMIT {_PAGE_ROWS}",
    )
    return [
        (
            f"s{place}" if place >= 0 else f"m{scene.trace.first_mark_id - 1 - place}",
            str(time_ns),
            str(place),
        )
        for time_ns, place, _ in found
    ]


def count(scene: Scene, asked: Asked) -> dict[str, Any]:
    """How many matches there are, and how many of them come before `time`."""
    ((total, before),) = scene.rows(
        f"""SELECT count(*), count(*) FILTER (time < {asked.number("time")})
            FROM ({" UNION ALL ".join(f"FROM {each}" for each in _matches(scene, asked))})""",
    )
    return {"total": total, "before": before}


def sightings(scene: Scene, asked: Asked) -> dict[str, list[Any]]:
    """Where matches start, in the view and in the whole: a longer span may hide them."""
    start_ns, duration_ns = asked.number("start"), asked.number("duration", 1, 1 << 64)
    first_ns, last_ns = (int(scene.index.outline[key]) for key in ("start", "end"))

    def bucket(from_ns: int, length_ns: int) -> str:
        share = f"(time::HUGEINT - {from_ns})::DOUBLE / {length_ns}"
        return f"if({share} >= 0 AND {share} < 1, floor({share} * {_BUCKETS}) / {_BUCKETS}, NULL)"

    found = scene.rows(f"""
        SELECT track_id, seen, whole
        FROM (SELECT track_id, {bucket(start_ns, duration_ns)} AS seen,
                     {bucket(first_ns, last_ns - first_ns + 1)} AS whole
              FROM ({" UNION ALL ".join(f"FROM {each}" for each in _matches(scene, asked))}))
        GROUP BY GROUPING SETS ((track_id, seen), (whole))
        ORDER BY whole NULLS LAST, track_id LIMIT {_MOST_SIGHTINGS}""")
    return {
        "seen": [(track, seen) for track, seen, _ in found if seen is not None],
        "whole": [whole for _, _, whole in found if whole is not None],
    }


def pattern_of(text: str) -> str:
    """A name in quotes is exact. A shortened C++ label finds the names that it stands for."""
    if len(text) > 1 and text[0] == text[-1] == '"':
        return f"^{_escaped(text[1:-1])}{'' if len(text) > _LONGEST_NAME else '$'}"
    if label := re.fullmatch(r"(\w+)<(\w+|…)>", text):
        return f"(?i){label[1]}<.*{label[2].strip('…')}"
    return text and f"(?i){_escaped(text)}"


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def _matches(scene: Scene, asked: Asked) -> tuple[str, str]:
    text = asked.text("find")
    tests = {"name": pattern_of(text)}
    if asked.has("everywhere"):
        args = "args" if text.isascii() else "coalesce(try(json(args)), args)"  # without escapes
        as_json = json.dumps(text, ensure_ascii=False)[1:-1]
        tests |= {"category": tests["name"], args: f"(?i){_escaped(text)}|{_escaped(as_json)}"}
    holds = " OR ".join(
        f"regexp_matches({column}, {engine.literal(pattern)})" for column, pattern in tests.items()
    )
    marks = f"(SELECT *, -row_number() OVER () AS place FROM {scene.trace.in_order('marks')})"
    spans = scene.trace.stored("spans")
    return (
        f"(SELECT start_ns AS time, span_id AS place, track_id FROM {spans} WHERE {holds})",
        f"(SELECT time_ns AS time, place, track_id FROM {marks} WHERE {holds})",
    )
