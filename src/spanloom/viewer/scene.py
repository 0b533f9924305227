"""One state of a trace, with all that requests about it share."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from spanloom.model import engine
from spanloom.model.errors import TraceError
from spanloom.store.stored import StoredTrace
from spanloom.viewer import jobs
from spanloom.viewer.index import Index

if TYPE_CHECKING:
    import duckdb

    from spanloom.analysis.catalogue import Runner


class Snapshot(NamedTuple):
    trace: StoredTrace
    close: Callable[[], None]
    reopen: Callable[[bool], "Snapshot"] | None  # while it is recorded: whole, or its end
    run: "Runner | None"  # of the analyses, unless they run here
    comparison: dict[str, pa.Table] | None  # for two runs, one above the other


class Summed(NamedTuple):
    """The summary page's tables so far, and the titles of the work that is left, in its order."""

    tables: dict[str, pa.Table]
    coming: list[str]


class Scene:
    """Closes its snapshot once nothing refers to it, so a request can outlast a newer scene."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._cleanups = ExitStack()
        self._cleanups.callback(snapshot.close)
        self.close = weakref.finalize(self, _close, self._cleanups, os.getpid())
        self.close.atexit = False  # the viewer closes it then, once no request is using it
        self.snapshot, self.trace = snapshot, snapshot.trace
        try:
            self.index = Index(snapshot.trace)
        except BaseException:
            self.close()
            raise
        self.summed: Summed | None = None
        self.summing = threading.Lock()
        self._lock = threading.Lock()
        self._database: duckdb.DuckDBPyConnection | None = None
        self._matches: tuple[str, pa.Buffer | None] = "", None

    def matches(self, pattern: str) -> pa.Buffer | None:
        """A bit for each name, set if it matches."""
        if not pattern:
            return None
        if (known := self._matches)[0] != pattern:
            import pyarrow.compute as pc

            found = pc.match_substring_regex(self.index.names, pattern)
            known = self._matches = pattern, found.buffers()[1]
        return known[1]

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """Run a query of ours."""
        with engine.naming_errors(self.trace.name, TraceError):
            with self._lock:
                if self._database is None:
                    spill = Path(tempfile.mkdtemp(prefix="spanloom-"))
                    self._cleanups.callback(shutil.rmtree, spill, ignore_errors=True)
                    self._database = self._cleanups.enter_context(engine.connect(spill))
                    self._database.execute("SET GLOBAL parquet_metadata_cache = true")
                cursor = self._database.cursor()
            with cursor:
                jobs.on_stop(cursor.interrupt)
                return cursor.execute("SET enable_progress_bar = false;" + query).fetchall()


def _close(cleanups: ExitStack, pid: int) -> None:
    if pid == os.getpid():  # a forked child must not remove its parent's files
        cleanups.close()
