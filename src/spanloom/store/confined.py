"""A trace for SQL that is not trusted: one SELECT, which can read this trace and nothing else."""

import glob
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from spanloom.model import engine
from spanloom.model.errors import QueryError
from spanloom.store import cache, manifest
from spanloom.store.stored import QUERIED, StoredTrace

if TYPE_CHECKING:
    import duckdb

MEMORY_BYTES = 512 << 20
# Others read files, run text as SQL or change settings. A file that may be read may be written.
_TABLE_FUNCTIONS = ("generate_series", "json_each", "json_tree", "range", "unnest")


class ConfinedTrace(StoredTrace):
    def _connect(self, spill: Path) -> "duckdb.DuckDBPyConnection":
        parts = [part.path for table in manifest.TABLES for part in self.parts(table)]
        derived = [cache.path_of(self._key(kind)) for kind in QUERIED]
        database = engine.connect(spill)
        database.execute(f"""
            SET memory_limit = '{MEMORY_BYTES}B';
            SET autoload_known_extensions = false;
            SET GLOBAL python_enable_replacements = false;
            SET allowed_paths = [{_listed(parts)}];
            SET allowed_directories = [{_listed(derived)}];
            SET enable_external_access = false;
            SET allowed_configs = ['enable_progress_bar'];
            SET lock_configuration = true""")
        return database

    def _statements(self, cursor: "duckdb.DuckDBPyConnection", text: str) -> list[str]:
        # Parsed first by a function, since extracting statements already runs a PRAGMA.
        ((parsed,),) = cursor.sql(f"SELECT json_serialize_sql({engine.literal(text)})").fetchall()
        try:
            tree = json.loads(parsed)
            called = set(_table_functions(tree))
        except RecursionError as error:
            raise QueryError(f"{self.name}: the query nests too deeply") from error
        if tree.get("error_type") == "parser":
            raise QueryError(f"{self.name}: {tree['error_message']}")
        if tree["error"] or len(tree["statements"]) > 1:
            raise QueryError(f"{self.name}: only one SELECT can run here; `spanloom sql` runs any")
        if refused := sorted(called.difference(_TABLE_FUNCTIONS)):
            raise QueryError(f"{self.name}: {refused[0]} cannot run here; `spanloom sql` runs it")
        return super()._statements(cursor, text)


def _listed(paths: list[Path]) -> str:
    """DuckDB checks a path as the pattern that it is given, and again as the file that it finds."""
    forms = (form for path in paths for form in (str(path), str(path.resolve())))
    return ", ".join(map(engine.literal, {f for form in forms for f in (form, glob.escape(form))}))


def _table_functions(node: object) -> Iterator[str]:
    if isinstance(node, dict):
        if node.get("type") == "TABLE_FUNCTION":
            yield node["function"].get("function_name", "").lower()
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from _table_functions(child)
