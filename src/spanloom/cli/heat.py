"""An array of tiles as a heat map, for a terminal."""

import sys
from collections.abc import Iterator
from typing import Any

import click

from spanloom.analysis.listing import arrays_of
from spanloom.cli.text import for_terminal

_COLUMNS = 24  # to a band, so that it fits 100 characters
_COLOURS = (231, 230, 229, 222, 215, 208, 202)  # from white to red


def heat_maps(tiles: list[dict[str, Any]]) -> Iterator[str]:
    for title, array in arrays_of(tiles).items():
        shares = {(tile["column"], tile["row"]): tile["busy_share"] for tile in array}
        columns, rows = (sorted(set(numbers)) for numbers in zip(*shares, strict=True))
        yield f"\n{for_terminal(title)}, in percent\n"
        for first in range(0, len(columns), _COLUMNS):
            band = columns[first : first + _COLUMNS]
            for row in reversed(rows):
                cells = (_cell(shares[at, row]) if (at, row) in shares else "   ." for at in band)
                yield f"row {row:>2}{''.join(cells)}\n"
            yield f"column{''.join(f'{column:>4}' for column in band)}\n"


def _cell(share: float | None) -> str:
    if share is None:
        return "   ?"
    text, colour = f"{100 * share:4.0f}", _COLOURS[round(min(share, 1) * (len(_COLOURS) - 1))]
    return click.style(text, fg=16, bg=colour) if sys.stdout.isatty() else text
