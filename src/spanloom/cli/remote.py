"""The commands that reach a host: `client`, `jobs`, `fetch` and `stop`."""

import gc
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from spanloom.cli import completion, exporting
from spanloom.cli.ending import conclude, tell_recorded
from spanloom.cli.options import Command, converted, format_option
from spanloom.model import units

if TYPE_CHECKING:
    from spanloom.recorder.settings import Settings
    from spanloom.remote.client import Client

_HOST = "HOST[:PORT] of a daemon, or ssh://USER@HOST."
patience_option = click.option(
    "--patience",
    default="5min",
    show_default=True,
    metavar="TIME",
    callback=converted(units.seconds),
    help="For a host that does not answer.",
)
detach_option = click.option("--detach", is_flag=True, help="Only start it; see `fetch`.")
profile_option = click.option("--profile", metavar="JSON|@FILE", help="A job, ours or Ascend's.")


def _job_argument(command: Command) -> Command:
    click.option("--host", help=f"{_HOST} The argument is then a job's id.")(command)
    return click.argument("target", metavar="TRACE|JOB", shell_complete=completion.paths)(command)


@contextmanager
def _client(hosts: Sequence[str], patience_s: float = 0) -> Iterator["Client"]:
    from spanloom.cli.progress import show_progress
    from spanloom.cli.text import tell
    from spanloom.remote.client import Client

    gc.enable()  # a job can run for days
    show_progress()
    with closing(Client(hosts, tell, patience_s)) as client:
        yield client


def record_on(
    hosts: Sequence[str],
    settings: "Settings",
    *,
    upload: Path | None,
    detach: bool,
    patience: float,
    export: str | None,
    config: str | None,
) -> NoReturn:
    from spanloom.cli.text import tell

    if detach and export:
        raise click.UsageError("with --detach, give --export to `fetch`")
    with _client(hosts, patience) as client:
        trace, jobs = client.start(settings, upload)
        if not detach:
            _fetch(client, trace, export, config)
    click.echo("\n".join(jobs))
    tell(f"started; `spanloom fetch {shlex.quote(str(trace))}` brings the trace")
    sys.exit()


def _fetch(client: "Client", trace: Path, export: str | None, config: str | None) -> NoReturn:
    from spanloom.cli.text import tell, tell_notices
    from spanloom.model.notices import notice_totals
    from spanloom.remote import ticket
    from spanloom.store.stored import StoredTrace

    profile = ticket.read(trace).settings.get("profile", {})
    if (status := client.fetch(trace)) is None:
        tell("the host does not know how the program ended")
    if trace.exists():
        stored = StoredTrace(trace, str(trace))
        tell_notices(notice_totals(stored.rows("notices")))
        tell_recorded(stored.row_count("spans"), trace)
    conclude(trace, status or 0, status is None, profile, export, config)


def order(trace: Path, word: str) -> None:
    from spanloom.remote import ticket

    with _client((held := ticket.read(trace)).hosts) as client:
        client.order(held.jobs, word)


