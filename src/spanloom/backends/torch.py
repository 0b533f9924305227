"""The `torch` item: it reads the windows that `inject/kineto.py` saves."""

import json
import mmap
import os
import re
import time
from pathlib import Path
from typing import ClassVar

from spanloom.backends import Launch, Profiling
from spanloom.backends.hooked import Hooked
from spanloom.model import units
from spanloom.probe.control import is_held

_SWITCHES = ("shapes", "stacks", "memory", "threads")
_BOOKKEEPING = ("Spans", "Traces", "")  # the pids under which Kineto describes itself
_LAST_WINDOW_S = 5


class Torch(Hooked):
    """PyTorch's operators and steps, and CUDA kernels and copies"""

    library = "torch"
    options: ClassVar = {**dict.fromkeys(_SWITCHES, "off"), "window": "500ms"}
    patience_s = 30

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        self._folder = profiling.spool / "torch"

    def prepare(self, launch: Launch) -> None:
        option, spool = self.profiling.option, str(self.profiling.spool)
        launch.inject("spanloom.inject.optimizers:install")
        launch.inject(
            "spanloom.inject.kineto:install",
            spool=spool,
            window_s=option("window", units.seconds),
            **{name: option(name, units.switch) for name in _SWITCHES},
        )
        # Or Kineto would write two lines to the program's standard error for each window.
        launch.environment["KINETO_LOG_LEVEL"] = os.environ.get("KINETO_LOG_LEVEL", "6")
        self._folder.mkdir()

    def start(self, pid: int) -> None:
        from spanloom.backends.importing import Importer

        os.nice(10)  # cores are idle while the program saves a window, so read the last one then
        self._importer = Importer(self.profiling)

    def recover(self) -> None:
        self.start(0)
        self.sample()

    def sample(self) -> None:
        for note in sorted(self._folder.glob("*.saved")):
            # Renamed first, so that no part of a window is ever read twice.
            self._import(note.rename(note.with_suffix(".reading")))

    def stop(self) -> None:
        """A process that runs on closes its window at its next step."""
        deadline_s = time.monotonic() + _LAST_WINDOW_S
        while time.monotonic() < deadline_s and any(map(is_held, map(str, self._open_windows()))):
            time.sleep(0.01)
        self.sample()
        if unsaved := [note.name.partition("-")[0] for note in self._open_windows()]:
            self.profiling.notice(f"the last window was not saved (process {', '.join(unsaved)})")
        elif self.was_used() and not self._importer.span_count:
            self.profiling.notice("no operator was seen on the thread that imported PyTorch")
        super().stop()

    def _open_windows(self) -> list[Path]:
        return sorted(self._folder.glob("*.open"))

    def _import(self, note: Path) -> None:
        said, window = json.loads(note.read_bytes()), note.with_suffix(".json")
        shift_ns = _base_ns(window) - said.pop("wall_offset_ns")
        self._importer.read(window, shift_ns=shift_ns, skipped=_BOOKKEEPING, **said)
        window.unlink()
        note.unlink()


def _base_ns(window: Path) -> int:
    """Releases write it before the events, after them, or not at all."""
    with window.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text:
        found = re.search(rb'"baseTimeNanoseconds"\s*:\s*(\d+)', text)
        return int(found[1]) if found else 0
