"""Watch XRT's folder, and take each trace file out of it as it appears.

XRT writes through the descriptor that it holds, so it does not notice. The times of appearance fix
its clock, and the job's next XRT process, which uses the same names, overwrites nothing.
"""

import os
import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from spanloom.backends.xrt.summary import SAVED
from spanloom.formats.xrt.detect import HOST_FILES, PROFILE, TRACE_NAME, is_first_dump, place_of

_OURS = ("xrt.ini", SAVED)  # how their names begin
_QUICKEST_S, _SLOWEST_S = 0.00025, 0.004


class Arrival(NamedTuple):
    """`run` rises with each XRT process. The file appeared between the two times."""

    run: int
    absent_ns: int
    present_ns: int
    path: Path


class Arrivals:
    """A file's folder in `store` says what is known of it, so that a successor can carry on."""

    def __init__(self, output: Path, store: Path, began_ns: int) -> None:
        self._output, self._store, self._looked_ns = output, store, began_ns
        known = [
            Arrival._make([*map(int, path.parent.name.split("_")[:3]), path])
            for path in store.glob("*/*.csv")
        ]
        self.queue = deque(sorted(known, key=lambda each: (each[:3], place_of(each.path.name))))
        self.run = max((each.run for each in known), default=1)
        self._names = {each.path.name for each in known if each.run == self.run}
        self._is_over, self._thread = threading.Event(), threading.Thread(target=self._watch)

    def watch(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._is_over.set()
        if self._thread.is_alive():
            self._thread.join()
        self._look()

    def folder_of(self, run: int) -> Path:
        """Where a run's other files are."""
        return self._output if run == self.run else self._output / f"run-{run}"

    def _watch(self) -> None:
        """Most often just after a process has begun, as its first files follow one another."""
        news_s = time.monotonic()
        while not self._is_over.is_set():
            with suppress(OSError):  # the last look reports it
                if self._look():
                    news_s = time.monotonic()
            time.sleep(min(max(_QUICKEST_S, (time.monotonic() - news_s) / 4000), _SLOWEST_S))

    def _look(self) -> bool:
        """Whether a file other than a later dump has come."""
        absent_ns, looking_ns = self._looked_ns, time.monotonic_ns()
        names = os.listdir(self._output)
        present_ns = time.monotonic_ns()
        new = sorted((n for n in names if n == PROFILE or TRACE_NAME.fullmatch(n)), key=place_of)
        if self._names.intersection(new, (PROFILE, *HOST_FILES)):
            self._begin_run({n for n in names if n not in new and not n.startswith(_OURS)})
        for name in new:
            (folder := self._store / f"{self.run}_{absent_ns}_{present_ns}_{name}").mkdir()
            path = (self._output / name).rename(folder / name)
            self.queue.append(Arrival(self.run, absent_ns, present_ns, path))
        self._looked_ns = looking_ns
        self._names.update(firsts := [name for name in new if is_first_dump(name)])
        return bool(firsts)

    def _begin_run(self, others: set[str]) -> None:
        self.run, self._names = self.run + 1, set()
        for name in others:
            if (self._output / name).is_file():
                (folder := self.folder_of(self.run - 1)).mkdir(exist_ok=True)
                (self._output / name).rename(folder / name)
