"""Give each thread and each asyncio task a track of its own."""

import itertools
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any


class Tracks:
    def __init__(self) -> None:
        self._numbers = itertools.count()
        self._thread = threading.local()
        self._tasks: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._process = _describe_process()

    def current(self, announce: Callable[["Tracks", int, str], None]) -> int:
        """The caller's track. A new one is announced, with its description, before any use."""
        asyncio = sys.modules.get("_asyncio")
        loop = asyncio and asyncio._get_running_loop()
        task = sys.modules["asyncio"].current_task(loop) if loop else None
        number = self._tasks.get(task) if task else getattr(self._thread, "number", None)
        if number is not None:
            return number
        number, tid = next(self._numbers), str(threading.get_native_id())
        if task:
            track = {"kind": "task", "thread": task.get_name(), "tid": f"{tid}.{number}"}
        else:
            track = {"kind": "thread", "thread": threading.current_thread().name, "tid": tid}
        track["thread"] = track["thread"][:256]
        announce(self, number, json.dumps(self._process | track, ensure_ascii=False))
        if task:
            self._tasks[task] = number
        else:
            self._thread.number = number
        return number


def _describe_process() -> dict[str, object]:
    program = sys.argv[0] if sys.argv and sys.argv[0] not in ("", "-", "-c") else "python"
    folder, name = os.path.split(program)
    if name == "__main__.py":
        name = os.path.basename(folder)
    multiprocessing = sys.modules.get("multiprocessing.process")
    if multiprocessing and multiprocessing.parent_process():
        name = multiprocessing.current_process().name
    rank = os.environ.get("RANK", "")
    return {
        "host": os.uname().nodename,
        "rank": int(rank) if rank.isdecimal() and len(rank) < 10 else None,
        "process": name[:256],
        "pid": str(os.getpid()),
    }
