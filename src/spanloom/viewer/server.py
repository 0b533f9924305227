"""HTTP on loopback, for the holder of the token only.

Any web page can address loopback, and so can any local user. The first part of every path is the
token; `Host` must be a loopback name, which stops DNS rebinding; and `Origin` must be our own.
"""

import hmac
import json
import os
import re
import socket
import socketserver
import sys
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from spanloom.model.errors import SpanloomError
from spanloom.viewer.asked import Asked, SupersededError
from spanloom.viewer.session import Session

_PAGE = Path(__file__).with_name("page")
_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?", re.IGNORECASE)  # tunnels move ports
_MOST_REQUEST_BYTES = 16 << 20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = 64

    def __init__(self, port: int, session: Session) -> None:
        self.session = session
        self.token = os.urandom(24).hex()
        self.ticket: str | None = None
        self.files = {file.name: file for file in _PAGE.iterdir() if file.suffix in _TYPES}
        self.connections: set[socket.socket] = set()
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            raise SpanloomError(f"port {port}: {error.strerror}; choose another") from error

    def address(self, secret: str) -> str:
        return f"http://127.0.0.1:{self.server_address[1]}/{secret}/"

    def one_time_address(self) -> str:
        """For a browser's command line, which every local user can read."""
        self.ticket = os.urandom(24).hex()
        return self.address(self.ticket)

    def server_close(self) -> None:
        super().server_close()
        for connection in list(self.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # a page that has gone
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120
    server: Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        """Paths hold the token."""

    def do_GET(self) -> None:
        if (name := self._admit()) is None:
            return
        if file := self.server.files.get(name or "index.html"):
            self._send(HTTPStatus.OK, f"{_TYPES[file.suffix]}; charset=utf-8", file.read_bytes())
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "there is no such file")

    def do_POST(self) -> None:
        if (question := self._admit()) is None:
            return
        try:
            if not 0 < (size := int(self.headers.get("Content-Length", 0))) <= _MOST_REQUEST_BYTES:
                raise ValueError("the request is empty or too large")
            answer = self.server.session.answer(question, Asked(json.loads(self.rfile.read(size))))
        except SupersededError:
            self._send(HTTPStatus.NO_CONTENT, "text/plain", b"")
        except (ValueError, RecursionError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, str(error))
        except Exception as error:  # the page shows it, whatever it is
            self._refuse(HTTPStatus.UNPROCESSABLE_ENTITY, str(error) or "out of memory")
        else:
            if isinstance(answer, bytes):
                self._send(HTTPStatus.OK, "application/octet-stream", answer)
            else:
                self._send(HTTPStatus.OK, "application/json", json.dumps(answer).encode())

    def _admit(self) -> str | None:
        """The path after the token. None if the request has had its answer."""
        server, host = self.server, self.headers.get("Host", "")
        secret, slash, rest = self.path.partition("?")[0].removeprefix("/").partition("/")
        if not _HOST.fullmatch(host):
            self._refuse(HTTPStatus.FORBIDDEN, "address this server as localhost or 127.0.0.1")
        elif self.headers.get("Origin", f"http://{host}") != f"http://{host}":
            self._refuse(HTTPStatus.FORBIDDEN, "other pages may not use this server")
        elif _is_same(secret, server.token) and slash:
            return rest
        elif _is_same(secret, server.token) or _is_same(secret, server.ticket):
            server.ticket = None if secret == server.ticket else server.ticket
            self._send(HTTPStatus.SEE_OTHER, "text/plain", b"", Location=f"/{server.token}/")
        else:
            self._refuse(HTTPStatus.FORBIDDEN, "open the whole address that spanloom printed")
        return None

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        content = message.encode(errors="replace")
        self._send(status, "text/plain; charset=utf-8", content, Connection="close")

    def _send(self, status: HTTPStatus, kind: str, content: bytes, **headers: str) -> None:
        self.send_response(status)
        described = {"Content-Type": kind, "Content-Length": str(len(content))}
        for name, value in (_HEADERS | described | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)


def _is_same(given: str, secret: str | None) -> bool:
    return secret is not None and hmac.compare_digest(given.encode(), secret.encode())
