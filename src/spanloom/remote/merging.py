"""Join several hosts' traces into one, on the client's clock."""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from spanloom.model import engine, units
from spanloom.model._columns import array_of
from spanloom.model.notices import Notices
from spanloom.model.schema import EVENT_TABLES, SCHEMAS, Batch
from spanloom.remote import clocks
from spanloom.remote._retiming import retimed
from spanloom.store import manifest
from spanloom.store.merging import Member, Merger
from spanloom.store.sources import EVENT_TIMES
from spanloom.store.stored import StoredTrace
from spanloom.store.writer import TraceWriter


class Host(NamedTuple):
    name: str
    trace: StoredTrace
    fit: clocks.Fit | None


class _Clock:
    def __init__(self, fit: clocks.Fit | None) -> None:
        knots = fit.knots if fit else [clocks.Reading(0, 0, 0)]
        self._knots = [array_of([knot[at] for knot in knots], pa.int64()) for at in (0, 1)]

    def time(self, time_ns: int) -> int:
        return int(retimed(array_of([time_ns], pa.int64()), None, *self._knots)[0].as_py())

    def batch(self, table: str, rows: pa.RecordBatch) -> Batch:
        columns = {name: rows[name] for name in SCHEMAS[table].names}
        for name in columns.keys() & EVENT_TIMES:
            columns[name] = retimed(rows[name], None, *self._knots)
        if table == "spans":
            columns["duration_ns"] = retimed(rows["start_ns"], rows["duration_ns"], *self._knots)
        return Batch.of_columns(table, list(columns.values()))


def merge(hosts: Sequence[Host], target: Path) -> None:
    """Hosts whose programs name no rank are numbered in order."""
    merger, notices, jobs = Merger(target, os.rename), Notices(), list[manifest.Job]()
    tracks = [host.trace.rows("tracks") for host in hosts]
    has_ranks = any(track["rank"] is not None for own in tracks for track in own)
    described = [_described(host) for host in hosts]
    for number, (host, own) in enumerate(zip(hosts, tracks, strict=True)):
        clock, metadata = _Clock(host.fit), host.trace.metadata
        (scratch := target / "scratch").mkdir()
        with TraceWriter(scratch) as writer:
            writer.add(Batch.of_rows("tracks", own))
            for table in (*EVENT_TABLES, "notices"):
                for rows in _batches(host.trace, table):
                    writer.add(clock.batch(table, rows))
            ours = {
                "clock": "the client's time of day",
                "baseTimeNanoseconds": 0,
                "hosts": described,
            }
            writer.finish(host.name, manifest.FORMAT, metadata | ours)
        with closing(StoredTrace(scratch, host.name)) as trace:
            merger.add(trace, Member(host.name, rank=None if has_ranks else number, host=host.name))
        shutil.rmtree(scratch)
        if (job := host.trace.manifest["job"])["start_ns"]:
            jobs.append(job := job.copy())
            job["start_ns"], job["end_ns"] = clock.time(job["start_ns"]), clock.time(job["end_ns"])
    errors_ns = sorted(host.fit.error_ns for host in hosts if host.fit)
    bound = units.duration(sum(errors_ns[-2:]))
    notices.add("clocks_measured", len(errors_ns), f"any two agree to within {bound}")
    merger.write(
        notices,
        _joined(jobs, [host.trace.manifest["job"]["exit_status"] for host in hosts])
        if jobs
        else None,
    )


def _batches(trace: StoredTrace, table: str) -> Any:
    if table == "notices":
        return [Batch.of_rows(table, trace.rows(table)).rows]
    parts = trace.parts(table)
    return (rows for p in parts for rows in p.batches(SCHEMAS[table].names, engine.BATCH_ROWS))


def _described(host: Host) -> dict[str, object]:
    said = {"host": host.name, "exit_status": host.trace.manifest["job"]["exit_status"]}
    if not (fit := host.fit):
        return dict(said)
    return said | {"error_ns": fit.error_ns, "drift_ppm": fit.drift_ppm, "knots": fit.knots}


def _joined(jobs: list[manifest.Job], statuses: list[int | None]) -> manifest.Job:
    return manifest.Job(
        command=jobs[0]["command"],
        exit_status=next(filter(None, statuses), None if None in statuses else 0),
        start_ns=min(job["start_ns"] for job in jobs),
        end_ns=max(job["end_ns"] for job in jobs),
    )
