"""What the items share that work through a hook inside the program."""

import os
from importlib.util import find_spec
from typing import ClassVar

from spanloom.backends import Backend, Profiling, Unavailable
from spanloom.inject import used_path, versions_without_us


class Hooked(Backend):
    """The program may have an environment of its own, so a missing library does not stop one."""

    period_s = 0.25
    library: ClassVar[str | None] = None

    def __init__(self, profiling: Profiling) -> None:
        super().__init__(profiling)
        if self.library and not profiling.is_recording and not find_spec(self.library):
            raise Unavailable(f"{self.library} is not installed beside spanloom")

    def was_used(self) -> bool:
        return os.path.exists(used_path(str(self.profiling.spool), self.profiling.item))

    def stop(self) -> None:
        versions = " and ".join(versions_without_us(str(self.profiling.spool)))
        if versions and not (self.library and self.was_used()):
            cause = f"the program's Python {versions} could not load spanloom"
            self.profiling.notice(f"{cause}; install it there, on 3.11 or later")
        elif not self.was_used():
            doing = f"imported {self.library}" if self.library else "ran a chosen function"
            self.profiling.notice(f"no Python that heeds PYTHONPATH and can load spanloom {doing}")
