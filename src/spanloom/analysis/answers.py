"""Tables that are worked out once for a trace, and then come from the cache."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from spanloom.model import engine
from spanloom.store import folders
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    import duckdb


def answers(
    trace: StoredTrace,
    kind: object,
    names: tuple[str, ...],
    queries: Callable[["duckdb.DuckDBPyConnection"], dict[str, str]],
) -> dict[str, pa.Table]:
    """`kind` must change whenever the queries do."""

    def fill(folder: Path) -> None:
        with engine.connect(folder / "spill") as database:
            for name, query in queries(database).items():
                table = database.sql(query).to_arrow_table()
                with pa.ipc.new_stream(str(folder / name), table.schema) as file:
                    file.write_table(table)
                folders.sync(folder / name)

    folder = trace.derived(kind, fill)
    return {name: pa.ipc.open_stream((folder / name).read_bytes()).read_all() for name in names}
