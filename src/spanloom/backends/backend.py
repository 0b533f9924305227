"""What a backend implements."""

from collections.abc import Mapping
from typing import ClassVar

from spanloom.backends.launch import Launch
from spanloom.backends.profiling import Profiling


class Unavailable(Exception):
    """This machine cannot record the item. The message says why, and what would help."""


class Backend:
    """Runs in a process of its own. The first line of a subclass's docstring describes it."""

    options: ClassVar[Mapping[str, str]] = {}
    """What users can set, with the defaults."""
    period_s: ClassVar[float] = 0.1
    """Between calls of `sample`, unless the user chooses."""
    patience_s: ClassVar[float] = 10
    """How long a call may last before the backend counts as hung."""

    def __init__(self, profiling: Profiling) -> None:
        """Register counters, or raise `Unavailable`. `spanloom items` calls this too."""
        self.profiling = profiling

    def prepare(self, launch: Launch) -> None:
        """Before the program starts."""

    def start(self, pid: int) -> None:
        """Once it has."""

    def sample(self) -> None:
        """Each period, and once more at the end."""

    def stop(self) -> None:
        """Once the program or the recording has ended."""

    def recover(self) -> None:
        """Alone, on a new instance, if all was killed and `spool / item` is a folder."""

    @classmethod
    def description(cls) -> str:
        return (cls.__doc__ or "").strip().partition("\n")[0]
