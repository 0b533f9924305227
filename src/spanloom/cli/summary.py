"""Lay out a trace's summary."""

import shlex
from collections.abc import Iterator
from typing import Any

from spanloom.analysis.summary import MOST_NAMES
from spanloom.api.trace import Trace
from spanloom.cli.results import write
from spanloom.cli.tables import finding_lines, print_data, section
from spanloom.cli.text import for_terminal
from spanloom.model.units import duration

Rows = list[dict[str, Any]]
_MOST_THREADS = 32


def print_summary(trace: Trace, top: int, style: str) -> None:
    tables = trace.summary(top)
    if style == "table":
        write(_screen(trace, {name: table.to_pylist() for name, table in tables.items()}))
    else:
        print_data(tables, style)


def _screen(trace: Trace, sections: dict[str, Rows]) -> Iterator[str]:
    (overview,) = sections["overview"]
    counts = [
        f"{overview[kind]:,} {kind.removesuffix('s') if overview[kind] == 1 else kind}"
        for kind in ("tracks", "spans", "unfinished", "marks", "samples")
        if overview[kind] or kind == "spans"
    ]
    lasted = duration(overview["duration_ns"])
    yield f"{for_terminal(trace.name)}: duration {lasted}, {', '.join(counts)}\n"
    if (job := trace.job) and job["exit_status"] is not None:
        command = for_terminal(shlex.join(map(str, job["command"])))
        yield f"{command[:200]}: exit status {for_terminal(str(job['exit_status']))}\n"
    yield from _open_spans(sections["open_spans"], overview)
    yield section(
        ["Busiest tracks", "spans", "busy", "share"],
        [
            [
                _track_name(track),
                f"{track['spans']:,}",
                duration(track["busy_ns"]),
                f"{min(1, track['busy_ns'] / max(1, overview['duration_ns'])):.1%}",
            ]
            for track in sections["tracks"]
        ],
    )
    measures = ("total", "self", "mean", "p50", "p99")
    for ranking in ("total", "self"):
        yield section(
            [f"Top names by {ranking} time", "count", *measures],
            [
                [row["name"], f"{row['count']:,}", *(duration(row[f"{m}_ns"]) for m in measures)]
                for row in sections[f"by_{ranking}"]
            ],
        )
    statistics = ("min", "mean", "max", "last")
    yield section(
        ["Counters", "count", *statistics],
        [
            [
                f"{row['name']} ({row['unit']})" if row["unit"] else row["name"],
                f"{row['count']:,}",
                *(_figure(row[s]) for s in statistics),
            ]
            for row in sections["counters"]
        ],
    )
    if sections["notices"]:
        yield "\nNotices\n"
    for notice in sections["notices"]:
        yield for_terminal(f"{notice['kind']} ({notice['count']:,}): {notice['message']}") + "\n"
    yield from finding_lines(trace.name, sections["findings"])


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def _open_spans(threads: Rows, overview: dict[str, Any]) -> Iterator[str]:
    if threads:
        yield "\nAt the end\n"
    for thread in threads[:_MOST_THREADS]:
        doing = f"in {'... > ' * (thread['depth'] > MOST_NAMES)}{thread['stack']}"
        if thread["stack"] is None:
            doing = f"in no span, after {thread['last_finished']}"
        since_ns = max(0, thread["since_ns"] - overview["start_ns"])
        before_ns = max(0, overview["end_ns"] - thread["since_ns"])
        when = f"since {duration(since_ns)}, {duration(before_ns)} before the end"
        yield for_terminal(f"{_track_name(thread)}: {doing[-400:]} ({when})") + "\n"
    if len(threads) > _MOST_THREADS:
        yield "and more; --format json lists them\n"


def _track_name(track: dict[str, Any]) -> str:
    process = f"{track['process']} ({track['labels']})" if track["labels"] else track["process"]
    rank = "" if track["rank"] is None else f"rank {track['rank']}: "
    return f"{rank}{process} / {track['thread']}"
