"""Find spans and marks by name, in the order of time, a page at a time."""

import json
import re
from collections.abc import Iterable
from typing import Any

from spanloom.model import engine
from spanloom.viewer.asked import Asked
from spanloom.viewer.scene import Scene

_PAGE_ROWS = 200
_BUCKETS, _MOST_ROWS = 512, 2048
_LONGEST_NAME = 2000  # a link holds no more of one
_LABEL = re.compile(r"(\w+)<(\w+|…)>")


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
    """How many matches there are, how many come before `time`, and where in the whole they are."""
    first_ns, last_ns = (int(scene.index.outline[key]) for key in ("start", "end"))
    found = scene.rows(f"""
        SELECT if(time BETWEEN {first_ns} AND {last_ns}, {_bucket(first_ns, last_ns)}, NULL),
               count(*), count(*) FILTER (time < {asked.number("time")})
        FROM ({_all_matches(scene, asked)})
        GROUP BY 1 ORDER BY 1""")
    return {
        "total": sum(total for _, total, _ in found),
        "before": sum(before for _, _, before in found),
        "whole": [bucket / _BUCKETS for bucket, _, _ in found if bucket is not None],
    }


def sightings(scene: Scene, asked: Asked) -> list[tuple[int, list[float]]]:
    """Where in the view matches start, on each of `rows`: a longer span may hide them."""
    first_ns = asked.number("start")
    last_ns = first_ns + asked.number("duration", 1, (1 << 63) - first_ns) - 1
    # A folded group has all its tracks on one row, which the first of them stands for.
    rows = [row.tracks() for row in asked.parts("rows", _MOST_ROWS)]
    if not (firsts := {track: row[0] for row in rows for track in row}):
        return []
    within = f"""time BETWEEN {first_ns} AND {last_ns}
                 AND track_id BETWEEN {min(firsts)} AND {max(firsts)}"""
    return scene.rows(f"""
        SELECT first, list(bucket / {_BUCKETS} ORDER BY bucket) FROM (
            SELECT DISTINCT first, {_bucket(first_ns, last_ns)} AS bucket
            FROM ({_all_matches(scene, asked)} WHERE {within})
            JOIN (SELECT unnest({_listed(firsts)}) AS track_id,
                         unnest({_listed(firsts.values())}) AS first) USING (track_id))
        GROUP BY first ORDER BY first""")


def _listed(numbers: Iterable[int]) -> str:
    """As text, since thousands of literals are slow to parse."""
    return f"'{list(numbers)}'::BIGINT[]"


def _bucket(first_ns: int, last_ns: int) -> str:
    """SQL for which of the equal parts of that stretch holds `time`."""
    length_ns = last_ns - first_ns + 1
    time = "time" if length_ns < 1 << 63 else "time::HUGEINT"  # which is slow
    share = f"({time} - ({first_ns})::BIGINT)::DOUBLE / {length_ns}::DOUBLE"
    return f"floor({share} * {_BUCKETS})::INTEGER"


def pattern_of(text: str) -> str:
    """A name in quotes is exact. A shortened C++ label finds the names that it stands for."""
    if _is_quoted(text):
        return f"^{_escaped(text[1:-1])}{'' if len(text) > _LONGEST_NAME else '$'}"
    if label := _LABEL.fullmatch(text):
        return f"(?i){label[1]}<.*{label[2].strip('…')}"
    return text and f"(?i){_escaped(text)}"


def _test(column: str, text: str) -> str:
    """SQL for `pattern_of`. DuckDB tries a pattern on every row, and the rest on each name once."""
    if _is_quoted(text):
        test = "starts_with({}, {})" if len(text) > _LONGEST_NAME else "{} = {}"
        return test.format(column, engine.literal(text[1:-1]))
    if text.isascii() and not _LABEL.fullmatch(text):
        return f"contains(lower({column}), {engine.literal(text.lower())})"
    return f"regexp_matches({column}, {engine.literal(pattern_of(text))})"


def _is_quoted(text: str) -> bool:
    return len(text) > 1 and text[0] == text[-1] == '"'


def _escaped(text: str) -> str:
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", text)


def _all_matches(scene: Scene, asked: Asked) -> str:
    return "FROM (FROM {} UNION ALL FROM {})".format(*_matches(scene, asked))


def _matches(scene: Scene, asked: Asked) -> tuple[str, str]:
    text = asked.text("find")
    holds = _test("name", text)
    if asked.has("everywhere"):
        args = "args" if text.isascii() else "coalesce(try(json(args)), args)"  # without escapes
        as_json = json.dumps(text, ensure_ascii=False)[1:-1]
        pattern = engine.literal(f"(?i){_escaped(text)}|{_escaped(as_json)}")
        holds += f" OR {_test('category', text)} OR regexp_matches({args}, {pattern})"
    marks = f"(SELECT *, -row_number() OVER () AS place FROM {scene.trace.in_order('marks')})"
    spans = scene.trace.stored("spans")
    return (
        f"(SELECT start_ns AS time, span_id AS place, track_id FROM {spans} WHERE {holds})",
        f"(SELECT time_ns AS time, place, track_id FROM {marks} WHERE {holds})",
    )
