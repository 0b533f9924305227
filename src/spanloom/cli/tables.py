"""Print several named tables: as one object, as one CSV, or laid out for a screen."""

import shlex
import shutil
import textwrap
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.analysis import listing
from spanloom.cli._csv import csv_text
from spanloom.cli.heat import heat_maps
from spanloom.cli.results import Layout, json_array, write
from spanloom.cli.text import for_terminal
from spanloom.model.labels import shortened
from spanloom.model.units import duration
from spanloom.store import folders

if TYPE_CHECKING:
    import pyarrow as pa

Tables = dict[str, "pa.Table"]
Rows = list[dict[str, Any]]


def print_data(tables: Tables, style: str) -> None:
    """A CSV of several has a first column, `section`."""
    if style == "json":
        arrays = (
            f'"{name}": ' + "".join(json_array(table.column_names, [_values(table)]))
            for name, table in tables.items()
        )
        write(["{", ",\n".join(arrays), "}\n"])
    elif len(tables) == 1:
        write(map(_csv, tables.values()))
    else:
        columns = list(
            dict.fromkeys(name for table in tables.values() for name in table.column_names)
        )
        lines = [
            [name, *map(row.get, columns)]
            for name, table in tables.items()
            for row in table.to_pylist()
        ]
        write([csv_text([["section", *columns]]), csv_text(lines)])


def save_tables(tables: Tables, target: Path) -> None:
    def fill(folder: Path) -> None:
        for name, table in tables.items():
            if table.num_rows:
                folders.write_durably(folder / f"{name}.csv", _csv(table).encode())

    folders.create(target, fill)


def print_analyses(
    trace_name: str, tables: Tables, style: str, top: int, *, are_chosen: bool
) -> None:
    if style != "table":
        print_data(tables, style)
        return
    pieces = []
    for name, table in tables.items():
        if name not in ("findings", "remarks") and (are_chosen or name not in listing.DETAILED):
            rows = table.to_pylist()
            rows = listing.once_each(name, rows) if top else rows
            pieces.append(_laid_out(listing.TITLES[name], rows, top))
            pieces += heat_maps(rows) if name == "tiles" else []
    # What matters most comes last, where a terminal leaves it in sight.
    if "remarks" in tables and tables["remarks"].num_rows:
        pieces += [
            "\nRemarks\n",
            *(_wrapped(row["remark"], "") for row in tables["remarks"].to_pylist()),
        ]
    if "findings" in tables:
        found = list(finding_lines(trace_name, tables["findings"].to_pylist()))
        pieces += found or ["\nNo findings: nothing passes its threshold.\n"]
    write(["".join(pieces).lstrip("\n")])


def print_diff(tables: Tables, style: str, top: int) -> None:
    if style != "table":
        print_data(tables, style)
        return
    titles = listing.DIFF_TITLES
    names = tables["names"]  # those that changed, with the most time lost first
    lost, not_gained = (
        find(names["lost_ns"], 0, key=lambda each: -each.as_py())
        for find in (bisect_left, bisect_right)
    )
    gained = len(names) - not_gained
    most_lost = names.slice(0, min(lost, top or lost)).to_pylist()
    most_gained = names.slice(len(names) - min(gained, top or gained)).to_pylist()[::-1]
    steps = [row for row in tables["steps"].to_pylist() if row["change"] != "same"]
    steps.sort(key=lambda row: -row["lost_ns"])
    pieces = [
        _laid_out("Time lost, by name", most_lost, top, lost),
        _laid_out("Time gained, by name", most_gained, top, gained),
        _laid_out("Steps that changed", steps, top),
        _laid_out(titles["overall"], tables["overall"].to_pylist(), top),
    ]
    write(["".join(pieces).lstrip("\n")])


def finding_lines(trace_name: str, findings: Rows) -> Iterator[str]:
    if findings:
        yield "\nFindings\n"
    for number, row in enumerate(findings, 1):
        cost = f"up to {duration(row['cost_ns'])}, {row['window_share']:.0%} of the time"
        yield _wrapped(f"{row['finding']}: {cost}", f"{number}. ")
        yield _wrapped(row["evidence"], "   ")
        yield _wrapped(f"Try: {row['advice']}", "   ")
        command = shlex.join(["spanloom", "view", trace_name, "--link", row["link"]])
        yield f"   See: {for_terminal(command)}\n"


def section(
    header: list[str], rows: list[list[str]], numeric: Collection[int] | None = None
) -> str:
    if not rows:
        return ""
    layout = Layout(header, rows, range(1, len(header)) if numeric is None else numeric, _width())
    return "\n" + layout.heading + layout.lines(rows)


def _laid_out(title: str, rows: Rows, top: int, total: int = 0) -> str:
    total, rows = total or len(rows), rows[: top or None]
    if not rows:
        return ""
    keys = listing.worth_showing(rows)
    numeric = {
        at for at, key in enumerate(keys) if not any(isinstance(row[key], str) for row in rows)
    }
    cells = [[_cell(key, row[key]) for key in keys] for row in rows]
    more = f" (the first {len(rows):,} of {total:,})" if total > len(rows) else ""
    return f"\n{title}{more}" + section(list(map(listing.heading, keys)), cells, numeric)


def _cell(key: str, value: Any) -> str:
    if value is None or isinstance(value, bool):
        return "yes" if value else "-"
    if isinstance(value, str):
        return shortened(value)
    if key.endswith("_ns"):
        return duration(value)
    if key.endswith("_bytes"):
        return f"{value / 1e6:,.1f} MB" if value >= 10**5 else f"{value:,} B"
    return f"{value:.1%}" if key.endswith("_share") else f"{value:,}"


def _wrapped(text: str, first: str) -> str:
    return (
        textwrap.fill(
            for_terminal(text),
            max(_width(), 40),
            initial_indent=first,
            subsequent_indent=" " * len(first),
        )
        + "\n"
    )


def _width() -> int:
    return shutil.get_terminal_size((120, 0)).columns


def _csv(table: "pa.Table") -> str:
    return csv_text([table.column_names]) + csv_text(_values(table))


def _values(table: "pa.Table") -> list[tuple[Any, ...]]:
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))
