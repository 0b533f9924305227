"""The summary page, as sections that the page draws without knowing what they are about.

A section has a `title`, a `chart` and `rows`. A row has a `label`, a `value` for the chart, `cells`
under the section's `columns`, and a `link` into the timeline, in the form of the page's own URL.
"""

from typing import Any

from spanloom.analysis.steps import steps_of
from spanloom.analysis.summary import summarize
from spanloom.model.labels import shortened
from spanloom.viewer._names import colour_of
from spanloom.viewer.asked import Asked
from spanloom.viewer.scene import Scene

Row = dict[str, Any]

_TOP = 12


def steps(scene: Scene, asked: Asked) -> list[Row]:
    return [
        {
            "id": f"s{row['span_id']}",
            "name": row["name"],
            "start": str(row["start_ns"]),
            "duration": None if row["duration_ns"] is None else str(row["duration_ns"]),
        }
        for row in steps_of(scene.trace).to_pylist()
    ]


def summary(scene: Scene, asked: Asked) -> Row:
    found = {name: table.to_pylist() for name, table in summarize(scene.trace, _TOP).items()}
    (overview,) = found["overview"]
    whole_ns = float(overview["duration_ns"])
    times = {"total_ns": "total", "self_ns": "self", "count": "count", "p50_ns": "p50"}
    times["p99_ns"] = "p99"

    def names(title: str, rows: list[Row], measure: str) -> Row:
        return _section(title, "bars", times, [_name(row, measure) for row in rows])

    finished = [step for step in steps(scene, asked) if step["duration"]]
    sections = [
        _section(
            "At the end",
            "table",
            {"stack": "inside", "last_finished": "last finished"},
            [_track(row) | {"link": _moment(row)} for row in found["open_spans"]],
        ),
        _section(
            "Step time",
            "columns",
            {"duration_ns": "duration"},
            [
                {"label": step["name"], "value": float(step["duration"])}
                | {"duration_ns": step["duration"], "link": {"go": step["id"]}}
                for step in finished
            ],
        ),
        names("Most total time", found["by_total"], "total_ns"),
        names("Most self time", found["by_self"], "self_ns"),
        _section(
            "Busiest tracks",
            "bars",
            {"busy_ns": "busy", "busy_share": "of the trace", "spans": "spans"},
            [
                _track(row) | {"value": row["busy_ns"], "busy_share": row["busy_ns"] / whole_ns}
                for row in found["tracks"]
                if whole_ns
            ],
        ),
        _section(
            "Counters",
            "table",
            {name: name for name in ("unit", "min", "mean", "max", "last", "count")},
            [
                row | {"label": row["name"], "link": {"filter": row["name"]}}
                for row in found["counters"]
            ],
        ),
        _section(
            "Notices",
            "table",
            {"count": "count", "message": "message"},
            [row | {"label": row["kind"]} for row in found["notices"]],
        ),
    ]
    figures = ("duration_ns", "spans", "tracks", "marks", "samples", "unfinished")
    return {
        "figures": [[name, str(overview[name])] for name in figures if overview[name]],
        "sections": [section for section in sections if section["rows"]],
    }


def _section(title: str, chart: str, columns: dict[str, str], rows: list[Row]) -> Row:
    """`columns` has a heading for each key. Keys that end in `_ns` are drawn as durations."""
    return {
        "title": title,
        "chart": chart,
        "columns": list(columns.items()),
        "rows": [
            {key: row.get(key) for key in ("label", "hint", "value", "colour", "link")}
            | {"cells": [None if row[key] is None else str(row[key]) for key in columns]}
            for row in rows
        ],
    }


def _name(row: Row, measure: str) -> Row:
    name = row["name"]
    shown = {"label": shortened(name), "hint": name[:2000], "colour": colour_of(name)}
    return row | shown | {"value": float(row[measure]), "link": {"find": f'"{name[:2000]}"'}}


def _track(row: Row) -> Row:
    process = " ".join(filter(None, [row["labels"], row["process"]]))
    label = " · ".join(filter(None, [row["thread"], process]))
    return row | {"label": label, "hint": label, "link": {"track": str(row["track_id"])}}


def _moment(row: Row) -> dict[str, str]:
    return {"track": str(row["track_id"]), "at": str(row["since_ns"])}
