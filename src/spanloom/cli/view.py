"""The command `view`."""

import gc
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import click

from spanloom.cli.opening import interrupt_on_termination
from spanloom.cli.options import Command, trace_argument

if TYPE_CHECKING:
    from spanloom.viewer.scene import Snapshot

_EARLY_S = 0.3  # bad input has failed by then, and a large trace still has far to go


def browser_options(command: Command) -> Command:
    click.option("--no-browser", is_flag=True, help="Only print the address.")(command)
    ports = click.IntRange(0, 65535)
    return click.option("--port", type=ports, default=0, help="Default: any free one.")(command)


@click.command()
@trace_argument
@browser_options
@click.option("--link", default="", help="Where to open, as a finding gives it.")
def view(trace: str, port: int, no_browser: bool, link: str) -> None:
    """Show the timeline in a browser, until Ctrl-C.

    The address goes to standard output. A trace that is being recorded is followed as it grows.
    """
    from spanloom.api.trace import snapshot_for_viewer

    serve(partial(snapshot_for_viewer, trace), port, no_browser, link)


def serve(snapshot: Callable[[], "Snapshot"], port: int, no_browser: bool, link: str = "") -> None:
    from spanloom.cli.progress import show_progress
    from spanloom.cli.text import tell
    from spanloom.model.engine import query_follows
    from spanloom.viewer.viewer import Viewer

    unannounced = threading.Lock()

    def announce() -> None:
        if unannounced.acquire(blocking=False):
            click.echo(viewer.url)
            if not no_browser and not viewer.open_browser():
                tunnel = f"ssh -L {viewer.port}:127.0.0.1:{viewer.port} THIS_HOST"
                tell(f"no screen here; from another machine, run `{tunnel}` and open that address")

    interrupt_on_termination()
    show_progress()
    query_follows.set(False)  # the first picture needs none
    with Viewer(port, link=link) as viewer:
        early = threading.Timer(_EARLY_S, announce)
        early.start()
        try:
            viewer.load(snapshot)
        finally:
            early.cancel()
        announce()
        gc.freeze()
        gc.enable()  # this command lasts
        viewer.wait()
