"""The `python` item's hook: which functions get spans, and on which threads."""

import functools
import json
import os
import sys
import threading
from fnmatch import fnmatchcase
from types import FrameType

from spanloom.inject import OUR_CODE, Stop, note_use
from spanloom.inject._calls import Functions, Thread
from spanloom.probe import feed
from spanloom.probe.ownership import is_programs_own


def install(spool: str, include: list[str], exclude: list[str]) -> Stop:
    note_first_use = functools.cache(lambda: note_use(spool, "python"))

    def describe(frame: FrameType) -> tuple[str, str] | None:
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        file, name = code.co_filename, code.co_qualname
        forms = module, f"{module}.{name}", name, file, os.path.basename(file)
        is_wanted = _matches(forms, include) if include else is_programs_own(file, module)
        if not is_wanted or file.startswith(OUR_CODE) or _matches(forms, exclude):
            return None
        note_first_use()
        place = json.dumps({"file": file, "line": code.co_firstlineno}, separators=(",", ":"))
        return f"{module}.{name}" if name.startswith("<") else name, place

    def stop() -> None:
        functions.is_stopped = True
        threading.setprofile(None)
        if isinstance(sys.getprofile(), Thread):
            sys.setprofile(None)
        else:
            feed.notice("item_incomplete", "python: another profiler took over the main thread")

    functions = Functions(describe)

    def begin_thread(frame: FrameType, event: str, argument: object) -> None:
        functions.follow_thread(frame if event == "call" else None)

    # Before 3.12, a thread that is already running cannot be reached.
    getattr(threading, "setprofile_all_threads", threading.setprofile)(begin_thread)
    functions.follow_thread(None)
    return stop


def _matches(forms: tuple[str, ...], patterns: list[str]) -> bool:
    """A module, class or folder takes in all that is within it."""
    return any(
        fnmatchcase(form, pattern + ending)
        for pattern in patterns
        for ending in ("", ".*", "/*")
        for form in forms
    )
