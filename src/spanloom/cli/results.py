"""Print rows as a table, JSON or CSV, a batch at a time."""

import csv
import io
import json
import math
import shutil
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import chain
from typing import Any

from spanloom.cli.text import for_spreadsheet, for_terminal

Row = Sequence[Any]
_NARROWEST = 12


def print_rows(columns: list[str], batches: Iterator[list[Any]], style: str) -> None:
    # Fetched before anything is printed, so that a failing query prints nothing.
    batches = chain([next(batches, [])], batches)
    if style == "json":
        write(json_array(columns, batches), "\n")
    elif columns and style == "csv":
        write(csv_text(rows) for rows in chain([[columns]], batches))
    elif columns:
        write(_table(columns, batches))


def write(pieces: Iterable[str], end: str = "") -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    sys.stdout.writelines(chain(pieces, [end]))
    sys.stdout.flush()


def json_array(columns: list[str], batches: Iterable[Sequence[Row]]) -> Iterator[str]:
    keys: list[str] = []
    for column in columns:  # a repeated key would hide a column
        repeats = (f"{column}_{number}" for number in range(1, len(columns) + 2))
        keys.append(
            column if column not in keys else next(k for k in repeats if k not in columns + keys)
        )
    opening = "["
    for rows in filter(None, batches):
        objects = [dict(zip(keys, row, strict=True)) for row in rows]
        try:
            text = json.dumps(objects, default=_plain, allow_nan=False)
        except (ValueError, TypeError):
            text = json.dumps(_finite(objects), default=_plain)
        yield opening + text[1:-1]
        opening = ",\n"
    yield "[]" if opening == "[" else "]"


def csv_text(rows: Sequence[Row]) -> str:
    columns = [
        [for_spreadsheet(cell) if isinstance(cell, str) else cell for cell in column]
        if str in set(map(type, column))
        else column
        for column in zip(*rows, strict=True)
    ]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
    return text.getvalue()


def _table(columns: list[str], batches: Iterator[list[Any]]) -> Iterator[str]:
    """The first batch sets the widths. Only a terminal has cells shortened to fit."""
    first = next(batches)
    numeric = {
        index
        for index, column in enumerate(zip(*first, strict=True))
        if any(isinstance(cell, int | float | Decimal) for cell in column)
    }
    cells = [[_cell(value) for value in row] for row in (columns, *first)]
    layout = Layout(
        cells, numeric, shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    )
    yield layout.lines(cells[:1]) + layout.rule() + layout.lines(cells[1:])
    for rows in batches:
        yield layout.lines([[_cell(value) for value in row] for row in rows])


class Layout:
    """Aligned columns. Rich's tables take a millisecond a row, too slow for query results."""

    def __init__(
        self, rows: Sequence[Sequence[str]], numeric: Collection[int], limit: int | None
    ) -> None:
        self._numeric, self._shortens = numeric, limit is not None
        self._widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        texts = [index for index in range(len(self._widths)) if index not in numeric]
        # One long cell must not pad every other row to its length.
        for index in texts:
            self._widths[index] = min(self._widths[index], limit or 100)
        while limit and texts and sum(self._widths) + 2 * (len(self._widths) - 1) > limit:
            widest = max(texts, key=self._widths.__getitem__)
            if self._widths[widest] <= _NARROWEST:
                break
            self._widths[widest] -= 1

    def rule(self) -> str:
        return "  ".join("-" * width for width in self._widths) + "\n"

    def lines(self, rows: Iterable[Sequence[str]]) -> str:
        return "".join(
            "  ".join(map(self._fit, range(len(row)), row)).rstrip() + "\n" for row in rows
        )

    def _fit(self, index: int, text: str) -> str:
        width = self._widths[index]
        if index in self._numeric:
            return text.rjust(width)
        if self._shortens and _width(text) > width:
            text = text[: width - 3]
            while _width(text) > width - 3 and text:
                text = text[:-1]
            text += "..."
        return text + " " * (width - _width(text))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _cell(value: object) -> str:
    return "NULL" if value is None else for_terminal(str(value))


def _plain(value: object) -> object:
    if isinstance(value, Decimal):
        return int(value) if value == value.to_integral_value() else float(value)
    return str(value)


def _finite(value: object) -> object:
    """JSON has no NaN or infinity, so they become text, as they do in `args`."""
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
