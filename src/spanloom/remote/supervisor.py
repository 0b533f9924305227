"""Run one job on the host: spool its output, pass orders on, and note how it ended."""

import json
import math
import os
import select
import signal
import sys
import termios
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from spanloom.model.errors import SpanloomError, naming
from spanloom.model.lean import block_heavy_imports
from spanloom.remote.jobs import STARTED, STATUS, TRACE, Job
from spanloom.remote.protocol import OUTPUTS, PIECE_BYTES
from spanloom.store import spool

if TYPE_CHECKING:
    from spanloom.recorder.rings import RingFolder

_RETRY_S = 0.05
_LAST_WORDS_BYTES = 2 << 20  # more than a pipe holds; a process left behind may print for ever


class _Output:
    def __init__(self, job: Job, stream: str, is_terminal: bool, quota: spool.Quota) -> None:
        self.source, self.sink = os.openpty() if is_terminal else os.pipe()
        if is_terminal:  # the client's own terminal turns line feeds into new lines
            modes = termios.tcgetattr(self.sink)
            modes[1] &= ~termios.OPOST
            termios.tcsetattr(self.sink, termios.TCSANOW, modes)
        os.set_blocking(self.source, False)
        self.is_open = True
        self._folder, self._stream, self._quota = job.folder, stream, quota
        self._segment = self._size = 0

    def has_room(self) -> bool:
        is_full = self._size >= self._quota.segment_bytes
        if is_full and self._quota.has_room(self._folder, self._stream):
            self._segment, self._size, is_full = self._segment + 1, 0, False
            with suppress(OSError):
                self._path.touch()
        return not is_full

    def pump(self) -> int:
        try:
            data = os.read(self.source, PIECE_BYTES)
        except BlockingIOError:
            return 0
        except OSError:  # how a terminal ends
            data = b""
        self.is_open = bool(data)
        with suppress(OSError), self._path.open("ab") as file:  # a full disk must not stop the job
            self._size += file.write(data)
        return len(data)

    @property
    def _path(self) -> Path:
        return spool.segment_path(self._folder, self._segment, self._stream)


def _become_job(job: Job, request: dict[str, Any], outputs: list[_Output]) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        for number, output in enumerate(outputs, 1):
            os.dup2(output.sink, number)
        os.closerange(3, 1 << 20)
        os.environ.setdefault("PYTHONUNBUFFERED", "1")  # so that output is live
        os.environ.update(request["environment"])
        with naming(request["directory"]):
            os.chdir(request["directory"])
        if request["settings"] is None:
            for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                signal.signal(number, signal.SIG_DFL)
            with naming(request["command"][0]):
                os.execvp(request["command"][0], request["command"])
        from spanloom.recorder.launch import record_command
        from spanloom.recorder.settings import Settings

        settings = replace(
            Settings(**request["settings"]),
            command=request["command"],
            output=str(job.folder / TRACE),
            outbox=(str(job.folder.parent), request["spool_bytes"]),
        )
        result = record_command(settings, lambda *_: None, lambda *_: None)
        status = result.exit_status or int(result.has_failed)
    except SystemExit as leaving:
        status = int(leaving.code or 0)
    except BaseException as error:
        cause = error if isinstance(error, SpanloomError) else repr(error)
        print(f"spanloom: {cause}", file=sys.stderr, flush=True)
    finally:
        os._exit(status)


def _rings_of(job: Job) -> "RingFolder | None":
    from spanloom.recorder.recovery import find_rings

    return find_rings(job.folder / TRACE) if (job.folder / TRACE).exists() else None


def _obey(job: Job, leader: int, word: str) -> None:
    """A signal goes to the whole group, as a terminal's does. A kill spares the recorder."""
    if word.isdecimal():
        os.killpg(leader, int(word))
        return
    import psutil

    rings = _rings_of(job)
    if word == "kill":
        with suppress(psutil.Error):
            root = psutil.Process(rings.control.pid if rings and rings.has_program() else leader)
            for process in (*root.children(recursive=True), root):
                with suppress(psutil.Error):
                    process.kill()
    elif rings:
        rings.control.request_pause(word == "pause")
    if rings:
        rings.close()


def _run(job: Job, orders: int) -> int | None:
    request = job.request()
    quota = spool.Quota(str(job.folder.parent), request["spool_bytes"])
    outputs = [_Output(job, name, name in request["terminals"], quota) for name in OUTPUTS]
    if not (leader := os.fork()):
        _become_job(job, request, outputs)
    with suppress(OSError):
        os.setpgid(leader, leader)
    for output in outputs:
        os.close(output.sink)
    woken, waker = os.pipe2(os.O_NONBLOCK)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.signal(signal.SIGTERM, lambda *_: None)  # a service manager sends it to all
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    status = None
    # If the recorder alone was killed, its standby and the program go on.
    while status is None or (status < 0 and _has_program(job)):
        if status is None and (ended := os.waitpid(leader, os.WNOHANG))[0]:
            status = os.waitstatus_to_exitcode(ended[1])
            continue
        ready = {each.source: each for each in outputs if each.is_open and each.has_room()}
        patience_s = _RETRY_S if len(ready) < len(outputs) or status else None
        for source in select.select([orders, woken, *ready], [], [], patience_s)[0]:
            if source in ready:
                ready[source].pump()
            elif (data := os.read(source, 4096)) and source == orders:
                for word in data.decode().split():
                    with suppress(OSError, SpanloomError):
                        _obey(job, leader, word)
    for output in outputs:
        left = _LAST_WORDS_BYTES
        while left > 0 and (size := output.pump()):
            left -= size
    if status < 0 and (job.folder / TRACE).exists():  # it is the recorder's, not the program's
        return None
    return status if status >= 0 else 128 - status


def _has_program(job: Job) -> bool:
    if not (rings := _rings_of(job)):
        return False
    is_running = rings.has_program()
    rings.close()
    return is_running


def _finish_recording(job: Job) -> None:
    """Only a recorder that died leaves its rings."""
    while rings := _rings_of(job):
        from spanloom.recorder.recovery import settle

        rings.close()
        settle(job.folder / TRACE, finish_s=math.inf)
        time.sleep(_RETRY_S)


def main(folder: str, lock: str, orders: str) -> None:
    block_heavy_imports()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)  # the daemon may have inherited them ignored
    job, status = Job(Path(folder)), None
    os.set_inheritable(int(lock), False)
    os.set_inheritable(int(orders), False)
    if (job.folder / STATUS).exists() and (job.folder / STATUS).stat().st_size:
        return
    try:
        if not (job.folder / STARTED).exists():
            (job.folder / STARTED).touch()
            status = _run(job, int(orders))
        _finish_recording(job)
    finally:
        (job.folder / STATUS).write_text(json.dumps({"exit_status": status}))


if __name__ == "__main__":
    main(*sys.argv[1:])
