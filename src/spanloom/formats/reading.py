"""Any foreign trace as batches, told by its content."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spanloom.formats import restoring
from spanloom.formats.chrome.counters import name_and_unit
from spanloom.formats.chrome.reader import ChromeReader
from spanloom.formats.stream import Stream, as_utf8
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

if TYPE_CHECKING:
    from spanloom.formats.perfetto.reader import PerfettoReader

# A packet's tag and length, then within its first fields a byte that no text has.
_PROTOBUF = re.compile(rb"\n(?!\0)[\s\S]{0,200}?[\x01-\x08\x10-\x1a]")


class Reading:
    """`streams` are one file, or the slices of one trace. The rest is known after `batches`."""

    def __init__(
        self, streams: Iterator[Stream], name: str, notices: Notices, scratch: Path
    ) -> None:
        self.format, self.metadata = "chrome", dict[str, Any]()
        self.job: Any = None
        self._streams, self._name, self._notices, self._scratch = streams, name, notices, scratch

    def batches(self, count: int) -> Iterator[Batch]:
        first = next(self._streams)
        reader: ChromeReader | PerfettoReader
        if _PROTOBUF.match(first.peek(256)):
            from spanloom.formats.perfetto import reader as perfetto

            self.format = "perfetto"
            reader = perfetto.PerfettoReader(first, self._notices, self._scratch)
            header = reader.header
        else:
            header = restoring.header_of(first := as_utf8(first))
            series = restoring.exact_series if header else name_and_unit
            more = map(as_utf8, self._streams)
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
            keeps_carried=count == 1,
        )
        self.metadata = restoring.restored_metadata(header, reader.metadata)
        self.format = "spanloom" if header.get("has_correlations") else self.format
        place, job = header.get("slice"), header.get("job")
        if isinstance(place, list) and count > 1 and isinstance(place[-1], int):
            self._notices.add("missing_slice", max(0, place[-1] - count))
        if isinstance(job, dict) and (count > 1 or not place):
            self.job = job
