"""Pass signals on to the recorded program, each exactly once.

The program shares our process group, so that terminals and job control treat it as usual. A
signal sent to the group, such as Ctrl-C, has therefore reached it already. An idle shell in the
same group tells the two cases apart: it reports each signal that it gets too.
"""

import os
import signal
import subprocess
import time
from collections import deque
from contextlib import suppress
from types import FrameType
from typing import Self

_NAMED = ("HUP", "INT", "QUIT", "TERM", "USR1", "USR2", "ALRM", "XCPU", "WINCH", "PWR")
_ENDING = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_GRACE_S = 0.1  # for the witness to report
_WITNESS = """
    for number; do trap "echo $number; woken=1" $number; done
    echo 0
    woken=1
    while [ $woken ]; do woken=; read nothing; done"""


class Relay:
    def __init__(self, toggle: int | None) -> None:
        """`toggle` is a signal to keep for ourselves."""
        self.has_received_any = False
        self._toggle, self._toggles = toggle, 0

    def __enter__(self) -> Self:
        passed = [int(getattr(signal, f"SIG{name}", 0)) for name in _NAMED]
        passed += range(getattr(signal, "SIGRTMIN", 0), getattr(signal, "SIGRTMAX", 0))
        # What is ignored, as under nohup, must stay so for the program to inherit it.
        caught = [n for n in passed if n and signal.getsignal(n) != signal.SIG_IGN]
        self._witness = subprocess.Popen(
            ["/bin/sh", "-c", _WITNESS, "witness", *map(str, caught)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._witness.stdout
        self._reports = self._witness.stdout.fileno()
        os.read(self._reports, 2)  # its traps are set
        os.set_blocking(self._reports, False)
        self._received: deque[tuple[int, float]] = deque()
        self._to_group: set[int] = set()
        self._previous = {number: signal.signal(number, self._receive) for number in caught}
        if self._toggle:
            self._previous.setdefault(self._toggle, signal.signal(self._toggle, self._receive))
        # A handler of any kind makes the program's end wake us.
        self._previous[signal.SIGCHLD] = signal.signal(signal.SIGCHLD, lambda *_: None)
        return self

    def __exit__(self, *error: object) -> None:
        signal.set_wakeup_fd(-1)
        with self._witness:
            self._witness.kill()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def wake_through(self, descriptor: int) -> None:
        signal.set_wakeup_fd(descriptor, warn_on_full_buffer=False)

    def ending_signal(self) -> int | None:
        """One that came before the program's start, and means that it should not start."""
        return next((number for number, _ in self._received if number in _ENDING), None)

    def note_start(self) -> None:
        """What came until now cannot have reached the program."""
        self._started_s = time.monotonic()

    def take_toggles(self) -> int:
        taken = self._toggles
        self._toggles -= taken
        return taken

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if number == self._toggle:
            self._toggles += 1
        else:
            self.has_received_any = True
            self._received.append((number, time.monotonic()))

    def pass_to(self, pid: int) -> float:
        """Returns the seconds in which it should be called again, or 0 if there is no need."""
        while self._received and time.monotonic() - self._received[0][1] > _GRACE_S:
            with suppress(BlockingIOError):
                self._to_group.update(map(int, os.read(self._reports, 1 << 16).split()))
            number, received_s = self._received.popleft()
            was_missed = received_s < self._started_s or number not in self._to_group
            with suppress(ProcessLookupError):
                if was_missed or os.getpgid(pid) != os.getpgrp():
                    os.kill(pid, number)
            if not self._received:
                self._to_group.clear()
        return _GRACE_S / 4 if self._received else 0
