"""The commands. Each imports what it needs, so that `--help` is quick."""

import gc
import io
import os
import sys

import click

import spanloom
from spanloom.cli import aie, aie_decode, analyses, daemon, exporting, opening, recording, remote
from spanloom.cli.options import format_option, trace_argument
from spanloom.cli.view import view
from spanloom.model.errors import SpanloomError
from spanloom.model.lean import block_heavy_imports


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(spanloom.__version__, prog_name="spanloom")
def commands() -> None:
    """Record a program, open any trace, and see where the time went.

    TRACE is a .loom, a file in Chrome's format or from Perfetto, Arm NN, XRT or AI Engines (plain,
    gzip or zstd), or a folder of them; - is standard input.
    """


commands.add_command(recording.record)
commands.add_command(recording.items)
commands.add_command(recording.pause)
commands.add_command(recording.resume)
commands.add_command(daemon.daemon)
commands.add_command(daemon.pair)
commands.add_command(remote.client)
commands.add_command(remote.jobs)
commands.add_command(remote.fetch)
commands.add_command(remote.stop)
commands.add_command(view)
commands.add_command(exporting.convert)
commands.add_command(exporting.slice_trace)
commands.add_command(analyses.analyze)
commands.add_command(analyses.diff)
commands.add_command(analyses.report)
aie.aie.add_command(aie_decode.decode)
commands.add_command(aie.aie)


@commands.command()
@trace_argument
@click.option(
    "--top", type=click.IntRange(1, 10**6), default=8, show_default=True, help="Rows per list."
)
@format_option
def summary(trace: str, top: int, style: str) -> None:
    """Show where the time went, on one screen."""
    from spanloom.cli.summary import print_summary

    with opening.opened(trace) as opened:
        print_summary(opened, top, style)


@commands.command()
@trace_argument
@click.argument("query")
@format_option
def sql(trace: str, query: str, style: str) -> None:
    """Run a DuckDB query.

    The tables are tracks, spans, marks, samples, flows and notices; `DESCRIBE spans` lists one's
    columns.
    """
    from spanloom.cli.results import print_rows
    from spanloom.cli.text import tell_notices

    with opening.opened(trace) as opened:
        with opened.stream(query) as (columns, batches):
            print_rows(columns, batches, style)
        tell_notices(opened.notices())


def main() -> None:
    gc.disable()  # a command makes few cycles, and collecting slows every import
    block_heavy_imports()
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    status = 1
    try:
        try:
            commands(prog_name="spanloom")
        except SystemExit as leaving:
            sys.stdout.flush()
            status = int(leaving.code or 0)
    except (SpanloomError, OSError, MemoryError, UnicodeError) as error:
        from spanloom.cli.text import tell

        tell(str(error) or "out of memory")
    os._exit(status)  # all is closed, and unloading the libraries takes as long as a query
