"""The host's jobs. All about one is in its folder, so it outlives the daemon that started it.

| file | holds |
|---|---|
| `request.json` | the job; its supervisor locks it for as long as it lives |
| `orders` | a pipe to the supervisor |
| `stdout-N`, `stderr-N`, `trace/` | the program's output, and the recording |
| `started`, `status` | that the program was started; how it ended |
| `owner` | the one trace that fetches it |
"""

import errno
import fcntl
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from spanloom.probe.control import is_held
from spanloom.remote.protocol import PORTION_BYTES, Request
from spanloom.store import folders, spool

MOST_RUNNING, MOST_KEPT = 128, 1024
REQUEST, ORDERS, STARTED, STATUS, TRACE = "request.json", "orders", "started", "status", "trace"


class Job:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def request(self) -> Any:
        return json.loads((self.folder / REQUEST).read_bytes())

    def ending(self) -> dict[str, Any] | None:
        """Its exit status, once nothing more will be written."""
        is_supervised = is_held(str(self.folder / REQUEST))
        try:
            return dict(json.loads((self.folder / STATUS).read_bytes()))
        except (FileNotFoundError, ValueError):
            if not is_supervised:
                self.supervise()
            return None

    def supervise(self) -> None:
        """Run the job, or if that has been done, recover what it left."""
        with (self.folder / REQUEST).open("rb") as lock, suppress(BlockingIOError):
            orders = os.open(self.folder / ORDERS, os.O_RDWR)  # holds what comes before it is up
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                supervisor = subprocess.Popen(
                    [
                        sys.executable,
                        "-P",
                        "-m",
                        "spanloom.remote.supervisor",
                        str(self.folder),
                        str(lock.fileno()),
                        str(orders),
                    ],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[lock.fileno(), orders],
                    start_new_session=True,
                )
            finally:
                os.close(orders)
            threading.Thread(target=supervisor.wait, daemon=True).start()

    def order(self, word: str) -> None:
        with (
            suppress(OSError),
            open(self.folder / ORDERS, "wb", 0, opener=_without_waiting) as pipe,
        ):
            pipe.write(f"{word}\n".encode())

    def claim(self, owner: str) -> None:
        """Two traces that fetched it would each lack what the other took."""
        with suppress(FileExistsError):
            (self.folder / "owner").symlink_to(owner)
        if os.readlink(self.folder / "owner") != owner:
            raise FileExistsError("another trace has begun to fetch that job; resume that one")

    def read(self, stream: str, cursor: spool.Cursor) -> tuple[spool.Cursor, bytes]:
        return spool.read(self.spool_of(stream), stream, cursor, PORTION_BYTES)

    def spool_of(self, stream: str) -> Path:
        return self.folder / TRACE if stream == "journal" else self.folder

    def describe(self) -> dict[str, Any]:
        request, ending = self.request(), self.ending()
        return {
            "job": self.folder.name,
            "is_running": ending is None,
            "exit_status": ending and ending["exit_status"],
            "waiting_bytes": spool.held_bytes(self.folder, self.folder / TRACE),
            "started_s": int((self.folder / REQUEST).stat().st_mtime),
            "command": request["command"],
            "settings": request["settings"],
        }

    def remove(self) -> None:
        if self.ending() is None:
            raise OSError(errno.EBUSY, "the job is running; stop it first")
        shutil.rmtree(self.folder.rename(self.folder.with_name(f".{self.folder.name}.removed")))


class Jobs:
    def __init__(self, folder: Path, spool_bytes: int) -> None:
        folder.mkdir(0o700, exist_ok=True)
        self._folder, self._spool_bytes = folder, spool_bytes

    def all(self) -> list[Job]:
        return [Job(path) for path in self._folder.iterdir() if not path.name.startswith(".")]

    def find(self, name: str) -> Job:
        if not (self._path_of(name) / REQUEST).exists():
            raise FileNotFoundError(f"there is no job {name}")
        return Job(self._folder / name)

    def start(self, name: str, request: Request) -> None:
        """Asking again, after an answer was lost, starts nothing more."""

        def fill(draft: Path) -> None:
            jobs = self.all()
            running = sum(not (job.folder / STATUS).exists() for job in jobs)
            if running >= MOST_RUNNING or len(jobs) >= MOST_KEPT:
                cause = f"the host has {running} running and {len(jobs) - running} unfetched jobs"
                raise OSError(errno.EBUSY, f"{cause}; see `spanloom jobs`")
            (draft / REQUEST).write_text(json.dumps({**request, "spool_bytes": self._spool_bytes}))
            os.mkfifo(draft / ORDERS)

        folders.build(self._path_of(name), fill)
        self.find(name).ending()

    def _path_of(self, name: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{8,32}", name):
            raise FileNotFoundError(f"there is no job {name[:40]}")
        return self._folder / name


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, os.O_WRONLY | os.O_NONBLOCK)
