"""Open a trace for a command."""

import signal
from typing import TYPE_CHECKING

import spanloom

if TYPE_CHECKING:
    from spanloom.api.trace import Trace


def interrupt_on_termination() -> None:
    """As Ctrl-C does, so that what is half made is removed."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def opened(path: str, cluster: str | None = None) -> "Trace":
    from spanloom.cli.progress import show_progress

    show_progress()
    return spanloom.open(path, cluster=cluster)
