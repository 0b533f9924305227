"""Read XRT's trace files. Their names end in `.csv`, but the format is its own, VTF."""

import re
from collections.abc import Iterator

from spanloom.formats.draining import drained
from spanloom.formats.stream import Stream, as_utf8
from spanloom.formats.tracks import TrackList
from spanloom.formats.xrt._events import Decoder
from spanloom.formats.xrt.layout import Layout
from spanloom.model import limits
from spanloom.model.errors import TraceError
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

BLOCK_BYTES = 2 << 20
# A label may have that line too, but hardly after an empty one, or before an event.
_EVENTS = re.compile(rb"\n([,\r]*\n)?(EVENTS)[, \t\r]*\n(?(1)|(?=\d+,\d+,|[,\r]*\n|DEPENDENCIES))")
_DEVICE = re.compile(r"device_trace_(\d{1,9})")


class Series:
    """One trace file, or the dumps that continuous trace makes of it, in their order."""

    def __init__(self, name: str, tracks: TrackList, notices: Notices, program: str) -> None:
        self.header: dict[str, str] = {}
        self._tracks, self._notices, self._program = tracks, notices, program
        self._device = int(found[-1]) if (found := _DEVICE.findall(name)) else 0
        self._decoder: Decoder | None = None
        self._name = name

    def read(self, stream: Stream, name: str, shift_ns: int = 0) -> Iterator[Batch]:
        """`shift_ns` is added to each time. Dumps may have been joined into one file."""
        stream = as_utf8(stream)
        while stream.peek(1):
            if not (head := _head(stream, name)):
                self._notices.add("cut_off", detail=name)
                return
            layout = Layout(head, self._tracks, self._device, self._program)
            if (unit := layout.header.get("Resolution", "ms")) != "ms":
                raise TraceError(f"{name}: its times are in {unit[:20]!r}; only ms is known")
            self.header = layout.header
            owner = f"{self.header.get('PID', '')}:{self.header.get('TraceID', '')}:"
            decoder = self._decoder = self._decoder or Decoder(owner)
            decoder.shift_ns = shift_ns
            decoder.begin(layout)
            yield from self._events(decoder, stream, name)

    def finish(self) -> Iterator[Batch]:
        """The spans that never ended."""
        if self._decoder:
            self._decoder.finish()
            yield from self._batches(self._decoder, self._name)

    def _events(self, decoder: Decoder, stream: Stream, name: str) -> Iterator[Batch]:
        """Up to the end, or to the next dump."""
        rest, is_dependencies = b"", False
        while block := stream.read(BLOCK_BYTES):
            data, at = rest + block, 0
            while end := data.find(b"\n", at := decoder.feed(data, at, is_dependencies)) + 1:
                word = data[at:end].rstrip(b"\r\n, \t")
                if word == b"HEADER":
                    stream.unread(data[at:])
                    yield from self._batches(decoder, name)
                    return
                is_dependencies |= word == b"DEPENDENCIES"
                self._notices.add("skipped_event", word != b"DEPENDENCIES", name)
                at = end
            # What is left of a line that is too long for an event will not pass for one.
            rest = data[at:] if len(data) - at < BLOCK_BYTES else b"?"
            yield from self._batches(decoder, name)
        is_whole = not rest.strip() if is_dependencies else rest.startswith(b"DEPENDENCIES")
        self._notices.add("cut_off", not is_whole, name)

    def _batches(self, decoder: Decoder, name: str) -> Iterator[Batch]:
        yield from drained(decoder, "spans", "marks", "flow_ends")
        while decoder.tally:
            self._notices.add(*decoder.tally.popitem(), name)


def _head(stream: Stream, name: str) -> bytes:
    """All that comes before the events; nothing, if the file ends first."""
    data = bytearray()
    while block := stream.read(min(BLOCK_BYTES, len(data) + 4096)):
        data += block
        if found := _EVENTS.search(data, max(0, len(data) - len(block) - 256)):
            stream.unread(data[found.end() :])
            return bytes(data[: found.start(2)])
        if len(data) > limits.METADATA_BYTES:
            raise TraceError(
                f"{name}: has over {limits.METADATA_BYTES >> 20} MiB of labels before its events"
            )
    return b""
