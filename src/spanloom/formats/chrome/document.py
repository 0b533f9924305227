"""The text around the events: find where they start, and keep the rest as metadata."""

import json
import re
from typing import Any

from spanloom.formats.chrome.repair import rewrite
from spanloom.formats.chrome.syntax import EVENTS_ARRAY, PHASE, is_open
from spanloom.formats.stream import Stream
from spanloom.model import limits
from spanloom.model.errors import NotATraceError, TraceError
from spanloom.model.notices import Notices

_PIECE_BYTES = 1 << 18
_OVERLAP = 4096
_BOM = b"\xef\xbb\xbf"
_OPENING = b'"traceEvents":['
_FIRST_LINE = re.compile(rb'^[ \t]*(?=\[\s*\{\s*"|\{\s*")', re.MULTILINE)


class Document:
    """Reads the stream whenever it is not inside an array of events."""

    def __init__(self, stream: Stream, name: str, notices: Notices) -> None:
        self.metadata: dict[str, Any] = {}
        self.has_brackets = True  # not so for one event per line
        self._stream, self._name, self._notices = stream, name, notices
        self._head = bytearray()  # an object's text up to the current array, less earlier events

    def refusal(self, cause: str) -> TraceError:
        return NotATraceError(f"{self._name}: not a trace: {cause}")

    def enter(self) -> bool:
        """Advance to the first event. False if the file was cut off before the array."""
        start = self._from_first_bracket()
        if not start:
            return False
        self._stream.unread(start.removeprefix(b"["))
        if start.startswith(b"["):
            return True
        if PHASE.search(start) and not EVENTS_ARRAY.search(start):
            self.has_brackets = False
            return True
        text, has_array = self._read_to_array()
        if has_array:
            self._head += text + _OPENING
        elif re.match(rb'\{\s*("|$)', text) and is_open(text):
            self._cut_off()
        else:
            raise self.refusal('it is JSON with no "traceEvents" array')
        return has_array

    def leave(self) -> bool:
        """Read what follows a `]`. True if that holds another array of events."""
        tail, has_array = self._read_to_array()
        if has_array:
            self._head += (tail + _OPENING)[: max(0, limits.METADATA_BYTES - len(self._head))]
        elif not self._head:
            self._notices.add("skipped_metadata", tail.rstrip(b"\0 \t\r\n") != b"]")
        elif self._keep(self._head + tail):
            pass
        elif self._repair(self._head + tail):
            self._notices.add("repaired_metadata")
        elif tail and is_open(b"{[" + tail):
            self._cut_off()
        else:
            self._notices.add("skipped_metadata")
            if not self._repair(self._head + b"]}"):
                self._repair(b"{" + _OPENING + tail)
        return has_array

    def end_inside_events(self, *, after_event: bool) -> None:
        """The stream ran out with no `]`, which a bare array may leave out after a line's end."""
        rest = self._stream.read(_OVERLAP)
        is_between_lines = not rest.strip(b", \t\r\n") and (b"\n" in rest or not self.has_brackets)
        if self._head or not (is_between_lines and after_event):
            self._cut_off()

    def _from_first_bracket(self) -> bytes:
        start = self._stream.read(_PIECE_BYTES).removeprefix(_BOM).lstrip()
        if not start and not self._notices.counts:
            raise self.refusal("the file is empty")
        if not start or re.match(rb"\{|\[\s*([\]{,]|$)", start):
            return start
        first = _FIRST_LINE.search(start)
        if not first or b"\0" in start[: first.end()]:
            raise self.refusal(
                "expected Chrome-format JSON, or a file of Perfetto, Arm NN, XRT or AI Engines"
            )
        self._notices.add("skipped_metadata", detail="lines before the JSON")
        return start[first.end() :]

    def _cut_off(self) -> None:
        if not self._notices.counts.keys() & {"cut_off", "damaged_compression"}:
            self._notices.add("cut_off")
        if self._head and not self._repair(self._head + b"]}"):
            self._notices.add("skipped_metadata")

    def _read_to_array(self) -> tuple[bytes, bool]:
        """The text up to an array of events or the end, and which. Empty if over the limit."""
        kept, size = bytearray(), 0
        while True:
            piece = self._stream.read(_PIECE_BYTES)
            found = EVENTS_ARRAY.search(piece)
            is_last = len(piece) < _PIECE_BYTES
            end = found.start() if found else len(piece) - (0 if is_last else _OVERLAP)
            self._stream.unread(piece[found.end() if found else end :])
            size += end
            if size <= limits.METADATA_BYTES:
                kept += piece[:end]
            if found or is_last:
                return bytes(kept) if size <= limits.METADATA_BYTES else b"", found is not None

    def _repair(self, text: bytes | bytearray) -> bool:
        if self._keep(text):
            return True
        repaired = rewrite(bytes(text)) if text.startswith(b"{") else None
        return repaired is not None and self._keep(repaired[0])

    def _keep(self, text: bytes | bytearray) -> bool:
        try:
            found = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            return False
        if isinstance(found, dict):
            self.metadata = {key: value for key, value in found.items() if key != "traceEvents"}
        return isinstance(found, dict)
