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
_STATISTICS = ("min", "mean", "max", "last")
# Linux's numbers, since the trace may be read elsewhere.
_SIGNALS = {1: "HUP", 2: "INT", 4: "ILL", 6: "ABRT", 7: "BUS", 9: "KILL", 11: "SEGV", 15: "TERM"}
_SIGNS = {str(128 + number): f", as after SIG{name}" for number, name in _SIGNALS.items()}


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
        status = for_terminal(str(job["exit_status"]))
        yield f"{command[:200]}: exit status {status}{_SIGNS.get(status, '')}\n"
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
    yield section(["Counters", "count", *_STATISTICS], list(map(_counter, sections["counters"])))
    if sections["notices"]:
        yield "\nNotices\n"
    for notice in sections["notices"]:
        yield for_terminal(f"{notice['kind']} ({notice['count']:,}): {notice['message']}") + "\n"
    yield from finding_lines(trace.name, sections["findings"])


def _counter(row: dict[str, Any]) -> list[str]:
    unit, figures = row["unit"], [_figure(row[each]) for each in _STATISTICS]
    if unit in ("B", "B/s") and (row["max"] or 0) >= 1e6:
        unit = f"M{unit}"
        figures = ["-" if row[each] is None else f"{row[each] / 1e6:,.1f}" for each in _STATISTICS]
    return [f"{row['name']} ({unit})" if unit else row["name"], f"{row['count']:,}", *figures]


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.6g}"


def _open_spans(threads: Rows, overview: dict[str, Any]) -> Iterator[str]:
    if threads:
        yield "\nAt the end\n"
    for thread in threads[:_MOST_THREADS]:
        doing = f"in {'... > ' * (thread['depth'] > MOST_NAMES)}{thread['stack']}"
        if thread["raised"]:
            doing = f"raised {thread['raised']}"
        elif thread["stack"] is None:
            doing = f"in no span, after {thread['last_finished']}"
        since_ns = max(0, thread["since_ns"] - overview["start_ns"])
        before_ns = max(0, overview["end_ns"] - thread["since_ns"])
        when = f"since {duration(since_ns)}, {duration(before_ns)} before the end"
        if thread["last_step"] is not None:
            when += f"; step {thread['last_step']} was the last to end"
        doing = doing[:900] if thread["raised"] else doing[-400:]
        yield for_terminal(f"{_track_name(thread)}: {doing} ({when})") + "\n"
    if len(threads) > _MOST_THREADS:
        yield "and more; --format json lists them\n"
    if any(map(_is_unexplained, threads)):
        yield "To see which function it was in, record with --item python too.\n"


def _is_unexplained(thread: dict[str, Any]) -> bool:
    """PyTorch's last window is missing, so the last span says little about the end."""
    is_known = thread["stack"] or thread["raised"] or thread["last_finished"] == "__main__.<module>"
    return thread["last_step"] is not None and not is_known


def _track_name(track: dict[str, Any]) -> str:
    process = f"{track['process']} ({track['labels']})" if track["labels"] else track["process"]
    rank = "" if track["rank"] is None else f"rank {track['rank']}: "
    return f"{rank}{process} / {track['thread']}"
