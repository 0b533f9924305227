"""Tables that are worked out once for a trace, and then come from the cache."""

from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa

from spanloom.store import folders
from spanloom.store.stored import StoredTrace

Tables = dict[str, pa.Table]


def answers(
    trace: StoredTrace, kind: object, names: Iterable[str], work_out: Callable[[], Tables]
) -> Tables:
    """`kind` must change whenever the work does."""

    def fill(folder: Path) -> None:
        for name, table in work_out().items():
            with pa.ipc.new_stream(str(folder / name), table.schema) as file:
                file.write_table(table)
            folders.sync(folder / name)

    folder = trace.derived(kind, fill)
    return {name: pa.ipc.open_stream((folder / name).read_bytes()).read_all() for name in names}
