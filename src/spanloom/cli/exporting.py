"""The commands `convert` and `slice`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import spanloom
from spanloom.cli.opening import interrupt_on_termination, opened
from spanloom.cli.options import converted, trace_argument
from spanloom.model import units
from spanloom.model.labels import EXPORT_ENDINGS, stem_of

if TYPE_CHECKING:
    from spanloom.api.trace import Trace

_time_ns = converted(units.nanoseconds)
export_option = click.option(
    "--export", type=click.Path(), help="Also write this .json, .json.gz or .pftrace."
)
config_option = click.option(
    "--config", type=click.Path(), help="msprof_slice.json, or a CANN folder with it."
)


def check_recorded_export(export: str | None, config: str | None) -> None:
    if export:
        check_export(export, config, "--export")
    elif config:
        raise click.UsageError("--config needs --export")


def check_export(output: str, config: str | None, option: str, *more: str) -> None:
    """Before any long work."""
    from spanloom.export.policy import read_config
    from spanloom.store.folders import check_unused

    if not output.rstrip("/").lower().endswith(endings := (*more, *EXPORT_ENDINGS)):
        raise click.BadParameter(f"the name must end in {', '.join(endings)}", param_hint=option)
    if config and not output.lower().endswith(".json"):
        raise click.BadParameter("only plain JSON is sliced", param_hint="--config")
    check_unused(Path(output))
    if config:
        read_config(config)


def export(trace: "Trace", output: str, config: str | None) -> None:
    """Slices take the file's place if `config` calls for them."""
    from spanloom.cli.text import tell

    folder = os.path.dirname(output) or "."
    if not config or not _slice(trace, folder, config=config, stem=stem_of(output)):
        trace.save(output)
        tell(f"wrote {output}")


@click.command()
@trace_argument
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    required=True,
    help="The new NAME.loom, .json, .json.gz or .pftrace.",
)
@click.option(
    "--from",
    "from_ns",
    metavar="TIME",
    callback=_time_ns,
    help="After the trace's start, such as 1.5s.",
)
@click.option("--to", "to_ns", metavar="TIME", callback=_time_ns, help="Likewise.")
@click.option(
    "--track", "tracks", metavar="TEXT", multiple=True, help="Only tracks with this in their names."
)
@click.option(
    "--name", "names", metavar="TEXT", multiple=True, help="Only events with this in their name."
)
@config_option
def convert(
    trace: str,
    output: str,
    from_ns: int | None,
    to_ns: int | None,
    tracks: tuple[str, ...],
    names: tuple[str, ...],
    config: str | None,
) -> None:
    """Store a trace as a .loom, which opens at once, or write it for another viewer."""
    from spanloom.cli.progress import show_progress
    from spanloom.cli.text import tell, tell_notices

    interrupt_on_termination()
    check_export(output, config, "--output", ".loom")
    is_whole = from_ns is None and to_ns is None and not tracks and not names
    if is_whole and not output.lower().endswith(EXPORT_ENDINGS):
        show_progress()
        with spanloom.convert(trace, output) as stored:
            tell_notices(stored.notices())
        tell(f"wrote {output}")
        return
    with (
        opened(trace) as whole,
        whole if is_whole else whole.select(from_ns, to_ns, tracks=tracks, names=names) as part,
    ):
        tell_notices(part.notices())
        events = " UNION ALL ".join(f"SELECT 1 FROM {t}" for t in ("spans", "marks", "samples"))
        if not is_whole and not part.sql(f"{events} LIMIT 1").num_rows:
            raise spanloom.SettingsError(f"{trace}: no event is selected")
        export(part, output, config)


@click.command("slice")
@trace_argument
@click.option("-o", "--output", type=click.Path(), required=True, help="The folder for the slices.")
@config_option
@click.option(
    "--max-mb",
    type=click.FloatRange(0, min_open=True),
    help="No slice is larger, in units of 2^20 bytes.",
)
@click.option(
    "--strategy",
    type=click.IntRange(0, 1),
    help="Each opens in under 30 s (0, the default) or 10 s (1).",
)
@click.option(
    "--by", type=click.Choice(["step"], case_sensitive=False), help="Cut at each step too."
)
def slice_trace(trace: str, output: str, **options: Any) -> None:
    """Cut a trace into Chrome-format files that each open alone."""
    from spanloom.cli.text import tell_notices
    from spanloom.export.policy import read_config

    interrupt_on_termination()
    if options["config"]:
        read_config(options["config"])
    with opened(trace) as each:
        tell_notices(each.notices())
        _slice(each, output, **options)


def _slice(trace: "Trace", folder: str, **options: Any) -> bool:
    from spanloom.cli.text import tell
    from spanloom.export.policy import MB, read_config

    policy = read_config(options["config"]) if options["config"] else None
    if policy and policy.remark:
        tell(policy.remark)
    if not (index := trace.slice(folder, **options)):
        if policy and policy.is_on:
            least = f"{policy.least_bytes // MB} MB"
            tell(f"{trace.name}: what is to be written is under {least}, so it is not sliced")
        return False
    count, largest = len(index["slices"]), max(each["bytes"] for each in index["slices"])
    parted = f"flows with their ends in two slices: {index['parted_flows']:,}"
    size = f"{largest / MB:,.{1 if largest > MB else 3}f} MB"
    slices = f"{count:,} slice{'s' * (count != 1)} of up to {size}"
    tell(f"wrote {slices} in {folder}; {parted}")
    return True
