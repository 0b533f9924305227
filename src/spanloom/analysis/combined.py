"""Analyses of a whole trace: each source's tables, on one clock and with the trace's own ids."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow as pa

from spanloom.analysis import collectives
from spanloom.analysis.answers import Tables
from spanloom.analysis.catalogue import Runner
from spanloom.analysis.workbook import Row, Scope, rows_of
from spanloom.model import engine
from spanloom.model.errors import SettingsError
from spanloom.store import manifest, sources
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    import duckdb


_MEMORY_BYTES = 512 << 20
_TIMES = ("start_ns", "end_ns", "asked_ns", "peak_at_ns")


class Combined:
    def __init__(
        self, trace: StoredTrace, scope: Scope, run: Runner, database: "duckdb.DuckDBPyConnection"
    ) -> None:
        self.trace, self.database = trace, database
        self._scope, self._run = scope, run
        self._loaded: set[str] = set()
        self._is_matched = False

    def rows(self, query: str) -> list[Row]:
        return rows_of(self.database, query)

    def result(self, query: str) -> pa.Table:
        return self.database.sql(query).to_arrow_table()

    def load(self, names: Iterable[str]) -> None:
        """Those asked for together share their work."""
        if missing := [name for name in dict.fromkeys(names) if name not in self._loaded]:
            self._store(missing, self._scopes)

    def table(self, name: str) -> str:
        """Its rows also have `source`, a number."""
        self.load([name])
        return name

    @cached_property
    def has_several_ranks(self) -> bool:
        (found,) = self.rows(f"SELECT count(DISTINCT rank) AS n FROM {self.trace.stored('tracks')}")
        return bool(found["n"] > 1)

    def match_collectives(self) -> None:
        if not self._is_matched:
            self.load(["collective_calls", "step_list"])
            self.database.execute(collectives.MATCHING)
            self._is_matched = True

    @cached_property
    def _scopes(self) -> list[Scope]:
        """Where a rank has several sources, its steps count on from one to the next."""
        scope, listed = self._scope, self.trace.manifest["sources"]
        ranks = [
            source["placement"]["rank"] if "placement" in source else None for source in listed
        ]
        scopes = [scope] * len(listed)
        if len(set(ranks)) == len(ranks) and scope.is_whole and not scope.step_span:
            return scopes
        self._store(["step_list"], scopes)
        self._loaded.clear()
        found = self.rows(
            "SELECT source, max(steps) AS steps, min(start_ns) FROM step_list GROUP BY 1 ORDER BY 3"
        )
        totals: dict[int | None, int] = {}
        for row in found:
            rank = ranks[row["source"]]
            scopes[row["source"]] = scope._replace(before=totals.get(rank, 0))
            totals[rank] = totals.get(rank, 0) + row["steps"]
        for row in found:
            own = scopes[row["source"]]
            scopes[row["source"]] = own._replace(
                after=totals[ranks[row["source"]]] - own.before - row["steps"]
            )
        most = max(totals.values(), default=0)
        if scope.step_span and not most:
            raise SettingsError(f"{self.trace.name}: no span is named {scope.step_span!r}")
        if not scope.is_whole and not range(most)[scope.first : scope.end]:
            has = (
                f"its steps are 0 to {most - 1}"
                if most
                else "it has none; name them with --step-span"
            )
            raise SettingsError(f"{self.trace.name}: no step is selected; {has}")
        return scopes

    def _store(self, names: Sequence[str], scopes: Sequence[Scope]) -> None:
        results = self._run(self.trace, scopes, names)
        for name in names:
            for number, (source, tables) in enumerate(
                zip(self.trace.manifest["sources"], results, strict=True)
            ):
                self._add(name, number, source, tables)
            self._loaded.add(name)

    def _add(self, name: str, number: int, source: manifest.Source, tables: Tables) -> None:
        rows = tables.pop(name)
        self.database.from_arrow(engine.as_stream(rows)).create_view("incoming")
        known = "(SELECT * REPLACE (nullif(rank, -1) AS rank) FROM incoming)"
        placed = sources.placed(known, rows.column_names, source, _TIMES)
        query = f"SELECT *, {number} AS source FROM {placed}"
        self.database.execute(
            f"INSERT INTO {name} {query}"
            if number
            else f"CREATE OR REPLACE TABLE {name} AS {query}"
        )


@contextmanager
def combined(trace: StoredTrace, scope: Scope, run: Runner) -> Iterator[Combined]:
    with engine.scratch(trace.name, _MEMORY_BYTES) as (database, _):
        yield Combined(trace, scope, run, database)
