"""Hand whole batches of rows to the recorder, as files in the spool."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from spanloom.model._columns import array_of
from spanloom.model.schema import Batch
from spanloom.probe import control, feed

_FILES_IN_FLIGHT = 8
_REMEMBERED_PAUSES = 16


class Bulk:
    def __init__(self, page: control.Control, stem: Path, keep_alive: Callable[[], None]) -> None:
        self._page, self._keep_alive = page, keep_alive
        self._paths = (Path(f"{stem}-{os.getpid()}.{number}") for number in itertools.count())
        self._in_flight: deque[Path] = deque()
        self._pauses: dict[int, int] = {}

    def send(self, batch: Batch) -> None:
        """Waits while the recorder is far behind."""
        page = self._page
        self._in_flight.append(path := next(self._paths))
        with pa.OSFile(str(path), "wb") as file:
            batch.encode(file)
        feed.send("files", [[batch.table, path.name]])
        page.wake()
        if len(self._in_flight) > _FILES_IN_FLIGHT:
            oldest = self._in_flight.popleft()
            while oldest.exists() and page.when_full != control.GIVE_UP and page.has_recorder():
                self._keep_alive()
                time.sleep(0.005)

    def unpaused(self, batch: Batch) -> Batch:
        """Less the rows that begin within a pause, of those that were seen at a call."""
        paused_ns, resumed_ns, rows = self._page.paused_ns, self._page.resumed_ns, batch.rows
        if not paused_ns:
            return batch
        import pyarrow.compute as pc

        if resumed_ns:  # the end of one that was open
            self._pauses = {
                start: min(end, max(start, resumed_ns)) for start, end in self._pauses.items()
            }
        self._pauses[paused_ns] = resumed_ns if resumed_ns > paused_ns else 1 << 62
        self._pauses = dict(list(self._pauses.items())[-_REMEMBERED_PAUSES:])
        for pause in self._pauses.items():
            start, end = array_of(list(pause), pa.int64())
            rows = rows.filter(pc.or_(pc.less(rows[3], start), pc.greater_equal(rows[3], end)))
        return Batch(batch.table, rows)
