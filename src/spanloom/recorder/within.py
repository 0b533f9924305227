"""Record from inside a program.

A helper process does the draining, so it takes none of the program's time under the GIL, and
finishes the trace even if the program is killed.
"""

import json
import math
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from spanloom import inject
from spanloom.backends.launch import Launch
from spanloom.model import errors
from spanloom.probe import control
from spanloom.probe._writer import VARIABLE, restart
from spanloom.recorder.settings import Settings, read_job
from spanloom.recorder.standby import helper_command, helper_environment


@contextmanager
def record(
    path: str | os.PathLike[str], *, job: str | os.PathLike[str] | None = None, **settings: object
) -> Iterator[None]:
    """Record this process, and those that it starts, into a new trace at `path`.

    The settings are those of a job file, such as `items=["torch"]` or `buffer_size="64M"`.
    """
    if (folder := os.environ.get(VARIABLE)) and control.is_recorded(folder):
        raise errors.TraceError(f"{path}: this process is being recorded already")
    chosen = read_job(job).updated(settings, str)
    chosen = replace(chosen, command=sys.orig_argv or ["python"], output=os.fspath(path))
    owner, trace = os.getpid(), Path(path).absolute()
    helper = subprocess.Popen(
        helper_command("record", owner),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=helper_environment(),
        start_new_session=True,  # out of reach of Ctrl-C
    )
    assert helper.stdin and helper.stdout
    helper.stdin.write(json.dumps(asdict(chosen)).encode() + b"\n")
    helper.stdin.flush()
    reply = json.loads(helper.stdout.readline() or "{}")
    if "rings" not in reply:
        helper.communicate()
        kind = getattr(errors, reply.get("kind", "TraceError"))
        raise kind(reply.get("error", f"{path}: the recorder could not start"))
    page = control.Control(reply["rings"])
    try:
        with ExitStack() as undo:
            _attach(page, chosen, reply["launch"], undo)
            yield
    finally:
        if os.getpid() == owner:
            page.set_pause(control.ENDING, True)
            reply = json.loads(helper.communicate()[0] or "{}")
            if "failure" not in reply:
                from spanloom.recorder.recovery import settle

                settle(trace, finish_s=math.inf)
    if failure := reply.get("failure"):
        raise errors.TraceError(f"{path}: {failure}; the trace lacks some events")


def _attach(page: control.Control, settings: Settings, changes: Any, undo: ExitStack) -> None:
    launch = Launch(os.getpid(), is_running=True)
    launch.merge(changes)
    undo.callback(restart)
    for name, value in launch.variables().items():
        undo.callback(_set_variable, name, os.environ.get(name))
        os.environ[name] = value
    restart()
    if number := settings.toggle_signal:

        def toggle(*_: object) -> None:
            page.request_pause(not page.has_pause(control.REQUESTED))

        undo.callback(signal.signal, number, signal.signal(number, toggle))
    undo.callback(inject.stop)
    inject.start()


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