@click.command()
@click.option("--host", "hosts", multiple=True, required=True, help=_HOST)
@profile_option
@click.option(
    "--sync",
    nargs=2,
    metavar="LOCAL REMOTE_DIR",
    shell_complete=completion.paths,
    help="Upload a file or a folder.",
)
@click.option(
    "--get",
    nargs=2,
    metavar="LOCAL REMOTE",
    shell_complete=completion.paths,
    help="Download a file or a folder.",
)
@click.option("--detect", is_flag=True, help="Check that the daemon answers.")
@click.option("--hostcmd", metavar="COMMAND", help="Run it there, with no shell.")
@detach_option
@patience_option
@exporting.export_option
@exporting.config_option
def client(
    hosts: tuple[str, ...],
    profile: str | None,
    sync: tuple[str, str] | None,
    get: tuple[str, str] | None,
    detect: bool,
    hostcmd: str | None,
    detach: bool,
    patience: float,
    export: str | None,
    config: str | None,
) -> None:
    """Do one thing on a host, with the flags of Ascend's IDE-daemon-client."""
    from spanloom.cli.text import for_terminal, tell
    from spanloom.recorder.settings import read_job
    from spanloom.remote import transfer

    if sum(each is not None for each in (profile, sync, get, detect or None, hostcmd)) != 1:
        raise click.UsageError("give one of --profile, --sync, --get, --detect and --hostcmd")
    if len(hosts) > 1 and (get or hostcmd is not None):
        raise click.UsageError("--get and --hostcmd take one host")
    if profile is not None:
        if not (settings := read_job(None, profile)).command:
            raise click.UsageError('--profile names no "app"')
        exporting.check_recorded_export(export, config)
        record_on(
            hosts,
            settings,
            upload=None,
            detach=detach,
            patience=patience,
            export=export,
            config=config,
        )
    if detach or export or config:
        raise click.UsageError("--detach, --export and --config need --profile")
    with _client(hosts, patience) as connected:
        if hostcmd is not None:
            status = connected.run(_words(hostcmd))
            sys.exit(1 if status is None else status)
        for link in connected.links:
            said = link.call("GET", "status")  # a host that was never there is not waited for
            if sync:
                transfer.sync(link, Path(sync[0]), sync[1])
            elif get:
                tell(f"wrote {transfer.get(link, *get)}")
            else:
                found = (
                    f"spanloom {said['version']} on {said['name']}, workspace {said['workspace']}"
                )
                click.echo(for_terminal(f"{link.where.text}: {found}"))


def _words(line: str) -> list[str]:
    try:
        if words := shlex.split(line):
            return words
        raise ValueError("it is empty")
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--hostcmd") from None


@click.command()
@click.option("--host", "hosts", multiple=True, required=True, help=_HOST)
@format_option
def jobs(hosts: tuple[str, ...], style: str) -> None:
    """List the jobs that run on a host, or wait to be fetched."""
    from spanloom.cli.results import print_rows

    with _client(hosts) as client:
        rows = [
            (
                link.where.text,
                job["job"],
                "running" if job["is_running"] else "ended",
                job["exit_status"],
                time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(job["started_s"])),
                job["waiting_bytes"],
                shlex.join(job["command"]),
            )
            for link in client.links
            for job in link.call("GET", "jobs")
        ]
    columns = ["host", "job", "state", "exit_status", "started", "spooled_bytes", "command"]
    print_rows(columns, iter([rows]), style)


@click.command()
@_job_argument
@click.option("-o", "--output", type=click.Path(), help="With --host, the new trace.")
@patience_option
@exporting.export_option
@exporting.config_option
def fetch(
    target: str,
    host: str | None,
    output: str | None,
    patience: float,
    export: str | None,
    config: str | None,
) -> None:
    """Follow a remote job to its end, from where its trace left off; exit with its status."""
    from spanloom.recorder.settings import Settings
    from spanloom.remote import ticket

    if output and not host:
        raise click.UsageError("-o needs --host")
    exporting.check_recorded_export(export, config)
    with _client([host] if host else ticket.read(Path(target)).hosts, patience) as client:
        if host:
            target = os.fspath(
                client.adopt(target, lambda words: Settings(words, output).trace_path())
            )
        _fetch(client, Path(target), export, config)


@click.command()
@_job_argument
@click.option("--discard", is_flag=True, help="Then delete what has not been fetched.")
def stop(target: str, host: str | None, discard: bool) -> None:
    """End a remote job's program: with SIGTERM, and after 10 s with SIGKILL."""
    from spanloom.remote import ticket

    held = None if host else ticket.read(Path(target))
    with _client(held.hosts if held else [host or ""]) as client:
        if host:
            client.links[0].call("GET", f"jobs/{target or '-'}")
        client.stop(held.jobs if held else [target], discard=discard)
        if held and discard and ticket.state_of(Path(target)) == "not_fetched":
            client.fetch(Path(target), is_discarded=True)
