"""One recording: a folder of rings in shared memory, drained into a trace as they fill."""

import fcntl
import json
import mmap
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

from spanloom.model.errors import naming
from spanloom.model.notices import Notices
from spanloom.model.schema import SCHEMAS, Batch
from spanloom.probe import attachment
from spanloom.recorder._drain import RingReader, Tables
from spanloom.store import folders, manifest
from spanloom.store.writer import TraceWriter

_SHARED_MEMORY = "/dev/shm"
_BATCH_ROWS = 1 << 16
_BUSY_SLEEP_S, _IDLE_SLEEP_S = 0.0005, 0.005
_CHECK_WRITERS_S = 0.05


class Outcome(NamedTuple):
    path: Path
    span_count: int
    notices: list[tuple[str, int, str]]
    exit_status: int | None
    failure: str | None


class Session:
    """Claims `path` at once. If it is left without `finish`, nothing remains."""

    def __init__(self, path: Path) -> None:
        with naming(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                path.mkdir()
            except FileExistsError:
                raise folders.already_exists(path) from None
        self._path, self._location = path, path.absolute()
        has_shared_memory = os.access(_SHARED_MEMORY, os.W_OK)
        self.rings = Path(
            tempfile.mkdtemp(prefix="spanloom-", dir=_SHARED_MEMORY if has_shared_memory else None)
        )
        self._lock = (self.rings / attachment.RECORDER_LOCK).open("wb")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self._readers: dict[str, RingReader] = {}
        self._tables, self._notices = Tables(), Notices()
        self._writer = TraceWriter(self._location)
        self._tracks: list[dict[str, Any]] = []
        self._track_count = self._span_count = 0
        self._is_finished = False
        self._start_ns = _now_ns()
        self._base_ns = time.time_ns() - self._start_ns

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._release_program()
        self._writer.close()
        if not self._is_finished:
            shutil.rmtree(self._location, ignore_errors=True)

    def drain_until(self, is_over: Callable[[float], bool]) -> None:
        """`is_over` may wait for as many seconds as it is given."""
        pause_s = checked_s = 0.0
        while not is_over(pause_s):
            if is_checking := time.monotonic() - checked_s > _CHECK_WRITERS_S:
                checked_s = time.monotonic()
            fullest = self._drain(retire=is_checking)
            pause_s = 0 if fullest > 0.25 else _BUSY_SLEEP_S if fullest > 0.005 else _IDLE_SLEEP_S

    def finish(self, command: Sequence[str], exit_status: int | None, *, ours: int = 0) -> Outcome:
        """Write the trace. Process `ours` may still be running without that being a loss."""
        self._drain(retire=True)
        for name in list(self._readers):
            self._notices.add("still_running", not name.startswith(f"{ours}-"))
            self._retire(name)
        end_ns = _now_ns()
        self._release_program()
        if not self._track_count and not self._notices.counts:
            self._notices.add("nothing_recorded")
        self._flush(least_rows=1)
        self._writer.add(notices := self._notices.batch())
        job = manifest.Job(
            command=list(command), exit_status=exit_status, start_ns=self._start_ns, end_ns=end_ns
        )
        metadata = {"clock": "CLOCK_MONOTONIC", "baseTimeNanoseconds": self._base_ns}
        self._writer.finish(os.path.basename(command[0]), "spanloom", metadata, job)
        self._is_finished = True
        rows = [(row["kind"], row["count"], row["message"]) for row in notices.rows.to_pylist()]
        return Outcome(self._path, self._span_count, rows, exit_status, None)

    def abandon(self, error: OSError, wait: Callable[[], int | None]) -> Outcome:
        """The trace cannot be written. Let the program run on without a recorder."""
        self._release_program()
        cause = os.strerror(error.errno) if error.errno else error
        return Outcome(self._path, 0, [], wait(), f"{self._path}: {cause}; no trace was written")

    def _release_program(self) -> None:
        self._lock.close()
        shutil.rmtree(self.rings, ignore_errors=True)

    def _drain(self, *, retire: bool) -> float:
        self._discover()
        fullest = 0.0
        for name, reader in list(self._readers.items()):
            if retire and not attachment.is_held(str(self.rings / name)):
                self._retire(name)
            else:
                fullest = max(fullest, reader.drain(self._tables))
            self._flush(least_rows=_BATCH_ROWS)
        return fullest

    def _discover(self) -> None:
        for name in os.listdir(self.rings):
            path = self.rings / name
            if name.endswith(attachment.FAILURE_SUFFIX):
                code = path.stem.rpartition("-")[2]
                cause = os.strerror(int(code)) if code.isdecimal() else code
                self._notices.add("unrecorded_process", detail=f"{self.rings.parent}: {cause}")
                path.rmdir()
            elif name.endswith(attachment.RING_SUFFIX) and name not in self._readers:
                with path.open("r+b") as file:
                    self._readers[name] = RingReader(mmap.mmap(file.fileno(), 0), self._add_track)

    def _retire(self, name: str) -> None:
        reader = self._readers.pop(name)
        reader.drain(self._tables)
        self._notices.add("unfinished_span", reader.finish(self._tables))
        self._notices.add("shortened_event", reader.shortened)
        self._notices.add("dropped_event", reader.dropped)
        self._notices.add("damaged_ring", reader.is_damaged)
        (self.rings / name).unlink()

    def _add_track(self, description: bytes) -> int:
        unnamed = {"track_id": self._track_count, "pid": "", "tid": "", "kind": "thread"}
        self._tracks.append(unnamed | json.loads(description))
        self._track_count += 1
        return self._track_count - 1

    def _flush(self, *, least_rows: int) -> None:
        for table in ("spans", "marks", "samples"):
            events = getattr(self._tables, table)
            if len(events) >= least_rows:
                self._span_count += len(events) if table == "spans" else 0
                self._writer.add(Batch.of_columns(table, events.columns(SCHEMAS[table])))
                events.clear()
        if len(self._tracks) >= least_rows:
            self._writer.add(Batch.of_rows("tracks", self._tracks))
            self._tracks.clear()


def _now_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
