"""One state of a trace, with all that requests about it share."""

import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from spanloom.model import engine
from spanloom.model._columns import array_of
from spanloom.model.errors import TraceError
from spanloom.store.stored import StoredTrace
from spanloom.viewer.asked import SupersededError
from spanloom.viewer.index import Index

if TYPE_CHECKING:
    import duckdb


class Snapshot(NamedTuple):
    trace: StoredTrace
    close: Callable[[], None]
    is_temporary: bool
    reopen: Callable[[bool], "Snapshot"] | None  # while it is recorded: whole, or its end


class Scene:
    """Closes its snapshot once nothing refers to it, so a request can outlast a newer scene."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._cleanups = ExitStack()
        self._cleanups.callback(snapshot.close)
        self.close = weakref.finalize(self, self._cleanups.close)
        self.snapshot, self.trace = snapshot, snapshot.trace
        try:
            self.index = Index(snapshot.trace)
        except BaseException:
            self.close()
            raise
        self._lock = threading.Lock()
        self._database: duckdb.DuckDBPyConnection | None = None
        self._running: dict[object, Callable[[], None]] = {}
        self._matches: tuple[str, pa.Buffer | None] = "", None

    def matches(self, text: str) -> pa.Buffer | None:
        """A bit for each name, set if it holds `text` in any letter case."""
        if not text:
            return None
        if (known := self._matches)[0] != text:
            import pyarrow.compute as pc

            literal = array_of([text], pa.string())
            lowered = pc.utf8_lower(self.index.names), pc.utf8_lower(literal)[0].as_py()
            known = self._matches = text, pc.match_substring(*lowered).buffers()[1]
        return known[1]

    def rows(self, query: str, job: object = None) -> list[tuple[Any, ...]]:
        """Run a query of ours. It ends the one before it that had the same `job`."""
        import duckdb

        with self._lock:
            if self._database is None:
                spill = self._cleanups.enter_context(tempfile.TemporaryDirectory("", "spanloom-"))
                self._database = self._cleanups.enter_context(engine.connect(Path(spill)))
                self._database.execute("SET GLOBAL parquet_metadata_cache = true")
            cursor = self._database.cursor()

        def interrupt() -> None:
            with suppress(duckdb.ConnectionException):  # it has just ended
                cursor.interrupt()

        with (
            engine.naming_errors(self.trace.name, TraceError),
            cursor,
            self.only(job or object(), interrupt),
        ):
            try:
                return cursor.execute("SET enable_progress_bar = false;" + query).fetchall()
            except duckdb.InterruptException as error:
                raise SupersededError from error

    @contextmanager
    def only(self, job: object, stop: Callable[[], None]) -> Iterator[None]:
        """Stop whatever is doing `job`, and have `stop` called if another comes to do it."""
        with self._lock:
            earlier, self._running[job] = self._running.get(job), stop
        if earlier:
            earlier()
        try:
            yield
        finally:
            with self._lock:
                if self._running.get(job) is stop:
                    del self._running[job]

    def stop_all(self) -> None:
        for stop in list(self._running.values()):
            stop()
