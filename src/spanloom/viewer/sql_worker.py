"""Answer one query from the SQL box, in a process of its own.

DuckDB cannot interrupt every step, and does not count all its memory. A process can be ended.
"""

import json
import os
import resource
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from spanloom.model.errors import SpanloomError
from spanloom.model.lean import block_heavy_imports
from spanloom.store.confined import ConfinedTrace

_MOST_ROWS, _MOST_CHARACTERS = 1000, 2000
_PROCESS_BYTES = 2 << 30


class _TimedTrace(ConfinedTrace):
    def derived(self, kind: object, fill: Callable[[Path], None]) -> Path:
        """Work that is ours, and done once, is not charged to the query."""
        left_s, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        try:
            return super().derived(kind, fill)
        finally:
            signal.setitimer(signal.ITIMER_REAL, left_s)


def _answer(trace: ConfinedTrace, query: str) -> dict[str, Any]:
    import duckdb

    with trace.query(query) as (cursor, statement):
        # The statement is wrapped in another, where a semicolon cannot stand.
        encoded = statement.encode()
        ends = [at for at, _ in duckdb.tokenize(statement) if at and encoded[at : at + 1] == b";"]
        result = cursor.sql(encoded[: min(ends, default=None)].decode())
        cells = ", ".join(
            f"left(#{place}::VARCHAR, {_MOST_CHARACTERS})"
            for place in range(1, len(result.columns) + 1)
        )
        rows = result.limit(_MOST_ROWS + 1).project(cells).fetchall()
        kinds = [str(kind) for kind in result.types]
        return {
            "columns": result.columns,
            "are_numbers": [kind.endswith(("INT", "INTEGER", "DOUBLE", "FLOAT")) for kind in kinds],
            "rows": rows[:_MOST_ROWS],
            "is_cut": len(rows) > _MOST_ROWS,
        }


def main() -> None:
    block_heavy_imports()
    import duckdb  # noqa: F401 (loaded while there is no query yet)

    if not (line := sys.stdin.readline()):
        return
    asked = json.loads(line)
    if resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        with suppress(ValueError, OSError):  # macOS refuses one below what is mapped already
            resource.setrlimit(resource.RLIMIT_DATA, (_PROCESS_BYTES, resource.RLIM_INFINITY))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, asked["seconds"])
    try:
        answer = _answer(_TimedTrace(Path(asked["folder"]), asked["name"]), asked["query"])
    except SpanloomError as error:
        answer = {"error": str(error)}
    except Exception as error:
        answer = {"error": f"{asked['name']}: {str(error) or 'out of memory'}"}
    print(json.dumps(answer), flush=True)
    os._exit(0)


if __name__ == "__main__":
    main()
