"""Run the page's SQL in workers, with one kept ready."""

import json
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

from spanloom.model.children import child_environment
from spanloom.model.errors import QueryError
from spanloom.viewer import jobs
from spanloom.viewer.asked import Asked
from spanloom.viewer.scene import Scene

SECONDS = 20


class _Worker:
    def __init__(self) -> None:
        self._spill = tempfile.mkdtemp(prefix="spanloom-sql-")
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "spanloom.viewer.sql_worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=child_environment() | {"TMPDIR": self._spill},
            start_new_session=True,  # a notebook interrupts its kernel's whole group
        )

    def close(self) -> None:
        with self.process:
            self.process.kill()
        shutil.rmtree(self._spill, ignore_errors=True)


class SqlBox:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ready: _Worker | None = None

    def run(self, scene: Scene, asked: Asked) -> dict[str, Any]:
        """An empty query only stops the one before it, and gets a worker ready."""
        query, trace = asked.text("query"), scene.trace
        if not query:
            self._prepare()
            return {}
        self._prepare()
        with self._lock:
            worker, self._ready = self._ready or _Worker(), None
        order = {
            "folder": str(trace.folder),
            "name": trace.name,
            "query": query,
            "seconds": SECONDS,
        }
        try:
            jobs.on_stop(worker.process.kill)
            said, _ = worker.process.communicate(json.dumps(order).encode() + b"\n")
        finally:
            worker.close()
        jobs.check()
        self._prepare()
        if worker.process.returncode:
            is_late = worker.process.returncode == -signal.SIGALRM
            cause = f"took over {SECONDS} s" if is_late else "was ended, most likely for its memory"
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
            if self._ready and self._ready.process.poll() is not None:
                self._ready.close()
                self._ready = None
            self._ready = self._ready or _Worker()
