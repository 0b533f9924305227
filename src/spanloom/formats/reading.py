"""Any foreign trace as batches, told by its content."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.formats import restoring
from spanloom.formats.aie.detect import is_words
from spanloom.formats.chrome.counters import name_and_unit
from spanloom.formats.chrome.reader import ChromeReader
from spanloom.formats.stream import HEAD_BYTES, Stream, as_utf8
from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt import detect as xrt
from spanloom.formats.xrt import runs
from spanloom.model.errors import NotATraceError, TraceError
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

if TYPE_CHECKING:
    from spanloom.formats.perfetto.reader import PerfettoReader

# A packet's tag and length, then within its first fields a byte that no text has.
_PROTOBUF = re.compile(rb"\n(?!\0)[\s\S]{0,200}?[\x01-\x08\x10-\x1a]")


def header_of(stream: Stream) -> restoring.Header | None:
    """That of one of our exports, of either kind."""
    if not _PROTOBUF.match(stream.peek(256)):
        return restoring.header_of(stream)
    from spanloom.formats.perfetto.reader import first_header

    return first_header(stream)


class Reading:
    """`streams` are one file, or the files of one trace. The rest is known after `batches`."""

    def __init__(
        self, streams: Iterator[Stream], name: str, notices: Notices, scratch: Path
    ) -> None:
        self.format, self.metadata = "chrome", dict[str, Any]()
        self.job: Any = None
        self._streams, self._name, self._notices, self._scratch = streams, name, notices, scratch

    def _of_vendor(self, stream: Stream) -> tuple[str, Iterator[Batch]] | None:
        """A reader is loaded only if the file's first bytes hint at it."""
        head, notices = stream.peek(HEAD_BYTES), self._notices
        if head.startswith(bytes(4)):
            from spanloom.formats.armnn.capture import read_capture
            from spanloom.formats.armnn.conversation import byte_order

            if order := byte_order(head):
                return "armnn", read_capture(stream, order, notices, self.metadata)
        if found := self._of_amd(stream, head):
            return found
        text = head.decode(json.detect_encoding(head), "replace")
        if '"ArmNN"' in text:
            from spanloom.formats.armnn.profiler import OPENING, read_profile

            if OPENING.search(text):
                return "armnn", read_profile(as_utf8(stream), self._name, notices)
        return None

    def _of_amd(self, stream: Stream, head: bytes) -> tuple[str, Iterator[Batch]] | None:
        name = self._name
        path = Path(name) if name != "-" and os.path.isfile(name) else None
        if xrt.is_vtf(head):
            from spanloom.formats.xrt.reader import read_file

            return "xrt", read_file(stream, name, self._notices, self.metadata)
        if xrt.is_run_summary(head):
            if not path:
                raise NotATraceError(f"{name}: a run summary only lists files, so open it by name")
            return self._of_run(runs.summarised_by(path))
        if cause := xrt.refusal(name, head):
            raise NotATraceError(f"{name}: {cause}")
        return ("aie", self._words(stream, path)) if is_words(head) else None

    def _of_run(self, run: runs.Run) -> tuple[str, Iterator[Batch]]:
        from spanloom.formats.xrt.reader import read_run

        return "xrt", read_run(run, self._notices, self.metadata)

    def _words(self, stream: Stream, path: Path | None) -> Iterator[Batch]:
        from spanloom.formats.aie.reader import read_words

        tracks = TrackList()
        yield from read_words(stream, self._name, tracks, self._notices, self.metadata, path)
        yield tracks.batch()

    def _of_set(self, stream: Stream, first: restoring.Header | None) -> Stream:
        if (restoring.header_of(stream) or {}).get("set") != (first or {}).get("set"):
            raise TraceError(
                f"{self._name}: the slices beside it are of different sets; move one set away"
            )
        return stream

    def batches(self, count: int | None) -> Iterator[Batch]:
        """`count` is that of the files, if a set of them is being read."""
        first = next(self._streams)
        run = runs.headed_by(Path(self._name)) if count else None
        if found := self._of_run(run) if run else self._of_vendor(first):
            self.format, batches = found
            yield from batches
            return
        reader: ChromeReader | PerfettoReader
        if _PROTOBUF.match(first.peek(256)):
            from spanloom.formats.perfetto import reader as perfetto

            self.format = "perfetto"
            reader = perfetto.PerfettoReader(first, self._notices, self._scratch)
            header = reader.header
        else:
            header = restoring.header_of(first := as_utf8(first))
            series = restoring.exact_series if header else name_and_unit
            more = (self._of_set(as_utf8(stream), header) for stream in self._streams)
            reader = ChromeReader(
                first, self._name, self._notices, self._scratch, more=more, series=series
            )
        if not header:
            yield from reader.batches()
            self.metadata = reader.metadata
            return
        yield from restoring.restored(
            reader.batches(),
            header,
            reader.tids,
            self._notices,
            self._name,
            keeps_carried=count in (None, 1),
        )
        self.metadata = restoring.restored_metadata(header, reader.metadata)
        self.format = "spanloom" if header.get("has_correlations") else self.format
        place, job = header.get("slice"), header.get("job")
        if isinstance(place, list) and place and count and isinstance(place[-1], int):
            self._notices.add("missing_slice", max(0, place[-1] - count))
        if isinstance(job, dict) and ((count or 1) > 1 or not place):
            self.job = job
