"""The commands `analyze`, `diff` and `report`."""

import re
import sys
from functools import partial
from pathlib import Path

import click

from spanloom.analysis.listing import TITLES
from spanloom.cli import completion
from spanloom.cli.opening import opened
from spanloom.cli.options import TRACE, Command, format_option, trace_argument
from spanloom.cli.view import browser_options, serve

_LOSSES = {"cut_off", "damaged_compression", "recording_cut_off", "damaged_journal", "skipped_file"}
_cluster_option = click.option(
    "--cluster", metavar="ADDRESS", help="A Dask scheduler, whose workers read the files."
)


def _table_options(command: Command) -> Command:
    for option in (
        format_option,
        click.option(
            "--top",
            type=click.IntRange(0, 10**9),
            default=8,
            show_default=True,
            help="Rows of each table on a screen; 0 for all.",
        ),
        _cluster_option,
        click.option(
            "--step-span", metavar="NAME", help="The spans that are steps; * is any text."
        ),
        click.option(
            "--steps", metavar="FIRST:END", help="By occurrence from 0, as a Python slice; or one."
        ),
    ):
        option(command)
    return command


@click.command(epilog=f"Analyses: {', '.join(TITLES)}.")
@trace_argument
@click.option(
    "--only",
    metavar="NAME",
    multiple=True,
    shell_complete=completion.among(*TITLES),
    help="An analysis; may be repeated.",
)
@_table_options
@click.option("-o", "--output", type=click.Path(), help="A new folder, for a CSV file of each.")
def analyze(
    trace: str,
    only: tuple[str, ...],
    steps: str | None,
    step_span: str | None,
    cluster: str | None,
    top: int,
    style: str,
    output: str | None,
) -> None:
    """Say why the device is not busy, and what to try."""
    from spanloom.cli.tables import print_analyses, save_tables
    from spanloom.cli.text import tell, tell_notices

    with opened(trace, cluster) as each:
        tables = each.analyze(only, steps=steps, step_span=step_span)
        if output:
            save_tables(tables, Path(output))
            tell(f"wrote {output}")
        else:
            print_analyses(each.name, tables, style, top, are_chosen=bool(only))
        if only and not any(table.num_rows for table in tables.values()):
            for row in each.analysis("remarks", steps=steps, step_span=step_span).to_pylist():
                tell(row["remark"])
        tell_notices(each.notices())


def _share(context: click.Context, option: click.Parameter, written: str | None) -> float | None:
    if written is None:
        return None
    if not (found := re.fullmatch(r"\s*(\d*[.,]?\d+)\s*%\s*", written)):
        raise click.BadParameter(f"expected a percentage, such as 5%, not {written!r}")
    return float(found[1].replace(",", ".")) / 100


@click.command()
@click.argument("before", type=TRACE)
@click.argument("after", type=TRACE)
@_table_options
@click.option(
    "--fail-over", metavar="N%", callback=_share, help="Exit with 1 if AFTER is this much slower."
)
@click.option("--view", "shall_view", is_flag=True, help="Show one run above the other.")
@browser_options
def diff(
    before: str,
    after: str,
    steps: str | None,
    step_span: str | None,
    cluster: str | None,
    top: int,
    style: str,
    fail_over: float | None,
    shall_view: bool,
    port: int,
    no_browser: bool,
) -> None:
    """Show what changed between two runs, with the most time lost first."""
    from spanloom.api.trace import snapshot_of
    from spanloom.cli.tables import print_diff
    from spanloom.cli.text import tell, tell_notices

    is_brief = style == "table" and not shall_view
    with opened(before, cluster) as first, opened(after, cluster) as second:
        tables = first.diff(second, steps=steps, step_span=step_span, brief=is_brief)
        for each in (first, second):
            tell_notices(
                (kind, count, f"{each.name}: {text}") for kind, count, text in each.notices()
            )
        if shall_view:
            with first.beside(second, steps=steps, step_span=step_span) as both:
                serve(partial(snapshot_of, both), port, no_browser)
        else:
            print_diff(tables, style, top)
        damaged = [
            each.name for each in (first, second) if _LOSSES & {row[0] for row in each.notices()}
        ]
    if fail_over is None:
        return
    verdicts = [f"{name}: is not whole, so it cannot pass" for name in damaged]
    for row in tables["overall"].to_pylist():
        if row["lost_ns"] > fail_over * row["before_ns"]:
            slower = f"{after}: the {row['measure']} is {row['lost_share'] or 0:.1%} slower"
            if row["lost_ns"] > (row["noise_ns"] or 0):
                verdicts.append(f"{slower}, which is over {fail_over:.1%}")
            else:
                tell(f"{slower}, but that is within the noise; record more steps to tell")
    for verdict in verdicts:
        tell(verdict)
    sys.exit(bool(verdicts))


@click.command()
@trace_argument
@click.option("-o", "--output", type=click.Path(), required=True, help="The new FILE.html.")
@_cluster_option
def report(trace: str, output: str, cluster: str | None) -> None:
    """Write one page to share: findings, charts and an overview of the timeline."""
    from spanloom.cli.text import tell

    with opened(trace, cluster) as each:
        each.report(output)
    tell(f"wrote {output}")
