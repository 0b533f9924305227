"""Helpers for the tests of remote recording: real daemons, and a link that can be cut."""

import re
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

from support import SPANLOOM, rows

NUMBERED = """
import os, sys, time, spanloom
print("up", flush=True)
n, count, noise = 0, int(sys.argv[1]), int(sys.argv[2])
while n < count or (not count and not os.path.exists(sys.argv[3])):
    with spanloom.span("numbered", n=n, noise=os.urandom(noise).hex()):
        n += 1
    if not count and n % 200 == 0:
        time.sleep(0.002)
print("made", n)
"""


def numbered(count, noise=0, until=""):
    return [sys.executable, "-c", NUMBERED, str(count), str(noise), str(until)]


def numbers_in(trace):
    """How many spans, how many distinct numbers, and the highest plus one."""
    query = """SELECT count(*), count(DISTINCT n), max(n) + 1
               FROM (SELECT (args ->> 'n')::INT AS n FROM spans WHERE name = 'numbered')"""
    return rows(trace, query)[0]


@contextmanager
def serving(workspace, *flags, prefix=(), **options):
    """A daemon on a free port. It has `host`, `port` and `workspace`."""
    command = [*prefix, SPANLOOM, "daemon", "--port", "0", "--workspace", workspace, *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes, **options) as daemon:
        try:
            found = re.search(r"listening on (\S+:(\d+));", said := daemon.stderr.readline())
            assert found, said
            daemon.host, daemon.port, daemon.workspace = found[1], int(found[2]), workspace
            yield daemon
        finally:
            daemon.kill()


class Wire:
    """Passes connections on to a port of ours, until they are cut."""

    def __init__(self, port):
        self._listener, self._port, self._ends = socket.create_server(("127.0.0.1", 0)), port, []
        self.host = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.passed_bytes, self.cut_at = 0, None
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._ends:
            with suppress(OSError, IndexError):
                self._ends.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, far = (
                    self._listener.accept()[0],
                    socket.create_connection(("127.0.0.1", self._port)),
                )
                self._ends += near, far
                for ends in ((near, far), (far, near)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, target):
        with suppress(OSError), source:
            source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            while data := source.recv(1 << 14):
                target.sendall(data)
                self.passed_bytes += len(data)
                if self.cut_at and self.passed_bytes > self.cut_at:
                    self.cut_at = None
                    self.cut()
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
