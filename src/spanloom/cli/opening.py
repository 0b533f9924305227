"""Open a trace for a command."""

from typing import TYPE_CHECKING

import spanloom

if TYPE_CHECKING:
    from spanloom.api.trace import Trace


def opened(path: str, cluster: str | None = None) -> "Trace":
    from spanloom.cli.progress import show_progress

    show_progress()
    return spanloom.open(path, cluster=cluster)
