"""A recording that only keeps its journal, until a client has fetched it."""

import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from spanloom.model.schema import Batch
from spanloom.store import journal, spool

_RETRY_S = 0.01


class Outbox:
    """As `Recording`. The client never releases the last segment that has the state."""

    span_count = 0

    def __init__(self, folder: Path, quota: spool.Quota) -> None:
        self.state: journal.State = defaultdict(dict)
        self.resumed_ns, sequence = time.monotonic_ns(), 0
        self._folder, self._quota = folder, quota
        numbers = spool.segment_numbers(folder)
        for number in reversed(numbers):
            with suppress(FileNotFoundError), spool.segment_path(folder, number).open("rb") as file:
                for block in journal.read([file]):
                    journal.apply(self.state, block.changes)
                    self.resumed_ns, sequence = block.time_ns, block.sequence + 1
            if sequence:
                break
        self._journal = journal.Writer(folder, max(numbers, default=-1) + 1, sequence)
        try:
            self._journal.begin_segment(self.resumed_ns, self.state)
        except BaseException:
            self.close()
            raise

    def append(self, changes: journal.State, batches: list[Batch]) -> None:
        self._journal.append(time.monotonic_ns(), changes, batches)
        journal.apply(self.state, changes)

    def compact_if_due(self) -> None:
        """Waits for room, so the rings fill, and their policy decides what the program does."""
        if self._journal.segment_bytes >= self._quota.segment_bytes:
            if self._quota.is_spent():
                self._journal.sync()  # a segment that is still open takes room, removed or not
            began_s = time.monotonic()
            while not self._quota.has_room(self._folder, "journal"):
                time.sleep(min(1, _RETRY_S + (time.monotonic() - began_s) / 10))
            self._journal.begin_segment(time.monotonic_ns(), self.state)

    def sync(self) -> None:
        self._journal.sync()

    def finish(self) -> list[tuple[str, int, str]]:
        return []

    def close(self) -> None:
        self._journal.close()
