"""Pass signals on to the recorded program, each exactly once.

The program shares our process group, so that terminals and job control treat it as usual. A
signal sent to the group, such as Ctrl-C, has therefore reached it already. An idle process in the
same group tells the two cases apart: only a signal to the group kills it.
"""

import signal
import subprocess
from collections import deque
from types import FrameType
from typing import Self

_PASSED = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
)
_GRACE_S = 0.1


class Relay:
    def __enter__(self) -> Self:
        self._received: deque[int] = deque()
        self._witness = _start_witness()
        # What is ignored, as under nohup, must stay so for the program to inherit it.
        caught = [number for number in _PASSED if signal.getsignal(number) != signal.SIG_IGN]
        self._previous = {number: signal.signal(number, self._receive) for number in caught}
        return self

    def __exit__(self, *error: object) -> None:
        self._witness.communicate()
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        self._received.append(number)

    def pass_to(self, program: "subprocess.Popen[bytes]") -> None:
        if not self._received:
            return
        try:
            to_group = -self._witness.wait(_GRACE_S)
        except subprocess.TimeoutExpired:
            to_group = None
        else:
            self._witness.communicate()
            self._witness = _start_witness()
        while self._received:
            if (number := self._received.popleft()) != to_group:
                program.send_signal(number)


def _start_witness() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        ["/bin/sh", "-c", "ulimit -c 0; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
