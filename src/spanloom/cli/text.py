"""Text from a trace, made safe for a terminal or a spreadsheet."""

import re
import sys
from collections.abc import Iterable
from contextlib import suppress

# Controls, line separators, bidirectional overrides and undecodable bytes; not tab or line feed.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_CELL = re.compile(f"[{_UNSAFE}]")
_UNSAFE_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")
_FORMULA = re.compile(r"(?!-\d+(?:\.\d+)?\Z)(?:\t|\s*[-=+@])")


def _escape(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def for_terminal(text: str) -> str:
    return text if text.isprintable() else _UNSAFE_IN_LINE.sub(_escape, text)


def for_spreadsheet(text: str) -> str:
    shown = text if text.isprintable() else _UNSAFE_IN_CELL.sub(_escape, text)
    return "'" + shown if text[:1] in "-=+@ \t\n\r" and _FORMULA.match(text) else shown


def tell(message: str) -> None:
    with suppress(OSError):  # having nowhere to say it must not change the exit status
        print(f"spanloom: {for_terminal(message)}\n", end="", file=sys.stderr)  # in one write


def tell_notices(notices: Iterable[tuple[str, int, str]]) -> None:
    for kind, count, message in notices:
        tell(f"notice: {kind} ({count:,}): {message}")
