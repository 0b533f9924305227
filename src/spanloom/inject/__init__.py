"""Hooks that run inside an unmodified program. None may make it fail."""

import atexit
import json
import os
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module

VARIABLE = "SPANLOOM_HOOKS"
OUR_CODE = os.path.dirname(os.path.dirname(__file__)) + os.sep
STARTUP = os.path.join(os.path.dirname(__file__), "startup")  # for PYTHONPATH

Stop = Callable[[], None]
_stops: list[tuple[str, Stop]] = []


def start() -> None:
    from spanloom.probe import _writer, feed

    if not _writer.attached():
        return
    for hook, arguments in json.loads(os.environ.get(VARIABLE, "[]")):
        module, _, function = hook.partition(":")
        with feed.guarded(module):
            if undo := getattr(import_module(module), function)(**arguments):
                _stops.append((module, undo))
    atexit.unregister(stop)
    atexit.register(stop)


def stop() -> None:
    from spanloom.probe import _writer, feed

    if attachment := _writer.attached():
        attachment.tracks.review()  # hooks start before a worker knows its name
    while _stops:
        module, undo = _stops.pop()
        with feed.guarded(module):
            undo()


def used_path(spool: str, item: str) -> str:
    return os.path.join(spool, f"{item}.used")


def versions_without_us(spool: str) -> list[str]:
    """Those of the job's Pythons that could not load spanloom, as `sitecustomize` noted them."""
    notes = map(os.path.splitext, os.listdir(spool))
    return sorted(version for version, ending in notes if ending == ".unloaded")


def note_use(spool: str, item: str) -> None:
    """Tell the item's backend that its hook found something to record."""
    with suppress(OSError):
        os.mkdir(used_path(spool, item))
