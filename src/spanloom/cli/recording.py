"""The commands that record, and that steer a recording."""

import gc
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spanloom.cli import completion, exporting, remote
from spanloom.cli.ending import conclude, tell_recorded
from spanloom.cli.options import format_option
from spanloom.model.errors import SettingsError, TraceError

if TYPE_CHECKING:
    from spanloom.recorder.session import Outcome

_FLAGS = {"items": "item", "counters": "counter", "options": "set", "environment": "env"}
_trace_argument = click.argument("trace", type=click.Path(path_type=Path))


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-o", "--output", type=click.Path(), help="The new trace.  [default: NAME-TIME.loom]")
@click.option("--job", type=click.Path(), help="A JSON file of settings, which flags override.")
@remote.profile_option
@click.option(
    "--item",
    "items",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.items,
    help="Record this too, such as torch or python; see `items`.",
)
@click.option(
    "--without",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.items,
    help="Leave an item out, such as host.",
)
@click.option(
    "--set",
    "options",
    multiple=True,
    metavar="ITEM.OPTION=VALUE",
    shell_complete=completion.item_options,
    help="Set an option.",
)
@click.option("--counter", "counters", multiple=True, metavar="PATTERN", help="Sample only these.")
@click.option("--period", metavar="TIME", help="Between samples.  [default: each item's own]")
@click.option("--delay", metavar="TIME", help="Begin this long after the program.")
@click.option("--duration", metavar="TIME", help="End after this long; the program runs on.")
@click.option("--steps", metavar="FIRST:END", help="Only these steps, from 0; END is left out.")
@click.option("--paused", is_flag=True, default=None, help="Begin when resumed.")
@click.option(
    "--toggle-signal",
    metavar="USR1|USR2",
    shell_complete=completion.among("USR1", "USR2"),
    help="Pause and resume on this signal.",
)
@click.option("--buffer-size", metavar="SIZE", help="For each process.  [default: 16M]")
@click.option("--offload-interval", metavar="TIME", help="To the disk.  [default: 250ms]")
@click.option("--periodic-offload/--no-periodic-offload", default=None, help="[default: on]")
@click.option(
    "--when-full",
    metavar="wait|drop|overwrite",
    shell_complete=completion.among("wait", "drop", "overwrite"),
    help="[default: wait]",
)
@click.option("--keep", metavar="TIME|SIZE", help="Overwrite all but the last, such as 30s or 64M.")
@click.option(
    "--directory", metavar="DIR", shell_complete=completion.paths, help="Run the command there."
)
@click.option("--env", "environment", multiple=True, metavar="NAME=VALUE", help="For the command.")
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="HOST",
    help="Run it there: HOST[:PORT] or ssh://USER@HOST.",
)
@click.option(
    "--upload",
    type=click.Path(True, file_okay=False, path_type=Path),
    help="Run it in a copy of this folder.",
)
@remote.detach_option
@remote.patience_option
@exporting.export_option
@exporting.config_option
@click.argument("command", nargs=-1, type=click.UNPROCESSED, shell_complete=completion.paths)
def record(
    job: str | None,
    profile: str | None,
    hosts: tuple[str, ...],
    upload: Path | None,
    detach: bool,
    patience: float,
    export: str | None,
    config: str | None,
    **flags: object,
) -> None:
    """Run COMMAND and record it; exit with its status."""
    from spanloom.cli.text import tell, tell_notices
    from spanloom.recorder.launch import record_command
    from spanloom.recorder.settings import read_job

    gc.enable()  # this command can run for days
    settings = read_job(job, profile)
    try:
        settings = settings.updated(
            flags, lambda key: f"--{_FLAGS.get(key, key.replace('_', '-'))}"
        )
    except SettingsError as error:
        raise click.UsageError(str(error)) from None
    if not settings.command:
        raise click.UsageError("Missing argument 'COMMAND...'.")
    exporting.check_recorded_export(export, config)
    if hosts:
        remote.record_on(
            hosts,
            settings,
            upload=upload,
            detach=detach,
            patience=patience,
            export=export,
            config=config,
        )
    if upload or detach:
        raise click.UsageError("--upload and --detach need --host")
    told = set()

    def warn(kind: str, detail: str) -> None:
        from spanloom.model.notices import message_of

        told.add(notice := (kind, 1, message_of(kind, detail)))
        tell_notices([notice])

    def report(path: Path, outcome: "Outcome") -> None:
        tell_notices(notice for notice in outcome.notices if notice not in told)
        if outcome.failure:
            tell(f"{path}: {outcome.failure}, so events were lost")
        else:
            tell_recorded(outcome.span_count, path)

    try:
        result = record_command(settings, report, warn)
    except SettingsError as error:  # about an item, which only its backend could tell
        raise (error if job or profile else click.UsageError(str(error))) from None
    conclude(result.path, result.exit_status, result.has_failed, settings.profile, export, config)


@click.command()
@click.argument("name", required=False, shell_complete=completion.items)
@format_option
def items(name: str | None, style: str) -> None:
    """List what this machine can record, and why not the rest.

    With NAME, list that item's options and counters.
    """
    from spanloom.backends import registry
    from spanloom.cli.results import print_rows
    from spanloom.cli.text import tell
    from spanloom.recorder.runner import survey
    from spanloom.recorder.settings import check_system

    check_system()
    if name is None:
        rows: list[Any] = [
            (
                item["item"],
                "reason" not in item,
                item.get("description", ""),
                item.get("reason") or "; ".join(item["notices"]),
            )
            for item in survey(registry.names())
        ]
        print_rows(["item", "available", "records", "reason"], iter([rows]), style)
        return
    registry.find(name := name.lower())
    (item,) = survey([name])
    rows = [
        ("option", f"{name}.{key}", value, "") for key, value in item.get("options", {}).items()
    ]
    rows += [("counter", c["name"], c["unit"], c["description"]) for c in item.get("counters", ())]
    print_rows(["kind", "name", "default_or_unit", "description"], iter([rows]), style)
    for reason in [item["reason"]] if "reason" in item else item["notices"]:
        tell(f"{name}: {reason}")


@click.command()
@_trace_argument
def pause(trace: Path) -> None:
    """Pause the recording of TRACE."""
    _request_pause(trace, True)


@click.command()
@_trace_argument
def resume(trace: Path) -> None:
    """Resume the recording of TRACE."""
    _request_pause(trace, False)


def _request_pause(trace: Path, is_paused: bool) -> None:
    from spanloom.recorder.recovery import find_rings
    from spanloom.remote import ticket

    if ticket.exists(trace):
        remote.order(trace, "pause" if is_paused else "resume")
        return
    if not (rings := find_rings(trace)):
        raise TraceError(f"{trace}: you are not recording it on this machine")
    rings.control.request_pause(is_paused)
