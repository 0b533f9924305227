"""Hand whole batches of rows to the recorder, as files in the spool."""

import itertools
import os
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from spanloom.model.schema import Batch
from spanloom.probe import control, feed

_FILES_IN_FLIGHT = 8


class Bulk:
    def __init__(self, page: control.Control, stem: Path, keep_alive: Callable[[], None]) -> None:
        self._page, self._keep_alive = page, keep_alive
        self._paths = (Path(f"{stem}-{os.getpid()}.{number}") for number in itertools.count())
        self._in_flight: deque[Path] = deque()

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
