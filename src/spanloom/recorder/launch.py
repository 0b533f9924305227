"""Record a command from outside."""

import errno
import os
import shutil
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from spanloom.backends.launch import Launch
from spanloom.model.errors import SpanloomError, naming
from spanloom.recorder.opening import Opened, opening
from spanloom.recorder.rings import TICK_S
from spanloom.recorder.settings import Settings
from spanloom.recorder.signals import Relay
from spanloom.recorder.wrapping import Wrapped
from spanloom.store import manifest

if TYPE_CHECKING:
    from spanloom.recorder.session import Outcome


class Program:
    """The command, which inherits our input, output and other open files."""

    def __init__(self, command: Sequence[str], opened: Opened, relay: Relay) -> None:
        self.status: int | None = None
        self._command, self._opened, self._relay = command, opened, relay
        self._wrapped = None
        if wrapper := opened.launch.wrapper:
            directory = opened.launch.directory
            if not shutil.which(os.path.join(directory * ("/" in command[0]), command[0])):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            self._wrapped = Wrapped(opened.rings.path, wrapper, command)
        self._start(self._wrapped.command if self._wrapped else command)

    def watch(self) -> float | None:
        """Seconds until it should be called again, or None once the program has ended."""
        process, wrapped = self._process, self._wrapped
        code = process.poll()
        # Another tool may end before the program, or long after it.
        inner = wrapped.running_pid if wrapped else None
        if code is None or inner:
            if self._relay.take_toggles() % 2:
                self._opened.rings.control.toggle_pause()
            return self._relay.pass_to(inner or process.pid) or TICK_S
        if wrapped and not wrapped.pid and code >= 0 and not self._relay.has_received_any:
            tool = os.path.basename(wrapped.command[0])
            detail = f"{tool} ended with status {code} before the program, which ran without it"
            self._opened.session.notices.append(("item_failed", detail))
            self._wrapped = None
            self._start(self._command)
            return TICK_S
        if self.status is None:
            self.status = wrapped.status if wrapped else None
        if self.status is None:
            self.status = code if code >= 0 else 128 - code
        return None

    def wait(self) -> int:
        while (patience_s := self.watch()) is not None:
            self._opened.rings.sleep(patience_s)
        return self.status or 0

    def _start(self, command: Sequence[str]) -> None:
        rings = self._opened.rings

        def prepare() -> None:
            rings.set_program(os.getpid())  # by the child, in case we are killed this instant
            if toggle := rings.settings.toggle_signal:  # it may be sent to the whole group
                signal.signal(toggle, signal.SIG_IGN)

        self._process = subprocess.Popen(
            command,
            cwd=self._opened.launch.directory or None,
            env=os.environ | self._opened.launch.variables(),
            close_fds=False,
            preexec_fn=prepare,
        )
        self._relay.note_start()


class Result(NamedTuple):
    exit_status: int
    has_failed: bool
    path: Path


def record_command(
    settings: Settings, report: Callable[[Path, "Outcome"], None], warn: Callable[[str, str], None]
) -> Result:
    """`warn` gets the notices that are known at the start, and `report` the finished trace."""
    settings = settings.on_this_machine()
    command = settings.command
    if settings.directory:
        with naming(settings.directory):
            os.stat(os.path.join(os.path.expanduser(settings.directory), "."))
    with Relay(settings.toggle_signal) as relay:
        path, directory = settings.trace_path(), os.path.expanduser(settings.directory or "")
        launch = Launch(os.getpid(), is_running=False, command=command, directory=directory)
        launch.environment |= settings.environment
        with opening(path, command, settings, launch) as opened:
            relay.wake_through(opened.rings.bell)
            for notice in opened.session.notices:
                warn(*notice)
            if number := relay.ending_signal():
                raise SystemExit(128 + number)
            with naming(command[0]):
                program = Program(command, opened, relay)
        outcome = opened.session.run(program.watch, lambda: program.status)
        opened.dismiss()
        report(path, outcome)
        if program.status is None:
            _store_status(opened.rings.trace, program.wait())
    return Result(program.status or 0, outcome.failure is not None, path)


def _store_status(trace: Path, status: int) -> None:
    """The program outlasted its recording."""
    with suppress(OSError, SpanloomError):
        if "recording" not in (found := manifest.read(trace)):
            found["job"]["exit_status"] = status
            manifest.write(trace, found["sources"], found["job"])
