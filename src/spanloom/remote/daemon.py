"""Let clients in: over TLS with a token, or on the standard streams that sshd has guarded."""

import asyncio
import hmac
import logging
import os
import signal
import socket
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from spanloom.model.errors import RemoteError, naming
from spanloom.remote import credentials, protocol
from spanloom.remote.audit import Audit
from spanloom.remote.service import Service

MOST_STRANGERS, MOST_CLIENTS = 128, 256
INTRODUCTION_S = 10  # from connecting to showing the token


class _Connection(web.RequestHandler):
    arrived_ns = 0

    def data_received(self, data: bytes) -> None:
        self.arrived_ns = time.monotonic_ns()
        super().data_received(data)


class Daemon:
    def __init__(self, service: Service, audit: Audit, token: str | None) -> None:
        self._service, self._audit, self._token = service, audit, token
        self._strangers: dict[object, socket.socket] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._logger = logging.Logger("spanloom.daemon", logging.CRITICAL)

    async def serve(self, listener: socket.socket, ready: Callable[[], None]) -> None:
        """Until a signal. Jobs run on."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version, context.num_tickets = ssl.TLSVersion.TLSv1_3, 0
        with naming(credentials.key_file()):
            context.load_cert_chain(credentials.key_file())
        await self._set_up()
        loop = asyncio.get_running_loop()
        accepting = loop.create_task(self._accept(listener, context))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, accepting.cancel)
        ready()
        with suppress(asyncio.CancelledError):
            await accepting

    async def serve_standard_streams(self) -> None:
        await self._set_up()
        ours, theirs = socket.socketpair()
        await asyncio.get_running_loop().connect_accepted_socket(self._connection, ours)
        os.write(1, protocol.GREETING)
        threading.Thread(target=_copy, args=(0, theirs.fileno(), theirs), daemon=True).start()
        await asyncio.to_thread(_copy, theirs.fileno(), 1, theirs)

    async def _set_up(self) -> None:
        @web.middleware
        async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
            return self._refusal(request) or await self._service.answer(request, handler)

        application = web.Application(middlewares=[guard])
        application.add_routes(
            [web.get(f"{protocol.PREFIX}clock", _clock), *self._service.routes()]
        )
        runner = web.AppRunner(application)
        await runner.setup()
        assert runner.server
        self._server = runner.server
        asyncio.get_running_loop().set_exception_handler(self._note_failure)

    def _note_failure(self, loop: object, context: dict[str, Any]) -> None:
        self._audit.note("", "failed", is_known=False, cause=context["message"])

    def _connection(self) -> _Connection:
        return _Connection(
            self._server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=3600,
            logger=self._logger,
            access_log=self._logger,
            auto_decompress=False,
            max_line_size=16_384,
            read_bufsize=protocol.PIECE_BYTES,
        )

    async def _accept(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        while True:
            try:
                channel, (peer, *_) = await loop.sock_accept(listener)
            except OSError:  # out of descriptors, or it left at once
                await asyncio.sleep(0.1)
                continue
            # The oldest makes room, so that connections held open keep nobody out.
            if len(self._strangers) >= MOST_STRANGERS:
                self._turn_away(next(iter(self._strangers)))
            self._strangers[connection := self._connection()] = channel
            loop.call_later(INTRODUCTION_S, self._turn_away, connection)
            self._tasks.add(
                task := loop.create_task(self._shake(connection, channel, peer, context))
            )
            task.add_done_callback(self._tasks.discard)
            await asyncio.sleep(0)

    async def _shake(
        self, connection: _Connection, channel: socket.socket, peer: str, context: ssl.SSLContext
    ) -> None:
        try:
            loop = asyncio.get_running_loop()
            await loop.connect_accepted_socket(lambda: connection, channel, ssl=context)
        except OSError as error:
            self._turn_away(connection)
            self._audit.note(peer, "refused", is_known=False, cause=f"no TLS: {error!r}"[:200])

    def _turn_away(self, connection: object) -> None:
        if channel := self._strangers.pop(connection, None):
            with suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)

    def _refusal(self, request: web.Request) -> web.Response | None:
        shown = request.headers.get("Authorization", "").encode(errors="replace")
        is_new = request.protocol in self._strangers
        if self._token and not hmac.compare_digest(shown, f"Bearer {self._token}".encode()):
            status, cause = 401, "the token is wrong; pair again"
        elif is_new and len(self._server.connections) - len(self._strangers) >= MOST_CLIENTS:
            status, cause = 429, f"the daemon has {MOST_CLIENTS} clients already"
        else:
            self._strangers.pop(request.protocol, None)
            return None
        self._audit.note(request.remote or "", "refused", is_known=False, cause=cause)
        response = web.Response(status=status, text=cause)
        response.force_close()
        return response


async def _clock(request: web.Request) -> web.Response:
    assert isinstance(request.protocol, _Connection)
    response = web.Response(body=b"")
    response.body = b"%d %d" % (request.protocol.arrived_ns, time.monotonic_ns())
    return response


def _copy(source: int, target: int, channel: socket.socket) -> None:
    with suppress(OSError):
        while piece := memoryview(os.read(source, protocol.PIECE_BYTES)):
            while piece:
                piece = piece[os.write(target, piece) :]
    with suppress(OSError):
        channel.shutdown(socket.SHUT_RDWR)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=512, dualstack_ipv6=host == "::"
        )
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise RemoteError(f"cannot listen on {host} port {port}: {cause}") from None
