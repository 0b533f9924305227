"""Bring a Chrome-format file that another profiler wrote into the recording."""

import io
import itertools
import os
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from spanloom.backends import Profiling
from spanloom.formats.chrome.reader import ChromeReader
from spanloom.formats.stream import open_text
from spanloom.model._columns import array_of
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch
from spanloom.probe import _writer, feed

_CORRELATION_BITS = 40


class Importer:
    """Files from one process share its tracks."""

    def __init__(self, profiling: Profiling) -> None:
        attachment = _writer.attached()
        assert attachment
        self._profiling, self._attachment = profiling, attachment
        self._tracks: dict[tuple[int, str, str], int] = {}
        self._announced: set[int] = set()
        self.span_count = 0
        self._names = (f"{os.getpid()}.{number}" for number in itertools.count())

    def read(
        self,
        path: Path,
        *,
        origin: int,
        shift_ns: int,
        process: Mapping[str, Any] | None = None,
        threads: Mapping[str, int] | None = None,
        skipped: Collection[str] = (),
    ) -> None:
        """`shift_ns` brings the file's times onto our clock.

        `origin` numbers the process that it is from, and `process` describes that. `threads` are
        the tracks that its threads have already. Events under the `skipped` pids are left out.
        """
        process, notices, track_ids = process or {}, Notices(), list[int | None]()
        for tid, track in (threads or {}).items():
            self._tracks.setdefault((origin, process["pid"], tid), track)
            self._announced.add(track)
        # Each process numbers its launches from 1, and each file its flows.
        first_correlation = origin << _CORRELATION_BITS
        flow_prefix = f"{next(self._names)}:"
        with (
            io.FileIO(path) as file,
            tempfile.TemporaryDirectory(dir=self._profiling.spool) as room,
        ):
            text = open_text(file, path.name, notices, lambda _: self._profiling.keep_alive())
            reader = ChromeReader(text, path.name, notices, Path(room))
            for table, rows in reader.batches():
                if table == "tracks":
                    self._announce(rows.to_pylist(), track_ids, process)
                    continue
                for pid, tid in reader.places(len(track_ids)):
                    track_ids.append(None if pid in skipped else self._track(origin, pid, tid))
                moved = _moved(rows, track_ids, shift_ns, first_correlation, flow_prefix)
                self._send(Batch.of_columns(table, moved))
        for kind, count in notices.counts.items():
            feed.notice(kind, f"in what {self._profiling.item} wrote", count)

    def _track(self, origin: int, pid: str, tid: str) -> int:
        if (place := (origin, pid, tid)) not in self._tracks:
            self._tracks[place] = self._attachment.tracks.reserve()
        return self._tracks[place]

    def _announce(
        self, rows: list[dict[str, Any]], track_ids: list[int | None], process: Mapping[str, Any]
    ) -> None:
        for row, track in zip(rows, track_ids, strict=False):
            if track is not None and track not in self._announced:
                self._announced.add(track)
                known = {key: value for key, value in row.items() if value is not None}
                owner = {key: value for key, value in process.items() if key != "pid"}
                columns = {"rank": None, "process": None} | known | owner | {"track_id": track}
                self._attachment.tracks.announce(track, **columns)

    def _send(self, batch: Batch) -> None:
        self.span_count += batch.rows.num_rows if batch.table == "spans" else 0
        self._profiling.add_rows(*batch, heeds_pauses=False)


def _moved(
    rows: pa.RecordBatch,
    track_ids: list[int | None],
    shift_ns: int,
    first_correlation: int,
    flow_prefix: str,
) -> list[pa.Array]:
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    tracks = columns["track_id"] = array_of(track_ids, pa.int32()).take(columns["track_id"])
    for name, amount in (
        ("start_ns", shift_ns),
        ("time_ns", shift_ns),
        ("correlation", first_correlation),
    ):
        if name in columns:
            columns[name] = pc.add(columns[name], array_of([amount], pa.int64())[0])
    if "flow_id" in columns:
        columns["flow_id"] = pc.utf8_replace_slice(columns["flow_id"], 0, 0, flow_prefix)
    if not tracks.null_count:
        return list(columns.values())
    return [column.filter(tracks.is_valid()) for column in columns.values()]
