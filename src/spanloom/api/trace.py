"""`Trace`, and `open`."""

import os
import shutil
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from spanloom.analysis.listing import TITLES
from spanloom.api import conversion
from spanloom.api.opening import Opened, folder_named, open_any
from spanloom.model import engine, units
from spanloom.model.errors import TraceError
from spanloom.model.labels import EXPORT_ENDINGS
from spanloom.store import folders, manifest
from spanloom.store.stored import NOTICE_TOTALS, StoredTrace

if TYPE_CHECKING:
    import pyarrow as pa

    from spanloom.analysis.catalogue import Runner
    from spanloom.api.cluster import Cluster
    from spanloom.viewer.scene import Snapshot
    from spanloom.viewer.viewer import Viewer

_FOLLOWED_EVENTS = 3_000_000
_SUMMARY_FINDINGS = 3


class _Followed:
    """A recording's folder, wherever it is moved to. Recording runs only on Linux."""

    def __init__(self, folder: Path) -> None:
        self._descriptor = os.open(folder, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)

    def __fspath__(self) -> str:
        return os.readlink(f"/proc/self/fd/{self._descriptor}")


class Trace:
    """A trace's six tables: `tracks`, `spans`, `marks`, `samples`, `flows` and `notices`."""

    def __init__(self, opened: Opened, cluster: "Cluster | None" = None) -> None:
        self._stored, self._cluster = opened.stored, cluster
        folder = folder_named(self.name) if opened.is_growing else None
        self._growing = folder and (
            _Followed(folder) if sys.platform == "linux" else folder.absolute()
        )
        self._comparison: dict[str, pa.Table] | None = None
        self._viewers: set[Viewer] = set()
        self._release = weakref.finalize(self, _release, opened, os.getpid())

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

        tables = summarize(self._open(), top)
        findings = self.analysis("findings").slice(0, _SUMMARY_FINDINGS)
        return {name: _with_integers(each) for name, each in tables.items()} | {
            "findings": findings
        }

    def analyze(
        self,
        only: str | Iterable[str] | None = None,
        *,
        steps: str | int | None = None,
        step_span: str | None = None,
    ) -> dict[str, "pa.Table"]:
        """The tables that `spanloom analyze` prints: all, or those that `only` names.

        `steps` is an occurrence or a range of them, such as `"2:5"`. `step_span` names the spans
        that are steps, where the usual ones are not.
        """
        from spanloom.analysis.analyze import analyze
        from spanloom.analysis.workbook import Scope

        asked = units.words(only if isinstance(only, str) else list(only or ()))
        names = list(dict.fromkeys(name.lower().replace("-", "_") for name in asked)) or list(
            TITLES
        )
        return analyze(self._open(), names, Scope.of(steps, step_span), self._runner())

    def analysis(
        self, name: str, *, steps: str | int | None = None, step_span: str | None = None
    ) -> "pa.Table":
        """One of the tables of `analyze`."""
        return next(iter(self.analyze([name], steps=steps, step_span=step_span).values()))

    def diff(
        self,
        after: "Trace",
        *,
        steps: str | int | None = None,
        step_span: str | None = None,
        brief: bool = False,
    ) -> dict[str, "pa.Table"]:
        """The tables that `spanloom diff` prints, from this run to `after`.

        `brief` keeps to `overall`, `steps` and the `names` that changed, which is quicker.
        """
        from spanloom.analysis.diff import diff
        from spanloom.analysis.workbook import Scope

        scope = Scope.of(steps, step_span)
        return diff(self._open(), after._open(), scope, self._runner(), is_brief=brief)

    def beside(
        self, after: "Trace", *, steps: str | int | None = None, step_span: str | None = None
    ) -> "Trace":
        """Both runs as one trace, whose `view` shows this one above `after`, and their `diff`."""
        from spanloom.analysis.workbook import Scope
        from spanloom.api.comparing import stacked

        tables = self.diff(after, steps=steps, step_span=step_span)
        both = Trace(stacked(self._open(), after._open(), Scope.of(steps, step_span)))
        both._comparison = tables
        return both

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write the viewer's summary page as one new HTML file."""
        from spanloom.viewer.standalone import write_report

        write_report(self._snapshot(lambda: None), Path(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new `.json`, `.json.gz` or `.pftrace` file, or else a `.loom` folder."""
        stored = self._open()
        if os.fspath(path).lower().endswith(EXPORT_ENDINGS):
            from spanloom.api.exporting import write_file

            write_file(stored, Path(path))
            return

        def copy(folder: Path) -> None:
            for name in (*manifest.files(stored.manifest), manifest.FILE_NAME):
                folders.sync(shutil.copyfile(stored.folder / name, folder / name))

        folders.create(Path(path), copy)

    def select(
        self,
        from_ns: int | None = None,
        to_ns: int | None = None,
        *,
        tracks: Iterable[str] = (),
        names: Iterable[str] = (),
    ) -> "Trace":
        """A part of the trace. Times count from its start; patterns match anywhere in a name."""
        from spanloom.api.exporting import selected
        from spanloom.export.selection import Selection

        lists = [(each,) if isinstance(each, str) else tuple(each) for each in (tracks, names)]
        return Trace(selected(self._open(), Selection(from_ns, to_ns, lists[0], lists[1])))

    def slice(
        self,
        folder: str | os.PathLike[str],
        *,
        config: str | os.PathLike[str] | None = None,
        max_mb: float | None = None,
        strategy: int | None = None,
        by: str | None = None,
        stem: str | None = None,
    ) -> dict[str, Any] | None:
        """As `spanloom slice`. Returns the index, or None if `config` calls for no slices."""
        from spanloom.api.exporting import policy_of, write_slices
        from spanloom.model.labels import stem_of

        policy = policy_of(config, max_mb, strategy, by)
        return write_slices(self._open(), Path(folder), stem or stem_of(self.name), policy)

    def view(
        self, port: int = 0, *, browser: bool | None = None, height: int = 720, link: str = ""
    ) -> "Viewer":
        """Serve the timeline in the background. A notebook shows the result inline.

        By default a browser opens, unless this is a notebook. `link` is a finding's.
        """
        from spanloom.viewer.viewer import Viewer

        viewer = Viewer(port, height, link)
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
        return Snapshot(
            self._open(),
            close,
            reopen,
            self._cluster.run if self._cluster else None,
            self._comparison,
        )

    def _runner(self) -> "Runner":
        from spanloom.analysis.catalogue import run_here

        return self._cluster.run if self._cluster else run_here

    def _open(self) -> StoredTrace:
        if not self._release.alive:
            raise TraceError(f"{self.name}: the trace is closed")
        return self._stored


def open(path: str | os.PathLike[str], *, cluster: str | None = None) -> Trace:
    """Open a `.loom`, a Chrome-format file or pipe, or a folder of traces. `-` is standard input.

    A recording that is still going on opens as it is at this moment. With the address of a Dask
    scheduler, its workers convert and analyse the files.
    """
    workers = None
    if cluster:
        from spanloom.api.cluster import Cluster

        workers = Cluster(cluster)
    return Trace(open_any(os.fspath(path), cluster=workers), workers)


def snapshot_for_viewer(path: str | os.PathLike[str], is_whole: bool = False) -> "Snapshot":
    """Following a recording costs the same however long it is, since only its end is read."""
    return snapshot_of(Trace(open_any(os.fspath(path), None if is_whole else _FOLLOWED_EVENTS)))


def snapshot_of(trace: Trace) -> "Snapshot":
    return trace._snapshot(trace.close)


def convert(path: str | os.PathLike[str], target: str | os.PathLike[str]) -> Trace:
    """Write any trace as `Trace.save` does, and open that. A `.loom` needs no room in the cache."""
    name = os.fspath(path)
    if folder_named(name) or os.fspath(target).lower().endswith(EXPORT_ENDINGS):
        with open(name) as trace:
            trace.save(target)
    else:
        folders.create(Path(target), lambda folder: conversion.convert(name, folder))
    return open(target)


def _release(opened: Opened, pid: int) -> None:
    if pid == os.getpid():  # a forked child must not remove its parent's files
        opened.close()


def _with_integers(table: "pa.Table") -> "pa.Table":
    """DuckDB's sums arrive as decimals. Make them int64 where they fit."""
    import pyarrow as pa

    from spanloom.model._columns import narrowed

    for index, field in enumerate(table.schema):
        if field.type == pa.decimal128(38, 0):
            table = table.set_column(index, field.name, narrowed(table[index]))
    return table
