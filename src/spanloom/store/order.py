"""A table's events by track and time, in bounded memory."""

import mmap
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO

import pyarrow as pa

from spanloom.model.parallel import ahead
from spanloom.model.progress import Advance
from spanloom.store._order import Merger, Sink, sort
from spanloom.store.parts import reading
from spanloom.store.stored import StoredPart

ToEvents = Callable[[pa.RecordBatch, int, int, int], pa.Buffer]

_HELD_BYTES = 128 << 20
_WRITE_BYTES = 1 << 16  # the kernel maps back as much at a time as was written
_RUN_ROWS = 1 << 20
_STEP_ROWS = 1 << 18
_RUNS_MAPPED = 256  # a look at a run's first event maps `_WRITE_BYTES` of it


class Order:
    """Sorted runs of events, which go to a nameless file in `scratch` if they are many."""

    def __init__(self, scratch: Path, *, by_group: bool = True, held_bytes: int = 0) -> None:
        self._scratch, self._by_group = scratch, by_group
        self._most_held_bytes = held_bytes or _HELD_BYTES
        self._held: list[pa.Buffer] = []
        self._held_bytes = 0
        self._spill: BinaryIO | None = None
        self._spilled_sizes: list[int] = []

    def read(
        self, parts: list[StoredPart], columns: Sequence[str], to_events: ToEvents, advance: Advance
    ) -> None:
        """`to_events` also gets its first row's number, and its part's shifts."""
        firsts = accumulate((part.rows for part in parts), initial=0)
        jobs = zip(parts, firsts, strict=False)
        results = ahead(lambda job: _sorted_runs(job[0], columns, to_events, job[1]), jobs)
        for runs, part in zip(results, parts, strict=True):
            for run in runs:
                self.keep(run)
            advance(part.rows)

    def feed(self, sink: Sink) -> Iterator[int]:
        """Give `sink` every event, once. Stops now and then to say how many more it has had."""
        merger, runs, mapped = Merger(self._by_group), self._held, None
        self._held = []
        if self._spill:
            with self._spill as file:
                file.flush()
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            spilled = pa.BufferReader(pa.py_buffer(mapped))
            runs += map(spilled.read_buffer, self._spilled_sizes)
        for number, run in enumerate(runs, 1):
            merger.add_run(run)
            if mapped and not number % _RUNS_MAPPED:
                mapped.madvise(mmap.MADV_DONTNEED)
        while count := merger.feed(sink, _STEP_ROWS):
            if mapped:
                mapped.madvise(mmap.MADV_DONTNEED)  # or what was read counts as our memory
            yield count
        del merger, runs
        pa.default_memory_pool().release_unused()

    def keep(self, run: pa.Buffer) -> None:
        """Add a run that is sorted."""
        self._held_bytes += run.size
        if self._held_bytes <= self._most_held_bytes:
            self._held.append(run)
            return
        self._spill = self._spill or TemporaryFile(dir=self._scratch)  # noqa: SIM115
        for each in (*self._held, run):
            for offset in range(0, each.size, _WRITE_BYTES):
                self._spill.write(each[offset : offset + _WRITE_BYTES])
            self._spilled_sizes.append(each.size)
        self._held = []


def _sorted_runs(
    part: StoredPart, columns: Sequence[str], to_events: ToEvents, first_row: int
) -> list[pa.Buffer]:
    runs = []
    with reading(part.path):
        for rows in part.batches(columns, _RUN_ROWS):
            runs.append(to_events(rows, first_row, *part.shifts))
            sort(runs[-1])
            first_row += rows.num_rows
    return runs
