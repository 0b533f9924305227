"""DuckDB, always with a memory limit and a place to spill."""

import glob
import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from spanloom.model.limits import thread_count

if TYPE_CHECKING:
    import duckdb

_WORKING_BYTES_PER_THREAD = 96 << 20
BATCH_ROWS = 1 << 17


@contextmanager
def loading() -> Iterator[None]:
    """Import DuckDB beside work that leaves the GIL free, since a query usually follows."""
    loader = threading.Thread(target=import_module, args=["duckdb"])
    loader.start()
    try:
        yield
    finally:
        loader.join()


def connect(spill: Path, *, for_user: bool = False) -> "duckdb.DuckDBPyConnection":
    """Open a database in memory. Our own queries can all spill; a user's may need more room."""
    import duckdb

    threads = thread_count()
    memory = max(threads, 2) * _WORKING_BYTES_PER_THREAD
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
    connection.execute("SET enable_progress_bar = false")
    return connection


def literal(text: object) -> str:
    """`text` as a SQL string."""
    return "'" + str(text).replace("'", "''") + "'"


def read_parquet(files: Iterable[Path]) -> str:
    """SQL that reads `files` in order, taking nothing in their paths as a pattern or a column."""
    names = ", ".join(literal(glob.escape(str(file))) for file in files)
    return f"read_parquet([{names}], hive_partitioning = false)"
