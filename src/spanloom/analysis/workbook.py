"""Tables about one source, each built from others when it is first needed.

Within them `rank` is -1 where it is unknown, so that it can be joined on.
"""

import re
from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from spanloom.analysis.vocabulary import PRODUCERS
from spanloom.model import engine
from spanloom.model.errors import SettingsError
from spanloom.store.stored import StoredTrace

if TYPE_CHECKING:
    import duckdb

Row = dict[str, Any]
MOST_ROWS = 10_000  # of a ranking, for each source
_MANY_SPANS = 1 << 25
_LISTED_TRACKS = 32  # a list within a condition is searched one by one


class Scope(NamedTuple):
    """Which steps to look at, as a Python slice of their occurrences."""

    first: int | None = None
    end: int | None = None
    step_span: str | None = None  # a pattern for the steps' names, instead of the usual ones
    before: int = 0  # the same rank's steps in earlier sources
    after: int = 0

    @classmethod
    def of(cls, steps: str | int | None, step_span: str | None = None) -> "Scope":
        written = "" if steps is None else str(steps).replace(" ", "")
        if not (found := re.fullmatch(r"(-?\d{1,9})?(:(-?\d{1,9})?)?", written)):
            raise SettingsError(f"steps: expected N or FIRST:END, such as 2:5, not {steps!r}")
        first, end = (None if text is None else int(text) for text in (found[1], found[3]))
        if first is not None and not found[2]:
            end = first + 1 or None
        return cls(first, end, step_span or None)

    @property
    def is_whole(self) -> bool:
        return self.first is None and self.end is None


def rows_of(database: "duckdb.DuckDBPyConnection", query: str) -> list[Row]:
    result = database.execute(query)
    names = [column[0] for column in result.description or ()]
    return [dict(zip(names, row, strict=True)) for row in result.fetchall()]


class Workbook:
    """With `is_steady`, its tables also leave out the warm-up."""

    def __init__(
        self, trace: StoredTrace, scope: Scope, database: "duckdb.DuckDBPyConnection", scratch: Path
    ) -> None:
        self.scratch = scratch
        self.trace, self.scope, self.database = trace, scope, database
        self.spans = trace.stored("spans")
        self.is_steady = False
        self.made: set[str] = set()
        self._conditions: dict[str, str] = {}
        self._found: dict[str, list[int]] = {}
        # Joins stream their left side and hold their right, as written. Left to guess, DuckDB
        # may hold every span's name. The rows of one key cannot spill, so each must have few.
        database.execute("SET disabled_optimizers = 'join_order,build_side_probe_side'")
        if trace.row_count("spans") > _MANY_SPANS:
            # In a file, tables are compressed. From memory they would spill as they are.
            database.execute(f"ATTACH {engine.literal(scratch / 'tables')} AS tables; USE tables")
        database.execute(f"CREATE TABLE all_tracks AS FROM {trace.stored('tracks')}")
        self._producers = [each for each in PRODUCERS if self._tracks(each.has_track) != []]

    @property
    def has_every_step(self) -> bool:
        """Whether neither a selection nor the warm-up leaves anything out."""
        return self.scope.is_whole and not self.is_steady

    @cached_property
    def has_spans_at_zero(self) -> bool:
        return self.has(f"{self.spans} WHERE start_ns = 0")

    def rows(self, query: str) -> list[Row]:
        return rows_of(self.database, query)

    def add(self, rows: pa.Table) -> str:
        self.database.from_arrow(engine.as_stream(rows)).create(name := self.new_name())
        return name

    def stored(self, name: str, query: Callable[[], str]) -> str:
        """Makes the table `name` the first time."""
        if name not in self.made:
            self.database.execute(f"CREATE TABLE {name} AS {query()}")
            self.made.add(name)
        return name

    def new_name(self) -> str:
        self.made.add(name := f"extra_{len(self.made)}")
        return name

    def has(self, rows: str) -> bool:
        return bool(self.rows(f"SELECT 1 FROM {rows} LIMIT 1"))

    def is_a(self, *roles: str) -> str:
        """SQL over a span. Tracks are looked up now, so that a rule for none reads no column."""
        for role in set(roles) - self._conditions.keys():
            conditions = []
            for rule in filter(None, (each.roles.get(role) for each in self._producers)):
                if (ids := self._tracks(rule.tracks)) is None:
                    conditions.append(f"({rule.spans})")
                elif ids:
                    listed = str(ids)[1:-1]
                    if len(ids) > _LISTED_TRACKS:
                        listed = f"SELECT track_id FROM all_tracks WHERE {rule.tracks}"
                    conditions.append(f"(track_id IN ({listed}) AND ({rule.spans}))")
            self._conditions[role] = " OR ".join(conditions) or "false"
        return f"({' OR '.join(self._conditions[role] for role in roles)})"

    def is_no(self, *roles: str) -> str:
        return f"{self.is_a(*roles)} IS NOT TRUE"

    def fact(self, name: str) -> str:
        known = [each.facts[name] for each in self._producers if name in each.facts]
        return f"coalesce({', '.join(known)})" if known else "NULL"

    def _tracks(self, condition: str) -> list[int] | None:
        """None stands for all."""
        if condition == "true":
            return None
        if condition not in self._found:
            query = f"SELECT list(track_id) FROM all_tracks WHERE {condition}"
            self._found[condition] = self.database.execute(query).fetchall()[0][0] or []
        ids = self._found[condition]
        return None if ids and len(ids) == self.trace.row_count("tracks") else ids


Recipe = Callable[[Workbook], str]


def shared(recipe: Recipe) -> Recipe:
    """Turns a function that gives a query into one that gives the name of its stored result."""
    return _once(recipe, lambda book: f"t_{recipe.__name__}")


def table(recipe: Recipe) -> Recipe:
    """As `shared`, for a result that depends on whether the warm-up is left out."""
    return _once(recipe, lambda book: f"{'steady' if book.is_steady else 't'}_{recipe.__name__}")


def _once(recipe: Recipe, name_of: Recipe) -> Recipe:
    @wraps(recipe)
    def made(book: Workbook) -> str:
        return book.stored(name_of(book), lambda: recipe(book))

    return made
