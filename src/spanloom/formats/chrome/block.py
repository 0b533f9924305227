"""One stretch of the event array: read it, choose where to cut it, scan it, repair it."""

import re

from spanloom.formats.chrome import _scan
from spanloom.formats.chrome._event import PADDING
from spanloom.formats.chrome.repair import EVENT_KEYS, repair_event
from spanloom.formats.stream import Stream
from spanloom.model import limits
from spanloom.model.notices import Notices

_CUT_ATTEMPTS = 256
_OPENING = re.compile(rb"""\{\s*+(?:(["']?%s["']?\s*:)|")""" % EVENT_KEYS)
_PHASE = re.compile(rb"""\bph["']?\s*:""")
_TIME = re.compile(rb"""\bts["']?\s*:""")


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
        self.is_last = False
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
            if self._kind(at) == _scan.EVENT and self._byte_before(at) in b",}":
                return at
        return self.size

    def scan(self, *, after_event: bool = False) -> None:
        """Fill the scanner, and leave `outcome` and `position` at the first byte not taken."""
        self.scanner.clear()
        self.scanner.after_event = after_event
        self.notices = Notices()
        self.position = self._next_event = 0
        while True:
            self.outcome, self.position = self.scanner.scan(
                self.data, self.position, self.stop, self.size
            )
            if self.outcome != _scan.BROKEN:
                return
            if not self._repair():
                self.outcome = _scan.NEEDS_MORE
                return

    def _repair(self) -> bool:
        """Step over the damage at `position`, unless that needs bytes that are not here."""
        start = self.position
        if self._next_event <= start:
            self._next_event = self.find_event(start + 1)
        is_followed = self._next_event < self.size
        if not is_followed and not self.is_last and self.size < limits.EVENT_BYTES:
            return False
        text = bytes(memoryview(self.data)[start : self._next_event])
        place = f"first at byte {self.offset + start:,}"
        repaired = repair_event(text) if self._opens_object() else None
        if repaired and self._take(repaired[0]):
            self.notices.add("repaired_event", detail=place)
            self.position += repaired[1]
        else:
            count = max(1, len(_PHASE.findall(text)), len(_TIME.findall(text)))
            self.notices.add("skipped_event", count, place)
            self.position = self._next_event
            if not is_followed and (closing := _find_closing(text)):
                self.position = start + closing
        return True

    def _take(self, event: bytes) -> bool:
        padded = bytearray(event + bytes(PADDING))
        return self.scanner.scan(padded, 0, len(event), len(event))[1] == len(event)

    def find_event(self, start: int) -> int:
        """Where the first event from `start` on opens, sound or not; `size` if none does."""
        suspect = -1  # a broken object that counts if a "ph" comes before the next one
        for opening in _OPENING.finditer(self.data, start, self.size):
            at = opening.start()
            kind = self._kind(at)
            is_suspect = (
                kind in (_scan.BROKEN, _scan.NEEDS_MORE)
                and opening[1] is not None
                and self._byte_before(at) != b":"
            )
            if kind == _scan.EVENT or is_suspect:
                if suspect >= 0 and _PHASE.search(self.data, suspect, at):
                    return suspect
                if kind == _scan.EVENT:
                    return at
                suspect = at
        if suspect >= 0 and self.is_last and _PHASE.search(self.data, suspect, self.size):
            return suspect
        return self.size

    def _kind(self, at: int) -> int:
        return self.scanner.classify(self.data, at, self.size)

    def _byte_before(self, at: int) -> bytearray:
        return self.data[max(0, at - 64) : at].rstrip()[-1:] or bytearray(b",")

    def _opens_object(self) -> bool:
        return self.data.startswith(b"{", self.position)


_CLOSING = re.compile(rb'\]\s*+(?:\Z|\}\s*+\Z|,\s*+"\w+"\s*:)')


def _find_closing(text: bytes) -> int:
    """Where the array closes in damage that no event follows, so the metadata after it is kept."""
    for closing in _CLOSING.finditer(text, 1):
        before = text[max(0, closing.start() - 64) : closing.start()]
        if before.rstrip(b", \t\r\n").endswith(b"}"):
            return closing.start()
    return 0
