"""DuckDB, always with a memory limit and a place to spill."""

import glob
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from spanloom.model.errors import TraceError
from spanloom.model.limits import thread_count

if TYPE_CHECKING:
    import duckdb

Result = TypeVar("Result")

_WORKING_BYTES_PER_THREAD = 96 << 20
BATCH_ROWS = 1 << 17

query_follows = ContextVar("query_follows", default=True)
# For a caller that may have to interrupt whatever is run on its behalf.
on_connect: ContextVar[Callable[["duckdb.DuckDBPyConnection"], None]] = ContextVar(
    "on_connect", default=lambda connection: None
)


@contextmanager
def loading() -> Iterator[None]:
    """Import DuckDB beside work that leaves the GIL free, since a query usually follows."""
    if not query_follows.get():
        yield
        return
    loader = threading.Thread(target=import_module, args=["duckdb"])
    loader.start()
    try:
        yield
    finally:
        loader.join()


def connect(spill: Path, memory: int = 0, *, for_user: bool = False) -> "duckdb.DuckDBPyConnection":
    """Open a database in memory. Our own queries can all spill; a user's may need more room."""
    import duckdb

    threads = thread_count()
    memory = max(memory, max(threads, 2) * _WORKING_BYTES_PER_THREAD)
    if for_user:
        memory = max(memory, os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4)
    connection = duckdb.connect(
        config={
            "threads": threads,
            "memory_limit": f"{memory}B",
            "temp_directory": str(spill),
            "autoinstall_known_extensions": False,
        }
    )
    # In a notebook without ipywidgets it is off already, and setting it fails.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()[0][0]:
        connection.execute("SET enable_progress_bar = false")
    on_connect.get()(connection)
    return connection


@contextmanager
def scratch(name: str, memory: int = 0) -> Iterator[tuple["duckdb.DuckDBPyConnection", Path]]:
    """A database for questions about the trace `name`, and the folder that it spills to."""
    import tempfile

    with (
        tempfile.TemporaryDirectory(prefix="spanloom-") as folder,
        naming_errors(name, TraceError),
        connect(Path(folder), memory) as database,
    ):
        yield database, Path(folder)


@contextmanager
def naming_errors(name: str, kind: type[Exception]) -> Iterator[None]:
    """Turn DuckDB's errors into one line about the trace `name`."""
    try:
        yield
    except Exception as error:
        if isinstance(error, RuntimeError) and str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        duckdb = sys.modules.get("duckdb")
        if not isinstance(error, getattr(duckdb, "Error", ())):
            raise
        cause = " ".join(str(error).partition("\n\nLINE ")[0].split())
        raise kind(f"{name}: {cause}") from error


def interruptibly(cursor: "duckdb.DuckDBPyConnection", work: Callable[[], Result]) -> Result:
    """Do `work` on another thread. DuckDB borrows its caller's, and then misses Ctrl-C."""
    outcome: SimpleQueue[list[Result] | BaseException] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put([work()])
        except BaseException as error:
            outcome.put(error)

    worker = threading.Thread(target=run, daemon=True)
    worker.start()
    try:
        result = outcome.get()
    except BaseException:
        while worker.is_alive():
            cursor.interrupt()
            worker.join(0.05)
        raise
    if isinstance(result, BaseException):
        raise result
    return result[0]


class _Stream:
    def __init__(self, table: Any) -> None:
        self._table = table

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


def as_stream(table: Any) -> Any:
    """For `from_arrow`. Given a table itself, DuckDB first loads `pyarrow.dataset` and pandas."""
    return _Stream(table)


def literal(text: object) -> str:
    """`text` as a SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def like(pattern: str) -> str:
    """What follows `LIKE`, for a pattern in which only `*` is special."""
    escaped = re.sub(r"[\\%_]", r"\\\g<0>", pattern).replace("*", "%")
    return f"{literal(escaped)} ESCAPE '\\'"


def read_parquet(files: Iterable[Path]) -> str:
    """SQL that reads `files` in order, taking nothing in their paths as a pattern or a column."""
    names = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"read_parquet([{names}], hive_partitioning = false)"
