"""Print rows as a table, JSON or CSV, a batch at a time."""

import io
import json
import math
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

from spanloom.cli._csv import csv_text
from spanloom.cli.text import for_terminal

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
        encoding = None if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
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


def _table(columns: list[str], batches: Iterator[list[Any]]) -> Iterator[str]:
    """The first batch sets the widths. Only a terminal has cells shortened to fit."""
    first = next(batches)
    numeric = {i for i, values in enumerate(zip(*first, strict=True)) if _is_numeric(values)}
    limit = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    layout = Layout(columns, first, numeric, limit)
    yield layout.heading
    yield from map(layout.lines, chain([first], batches))


class Layout:
    """Aligned columns, built by column. Rich's tables are too slow for query results."""

    def __init__(
        self, header: Row, rows: Sequence[Row], numeric: Collection[int], limit: int | None
    ) -> None:
        self._numeric, self._shortens = numeric, limit is not None
        self._widths = [max(map(_width, column)) for column in _cells([header, *rows])]
        texts = [index for index in range(len(header)) if index not in numeric]
        for index in texts:  # one long cell must not pad every other row to its length
            self._widths[index] = min(self._widths[index], limit or 100)
        while limit and texts and sum(self._widths) + 2 * (len(header) - 1) > limit:
            widest = max(texts, key=self._widths.__getitem__)
            if self._widths[widest] <= _NARROWEST:
                break
            self._widths[widest] -= 1
        rule = "  ".join("-" * width for width in self._widths)
        self.heading = self.lines([header]) + rule + "\n"

    def lines(self, rows: Sequence[Row]) -> str:
        columns = [
            [text.rjust(self._widths[index]) for text in column]
            if index in self._numeric
            else _each_once(partial(self._fit, self._widths[index]), column)
            for index, column in enumerate(_cells(rows))
        ]
        return "".join(["  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True)])

    def _fit(self, width: int, text: str) -> str:
        if self._shortens and _width(text) > width:
            text = text[: width - 3]
            while _width(text) > width - 3 and text:
                text = text[:-1]
            text += "..."
        return text + " " * (width - _width(text))


def _cells(rows: Sequence[Row]) -> Iterator[list[str]]:
    for values in zip(*rows, strict=True):
        texts = ["NULL" if value is None else str(value) for value in values]
        yield texts if "".join(texts).isprintable() else _each_once(for_terminal, texts)


def _is_numeric(values: Row) -> bool:
    return set(map(type, values)) - {type(None)} in ({int}, {float}, {Decimal}, set())


def _each_once(change: Callable[[str], str], texts: list[str]) -> list[str]:
    changed = {text: change(text) for text in set(texts)}
    return [changed[text] for text in texts]


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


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
