"""Record from inside a program.

A helper process does the draining, so it takes none of the program's time under the GIL, and
finishes the trace even if the program is killed.
"""

import json
import math
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from spanloom import inject
from spanloom.backends.launch import Launch
from spanloom.model import errors
from spanloom.model.children import child_environment
from spanloom.probe import control
from spanloom.probe._writer import VARIABLE, restart
from spanloom.recorder.settings import Settings, read_job
from spanloom.recorder.standby import helper_command

_claims: dict[int, object] = {}  # by pid, since a forked child inherits them


@contextmanager
def record(
    path: str | os.PathLike[str], *, job: str | os.PathLike[str] | None = None, **settings: object
) -> Iterator[None]:
    """Record this process, and those that it starts, into a new trace at `path`.

    The settings are those of a job file, such as `items=["torch"]` or `buffer_size="64M"`.
    """
    chosen = read_job(job).updated(settings, str)
    chosen = replace(chosen, command=sys.orig_argv or ["python"], output=os.fspath(path))
    chosen = chosen.on_this_machine()
    if chosen.toggle_signal and threading.current_thread() is not threading.main_thread():
        raise errors.SettingsError("toggle_signal: only the main thread can set a signal's handler")
    folder, claim = os.environ.get(VARIABLE), object()
    if (folder and control.is_recorded(folder)) or _claims.setdefault(os.getpid(), claim) != claim:
        raise errors.TraceError(f"{path}: this process is being recorded already")
    with ExitStack() as undo:
        undo.callback(_claims.pop, os.getpid(), None)
        page, changes = undo.enter_context(_helped(chosen))
        _attach(page, chosen, changes, undo)
        yield


@contextmanager
def _helped(settings: Settings) -> Iterator[tuple[control.Control, Any]]:
    """The control page and the launch's changes, for as long as a helper records."""
    owner, trace = os.getpid(), Path(settings.output or "").absolute()
    with subprocess.Popen(
        helper_command("record", owner),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env=child_environment(),
        text=True,
        start_new_session=True,  # out of reach of Ctrl-C
    ) as helper:
        assert helper.stdin and helper.stdout
        print(json.dumps(asdict(settings)), file=helper.stdin, flush=True)
        helper.wait()  # it has left its work to a child
        reply = json.loads(helper.stdout.readline() or "{}")
        if "rings" not in reply:
            kind = getattr(errors, reply.get("kind", "TraceError"))
            raise kind(reply.get("error", f"{settings.output}: the recorder could not start"))
        page = control.Control(reply["rings"])
        try:
            print("go on", file=helper.stdin, flush=True)
            yield page, reply["launch"]
        finally:
            if os.getpid() == owner:
                page.set_pause(control.ENDING, True)
                if "failure" not in (reply := json.loads(helper.stdout.readline() or "{}")):
                    from spanloom.recorder.recovery import settle

                    settle(trace, finish_s=math.inf)
    if failure := reply.get("failure"):
        raise errors.TraceError(f"{settings.output}: {failure}, so events were lost")


class _Invitation:
    """Travels to each `multiprocessing` child. A fork server's would have an old environment."""

    def __init__(self, variables: dict[str, str]) -> None:
        self._variables = variables

    def __reduce__(self) -> tuple[object, ...]:
        return _join, (self._variables,)


def _join(variables: dict[str, str]) -> None:
    if os.environ.get(VARIABLE) != variables[VARIABLE]:
        inject.stop()
        os.environ.update(variables)
        restart()
        inject.start()


def _attach(page: control.Control, settings: Settings, changes: Any, undo: ExitStack) -> None:
    launch = Launch(os.getpid(), is_running=True)
    launch.merge(changes)
    undo.callback(restart)
    for name, value in (variables := launch.variables()).items():
        undo.callback(_set_variable, name, os.environ.get(name))
        os.environ[name] = value
    restart()
    inherited = vars(multiprocessing.current_process())["_config"]
    inherited["spanloom"] = _Invitation(variables)
    undo.callback(inherited.pop, "spanloom", None)
    if number := settings.toggle_signal:
        undo.callback(signal.signal, number, signal.signal(number, lambda *_: page.toggle_pause()))
    undo.callback(inject.stop)
    inject.start()


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
