"""An open `.loom`: its tables as SQL views, with what is derived built on first need."""

import json
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from spanloom.model import engine, progress
from spanloom.model.errors import QueryError, TraceError, naming
from spanloom.store import cache, flows, manifest, sources

if TYPE_CHECKING:
    import duckdb
    import pyarrow as pa

# Raise it when a derived file's content changes.
_DERIVED_VERSION = 1

# Until it is needed, derived data is an expression that fails. DuckDB drops the expressions that
# a query does not use, so the plan tells exactly what must be built.
_NESTING, _FLOWS = "spanloom_needs_nesting", "spanloom_needs_flows"
_MOST_SCANS = 32  # each keeps a file open
QUERIED = ("nesting", "flows")  # the derived data that a query can use
# A tile's run that the trace's end cut keeps the cycles seen, and has a correlation as its sign.
UNFINISHED = "(duration_ns IS NULL OR (correlation IS NOT NULL AND category = 'aie_event'))"
_SPANS = f"""SELECT span_id, track_id, name, category, start_ns, duration_ns,
                    {UNFINISHED} AS unfinished, correlation, args"""

# A notice that has a place has a row for each place.
NOTICE_TOTALS = """SELECT kind, sum(count)::BIGINT AS count, message FROM {notices}
                   GROUP BY kind, message ORDER BY kind, message"""


_PLACED_COLUMNS = {
    "tracks": ("track_id", "rank", "host"),
    "spans": ("track_id", "span_id", "start_ns", "correlation"),
    "marks": ("track_id", "time_ns"),
    "samples": ("track_id", "time_ns"),
    "flow_ends": ("track_id", "time_ns", "flow_id"),
    "notices": ("track_id", "start_ns", "end_ns"),
}


class StoredPart(NamedTuple):
    path: Path
    rows: int
    source: manifest.Source

    @property
    def shifts(self) -> tuple[int, int]:
        """What to add to its track ids, and to its times."""
        placement = self.source.get("placement")
        return (placement["track_id"], placement["time_ns"]) if placement else (0, 0)

    def batches(self, columns: Sequence[str], size: int) -> Iterator["pa.RecordBatch"]:
        """Its rows without its shifts. A lost time is what they bring to 0."""
        from spanloom.store.parts import read_batches

        batches = read_batches(self.path, self.rows, columns, size)
        if (placement := self.source.get("placement")) and placement.get("has_lost_times"):
            return (sources.with_zeros_as(-placement["time_ns"], rows) for rows in batches)
        return batches

    def stored(self, table: str, where: str) -> str:
        rows = f"(FROM {engine.read_parquet([self.path])} WHERE {where})"
        return sources.placed(rows, _PLACED_COLUMNS[table], self.source)


class StoredTrace:
    def __init__(
        self,
        folder: Path,
        name: str,
        origin: Path | None = None,
        held: manifest.Manifest | None = None,
    ) -> None:
        """`origin` is the file or the folder of files that it was converted from."""
        self.folder, self.name, self.origin = folder.absolute(), name, origin
        self.manifest = held or manifest.read(folder)
        first = self.manifest["sources"][0]
        self.first_span_id = 0 if "placement" in first else first.get("first_span_id", 0)
        self.first_mark_id = first.get("first_mark_id", 0)
        self._derived: dict[object, cache.Entry] = {}
        self._making: dict[object, threading.Lock] = {}
        self._lock = threading.Lock()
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
        return sum(part["rows"] for part in manifest.parts(self.manifest, table))

    def parts(self, table: str) -> list[StoredPart]:
        return [
            StoredPart(self.folder / part["file"], part["rows"], source)
            for source in self.manifest["sources"]
            for part in source["parts"][table]
        ]

    def stored(self, table: str) -> str:
        """SQL for a table without what is derived."""
        if len(self.manifest["sources"]) > _MOST_SCANS:
            return self.in_order(table)
        each = []
        for source in self.manifest["sources"]:
            rows = engine.read_parquet(
                self.folder / part["file"] for part in source["parts"][table]
            )
            each.append(sources.placed(rows, _PLACED_COLUMNS[table], source))
        return each[0] if len(each) == 1 else f"(FROM {' UNION ALL FROM '.join(each)})"

    def in_order(self, table: str) -> str:
        """As `stored`, for a query that goes by the rows' positions."""
        parts = self.parts(table)
        if "placement" not in parts[0].source:
            return self.stored(table)
        rows = engine.read_parquet(part.path for part in parts)
        owners = [part.source["placement"] for part in parts]
        return sources.placed_by_file(rows, _PLACED_COLUMNS[table], owners)

    def rows(self, table: str) -> list[dict[str, Any]]:
        """All of a small table, without loading DuckDB."""
        from spanloom.store.parts import read_rows

        return [
            sources.placed_row(row, part.source)
            for part in self.parts(table)
            for row in read_rows(table, [part.path])
        ]

    def origin_of(self, number: int) -> Path | None:
        """The file that a source was converted from, if it is known."""
        source = self.manifest["sources"][number]
        if not self.origin or "placement" not in source:
            return self.origin
        return self.origin / source["name"] if source["placement"]["is_file"] else None

    @contextmanager
    def source(self, number: int) -> Iterator["StoredTrace"]:
        """One source as the trace that it was, with its own ids and times."""
        source = self.manifest["sources"][number].copy()
        if not (placement := source.pop("placement", None)):
            yield self
            return
        alone = self.manifest | {"id": placement["id"], "sources": [source]}
        with closing(StoredTrace(self.folder, self.name, self.origin_of(number), alone)) as trace:
            yield trace

    def derived(self, kind: object, fill: Callable[[Path], None]) -> Path:
        """A folder in the cache that `fill` makes once for this trace."""
        with self._making.setdefault(kind, threading.Lock()):  # the other kinds need not wait
            if kind not in self._derived:
                with engine.naming_errors(self.name, TraceError):
                    self._derived[kind] = cache.Entry(self._key(kind), fill)
            return self._derived[kind].path

    def nested_spans(self) -> str:
        """SQL for the spans with `depth`, `parent_id` and `self_ns`."""
        nesting = engine.read_parquet(sorted(self._nesting().glob("nesting-*.parquet")))
        return f"{self.in_order('spans')} POSITIONAL JOIN {nesting} AS nesting"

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
            flows.derive(self.stored("flow_ends"), self.row_count("flow_ends"), folder)
