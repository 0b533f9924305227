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
_GRACE_S = 0.1  # for the witness to report
_WITNESS = """
    for number; do trap "echo $number; woken=1" $number; done
    echo 0
    woken=1
    while [ $woken ]; do woken=; read nothing; done"""


class Relay:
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
        return self

    def __exit__(self, *error: object) -> None:
        with self._witness:
            self._witness.kill()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received.append((number, time.monotonic()))

    def pass_to(self, program: "subprocess.Popen[bytes]") -> None:
        while self._received and time.monotonic() - self._received[0][1] > _GRACE_S:
            with suppress(BlockingIOError):
                self._to_group.update(map(int, os.read(self._reports, 1 << 16).split()))
            number, _ = self._received.popleft()
            with suppress(ProcessLookupError):
                if number not in self._to_group or os.getpgid(program.pid) != os.getpgrp():
                    program.send_signal(number)
            if not self._received:
                self._to_group.clear()
