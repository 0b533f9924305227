"""The requests that a host answers, once a client has been let in."""

import asyncio
import errno
import json
import os
import signal
import socket
import stat
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from spanloom.model.errors import SpanloomError
from spanloom.remote import listing, protocol
from spanloom.remote.audit import Audit
from spanloom.remote.jobs import TRACE, Job, Jobs
from spanloom.remote.workspace import OURS, Workspace
from spanloom.store import spool

_POLL_S, _LONG_POLL_S = 0.01, 0.2
_ORDERS = {"kill", "pause", "resume", *(str(int(number)) for number in signal.valid_signals())}
_STATUSES = {PermissionError: 403, FileNotFoundError: 404, FileExistsError: 409, TimeoutError: 408}
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


class Service:
    def __init__(self, workspace: Workspace, spool_bytes: int, audit: Audit, version: str) -> None:
        self._workspace, self._audit, self._version = workspace, audit, version
        self._jobs = Jobs(workspace.root / OURS / "jobs", spool_bytes)

    def routes(self) -> list[web.RouteDef]:
        table = [
            ("GET", "status", self._status),
            ("GET", "listing", self._list_files),
            ("POST", "listing", self._compare_files),
            ("PUT", "files", self._receive_files),
            ("GET", "file", self._send_file),
            ("GET", "jobs", self._list_jobs),
            ("GET", "jobs/{job}", self._describe_job),
            ("PUT", "jobs/{job}", self._start_job),
            ("POST", "jobs/{job}/orders", self._order),
            ("POST", "jobs/{job}/streams", self._stream),
            ("DELETE", "jobs/{job}", self._remove_job),
        ]
        return [web.route(method, protocol.PREFIX + path, each) for method, path, each in table]

    async def answer(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Whatever goes wrong becomes one line."""
        try:
            return await handler(request)
        except web.HTTPException as error:
            status, cause = error.status, error.text
            if status == 404:
                cause = f"spanloom {self._version} there does not know that request"
        except OSError as error:
            status = _STATUSES.get(type(error), 413 if error.errno == errno.EMSGSIZE else 503)
            cause = error.strerror or str(error) or "the request stalled"
            cause = f"{error.filename}: {cause}" if error.filename else cause
        except SpanloomError as error:
            status, cause = 422, str(error)
        except _MALFORMED as error:
            status, cause = 400, f"spanloom {self._version} there cannot use that: {error!r}"
        self._note(
            request,
            "refused",
            request_line=f"{request.method} {request.path}"[:200],
            cause=str(cause)[:1000],
        )
        response = web.Response(status=status, body=str(cause)[:1000].encode(errors="replace"))
        response.force_close()
        return response

    def _note(self, request: web.Request, action: str, **details: Any) -> None:
        peer = request.remote or f"ssh {os.environ.get('SSH_CLIENT', '').partition(' ')[0]}"
        self._audit.note(peer, action, **details)

    def _job(self, request: web.Request) -> Job:
        return self._jobs.find(request.match_info["job"])

    async def _status(self, request: web.Request) -> web.Response:
        said = {"version": self._version, "name": socket.gethostname()}
        return web.json_response(said | {"workspace": str(self._workspace.root)})

    async def _list_files(self, request: web.Request) -> web.Response:
        path = self._workspace.path_of(request.query["path"])
        inner = await asyncio.to_thread(listing.entries_of, path) if path.is_dir() else []
        return web.json_response([listing.entry_of(path, ""), *inner])

    async def _compare_files(self, request: web.Request) -> web.Response:
        entries = await _message(request, request.content_length, protocol.MESSAGE_BYTES)
        folder, is_mirror = request.query["path"], request.query["mirror"] == "1"
        self._note(request, "compare", folder=folder, entries=len(entries))
        wanted = asyncio.to_thread(self._workspace.prepare, folder, entries, is_mirror=is_mirror)
        return web.json_response(await wanted)

    async def _receive_files(self, request: web.Request) -> web.Response:
        """The body is a list of entries, then their contents."""
        workspace, folder = self._workspace, request.query["path"]
        entries = await _message(request, int(request.query["head"]), protocol.MESSAGE_BYTES)
        if any(type(entry["size"]) is not int or entry["size"] < 0 for entry in entries):
            raise ValueError("size")
        await asyncio.to_thread(workspace.check_room, folder, entries)
        size, names = sum(each["size"] for each in entries), [e["name"] for e in entries[:100]]
        self._note(request, "upload", folder=folder, files=len(entries), bytes=size, names=names)
        workspace.incoming_bytes += size
        try:
            for entry in entries:
                with listing.replacing(workspace.place_of(folder, entry), entry) as file:
                    left = entry["size"]
                    while left:
                        left -= file.write(await _piece(request, left))
        finally:
            workspace.incoming_bytes -= size
        return web.json_response(None)

    async def _send_file(self, request: web.Request) -> web.StreamResponse:
        path = self._workspace.path_of(request.query["path"])
        if not stat.S_ISREG(path.lstat().st_mode):
            raise PermissionError(f"{path}: is not a plain file")
        with path.open("rb", buffering=0) as file:
            response = web.StreamResponse()
            response.content_length = left = os.fstat(file.fileno()).st_size
            self._note(request, "download", path=str(path), bytes=left)
            await response.prepare(request)
            with suppress(OSError):  # too late for a refusal; the client sees that it is short
                while piece := file.read(min(left, protocol.PIECE_BYTES)):
                    async with asyncio.timeout(protocol.STALL_S):
                        await response.write(piece)
                    left -= len(piece)
                    await asyncio.sleep(0)
        if left and request.transport:
            request.transport.abort()
        return response

    async def _list_jobs(self, request: web.Request) -> web.Response:
        jobs = []
        for job in self._jobs.all():
            with suppress(FileNotFoundError):
                jobs.append(job.describe())
        return web.json_response(sorted(jobs, key=lambda job: job["started_s"]))

    async def _describe_job(self, request: web.Request) -> web.Response:
        """With the folders in which other tools left their own files."""
        trace = (job := self._job(request)).folder / TRACE
        kept = (path for path in trace.glob("*") if path.is_dir())
        folders = [str(path) for path in kept if not path.name.startswith("spool-")]
        return web.json_response(job.describe() | {"folders": folders})

    async def _start_job(self, request: web.Request) -> web.Response:
        said = await _message(request, request.content_length, protocol.JOB_BYTES)
        expanded, settings = self._workspace.expanded, said["settings"]
        program, *words = said["command"]
        if settings is not None:
            settings["directory"] = settings["directory"] and expanded(settings["directory"])
        job = protocol.Request(
            command=[expanded(program), *map(str if settings else expanded, words)],
            directory=str(Path(self._workspace.root, expanded(said["directory"]))),
            environment={str(name): str(value) for name, value in said["environment"].items()},
            terminals=list(said["terminals"]),
            settings=settings,
        )
        name = request.match_info["job"]
        self._note(request, "start", job=name, command=job["command"], directory=job["directory"])
        self._jobs.start(name, job)
        return web.json_response(None)

    async def _order(self, request: web.Request) -> web.Response:
        if (word := request.query["word"]) not in _ORDERS:
            raise ValueError(word)
        self._note(request, "order", job=request.match_info["job"], word=word)
        self._job(request).order(word)
        return web.json_response(None)

    async def _remove_job(self, request: web.Request) -> web.Response:
        job = self._job(request)
        self._note(request, "remove", job=job.folder.name)
        await asyncio.to_thread(job.remove)
        return web.json_response(None)

    async def _stream(self, request: web.Request) -> web.Response:
        """Lets go of what the client has for good, and waits a moment for more."""
        job, said = self._job(request), await _message(request, request.content_length, 4096)
        job.claim(said["owner"])
        cursors = {name: spool.Cursor(*map(int, said["from"][name])) for name in protocol.STREAMS}
        for name in protocol.STREAMS:
            spool.release(job.spool_of(name), name, int(said["kept"][name]))
        deadline_s = time.monotonic() + _LONG_POLL_S
        while True:
            ending = job.ending()
            try:
                found = {name: job.read(name, cursor) for name, cursor in cursors.items()}
            except LookupError:
                raise FileExistsError("a copy of this trace has fetched more of the job") from None
            has_data = any(data for _, data in found.values())
            if has_data or ending or time.monotonic() > deadline_s:
                break
            await asyncio.sleep(_POLL_S)
        places = {name: [*cursor, len(data)] for name, (cursor, data) in found.items()}
        told = json.dumps({"places": places, "ending": None if has_data else ending})
        body = b"".join(data for _, data in found.values() if data)
        return web.Response(body=body, headers={"Spanloom-Streams": told})


async def _piece(request: web.Request, most: int) -> bytes:
    async with asyncio.timeout(protocol.STALL_S):
        if not (piece := await request.content.read(min(most, protocol.PIECE_BYTES))):
            raise ConnectionError("the request is shorter than it says")
    return piece


async def _message(request: web.Request, size: int | None, most: int) -> Any:
    if size is None or not 0 <= size <= most:
        raise OSError(errno.EMSGSIZE, f"a request must give its size, of at most {most:,} bytes")
    text = bytearray()
    while len(text) < size:
        text += await _piece(request, size - len(text))
    return json.loads(text)
