"""A progress bar on a terminal's standard error, once work has taken a noticeable time."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from spanloom.cli.text import for_terminal
from spanloom.model import progress

_DELAY_S = 0.25
_REFRESH_S = 0.1


def show_progress() -> None:
    if sys.stderr.isatty():
        progress.display.set(_bar)


@contextmanager
def _bar(label: str, total: int | None) -> Iterator[progress.Advance]:
    done, finished = 0, threading.Event()

    def advance(amount: int) -> None:
        nonlocal done
        done += amount

    def draw() -> None:
        if finished.wait(_DELAY_S):
            return
        from rich import progress as bars
        from rich.console import Console

        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as shown:
            task = shown.add_task(for_terminal(label), total=total, completed=done)
            while not finished.wait(_REFRESH_S):
                shown.update(task, completed=done, refresh=True)

    drawer = threading.Thread(target=draw, daemon=True)
    drawer.start()
    try:
        yield advance
    finally:
        finished.set()
        drawer.join()
