"""Write a trace as it is recorded: to the journal at once, and to parts in the background.

A segment is removed only after a manifest names the parts that hold its rows, and the next
segment, which opens with the state, is on disk.
"""

import os
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from spanloom.model.schema import Batch
from spanloom.store import journal, manifest, spool
from spanloom.store.ledger import ACTIVITY, Keep, Ledger, Rows
from spanloom.store.writer import PART_BYTES

_SEGMENT_BLOCKS = 1024  # bounds the time that opening a live trace takes
_STRETCHES = 8  # a flight recorder keeps up to one of them more than was asked


class Recording:
    """Carries on from whatever the folder holds. Only one may write to it at a time."""

    def __init__(self, folder: Path, keep: Keep | None) -> None:
        self._ledger = ledger = Ledger(folder)
        self.state, self.resumed_ns = ledger.state, ledger.time_ns
        self._keep = keep
        self._compactor = ThreadPoolExecutor(1, "spanloom-compact")
        self._compacting: Future[None] | None = None
        self._journal = journal.Writer(folder, ledger.next_segment, ledger.next_sequence)
        try:
            remove_unused(folder)
            self._begin_segment()
        except BaseException:
            self.close()
            raise

    @property
    def span_count(self) -> int:
        return sum(part["rows"] for part in self._ledger.source["parts"]["spans"])

    @property
    def latest_ns(self) -> int:
        return self._ledger.time_ns

    def append(
        self, changes: journal.State, batches: list[Batch], now_ns: int | None = None
    ) -> None:
        """`now_ns` is for a recording made on another clock."""
        now_ns = time.monotonic_ns() if now_ns is None else now_ns
        self._journal.append(now_ns, changes, batches)
        self._ledger.add(now_ns, changes, batches)
        self._blocks += 1

    def compact_if_due(self) -> None:
        """Waits for the compaction before, which bounds memory."""
        ledger, keep = self._ledger, self._keep or Keep(0, 0)
        is_due = (
            ledger.event_bytes >= min(PART_BYTES, keep.bytes // _STRETCHES or PART_BYTES)
            or self._blocks >= _SEGMENT_BLOCKS
            or (self._is_active and 0 < keep.ns // _STRETCHES <= ledger.time_ns - self._segment_ns)
        )
        if self._compacting and (is_due or self._compacting.done()):
            self._compacting.result()
        if is_due:
            rows, size = ledger.take_rows()
            stretch = manifest.Stretch(
                segment=self._journal.segment, bytes=size, end_ns=ledger.time_ns
            )
            self._begin_segment()
            self._compacting = self._compactor.submit(self._compact, rows, stretch)

    def sync(self) -> None:
        self._journal.sync()

    def finish(self) -> list[tuple[str, int, str]]:
        """Make the trace whole, and return its notices. If that fails, the journal stands."""
        ledger = self._ledger
        if self._compacting:
            self._compacting.result()
        if self._keep:
            ledger.overwrite(
                self._keep, ledger.event_bytes, ledger.time_ns if self._is_active else None
            )
        try:
            return ledger.conclude()
        finally:
            self._journal.close()
            remove_unused(ledger.folder)

    def close(self) -> None:
        self._compactor.shutdown()
        self._journal.close()

    @property
    def _is_active(self) -> bool:
        return any(self._ledger.rows[table] for table in ACTIVITY)

    def _begin_segment(self) -> None:
        self._journal.begin_segment(self._ledger.time_ns, self.state)
        self._ledger.next_segment = self._journal.segment + 1
        self._blocks, self._segment_ns = 0, self._ledger.time_ns

    def _compact(self, rows: Rows, stretch: manifest.Stretch) -> None:
        ledger = self._ledger
        ledger.store(rows, stretch["segment"])
        self._journal.sync()
        first, ledger.progress["segment"] = ledger.progress["segment"], stretch["segment"] + 1
        if self._keep:
            ledger.progress["stretches"].append(stretch)
            ledger.overwrite(self._keep, 0, None)
        manifest.write(ledger.folder, [ledger.source], ledger.job, ledger.progress)
        if self._keep:
            remove_unused(ledger.folder)
        for number in range(first, ledger.progress["segment"]):
            spool.segment_path(ledger.folder, number).unlink(missing_ok=True)


def remove_unused(folder: Path) -> None:
    """Remove the parts and segments that the manifest has no use for."""
    found = manifest.read(folder)
    used = set(manifest.files(found))
    for name in os.listdir(folder):
        if name.endswith(".parquet") and name.partition("-")[0] in manifest.TABLES:
            is_unused = name not in used
        else:
            is_unused = name == f"{manifest.FILE_NAME}.new"
        if is_unused:
            (folder / name).unlink()
    for number in spool.segment_numbers(folder):
        if "recording" not in found or number < found["recording"]["segment"]:
            spool.segment_path(folder, number).unlink()
