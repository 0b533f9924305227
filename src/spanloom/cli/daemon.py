"""The commands `daemon` and `pair`."""

import gc
import sys
from pathlib import Path

import click

from spanloom import __version__
from spanloom.cli.options import converted
from spanloom.model import units
from spanloom.remote.address import PORT


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=PORT, show_default=True)
@click.option(
    "--listen",
    default="127.0.0.1",
    show_default=True,
    metavar="ADDRESS",
    help="0.0.0.0 is every interface.",
)
@click.option("--workspace", type=click.Path(path_type=Path), help="For uploads and jobs.")
@click.option(
    "--workspace-size",
    default="32G",
    show_default=True,
    metavar="SIZE",
    callback=converted(units.size),
    help="Past it, uploads are refused.",
)
@click.option(
    "--spool-size",
    default="4G",
    show_default=True,
    metavar="SIZE",
    callback=converted(units.size),
    help="For what clients have not fetched yet.",
)
@click.option("--pairing", is_flag=True, help="Only print the pairing line.")
@click.option("--stdio", is_flag=True, hidden=True)
def daemon(
    port: int,
    listen: str,
    workspace: Path | None,
    workspace_size: int,
    spool_size: int,
    pairing: bool,
    stdio: bool,
) -> None:
    """Accept jobs from `record --host` and `client`, and run them as this user."""
    import asyncio
    import ipaddress
    import socket

    import platformdirs

    from spanloom.cli.text import tell
    from spanloom.model.errors import naming
    from spanloom.recorder.settings import check_system
    from spanloom.remote import address, credentials
    from spanloom.remote import daemon as serving
    from spanloom.remote.audit import Audit
    from spanloom.remote.service import Service
    from spanloom.remote.workspace import Workspace

    check_system()
    name = (
        socket.gethostname()
        if listen in ("0.0.0.0", "::") or (pairing and listen == "127.0.0.1")
        else listen
    )
    if pairing:
        click.echo(credentials.own().pairing_line(address.endpoint_of(name, port)))
        return
    gc.enable()  # this command lasts
    audit, root = Audit(), workspace or platformdirs.user_data_path("spanloom") / "workspace"
    with naming(root):
        service = Service(Workspace(root, workspace_size), spool_size, audit, __version__)
    if stdio:
        asyncio.run(serving.Daemon(service, audit, None).serve_standard_streams())
        return
    own, listener = credentials.own(), serving.listen(listen, port)
    bound, port, *_ = listener.getsockname()

    def ready() -> None:
        endpoint = address.endpoint_of(bound, port)
        tell(f"listening on {endpoint}; workspace {root}; logs in {audit.folder}")
        if not ipaddress.ip_address(bound).is_loopback:
            tell("to pair another machine, run this line there, and keep it secret:")
            click.echo(own.pairing_line(address.endpoint_of(name, port)))

    asyncio.run(serving.Daemon(service, audit, own.token).serve(listener, ready))


@click.command()
@click.option("--host", metavar="HOST[:PORT]", help="If it is not as the line says.")
def pair(host: str | None) -> None:
    """Trust the daemon whose pairing line is on standard input."""
    from spanloom.cli.text import tell
    from spanloom.remote import credentials

    line = sys.stdin.readline() if sys.stdin.isatty() else sys.stdin.read(1 << 16)
    tell(f"paired with {credentials.pair(line, host)}")
