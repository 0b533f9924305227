"""One HTTP connection to a host, over pinned TLS or the user's ssh. It is made again as needed."""

import http.client
import json
import os
import select
import shlex
import socket
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

from spanloom.model.errors import RemoteError, naming
from spanloom.remote import credentials
from spanloom.remote.address import PORT, Address
from spanloom.remote.protocol import GREETING, MESSAGE_BYTES, PREFIX, STALL_S

Result = TypeVar("Result")
Tell = Callable[[str], None]

_CONNECT_S = 10
_QUIET_S = 2  # a shorter break is not worth a word
_MOST_CHATTER_BYTES = 1 << 16


class LinkError(RemoteError):
    """The connection failed. Another may not."""


class RefusedError(RemoteError):
    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Link:
    def __init__(self, where: Address, tell: Tell = print, patience_s: float = 0) -> None:
        self.where, self.tell, self._patience_s = where, tell, patience_s
        self.is_broken = False
        self.has_company: Callable[[], bool] = bool  # while other hosts are followed, it tries on
        self._connection: http.client.HTTPConnection | None = None
        self._headers: dict[str, str] = {}
        self._cleanups = ExitStack()

    def close(self) -> None:
        self._connection = None
        self._cleanups.close()

    def persist(self, attempt: Callable[[], Result]) -> Result:
        """Try again on new connections, until the patience is spent."""
        broken_s, is_told = None, False
        while True:
            try:
                result = attempt()
            except (LinkError, RefusedError) as error:
                if isinstance(error, RefusedError) and error.status not in (408, 429):
                    raise
                self.is_broken, broken_s = True, broken_s or time.monotonic()
                waited_s = time.monotonic() - broken_s
                if waited_s >= self._patience_s and not self.has_company():
                    raise
                if waited_s > _QUIET_S and not is_told:
                    self.tell(f"{error}; trying again")
                    is_told = True
                time.sleep(min(2, 0.01 + waited_s / 2))
            else:
                self.is_broken = False
                return result

    def call(self, method: str, path: str, message: object = None, /, **query: object) -> Any:
        """JSON out, and JSON back."""
        body = None if message is None else json.dumps(message).encode()
        with self.request(method, path, query, body) as response:
            return json.loads(read_whole(response, MESSAGE_BYTES))

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: bytes | Iterable[bytes] | None = None,
        size: int | None = None,
    ) -> Iterator[http.client.HTTPResponse]:
        """The caller reads all of the response."""
        with self._guarded() as connection:
            headers = self._headers | ({} if size is None else {"Content-Length": str(size)})
            path = quote(path, errors="replace")
            target = f"{PREFIX}{path}?{urlencode(query, errors='surrogateescape')}"
            connection.request(method, target, body, headers)
            yield self._response(connection)

    def ping(self, now_ns: Callable[[], int]) -> tuple[int, int, int, int]:
        """Our time, the host's at arrival and at its answer, and ours again."""
        with self._guarded() as connection:
            connection.putrequest("GET", f"{PREFIX}clock")
            for name, value in self._headers.items():
                connection.putheader(name, value)
            waiting = select.poll()
            waiting.register(connection.sock, select.POLLIN)
            sent_ns = now_ns()
            connection.endheaders()
            waiting.poll(1000 * STALL_S)
            back_ns = now_ns()
            arrived_ns, left_ns = map(int, read_whole(self._response(connection), 64).split())
            return sent_ns, arrived_ns, left_ns, back_ns

    def _response(self, connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        response = connection.getresponse()
        if response.status != 200:
            said = response.read(1000).decode(errors="replace")
            raise RefusedError(f"{self.where.text}: {said}", response.status)
        return response

    @contextmanager
    def _guarded(self) -> Iterator[http.client.HTTPConnection]:
        try:
            if not (self._connection and self._connection.sock):
                self._connect()
            assert self._connection
            yield self._connection
        except (OSError, ValueError, http.client.HTTPException) as error:
            self.close()
            cause = getattr(error, "strerror", None) or str(error) or "the connection was cut"
            if isinstance(error, TimeoutError | ssl.SSLEOFError):
                cause = (
                    "it does not answer"
                    if isinstance(error, TimeoutError)
                    else "the connection was cut"
                )
            if isinstance(error, ConnectionRefusedError):
                cause += "; is `spanloom daemon` running there, with --listen?"
            raise LinkError(f"{self.where.text}: {cause}") from error
        except BaseException:
            self.close()
            raise

    def _connect(self) -> None:
        self.close()
        channel = self._through_ssh() if self.where.is_ssh else self._through_tls()
        channel.settimeout(STALL_S)
        self._connection = http.client.HTTPConnection("spanloom")
        self._connection.sock, self._connection.auto_open = channel, False

    def _through_tls(self) -> socket.socket:
        plain = socket.create_connection((self.where.host, self.where.port or PORT), _CONNECT_S)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # the pin decides
        channel = self._cleanups.enter_context(context.wrap_socket(plain))
        token = credentials.token_for(self.where, channel.getpeercert(True) or b"")
        self._headers = {"Authorization": f"Bearer {token}"}
        return channel

    def _through_ssh(self) -> socket.socket:
        where = self.where
        # It needs the terminal to ask for a password, but must outlast Ctrl-C.
        words = ["/bin/sh", "-c", 'trap "" INT; exec "$@"', "ssh"]
        words += [*shlex.split(os.environ.get("SPANLOOM_SSH") or "ssh"), "-T"]
        words += ["-p", str(where.port)] * bool(where.port) + ["-l", where.user or ""] * bool(
            where.user
        )
        words += ["--", where.host, shlex.join([where.program, "daemon", "--stdio"])]
        channel, theirs = socket.socketpair()
        errors = self._cleanups.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs, naming("ssh"):
            ssh = subprocess.Popen(
                words, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=errors
            )
        self._cleanups.enter_context(ssh)
        self._cleanups.callback(ssh.kill)
        self._cleanups.enter_context(channel)
        heard = b""
        while not heard.endswith(GREETING):  # a login script may print first
            if not (more := channel.recv(4096)) or len(heard) > _MOST_CHATTER_BYTES:
                is_missing = not more and ssh.wait() == 127
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
                advice = f"; name it, as in ssh://{where.host}/opt/venv/bin/spanloom" * is_missing
                raise ConnectionError(f"{said or 'spanloom did not start there'}{advice}")
            heard += more
        return channel


def read_whole(response: http.client.HTTPResponse, most: int) -> bytes:
    if response.length is None or response.length > most:
        raise ValueError("the answer is too large")
    return response.read()
