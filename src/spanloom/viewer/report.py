"""What the summary page holds, in the viewer and in a report."""

import base64
from collections import defaultdict
from itertools import groupby
from typing import Any
from urllib.parse import parse_qsl

import pyarrow as pa

from spanloom.analysis import listing
from spanloom.analysis.analyze import marked_steps
from spanloom.analysis.listing import DIFF_TITLES, TITLES
from spanloom.viewer import jobs
from spanloom.viewer._paint import Painter
from spanloom.viewer.asked import Asked
from spanloom.viewer.index import Index
from spanloom.viewer.scene import Scene, Summed
from spanloom.viewer.sections import Row, section, series
from spanloom.viewer.summing import work_out

_MOST_DEVICES, _MOST_LINES, _MOST_PLOTS = 128, 64, 2
_STRIP_PIXELS, _STRIP_TRACKS, _STRIP_DEPTHS = 1400, 64, 3
_TIMES = ["total_ns", "self_ns", "count", "p50_ns", "p99_ns"]
_MOST_TILES, _HEAT = 1024, ["column", "row", "busy_share"]
_AT_THE_END = ["raised", "stack", "last_finished", "last_step"]


def steps(scene: Scene, asked: Asked) -> list[Row]:
    jobs.spare_cores()  # nobody waits for these, and the user has begun to pan
    return [
        {
            "id": f"s{row['span_id']}",
            "name": row["name"],
            "start": str(row["start_ns"]),
            "duration": None if row["duration_ns"] is None else str(row["duration_ns"]),
        }
        for row in marked_steps(scene.trace).to_pylist()
    ]


def summary(scene: Scene, asked: Asked) -> Row:
    with scene.summing:  # a second page waits for the first one's work
        jobs.check()
        if not (summed := scene.summed) or summed.coming:
            summed = work_out(scene)
    return page_of(scene, summed)


def summary_so_far(scene: Scene, asked: Asked) -> Row | None:
    """While `summary` is at work. None if the page knows as much: that `left` turns are left."""
    summed = scene.summed
    return page_of(scene, summed) if summed and len(summed.coming) != asked.number("left") else None


def page_of(scene: Scene, summed: Summed) -> Row:
    found, outline = _as_rows(summed.tables), scene.index.outline
    counts = {name: scene.trace.row_count(name) for name in ("spans", "tracks", "marks", "samples")}
    at_once = {"duration_ns": int(outline["end"]) - int(outline["origin"]), **counts}
    (overview,) = found["overview"] or [at_once]
    if comparison := scene.snapshot.comparison:
        first, later = _compared(_as_rows(comparison)), list[Row]()
    else:
        first, later = _analysed({name: found[name] for name in TITLES})
    stacks = [_track(row, at=str(row["since_ns"])) for row in found["open_spans"]]
    whole_ns = max(1, int(overview["duration_ns"]))
    tracks = [_track(row) | {"busy_share": row["busy_ns"] / whole_ns} for row in found["tracks"]]
    counters = [
        row | {"counter": row["name"], "link": {"filter": row["name"][:500]}}
        for row in found["counters"]
    ]
    sections = [
        section("At the end", stacks, "track", columns=_AT_THE_END, most=_MOST_LINES),
        *first,
        _overview(scene.index),
        *later,
        section("Most total time", found["by_total"], "name", ["total_ns"], columns=_TIMES),
        section("Most self time", found["by_self"], "name", ["self_ns"], columns=_TIMES),
        section(
            "Busiest tracks",
            tracks,
            "track",
            ["busy_ns"],
            columns=["busy_ns", "busy_share", "spans"],
        ),
        section(
            "Counters", counters, "counter", columns=["unit", "min", "mean", "max", "last", "count"]
        ),
        section("Notices", outline["notices"], "kind", most=_MOST_LINES),
    ]
    figures = (*at_once, "unfinished")
    return {
        "figures": [[name, str(overview[name])] for name in figures if overview.get(name)],
        "sections": [each for each in sections if each["rows"]],
        "coming": summed.coming,
    }


def _as_rows(tables: dict[str, pa.Table]) -> dict[str, list[Row]]:
    """A table that is not there yet has none."""
    return defaultdict(list, {name: table.to_pylist() for name, table in tables.items()})


