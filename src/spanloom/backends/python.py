"""The `python` item. Its work is in `inject/functions.py`."""

from typing import ClassVar

from spanloom.backends import Launch
from spanloom.backends.hooked import Hooked
from spanloom.model import units


class Python(Hooked):
    """A span for each call of the program's own Python functions"""

    options: ClassVar = {"include": "", "exclude": ""}

    def prepare(self, launch: Launch) -> None:
        patterns = {name: self.profiling.option(name, units.words) for name in self.options}
        spool = str(self.profiling.spool)
        launch.inject("spanloom.inject.functions:install", spool=spool, **patterns)
