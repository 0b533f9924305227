"""One connection from Arm NN, held so that it is never closed on the program nor left unread.

Arm NN aborts if its server closes first, and drops packets once 100 kB wait. So `cat`, in a session
of its own, empties the socket into a pipe. If we die, a second `cat` discards the rest.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import deque
from contextlib import suppress
from typing import NamedTuple

from spanloom.formats.armnn.conversation import byte_order

ACKNOWLEDGE, SELECT, TIMELINE_ON, TIMELINE_OFF = 1, 4, 6, 7
_HOLDER = 'trap "" HUP INT QUIT TERM; cat; exec cat >/dev/null'
_PIPE_BYTES, _MOST_WAITING_BYTES = 1 << 20, 256 << 20

Command = tuple[int, ...]  # its id; for a selection, then a period and uids


class Piece(NamedTuple):
    data: bytes
    monotonic_ns: int
    raw_ns: int


def hold(channel: socket.socket, output: int) -> "subprocess.Popen[bytes]":
    holder = subprocess.Popen(
        ["/bin/sh", "-c", _HOLDER],
        stdin=channel.fileno(),
        stdout=output,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
    )
    with suppress(OSError):
        os.setpriority(os.PRIO_PGRP, holder.pid, -10)
    return holder


def clocks() -> tuple[int, int]:
    """One moment on both clocks."""
    tries = [
        (time.monotonic_ns(), time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW), time.monotonic_ns())
        for _ in range(3)
    ]
    before, raw, after = min(tries, key=lambda each: each[2] - each[0])
    return (before + after) // 2, raw


class Peer:
    def __init__(self, channel: socket.socket, pid: int, greeting: list[Command]) -> None:
        self.pid, self.order, self.has_ended = pid, "", False
        self._channel, self._greeting = channel, greeting
        self._pieces: deque[Piece] = deque()
        self._read_bytes = self._taken_bytes = 0
        self._pipe, sink = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._holder = hold(channel, sink)
        os.close(sink)
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, *commands: Command) -> None:
        """In one write: a body that lags behind its header aborts the program."""
        packets = b""
        for kind, *values in commands:
            body = struct.pack(f"{self.order}I{len(values) - 1}H", *values) if values else b""
            packets += struct.pack(f"{self.order}II", kind << 16, len(body)) + body
        with suppress(OSError):
            self._channel.send(packets, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def take(self, most_bytes: int) -> list[Piece]:
        pieces, until = [], self._taken_bytes + most_bytes
        while self._pieces and self._taken_bytes < until:
            pieces.append(self._pieces.popleft())
            self._taken_bytes += len(pieces[-1].data)
        return pieces

    def has_hung_up(self) -> bool:
        if self.has_ended:
            return True
        waiting = select.poll()
        waiting.register(self._channel, select.POLLRDHUP)
        return bool(waiting.poll(0))

    @property
    def is_spent(self) -> bool:
        return self.has_ended and not self._pieces

    def _read(self) -> None:
        head = b""
        while data := os.read(self._pipe, _PIPE_BYTES):
            if not self.order:
                data = head = head + data
                if len(head) < 12:
                    continue
                if not (order := byte_order(head)):
                    break
                self.order = order
                self.send((ACKNOWLEDGE,), *self._greeting)
            self._pieces.append(Piece(data, *clocks()))
            self._read_bytes += len(data)
            time.sleep(0.001 * (len(data) < _PIPE_BYTES // 16))  # it comes a packet at a time
            while self._read_bytes - self._taken_bytes > _MOST_WAITING_BYTES:
                time.sleep(0.01)
        os.close(self._pipe)
        self.has_ended = True
        self._holder.wait()
