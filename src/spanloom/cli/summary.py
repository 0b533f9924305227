"""Lay out a trace's summary."""

import shlex
import shutil
from collections.abc import Iterator
from typing import Any

from spanloom.analysis.summary import MOST_NAMES
from spanloom.api.trace import Trace
from spanloom.cli.results import Layout, csv_text, json_array, write
from spanloom.cli.text import for_terminal

Rows = list[dict[str, Any]]
_MOST_THREADS = 32
_UNITS = ((10**9, "s"), (10**6, "ms"), (10**3, "us"))


def print_summary(trace: Trace, top: int, style: str) -> None:
    tables = trace.summary(top)
    sections = {name: table.to_pylist() for name, table in tables.items()}
    if style == "json":
        arrays = (
            f'"{name}": ' + "".join(json_array(tables[name].column_names, [_values(rows)]))
            for name, rows in sections.items()
        )
        write(["{", ",\n".join(arrays), "}\n"])
    elif style == "csv":
        columns = list(
            dict.fromkeys(name for table in tables.values() for name in table.column_names)
        )
        lines = [[name, *map(row.get, columns)] for name, rows in sections.items() for row in rows]
        write([csv_text([["section", *columns], *lines])])
    else:
        write(_screen(trace, sections))


def duration(nanoseconds: int) -> str:
    for size, unit in _UNITS:
        if nanoseconds >= size:
            value = nanoseconds / size
            return f"{value:,.{2 if value < 100 else 1}f} {unit}"
    return f"{nanoseconds} ns"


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
    yield _section(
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
        yield _section(
            [f"Top names by {ranking} time", "count", *measures],
            [
                [row["name"], f"{row['count']:,}", *(duration(row[f"{m}_ns"]) for m in measures)]
                for row in sections[f"by_{ranking}"]
            ],
        )
    statistics = ("min", "mean", "max", "last")
    yield _section(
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


def _section(header: list[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    width = shutil.get_terminal_size((120, 0)).columns
    layout = Layout(header, rows, range(1, len(header)), width)
    return "\n" + layout.heading + layout.lines(rows)


def _track_name(track: dict[str, Any]) -> str:
    process = f"{track['process']} ({track['labels']})" if track["labels"] else track["process"]
    rank = "" if track["rank"] is None else f"rank {track['rank']}: "
    return f"{rank}{process} / {track['thread']}"


def _values(rows: Rows) -> list[list[Any]]:
    return [list(row.values()) for row in rows]
