"""Run the page's SQL in workers, with one kept ready."""

import json
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from spanloom.model.children import child_environment
from spanloom.model.errors import QueryError
from spanloom.viewer.asked import Asked, SupersededError
from spanloom.viewer.scene import Scene

SECONDS = 20


class _Worker:
    def __init__(self) -> None:
        self._spill = tempfile.TemporaryDirectory(prefix="spanloom-sql-")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "spanloom.viewer.sql_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=child_environment() | {"TMPDIR": self._spill.name},
            start_new_session=True,  # a notebook interrupts its kernel's whole group
        )

    def close(self) -> None:
        with self.process:
            self.process.kill()
        self._spill.cleanup()


class SqlBox:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready: _Worker | None = None

    def run(self, scene: Scene, asked: Asked) -> dict[str, Any]:
        """An empty query only stops the one before it, and gets a worker ready."""
        query, job, trace = asked.text("query"), ("sql", asked.text("page")), scene.trace
        if not query:
            with scene.only(job, lambda: None):
                self._prepare()
            return {}
        with self._lock:
            worker, self._ready = self._ready or _Worker(), None
        is_stopped = threading.Event()

        def stop() -> None:
            is_stopped.set()
            worker.process.kill()

        order = {"folder": str(trace.folder), "name": trace.name, "query": query}
        limits = {"seconds": SECONDS, "is_temporary": scene.snapshot.is_temporary}
        try:
            with scene.only(job, stop):
                said, _ = worker.process.communicate(json.dumps(order | limits).encode() + b"\n")
        finally:
            worker.close()
        if is_stopped.is_set():
            raise SupersededError
        self._prepare()
        if worker.process.returncode:
            is_late = worker.process.returncode == -signal.SIGALRM
            cause = f"took over {SECONDS} s" if is_late else "ran out of memory"
            raise QueryError(f"{trace.name}: the query {cause}; `spanloom sql` has no such limit")
        answer: dict[str, Any] = json.loads(said)
        if "error" in answer:
            raise QueryError(answer["error"])
        return answer

    def close(self) -> None:
        with self._lock:
            worker, self._ready = self._ready, None
        if worker:
            worker.close()

    def _prepare(self) -> None:
        with self._lock:
            self._ready = self._ready or _Worker()
