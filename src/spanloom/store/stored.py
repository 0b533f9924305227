"""An open `.loom`: its tables as SQL views, with what is derived built on first need."""

import json
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.model import engine, progress
from spanloom.model.errors import QueryError, TraceError, naming
from spanloom.store import cache, flows, manifest

if TYPE_CHECKING:
    import duckdb

# Raise it when a derived file's content changes.
_DERIVED_VERSION = 1

# Until it is needed, derived data is an expression that fails. DuckDB drops the expressions that
# a query does not use, so the plan tells exactly what must be built.
_NESTING, _FLOWS = "spanloom_needs_nesting", "spanloom_needs_flows"
QUERIED = ("nesting", "flows")  # the derived data that a query can use
_SPANS = """SELECT span_id, track_id, name, category, start_ns, duration_ns,
                   duration_ns IS NULL AS unfinished, correlation, args"""

# A notice that has a place has a row for each place.
NOTICE_TOTALS = """SELECT kind, sum(count)::BIGINT AS count, message FROM {notices}
                   GROUP BY kind, message ORDER BY kind, message"""


class StoredTrace:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder = folder.absolute()
        self.name = name
        self.manifest = manifest.read(folder)
        self.first_span_id = self.manifest["sources"][0].get("first_span_id", 0)
        self.first_mark_id = self.manifest["sources"][0].get("first_mark_id", 0)
        self._derived: dict[object, cache.Entry] = {}
        self._lock = threading.RLock()
        self._database: duckdb.DuckDBPyConnection | None = None
        self._cleanups = ExitStack()

    def close(self, *, discard_derived: bool = False) -> None:
        self._cleanups.close()
        while self._derived:
            entry = self._derived.popitem()[1]
            entry.discard() if discard_derived else entry.close()
        for kind in QUERIED if discard_derived else ():  # another process may have made them
            cache.discard(self._key(kind))

    @cached_property
    def metadata(self) -> dict[str, Any]:
        path = self.folder / self.manifest["sources"][0]["metadata"]
        try:
            with naming(path):
                return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise TraceError(f"{path}: is damaged") from error

    def row_count(self, table: str) -> int:
        return sum(self.parts(table).values())

    def parts(self, table: str) -> dict[Path, int]:
        """A table's files in order, each with its number of rows."""
        listed = manifest.parts(self.manifest, table)
        return {self.folder / part["file"]: part["rows"] for part in listed}

    def stored(self, table: str) -> str:
        """SQL for a table as it is stored."""
        return engine.read_parquet(self.parts(table))

    def derived(self, kind: object, fill: Callable[[Path], None]) -> Path:
        """A folder in the cache that `fill` makes once for this trace."""
        with self._lock:
            if kind not in self._derived:
                with engine.naming_errors(self.name, TraceError):
                    self._derived[kind] = cache.Entry(self._key(kind), fill)
            return self._derived[kind].path

    def nested_spans(self) -> str:
        """SQL for the spans with `depth`, `parent_id` and `self_ns`."""
        nesting = engine.read_parquet(sorted(self._nesting().glob("nesting-*.parquet")))
        return f"{self.stored('spans')} POSITIONAL JOIN {nesting} AS nesting"

    def busy_tracks(self) -> str:
        """SQL for `track_id`, `spans` and `busy_ns`, the time within at least one span."""
        return engine.read_parquet([self._nesting() / "busy.parquet"])

    @contextmanager
    def query(self, text: str) -> Iterator[tuple["duckdb.DuckDBPyConnection", str]]:
        """Run a user's statements but the last, and give that with a cursor ready for it."""
        with self._lock:
            if self._database is None:
                spill = Path(tempfile.mkdtemp(prefix="spanloom-spill-"))
                self._cleanups.callback(shutil.rmtree, spill, ignore_errors=True)
                self._database = self._cleanups.enter_context(self._connect(spill))
            cursor = self._database.cursor()
        with engine.naming_errors(self.name, QueryError), cursor:
            if not (statements := self._statements(cursor, text)):
                raise QueryError(f"{self.name}: the query is empty")
            cursor.execute("SET enable_progress_bar = false;" + self._views())
            for statement in statements[:-1]:
                self._provide(cursor, statement)
                engine.interruptibly(cursor, partial(cursor.execute, statement))
            self._provide(cursor, statements[-1])
            yield cursor, statements[-1]

    def _key(self, kind: object) -> object:
        return self.manifest["id"], kind, _DERIVED_VERSION

    def _connect(self, spill: Path) -> "duckdb.DuckDBPyConnection":
        return engine.connect(spill, for_user=True)

    def _statements(self, cursor: "duckdb.DuckDBPyConnection", text: str) -> list[str]:
        return [statement.query for statement in cursor.extract_statements(text)]

    def _views(self) -> str:
        failing = f"error('{_NESTING}')"
        flow_columns = ", ".join(
            f"error('{_FLOWS}')::{kind} AS {name}" for name, kind in flows.COLUMNS.items()
        )
        views = {
            table: f"FROM {self.stored(table)}"
            for table in ("tracks", "marks", "samples", "notices")
        }
        views["spans"] = f"""{_SPANS}, {failing}::INTEGER AS depth, {failing}::BIGINT AS parent_id,
                             {failing}::BIGINT AS self_ns FROM {self.stored("spans")}"""
        views["flows"] = f"SELECT {flow_columns} WHERE error('{_FLOWS}')"
        return "".join(f"CREATE TEMP VIEW {name} AS {view};" for name, view in views.items())

    def _provide(self, cursor: "duckdb.DuckDBPyConnection", statement: str) -> None:
        import duckdb

        try:
            plan = str(cursor.execute(f"EXPLAIN (SQL) {statement}").fetchall())
            needs_nesting, needs_flows = _NESTING in plan, _FLOWS in plan
        except (duckdb.BinderException, duckdb.CatalogException):
            return  # running it reports the same, about the user's own text
        except duckdb.Error:  # it cannot be explained, so go by the tables that it names
            words = re.findall(r"\w+", statement.lower())
            needs_nesting, needs_flows = "spans" in words, "flows" in words
        if needs_nesting:
            parent = f"parent_id + {self.first_span_id} AS parent_id"
            view = f"{_SPANS}, depth, {parent}, self_ns FROM {self.nested_spans()}"
            cursor.execute(f"CREATE OR REPLACE TEMP VIEW spans AS {view}")
        if needs_flows:
            view = engine.read_parquet([self.derived("flows", self._join_flows) / "flows.parquet"])
            cursor.execute(f"CREATE OR REPLACE TEMP VIEW flows AS FROM {view}")

    def _nesting(self) -> Path:
        def fill(folder: Path) -> None:
            from spanloom.store import nesting

            nesting.derive(self.parts("spans"), folder)

        return self.derived("nesting", fill)

    def _join_flows(self, folder: Path) -> None:
        with progress.task("Joining flows"):
            flows.derive(self.stored("flow_ends"), folder)
