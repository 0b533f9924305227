"""One stretch of the event array: read it, choose where to cut it, scan it, repair it."""

import re

from spanloom.formats.chrome import _scan
from spanloom.formats.chrome._event import PADDING
from spanloom.formats.chrome.repair import repair_event
from spanloom.formats.chrome.syntax import EVENT_KEY, PHASE, find_closing, is_metadata
from spanloom.formats.stream import Stream
from spanloom.model import limits
from spanloom.model.notices import Notices

_CUT_ATTEMPTS = 256
_LARGE_BYTES = 1 << 16
_OPENING = re.compile(rb"""\{\s*+(?:(["']?%s["']?\s*:)|")""" % EVENT_KEY)
_AS_VALUE = re.compile(rb":[ \t]*\Z")


class Block:
    """Owns the events that open before `stop`. The bytes from there to `size` are only looked at.

    The cut at `stop` is a guess, since a nested object can look like an event. It was right if
    the scan ends exactly there.
    """

    def __init__(self) -> None:
        self.scanner = _scan.Scanner()
        self.data = bytearray()
        self.notices = Notices()
        self.offset = self.size = self.stop = self.position = 0
        self.is_last = self.has_damaged_event = False
        self.outcome = _scan.NEEDS_MORE
        self._next_event = 0

    def fill(self, stream: Stream, size: int) -> None:
        if len(self.data) != size + PADDING:
            self.data = bytearray(size + PADDING)
        self.offset = stream.position
        self.size = stream.readinto(memoryview(self.data)[:size])
        self.data[self.size : self.size + PADDING] = bytes(PADDING)
        self.is_last = self.size < size
        self.stop = self.size if self.is_last else self._cut()
        stream.unread(self.data[self.stop : self.size])

    @property
    def is_cut_at_event(self) -> bool:
        return self.stop < self.size

    def _cut(self) -> int:
        at = self.size
        for _ in range(_CUT_ATTEMPTS):
            if (at := self.data.rfind(b"{", 1, at)) < 0:
                break
            if self._byte_before(at) in b",}" and self._may_be_event(at):
                return at
        return self.size

    def _may_be_event(self, at: int) -> bool:
        """A large one is told by its first key, since parsing it would hold up every thread."""
        if self.size - at > _LARGE_BYTES and (opening := _OPENING.match(self.data, at)):
            return bool(opening[1])
        return self._kind(at) == _scan.EVENT

    def scan(self, *, after_event: bool = False) -> None:
        """Fill the scanner, and leave `outcome` and `position` at the first byte not taken."""
        self.scanner.clear()
        self.scanner.after_event = after_event
        self.notices = Notices()
        self.has_damaged_event = False
        self.position = self._next_event = 0
        while True:
            self.outcome, self.position = self.scanner.scan(
                self.data, self.position, self.stop, self.size
            )
            if self.outcome in (_scan.REACHED_STOP, _scan.NEEDS_MORE):
                return
            # What to make of damage, or of a `]`, depends on whether another event follows.
            if self._next_event <= self.position:
                self._next_event = self.find_event(self.position + 1)
            is_followed = self._next_event < self.size
            if not is_followed and not self.is_last and self.size < limits.EVENT_BYTES:
                self.outcome = _scan.NEEDS_MORE
                return
            text = bytes(memoryview(self.data)[self.position : self._next_event])
            if self.outcome == _scan.CLOSED and (not is_followed or is_metadata(text)):
                return
            self._step_over(text if is_followed else text[: find_closing(text)])

    def _step_over(self, text: bytes) -> None:
        """Repair the event that opens `text`, or else skip all of `text`."""
        place = f"first at byte {self.offset + self.position:,}"
        phases = len(PHASE.findall(text))
        self.has_damaged_event |= phases > 0
        repaired = repair_event(text) if phases and text.startswith(b"{") else None
        if repaired and self._take(repaired[0]):
            self.notices.add("repaired_event", detail=place)
            self.position += repaired[1]
            return
        if text.strip(b"[], \t\r\n"):
            self.notices.add("skipped_event", max(1, phases, text.count(b'"ts"')), place)
        else:
            self.notices.add("repaired_separator")
        self.position += len(text)

    def _take(self, event: bytes) -> bool:
        padded = bytearray(event + bytes(PADDING))
        return self.scanner.scan(padded, 0, len(event), len(event))[1] == len(event)

    def find_event(self, start: int) -> int:
        """Where the first event from `start` on opens, sound or not; `size` if none does."""
        if not (first_phase := PHASE.search(self.data, start, self.size)):
            return self.size
        suspect = -1  # a broken object that counts if a "ph" comes before the next one
        for opening in _OPENING.finditer(self.data, start, self.size):
            at = opening.start()
            if _AS_VALUE.search(self.data, max(0, at - 16), at):
                continue
            kind = self._kind(at)
            is_broken = kind in (_scan.BROKEN, _scan.NEEDS_MORE)
            if kind == _scan.EVENT or (is_broken and (opening[1] or at > first_phase.start())):
                if suspect >= 0 and PHASE.search(self.data, suspect, at):
                    return suspect
                if kind == _scan.EVENT:
                    return at
                suspect = at
        if suspect >= 0 and self.is_last and PHASE.search(self.data, suspect, self.size):
            return suspect
        return self.size

    def _kind(self, at: int) -> int:
        return self.scanner.classify(self.data, at, self.size)

    def _byte_before(self, at: int) -> bytearray:
        return self.data[max(0, at - 64) : at].rstrip()[-1:] or bytearray(b",")