def _analysed(found: dict[str, list[Row]]) -> tuple[list[Row], list[Row]]:
    """The sections before the timeline's overview, and those after it."""
    if len({row["rank"] for rows in found.values() for row in rows if "rank" in row}) == 1:
        for row in (row for rows in found.values() for row in rows if "rank" in row):
            row["rank"] = None  # it would say nothing

    def named(name: str, label: str, *measures: str, **options: Any) -> Row:
        return section(
            TITLES[name], listing.once_each(name, found[name]), label, measures, **options
        )

    def by_device(name: str, *measures: str) -> Row:
        for row in found[name]:
            row["place"] = _place(row)
            row["rank"] = row["device"] = None
        return named(name, "place", *measures, most=_MOST_DEVICES)

    for row in found["findings"]:
        row["link"] = dict(parse_qsl(row["link"]))
    for row in found["breakdown"]:
        row["exposed_communication_ns"] = row.pop("communication_ns") - row["overlap_ns"]
        del row["activities"]
    for row in found["tiles"] + found["tile_traffic"]:
        row["link"] = {"track": str(row["track_id"])}
    for row in found["critical_path"]:
        row["name"], row["kind"] = row["name"] or f"({row['kind']})", None
    slowest = [
        max(rows, key=lambda row: row["time_ns"])
        for _, rows in groupby(
            sorted((row for row in found["steps"] if row["time_ns"]), key=lambda row: row["step"]),
            lambda row: row["step"],
        )
    ]
    for row in slowest:
        row["step"] = f"step {row['step']} · {row['name']}"
    levels = [
        series(f"Memory: {_place(peak, peak['name'])}", points, "name", "level_bytes")
        for peak in found["memory"][:_MOST_PLOTS]
        for points in [
            [
                row | {"link": {"at": str(row["start_ns"])}}
                for row in found["memory_over_time"]
                if (row["rank"], row["name"]) == (peak["rank"], peak["name"])
            ]
        ]
    ]
    causes = [
        f"{cause}_ns"
        for cause in ("data_loader", "blocking_call", "host", "between_kernels", "other")
    ]
    told = ["cost_ns", "window_share", "evidence", "advice"]
    first = [
        named("findings", "finding", "cost_ns", columns=told, chart="findings"),
        named("remarks", "kind"),
        by_device("breakdown", "compute_ns", "exposed_communication_ns", "copy_ns", "idle_ns"),
        by_device("idle", *causes),
        *(
            section(title, tiles, "tile", columns=_HEAT, most=_MOST_TILES, chart="heat")
            for title, tiles in list(listing.arrays_of(found["tiles"]).items())[:_MOST_PLOTS]
        ),
        series("Step time", slowest, "step", "time_ns"),
    ]
    later = [
        named("stragglers", "step", "wait_ns"),
        named("late_collectives", "kind", "wait_ns"),
        named("tiles", "tile"),
        named("kernel_calls", "name", "total_ns"),
        named("tile_traffic", "lane", "active_ns"),
        named("inferences", "pid"),
        named("layers", "name", "total_ns"),
        named("backends", "backend", "total_ns"),
        named("workload_gaps", "after", "total_ns"),
        named("kernels", "name", "total_ns"),
        named("operators", "operator", "device_ns"),
        named("modules", "module", "device_ns"),
        named("user_spans", "span", "device_ns"),
        named("shapes", "operator"),
        named("critical_path", "name", "total_ns"),
        named("collectives", "kind"),
        named("copies", "direction"),
        by_device("launches"),
        named("queues", "stream"),
        *levels,
    ]
    return first, later


def _compared(found: dict[str, list[Row]]) -> list[Row]:
    changed = [row for row in found["names"] if row["change"] != "same"]
    lost = [row for row in changed if row["lost_ns"] > 0]
    gained = [
        row | {"gained_ns": -row.pop("lost_ns")} for row in changed[::-1] if row["lost_ns"] < 0
    ]
    return [
        section(DIFF_TITLES["overall"], found["overall"], "measure"),
        section("Time lost, by name", lost, "name", ["lost_ns"]),
        section("Time gained, by name", gained, "name", ["gained_ns"]),
        section(DIFF_TITLES["steps"], found["steps"], "step", most=_MOST_LINES),
    ]


def _overview(index: Index) -> Row:
    """The top rows of the tracks with the most spans, as pixels."""
    outline = index.outline
    start_ns = int(outline["start"])
    painter = Painter(start_ns, max(1, int(outline["end"]) - start_ns), _STRIP_PIXELS)
    fullest = {
        track["id"]
        for track in sorted(outline["tracks"], key=lambda track: -track["spans"])[:_STRIP_TRACKS]
    }
    rows = []
    for track in (
        track for track in outline["tracks"] if track["id"] in fullest and track["spans"]
    ):
        pixels = bytearray()
        for depth in range(min(track["depths"], _STRIP_DEPTHS)):
            painter.clear()
            painter.add(index.spans, track["id"], depth)
            pixels += painter.pixels(index.colours, None, _STRIP_PIXELS)[0]
        named = track | {"track_id": track["id"], "thread": track["thread"] or track["tid"]}
        rows.append(_track(named) | {"pixels": base64.b64encode(pixels).decode()})
    drawn = section(
        "Timeline", rows, "track", columns=["track"], most=_STRIP_TRACKS, chart="strips"
    )
    for row, given in zip(drawn["rows"], rows, strict=True):
        row["cells"] = [given["pixels"], str(_STRIP_PIXELS)]
    return drawn


def _place(row: Row, *more: str) -> str:
    rank = None if row["rank"] is None else f"rank {row['rank']}"
    return " · ".join(filter(None, [rank, row.get("device"), *more]))


def _track(row: Row, **place: str) -> Row:
    name = _place(row, row["thread"], " ".join(filter(None, [row["labels"], row["process"]])))
    return row | {"track": name, "link": {"track": str(row["track_id"]), **place}}
