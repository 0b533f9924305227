"""One runtime's side of Arm NN's profiling protocol, from a socket or a capture file."""

import struct
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from spanloom.formats.armnn._records import DamageError, Decoder
from spanloom.formats.armnn.directory import Body, Counter, Process
from spanloom.formats.draining import drained
from spanloom.model.notices import Notices
from spanloom.model.schema import Batch

# From a process's name, a thread's, a kind, a pid and a tid, to a track's id.
TrackOf = Callable[[str, str, str, str, str], int]

INFERENCES_RUN = 4
_ORDERS = {b"4TIE": "<", b"EIT4": ">"}
_METADATA, _DIRECTORY, _SELECTION, _TIMELINE_DIRECTORY = 0, 2, 4, 0x400


def byte_order(head: bytes) -> str | None:
    """As `struct` writes it. None if this is not how a stream begins."""
    return _ORDERS.get(head[8:12]) if head.startswith(bytes(4)) else None


class Conversation:
    def __init__(
        self,
        order: str,
        track_of: TrackOf,
        notices: Notices,
        is_stored: Callable[[Counter], bool] = bool,
    ) -> None:
        self.decoder = Decoder(self, order == ">")
        self.process: Process | None = None
        self.directory: dict[int, Counter] = {}
        self.counters: dict[int, Any] = {}  # for the decoder
        self._order, self._track_of, self._notices, self._is_stored = (
            order,
            track_of,
            notices,
            is_stored,
        )
        self._pending: bytes | None = b""

    def feed(self, data: bytes) -> None:
        if self._pending is None:
            return
        data = self._pending + data
        try:
            self._pending = data[self.decoder.feed(data) :]
        except DamageError:
            self._pending = None
            self._notices.add("damaged_stream")

    def finish(self, *, counts_misses: bool = True, is_whole: bool = True) -> None:
        decoder = self.decoder
        decoder.finish()
        self._notices.add("cut_off", bool(self._pending and is_whole))
        missed = decoder.totals.get(INFERENCES_RUN, 0) - decoder.inferences
        self._notices.add("missed_inference", max(missed, 0) * counts_misses)
        for kind, count in decoder.tally.items():
            self._notices.add(kind, count)

    def batches(self) -> Iterator[Batch]:
        """What has been decoded since the last call."""
        return drained(self.decoder, "spans", "marks", "samples")

    # For the decoder.

    def track_of(self, thread: int) -> int:
        return self._track(f"Arm NN {thread}", "thread", str(thread))

    def other_packet(self, kind: int, body: bytes) -> None:
        try:
            if kind == _METADATA:
                if (process := Body(body, self._order).process()) != self.process:
                    self.decoder.finish()  # two captures may have been joined
                self.process = process
            elif kind == _DIRECTORY:
                self.directory = Body(body, self._order).counters()
                self.counters = {uid: self._series(each) for uid, each in self.directory.items()}
            elif kind == _TIMELINE_DIRECTORY:
                self.decoder.thread_bytes = 8 if body[2:3] == b"\x08" else 4
            elif kind != _SELECTION:
                self._notices.add("unsupported_packet", detail=f"such as 0x{kind:04x}0000")
        except struct.error:
            self._notices.add("damaged_packet")

    def _series(self, counter: Counter) -> object:
        group = " ".join(filter(None, [counter.device, counter.category]))
        track = cache(partial(self._track, group, "counters", group))
        facts = track, counter.full_name.encode(), counter.unit.encode(), counter.multiplier
        return self._is_stored(counter) and facts

    def _track(self, thread: str, kind: str, tid: str) -> int:
        process = self.process or Process(0, "", "")
        return self._track_of(process.name or "Arm NN", thread, kind, str(process.pid), tid)
