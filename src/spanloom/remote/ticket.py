"""`remote.json`, in a trace that is not all here yet: where the rest is.

Whoever is fetching it locks that file. With several hosts, each has a trace of its own inside,
until they are merged.
"""

import fcntl
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from spanloom.model.errors import TraceError, naming
from spanloom.probe.control import is_held
from spanloom.store import folders, manifest

FILE_NAME = "remote.json"
_LOCK_TRIES = 50  # those who only look hold it for an instant


class Ticket(NamedTuple):
    owner: str
    hosts: list[str]
    jobs: list[str]
    command: list[str]
    settings: dict[str, Any]

    def traces(self, folder: Path) -> list[Path]:
        count = len(self.hosts)
        return [folder / f"host-{n}.loom" for n in range(count)] if count > 1 else [folder]


def create(folder: Path, ticket: Ticket) -> None:
    def fill(draft: Path) -> None:
        folders.write_durably(draft / FILE_NAME, json.dumps(ticket._asdict()).encode())
        job = manifest.Job(command=ticket.command, exit_status=None, start_ns=0, end_ns=0)
        for trace in ticket.traces(draft):
            trace.mkdir(exist_ok=True)
            manifest.begin(trace, job, "")

    folders.create(folder, fill)


def exists(folder: Path) -> bool:
    return os.path.exists(folder / FILE_NAME)


def read(folder: Path) -> Ticket:
    if not exists(folder):
        raise TraceError(f"{folder}: is not a trace that waits for a remote job")
    try:
        with naming(folder / FILE_NAME):
            ticket = Ticket(**json.loads((folder / FILE_NAME).read_bytes()))
        "".join([ticket.owner, *ticket.hosts, *ticket.jobs, *ticket.command, *ticket.settings])
        if not 0 < len(ticket.hosts) == len(ticket.jobs) or not "".join(ticket.jobs).isalnum():
            raise ValueError
    except (ValueError, TypeError, RecursionError) as error:
        raise TraceError(f"{folder}: {FILE_NAME} is damaged or not spanloom's") from error
    return ticket


def state_of(trace: Path) -> str | None:
    """The notice for a trace that is not whole, if its job is remote."""
    for folder in (trace, trace.parent) if trace.name.startswith("host-") else (trace,):
        if exists(folder):
            return "still_recording" if is_held(str(folder / FILE_NAME)) else "not_fetched"
    return None


@contextmanager
def claiming(folder: Path) -> Iterator[None]:
    with (folder / FILE_NAME).open("rb") as file:
        for _ in range(_LOCK_TRIES):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
        else:
            raise TraceError(f"{folder}: another process is fetching it")
        yield
