"""Any foreign trace as batches, from the reader that its content calls for."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.formats import restoring
from spanloom.formats.chrome.counters import name_and_unit
from spanloom.formats.chrome.reader import ChromeReader
from spanloom.formats.detection import Header, Kind, json_header, kind_to_read
from spanloom.formats.stream import Stream, as_utf8
from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt import runs
from spanloom.model.errors import NotATraceError, TraceError
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

if TYPE_CHECKING:
    from spanloom.formats.perfetto.reader import PerfettoReader


class Reading:
    """`streams` are one file, or the files of one trace. The rest is known after `batches`."""

    def __init__(
        self, streams: Iterator[Stream], name: str, notices: Notices, scratch: Path
    ) -> None:
        self.format, self.metadata = "chrome", dict[str, Any]()
        self.job: Any = None
        self.header: Header | None = None
        self.run: runs.Run | None = None
        self._streams, self._name, self._notices, self._scratch = streams, name, notices, scratch

    def batches(self, count: int | None) -> Iterator[Batch]:
        """`count` is that of the files, if a set of them is being read."""
        first, name, notices = next(self._streams), self._name, self._notices
        path = Path(name) if name != "-" and os.path.isfile(name) else None
        if count and (run := runs.headed_by(Path(name))):
            return self._of_run(run)
        match kind := kind_to_read(first, name):
            case Kind.ARMNN_CAPTURE:
                from spanloom.formats.armnn.capture import read_capture

                self.format = "armnn"
                return read_capture(first, notices, self.metadata)
            case Kind.ARMNN_PROFILE:
                from spanloom.formats.armnn.profiler import read_profile

                self.format = "armnn"
                return read_profile(as_utf8(first), name, notices)
            case Kind.XRT_TRACE:
                from spanloom.formats.xrt.reader import read_file

                self.format = "xrt"
                return read_file(first, name, notices, self.metadata)
            case Kind.XRT_RUN_SUMMARY if path:
                return self._of_run(runs.summarised_by(path))
            case Kind.XRT_RUN_SUMMARY:
                raise NotATraceError(f"{name}: a run summary only lists files, so open it by name")
            case Kind.AIE_WORDS:
                self.format = "aie"
                return self._of_words(first, path)
        return self._of_events(first, kind, count)

    def _of_run(self, run: runs.Run) -> Iterator[Batch]:
        from spanloom.formats.xrt.reader import read_run

        self.format, self.run = "xrt", run
        return read_run(run, self._notices, self.metadata)

    def _of_words(self, stream: Stream, path: Path | None) -> Iterator[Batch]:
        from spanloom.formats.aie.reader import read_words

        tracks = TrackList()
        yield from read_words(stream, self._name, tracks, self._notices, self.metadata, path)
        yield tracks.batch()

    def _of_events(self, first: Stream, kind: Kind, count: int | None) -> Iterator[Batch]:
        """The two formats that we also write."""
        reader: ChromeReader | PerfettoReader
        if kind == Kind.PERFETTO:
            from spanloom.formats.perfetto import reader as perfetto

            self.format = "perfetto"
            reader = perfetto.PerfettoReader(first, self._notices, self._scratch)
            self.header = reader.header
        else:
            self.header = json_header(first := as_utf8(first))
            series = restoring.exact_series if self.header else name_and_unit
            more = (self._of_set(as_utf8(stream)) for stream in self._streams)
            reader = ChromeReader(
                first, self._name, self._notices, self._scratch, more=more, series=series
            )
        if not (header := self.header):
            yield from reader.batches()
            self.metadata = reader.metadata
            return
        place, job = header.get("slice"), header.get("job")
        number, *_, total = place if isinstance(place, list) and len(place) > 1 else (0, None)
        is_alone = bool(number) and count in (None, 1)  # without the slices that hold the samples
        yield from restoring.restored(
            reader.batches(), header, reader.tids, self._notices, self._name, keeps_carried=is_alone
        )
        self.metadata = restoring.restored_metadata(header, reader.metadata, keeps_carried=is_alone)
        self.format = "spanloom" if header.get("has_correlations") else self.format
        if count and isinstance(total, int):
            self._notices.add("missing_slice", max(0, total - count))
        if isinstance(job, dict) and ((count or 1) > 1 or not place):
            self.job = job

    def _of_set(self, stream: Stream) -> Stream:
        if (json_header(stream) or {}).get("set") != (self.header or {}).get("set"):
            raise TraceError(
                f"{self._name}: the slices beside it are of different sets; move one set away"
            )
        return stream
