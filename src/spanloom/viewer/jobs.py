"""The requests that are being answered, and how to stop them."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING

from spanloom.model import engine, limits, progress
from spanloom.viewer.asked import SupersededError

if TYPE_CHECKING:
    import duckdb

_current: ContextVar["_Job"] = ContextVar("job")


class _Job:
    def __init__(self) -> None:
        self.is_stopped = False
        self.stops: list[Callable[[], None]] = []

    def stop(self) -> None:
        self.is_stopped = True
        for stop in list(self.stops):
            with suppress(Exception):  # it has just ended
                stop()


def on_stop(stop: Callable[[], None]) -> None:
    """Have `stop` called, perhaps more than once, if this request is to end early."""
    _current.get().stops.append(stop)
    check()


def spare_cores() -> None:
    """The databases that this request opens take only half of the threads."""
    watch = engine.on_connect.get()

    def limit(connection: "duckdb.DuckDBPyConnection") -> None:
        watch(connection)
        connection.execute(f"SET threads = {max(1, limits.thread_count() // 2)}")

    engine.on_connect.set(limit)


def check() -> None:
    if _current.get().is_stopped:
        raise SupersededError


class Jobs:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: dict[_Job, object] = {}
        self._is_closed = False

    @contextmanager
    def doing(self, kind: object) -> Iterator[None]:
        """Stops the others of the same `kind`. Raises `SupersededError` if it is stopped itself."""
        job = _Job()
        with self._lock:
            if self._is_closed:
                raise SupersededError
            earlier = [other for other, its_kind in self._running.items() if its_kind == kind]
            self._running[job] = kind
        for other in earlier:
            other.stop()

        def watch(connection: "duckdb.DuckDBPyConnection") -> None:
            job.stops.append(connection.interrupt)

        @contextmanager
        def display(label: str, total: int | None) -> Iterator[progress.Advance]:
            yield lambda amount: check() if _current.get(None) else None

        _current.set(job)
        engine.on_connect.set(watch)
        progress.display.set(display)
        try:
            yield
        except Exception as error:
            if job.is_stopped:
                raise SupersededError from error
            raise
        finally:
            with self._lock:
                del self._running[job]

    def close(self) -> None:
        """Returns once none is left. A query that has not begun misses an interrupt."""
        with self._lock:
            self._is_closed = True
        while running := list(self._running):
            for job in running:
                job.stop()
            time.sleep(0.01)
