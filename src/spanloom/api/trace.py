"""`Trace`, and `open`."""

import os
import shutil
import sys
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spanloom.api import conversion
from spanloom.model import engine
from spanloom.model.errors import TraceError
from spanloom.store import cache, folders, manifest
from spanloom.store.stored import NOTICE_TOTALS, StoredTrace

if TYPE_CHECKING:
    import pyarrow as pa

    from spanloom.viewer.scene import Snapshot
    from spanloom.viewer.viewer import Viewer

_FOLLOWED_EVENTS = 3_000_000


class _Followed:
    """A recording's folder, wherever it is moved to. Recording runs only on Linux."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __fspath__(self) -> str:
        return os.readlink(f"/proc/self/fd/{self._descriptor}")


class Trace:
    """A trace's six tables: `tracks`, `spans`, `marks`, `samples`, `flows` and `notices`."""

    def __init__(
        self,
        stored: StoredTrace,
        entry: cache.Entry | None = None,
        *,
        is_temporary: bool = False,
        growing: "_Followed | None" = None,
    ) -> None:
        self._stored, self._growing = stored, growing
        self._viewers: set[Viewer] = set()
        self._release = weakref.finalize(self, _release, stored, entry, is_temporary, os.getpid())

    def __repr__(self) -> str:
        return f"<spanloom.Trace {self.name!r}, {self._stored.row_count('spans'):,} spans>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop its viewers, free its memory, and let the cache evict it."""
        with ExitStack() as closing:
            closing.callback(self._release)
            for viewer in list(self._viewers):
                closing.callback(viewer.close)

    @property
    def name(self) -> str:
        return self._stored.name

    @property
    def metadata(self) -> dict[str, Any]:
        """What the file held beside its events, such as `baseTimeNanoseconds`."""
        return self._open().metadata

    @property
    def job(self) -> manifest.Job | None:
        """The command that was recorded, if spanloom recorded this trace."""
        return self._stored.manifest.get("job")

    def sql(self, query: str) -> "pa.Table":
        """Run DuckDB SQL."""
        import pyarrow as pa

        with self._open().query(query) as (cursor, statement):

            def fetch() -> "pa.Table":
                rows = cursor.sql(statement)
                return pa.table({}) if rows is None else rows.to_arrow_table()

            return _with_integers(engine.interruptibly(cursor, fetch))

    @contextmanager
    def stream(self, query: str) -> Iterator[tuple[list[str], Iterator[list[tuple[Any, ...]]]]]:
        """As `sql`, for results of any size: the column names, and lists of rows."""
        with self._open().query(query) as (cursor, statement):
            engine.interruptibly(cursor, partial(cursor.execute, statement))
            columns = [column[0] for column in cursor.description or ()]
            fetch = partial(cursor.fetchmany, engine.BATCH_ROWS // 16)
            yield columns, iter(partial(engine.interruptibly, cursor, fetch), [])

    def notices(self) -> list[tuple[str, int, str]]:
        """The kind, count and message of all that was lost, repaired or skipped."""
        if not self._stored.row_count("notices"):
            return []
        with self.stream(NOTICE_TOTALS.format(notices="notices")) as (_, batches):
            return [row for batch in batches for row in batch]

    def summary(self, top: int = 10) -> dict[str, "pa.Table"]:
        """The tables that `spanloom summary` prints."""
        from spanloom.analysis.summary import summarize

        return {name: _with_integers(table) for name, table in summarize(self._open(), top).items()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace as a new `.loom` folder."""
        stored = self._open()

        def copy(folder: Path) -> None:
            for name in (*manifest.files(stored.manifest), manifest.FILE_NAME):
                folders.sync(shutil.copyfile(stored.folder / name, folder / name))

        folders.create(Path(path), copy)

    def view(self, port: int = 0, *, browser: bool | None = None, height: int = 720) -> "Viewer":
        """Serve the timeline in the background. A notebook shows the result inline.

        By default a browser opens, unless this is a notebook.
        """
        from spanloom.viewer.viewer import Viewer

        viewer = Viewer(port, height)
        self._viewers.add(viewer)
        try:
            # Through this method, the viewer keeps the trace alive.
            snapshot = self._snapshot(self._forget_closed_viewers)
            viewer.load(partial(snapshot.reopen, False) if snapshot.reopen else lambda: snapshot)
        except BaseException:
            viewer.close()
            raise
        if "ipykernel" not in sys.modules if browser is None else browser:
            viewer.open_browser()
        return viewer

    def _forget_closed_viewers(self) -> None:
        self._viewers -= {viewer for viewer in list(self._viewers) if viewer.is_closed}

    def _snapshot(self, close: Callable[[], None]) -> "Snapshot":
        from spanloom.viewer.scene import Snapshot

        reopen = partial(snapshot_for_viewer, self._growing) if self._growing else None
        return Snapshot(self._open(), close, reopen)

    def _open(self) -> StoredTrace:
        if not self._release.alive:
            raise TraceError(f"{self.name}: the trace is closed")
        return self._stored


def open(path: str | os.PathLike[str]) -> Trace:
    """Open a `.loom`, or a Chrome-format file or pipe. `-` is standard input.

    A recording that is still going on opens as it is at this moment.
    """
    return _open(os.fspath(path), None)


def _open(name: str, newest_events: int | None) -> Trace:
    growing = None
    if folder := _stored_folder(name):
        if "recording" not in (stored := StoredTrace(folder, name)).manifest:
            return Trace(stored)
        from spanloom.api.unfinished import snapshot_of

        entry, is_temporary = snapshot_of(folder, newest_events)
        if entry is None:
            return Trace(StoredTrace(folder, name))
        growing = _Followed(folder) if is_temporary else None
    else:
        entry, is_temporary = conversion.cached(name)
    return Trace(StoredTrace(entry.path, name), entry, is_temporary=is_temporary, growing=growing)


def snapshot_for_viewer(path: str | os.PathLike[str], is_whole: bool = False) -> "Snapshot":
    """Following a recording costs the same however long it is, since only its end is read."""
    trace = _open(os.fspath(path), None if is_whole else _FOLLOWED_EVENTS)
    return trace._snapshot(trace.close)


def convert(path: str | os.PathLike[str], target: str | os.PathLike[str]) -> Trace:
    """Store any trace as a new `.loom` folder, and open that. The cache is not used."""
    name = os.fspath(path)
    if _stored_folder(name):
        with open(name) as trace:
            trace.save(target)
    else:
        folders.create(Path(target), lambda folder: conversion.convert(name, folder))
    return open(target)


def _stored_folder(name: str) -> Path | None:
    path = Path(name)
    if name and name != "-" and os.path.isdir(path):
        return path
    is_manifest = path.name == manifest.FILE_NAME and path.parent.suffix == ".loom"
    return path.parent if is_manifest else None


def _release(stored: StoredTrace, entry: cache.Entry | None, is_temporary: bool, pid: int) -> None:
    if pid != os.getpid():  # a forked child must not remove its parent's files
        return
    stored.close(discard_derived=is_temporary)
    if entry:
        entry.discard() if is_temporary else entry.close()


def _with_integers(table: "pa.Table") -> "pa.Table":
    """DuckDB's sums arrive as decimals. Make them int64 where they fit."""
    import pyarrow as pa

    from spanloom.model._columns import narrowed

    for index, field in enumerate(table.schema):
        if field.type == pa.decimal128(38, 0):
            table = table.set_column(index, field.name, narrowed(table[index]))
    return table
