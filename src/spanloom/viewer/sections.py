"""Tables as sections, which the page draws without knowing what they are about.

A section has a `title`, a `chart` and `rows`. A row has a `label`, `values` for the chart, `cells`
under the section's `columns`, and a `link` into the timeline, in the form of the page's own URL.
Every size is bounded, so that a report stays small.
"""

from collections.abc import Sequence
from statistics import median_low
from typing import Any

from spanloom.analysis.listing import heading, worth_showing
from spanloom.model.labels import shortened
from spanloom.model.units import duration
from spanloom.viewer._names import colour_of

Row = dict[str, Any]

TOP = 12
_MOST_COLUMNS, _MOST_CHARACTERS = 400, 500


def section(
    title: str,
    rows: list[Row],
    label: str,
    measures: Sequence[str] = (),
    *,
    columns: Sequence[str] | None = None,
    most: int = TOP,
    chart: str = "",
) -> Row:
    """One measure makes bars, and several make stacks. `label` is a column's key."""
    shown = rows[:most]
    keys = [key for key in (columns or (worth_showing(shown) if shown else ())) if key != label]
    texts = {key for key in keys if any(isinstance(row[key], str | bool) for row in shown)}
    return {
        "title": title,
        "chart": chart or ("bars" if measures else "table"),
        "note": f"The first {most:,} of {len(rows):,}." if len(rows) > most else "",
        "label": heading(label),
        "series": list(map(heading, measures)),
        "columns": [[key, heading(key), key in texts] for key in keys],
        "rows": [_row(row, label, measures, keys) for row in shown],
    }


def series(title: str, rows: list[Row], label: str, measure: str) -> Row:
    """Columns. Where there are too many, each is the greatest of its share."""
    stride = max(1, -(-len(rows) // _MOST_COLUMNS))
    shares = (rows[first : first + stride] for first in range(0, len(rows), stride))
    kept = [max(share, key=lambda row: row[measure]) for share in shares]
    drawn = section(
        title, kept, label, [measure], columns=[measure], most=_MOST_COLUMNS, chart="columns"
    )
    if values := [row[measure] for row in rows]:
        write = duration if measure.endswith("_ns") else lambda size: f"{size / 1e6:,.1f} MB"
        least, middle, greatest = (write(pick(values)) for pick in (min, median_low, max))
        drawn["note"] = f"Least {least}, median {middle}, greatest {greatest}."
    return drawn


def _row(row: Row, label: str, measures: Sequence[str], keys: list[str]) -> Row:
    name = "" if row[label] is None else str(row[label])
    is_name = label in ("name", "operator", "span", "module") and not name.startswith("(")
    link = row.get("link")
    if not link and row.get("span_id") is not None:
        link = {"go": f"s{row['span_id']}"}
    elif not link and is_name and row[label] is not None:
        is_whole = len(name) <= _MOST_CHARACTERS and label != "module" and not name.endswith("#")
        link = {"find": f'"{name}"' if is_whole else name[:_MOST_CHARACTERS]}
    return {
        "label": shortened(name),
        "hint": name[:_MOST_CHARACTERS],
        "values": [float(row[measure] or 0) for measure in measures],
        "colour": colour_of(name) if is_name else None,
        "link": link,
        "cells": [_cell(row[key]) for key in keys],
    }


def _cell(value: object) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else ""
    return None if value is None else str(value)[:_MOST_CHARACTERS]
