"""Send whole rows, with times of their own, through this process's ring.

| section | a row is |
|---|---|
| `spans`, `marks`, `samples`, `flow_ends` | its columns' values, in their stored order |
| `tracks` | an object of columns |
| `processes` | a pid, and the columns of its tracks that have changed |
| `began`, `ended` | a key and a span's row; that key and the span's end |
| `files` | a table, and the name of an Arrow stream of its rows in the spool |
| `notices` | a kind, a count and a detail |
| `counters` | the description of a backend's counter |
| `backend` | the name and patience of the backend that runs here; null once it has stopped |
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from spanloom.probe import _writer

FLOW_START, FLOW_FINISH = 0, 2
_EVENTS = ("spans", "marks", "samples", "flow_ends", "began")
_encode = json.JSONEncoder(separators=(",", ":")).encode


def send(section: str, rows: Sequence[object]) -> bool:
    """False if any was dropped."""
    if not rows:
        return True
    text = _encode(rows)
    if 0 < _writer.largest_text() < len(text):
        if half := len(rows) // 2:
            return send(section, rows[:half]) & send(section, rows[half:])
        text = _encode(_shortened(rows))
        notice("shortened_event")
    return _writer.send(section, text, len(rows) if section in _EVENTS else 0)


def _shortened(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_shortened(each) for each in value]
    if isinstance(value, str) and len(value) > 512:
        return "{}" if value.startswith("{") else value[:512]
    return value


def notice(kind: str, detail: str = "", count: int = 1) -> None:
    send("notices", [[kind, count, " ".join(detail.split())[:500]]])


@contextmanager
def guarded(item: str, caught: type[BaseException] = Exception) -> Iterator[None]:
    """Let a failure cost a notice, and not the program."""
    try:
        yield
    except caught as error:
        if is_from_signal_handler(error):
            raise
        notice("item_failed", f"{item}: {describe(error)}")


def is_from_signal_handler(error: BaseException) -> bool:
    """Such an error is the program's own. A handler is told by its argument: its caller's frame."""
    step = error.__traceback__
    while step and (called := step.tb_next):
        code, variables = called.tb_frame.f_code, called.tb_frame.f_locals
        for value in map(variables.get, code.co_varnames[: code.co_argcount + 1]):
            if any(each is step.tb_frame for each in (value if type(value) is tuple else [value])):
                return True
        step = called
    return False


def describe(error: BaseException) -> str:
    place, frame = "", error.__traceback__
    while frame:
        place = f", at {frame.tb_frame.f_code.co_filename.rpartition('/')[2]}:{frame.tb_lineno}"
        frame = frame.tb_next
    return f"{type(error).__name__}: {error}{place}"
