"""Mark the exception that ends the program. It closed every span on its way out."""

import json
import sys
import threading
import time
from contextlib import suppress

from spanloom.probe import _writer, feed
from spanloom.probe.ownership import is_programs_own

_MOST_CALLS, _MOST_CHARACTERS = 8, 500


def _mark() -> None:
    error: BaseException | None = getattr(sys, "last_value", None)
    step = error.__traceback__ if isinstance(error, BaseException) else None
    # Test runners and prompts keep their last exception there too, and go on.
    if not step or step.tb_frame.f_back or hasattr(sys, "ps1") or not _writer.is_enabled():
        return
    calls = []
    while step:
        code, module = step.tb_frame.f_code, str(step.tb_frame.f_globals.get("__name__"))
        place = f"{code.co_filename.rpartition('/')[2]}:{step.tb_lineno}"
        calls.append((is_programs_own(code.co_filename, module), code.co_qualname, place))
        step = step.tb_next
    calls = [call for call in calls if call[0]] or calls
    args = {
        "message": "",
        "stack": " > ".join(name for _, name, _ in calls[-_MOST_CALLS:]),
        "place": calls[-1][2],
    }
    with suppress(Exception):  # the program's own `__str__`
        args["message"] = str(error)[:_MOST_CHARACTERS].encode(errors="replace").decode()
    if (attachment := _writer.attached()) and (track := attachment.tracks.of_thread()) is not None:
        row = track, type(error).__name__, "exception", time.monotonic_ns(), json.dumps(args)
        feed.send("marks", [row])


def _mark_quietly() -> None:
    with feed.guarded("exception"):
        _mark()


# A program can replace `sys.excepthook`, and `atexit` comes only once its threads have ended.
with suppress(RuntimeError):  # it is ending already
    vars(threading)["_register_atexit"](_mark_quietly)
