"""Give each thread and each asyncio task a track of its own."""

import os
import sys
import threading
import weakref
from contextlib import suppress
from typing import Any

from spanloom.probe import feed
from spanloom.probe.control import Control


class Tracks:
    """Ids come from one counter for the whole job, so the recorder keeps no table of them."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._spare: list[int] = []
        self._thread = threading.local()
        self._tasks: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._process: dict[str, object] = {}

    def current(self) -> int | None:
        """The caller's track. None if it is new and the ring has no room to announce it."""
        asyncio = sys.modules.get("_asyncio")
        loop = asyncio and asyncio._get_running_loop()
        return self._track_of(sys.modules["asyncio"].current_task(loop) if loop else None)

    def of_thread(self) -> int | None:
        return self._track_of(None)

    def _track_of(self, task: Any) -> int | None:
        number = self._tasks.get(task) if task else getattr(self._thread, "number", None)
        if number is not None:
            return number
        number, tid = self.reserve(), str(threading.get_native_id())
        if task:
            track = {"kind": "task", "thread": task.get_name(), "tid": f"{tid}.{number}"}
        else:
            track = {"kind": "thread", "thread": threading.current_thread().name, "tid": tid}
        if not self.announce(number, **track):
            self._spare.append(number)
            return None
        if task:
            self._tasks[task] = number
        else:
            self._thread.number = number
        return number

    def reserve(self) -> int:
        try:
            return self._spare.pop()
        except IndexError:
            return self._control.add("next_track")

    def announce(self, number: int, **columns: object) -> bool:
        """Columns that are not given describe this process."""
        row = self.process() | {"track_id": number} | columns
        short = {
            key: value[:256] if isinstance(value, str) else value for key, value in row.items()
        }
        return feed.send("tracks", [short])

    def add(self, **columns: object) -> int:
        self.announce(number := self.reserve(), **columns)
        return number

    def process(self) -> dict[str, object]:
        self._process = self._process or _describe_process()
        return self._process

    def review(self) -> None:
        """A worker learns its name and rank some time after it starts."""
        known = self.process()
        found = {"process": _worker_name(), "rank": _rank()}
        changed = {key: new for key, new in found.items() if new not in (None, known[key])}
        if changed and feed.send("processes", [[known["pid"], changed]]):
            known.update(changed)


def _describe_process() -> dict[str, object]:
    program = sys.argv[0] if sys.argv else ""
    if program == "-m":  # its module is still being looked for
        program = sys.orig_argv[-len(sys.argv)]
    folder, name = os.path.split("python" if program in ("", "-", "-c") else program)
    name = _worker_name() or (os.path.basename(folder) if name == "__main__.py" else name)
    return {"host": os.uname().nodename, "rank": _rank(), "process": name, "pid": str(os.getpid())}


def _worker_name() -> str | None:
    with suppress(KeyError, AttributeError):
        if (multiprocessing := sys.modules["multiprocessing.process"]).parent_process():
            return str(multiprocessing.current_process().name)[:256]
    return None


def _rank() -> int | None:
    with suppress(KeyError, AttributeError):
        return int(sys.modules["torch.distributed.distributed_c10d"].GroupMember.WORLD.rank())
    for variable in ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"):
        rank = os.environ.get(variable, "")
        if rank.isdecimal() and len(rank) < 10:
            return int(rank)
    return None
