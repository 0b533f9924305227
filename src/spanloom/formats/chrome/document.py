"""The text around the events: find where they start, and keep the rest as metadata."""

import json
import re
from typing import Any

from spanloom.formats.chrome.repair import rewrite
from spanloom.formats.stream import Stream
from spanloom.model import limits
from spanloom.model.errors import TraceError
from spanloom.model.notices import Notices

_PIECE_BYTES = 1 << 20
_OVERLAP = 4096
_BOM = b"\xef\xbb\xbf"
_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[', re.IGNORECASE)
_EVENT = re.compile(rb'\{(?:[^{}]|\{[^{}]{0,4096}+\}){0,4096}?"ph"\s*:\s*"[^"]"')
_FIRST_LINE = re.compile(rb'^[ \t]*(?=\[\s*\{\s*"|\{\s*")', re.MULTILINE)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)


class Document:
    """Reads the stream whenever it is not inside an array of events."""

    def __init__(self, stream: Stream, name: str, notices: Notices) -> None:
        self.metadata: dict[str, Any] = {}
        self.has_brackets = True  # not so for one event per line
        self.is_object = False
        self._stream, self._name, self._notices = stream, name, notices
        self._head = b""

    def refusal(self, cause: str) -> TraceError:
        return TraceError(f"{self._name}: not a trace: {cause}")

    def enter(self) -> bool:
        """Advance to the first event. False if the file was cut off before the array."""
        start = self._stream.read(_PIECE_BYTES).removeprefix(_BOM).lstrip()
        if not start:
            if self._notices.counts:
                return False
            raise self.refusal("the file is empty")
        if not start.startswith((b"{", b"[")) or re.match(rb"\[\s*[^\s\]{,]", start):
            first = _FIRST_LINE.search(start, 0, _OVERLAP)
            if not first or b"\0" in start[: first.end()]:
                raise self.refusal("expected Chrome-format JSON, plain or in gzip or zstd")
            self._notices.add("skipped_metadata", detail="lines before the JSON")
            start = start[first.end() :]
        if start.startswith(b"["):
            self._stream.unread(start[1:])
            return True
        self._stream.unread(start)
        first_line = start.partition(b"\n")[0]
        if not _EVENTS.search(start) and _is_event(first_line.rstrip(b",\r \t")):
            self.has_brackets = False
            return True
        self._head, self.is_object = self._read_until(_EVENTS)
        if self.is_object:
            self._stream.read(len(_first(_EVENTS, self._stream.peek(_OVERLAP))))
            self._head += b'"traceEvents":['
        elif re.match(rb'\{\s*("|$)', self._head) and _is_open(self._head):
            self._notices.add("cut_off", "cut_off" not in self._notices.counts, "before any event")
        else:
            raise self.refusal('it is JSON with no "traceEvents" array')
        return self.is_object

    def leave(self) -> bool:
        """Read what follows a `]`. True if that led to more events."""
        tail = self._stream.read(limits.METADATA_BYTES // 64)
        if len(tail) == limits.METADATA_BYTES // 64:
            tail += self._stream.read(limits.METADATA_BYTES - len(tail))
        if not self.is_object and tail.rstrip(b"\0 \t\r\n") == b"]":
            return False
        if self.is_object and self._keep(self._head + tail):
            return False
        self._stream.unread(tail)
        tail, found_event = self._read_until(_EVENT)
        if found_event:  # the `]` was damage, or another file was appended
            self._notices.add("skipped_metadata", detail="between events")
        elif not self.is_object:
            self._notices.add("skipped_metadata", detail="after the events")
        elif self._repair(self._head + tail):
            self._notices.add("repaired_metadata")
        elif tail and _is_open(b"{[" + tail):
            self.cut_off()
        else:
            self._notices.add("skipped_metadata")
            _ = self._repair(self._head + b"]}") or self._repair(b'{"traceEvents":[' + tail)
        return found_event

    def end_inside_events(self, *, after_event: bool) -> None:
        """The stream ran out with no `]`, which a bare array may leave out after a line's end."""
        rest = self._stream.read(_OVERLAP)
        is_between_lines = not rest.strip(b", \t\r\n") and (b"\n" in rest or not self.has_brackets)
        if self.is_object or not (is_between_lines and after_event):
            self.cut_off()

    def cut_off(self) -> None:
        self._notices.add("cut_off", "cut_off" not in self._notices.counts)
        if self.is_object and not self._repair(self._head + b"]}"):
            self._notices.add("skipped_metadata")

    def _read_until(self, pattern: re.Pattern[bytes]) -> tuple[bytes, bool]:
        """The text up to a match or the end, empty if over the limit, and whether it matched."""
        kept, size = bytearray(), 0
        while True:
            piece = self._stream.read(_PIECE_BYTES)
            found = pattern.search(piece)
            is_last = len(piece) < _PIECE_BYTES
            end = found.start() if found else len(piece) - (0 if is_last else _OVERLAP)
            self._stream.unread(piece[end:])
            size += end
            if size <= limits.METADATA_BYTES:
                kept += piece[:end]
            if found or is_last:
                return bytes(kept) if size <= limits.METADATA_BYTES else b"", found is not None

    def _repair(self, text: bytes) -> bool:
        if self._keep(text):
            return True
        repaired = rewrite(text) if text.startswith(b"{") else None
        return repaired is not None and self._keep(repaired[0])

    def _keep(self, text: bytes) -> bool:
        try:
            found = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            return False
        if isinstance(found, dict):
            self.metadata = {key: value for key, value in found.items() if key != "traceEvents"}
        return isinstance(found, dict)


def _first(pattern: re.Pattern[bytes], text: bytes) -> bytes:
    found = pattern.match(text)
    return found[0] if found else b""


def _is_event(line: bytes) -> bool:
    try:
        return "ph" in json.loads(line)
    except (ValueError, RecursionError):
        return False


def _is_open(text: bytes) -> bool:
    """Whether JSON text stops before its outermost brace closes."""
    bare = _STRING.sub(b"", text).partition(b'"')[0]
    return bare.count(b"{") > bare.count(b"}")
