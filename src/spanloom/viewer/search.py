"""Find spans and marks by name, in the order of time, a page at a time."""

from typing import Any

from spanloom.model import engine
from spanloom.viewer.asked import Asked
from spanloom.viewer.scene import Scene

_PAGE_ROWS = 200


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
        ("search", asked.text("page")),
    )
    return [
        (f"s{place}" if place >= 0 else f"m{-1 - place}", str(time_ns), str(place))
        for time_ns, place in found
    ]


def count(scene: Scene, asked: Asked) -> dict[str, Any]:
    """How many matches there are, and how many of them come before `time`."""
    ((total, before),) = scene.rows(
        f"""SELECT count(*), count(*) FILTER (time < {asked.number("time")})
            FROM ({" UNION ALL ".join(f"FROM {each}" for each in _matches(scene, asked))})""",
        ("count", asked.text("page")),
    )
    return {"total": total, "before": before}


def _matches(scene: Scene, asked: Asked) -> tuple[str, str]:
    args = (
        "args" if asked.text("find").isascii() else "coalesce(try(json(args)), args)"
    )  # unescaped
    columns = ["name", "category", args] if asked.has("everywhere") else ["name"]
    text = f"lower({engine.literal(asked.text('find'))})"
    holds = " OR ".join(f"contains(lower({column}), {text})" for column in columns)
    marks = f"(SELECT *, -row_number() OVER () AS place FROM {scene.trace.stored('marks')})"
    return (
        f"(SELECT start_ns AS time, span_id AS place FROM {scene.trace.stored('spans')} "
        f"WHERE {holds})",
        f"(SELECT time_ns AS time, place FROM {marks} WHERE {holds})",
    )
