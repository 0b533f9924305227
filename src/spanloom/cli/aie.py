"""The commands for AMD's AI Engines."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from spanloom.aie import wishes
from spanloom.aie.arrays import Array, array_of
from spanloom.cli.options import converted, format_option
from spanloom.model import units
from spanloom.model.errors import SettingsError, naming

if TYPE_CHECKING:
    from spanloom.aie.check import Finding

_PORT = click.Choice(["gmio", "plio"], case_sensitive=False)
_STREAMS = click.IntRange(1, 16)
_DEVICE = ("--device", "--board", "--generation", "array")
_DEVICES = "vck190 or aie, vek280 or aie-ml, vek385 or aie-ml-v2"
_WORDS = "\b\nWords for --see:\n" + "\n".join(f"  {w:<18}{m}" for w, m in wishes.WORDS.items())
_SELECTIONS = """\b
A selection is entries with ; between them. From the weakest to the strongest:
  all:all:SET  GRAPH:NAME:SET  all:SET  {C,R}:{C,R}:SET  {C,R}:SET
Interface tiles have a column C in place of {C,R}. Channels may follow, as :0:1.
The set off leaves tiles out. A set alone is for all tiles."""


def _buffer_size(written: str) -> int:
    from spanloom.aie.values import LARGEST_BUFFER, SMALLEST_BUFFER

    if not SMALLEST_BUFFER <= (size := units.size(written)) <= LARGEST_BUFFER:
        raise ValueError(f"XRT takes from 8K to 4095M, not {written}")
    return size


def _rate(written: str) -> float:
    found = re.fullmatch(r"(\d+\.?\d*(?:e\d\d?)?) ?([kmg]?)(?:/s)?", written.lower())
    rate = float(found[1]) * 1000 ** " kmg".index(found[2] or " ") if found else 0
    if not 1 <= rate <= 1e13:
        raise ValueError(f"expected events a second, such as 50000 or 2.5M, not {written!r}")
    return rate


def _address(written: str) -> int:
    if not re.fullmatch(r"0x[0-9a-f]{1,16}", written, re.IGNORECASE):
        raise ValueError(f"expected an address, such as 0x900000000, not {written!r}")
    return int(written, 16)


@click.group()
def aie() -> None:
    """Set up and read event trace on AMD's AI Engines."""


@aie.command(epilog=f"{_WORDS}\n\n{_SELECTIONS}")
@click.option(
    *_DEVICE,
    default="vck190",
    show_default=True,
    metavar="NAME",
    callback=converted(array_of),
    help=f"{_DEVICES}.",
)
@click.option("--columns", type=click.IntRange(1, 128), help="Of a smaller or larger array.")
@click.option("--rows", type=click.IntRange(1, 16), help="Of AI Engine tiles, likewise.")
@click.option(
    "--see",
    multiple=True,
    metavar="WORDS",
    callback=converted(wishes.read),
    help=f"What to trace; see below.  [default: {','.join(wishes.DEFAULT)}]",
)
@click.option("--tiles", multiple=True, metavar="SELECTION", help="Sets for AI Engine tiles.")
@click.option("--memory-tiles", multiple=True, metavar="SELECTION", help="For memory tiles.")
@click.option("--interface-tiles", multiple=True, metavar="SELECTION", help="For interface tiles.")
@click.option("--list-sets", is_flag=True, help="Only list the device's metric sets.")
@click.option("--port", type=_PORT, help="The way out of the array.  [default: gmio if it can be]")
@click.option("--streams", type=_STREAMS, help="Trace streams.  [default: 4]")
@click.option("--hsdp", is_flag=True, help="Offload through the high-speed debug port.")
@click.option(
    "--buffer-size",
    metavar="SIZE",
    callback=converted(_buffer_size),
    help="For all streams together.  [default: 8M a stream]",
)
@click.option("--reuse-buffer", is_flag=True, help="Use the buffer as a ring.")
@click.option(
    "--periodic-offload/--no-periodic-offload",
    default=None,
    help="Drain the buffer during the run.  [default: on]",
)
@click.option(
    "--offload-interval-us", type=click.IntRange(1, 10**9), metavar="N", help="[default: 100]"
)
@click.option("--start", metavar="WHEN", help="Cycles, a time, iteration:N or kernel_event0.")
@click.option(
    "--event-rate",
    metavar="RATE",
    callback=converted(_rate),
    help="Events a second from all tiles, to say how long the buffer lasts.  [default: 1M]",
)
@click.option(
    "--xlopt",
    type=click.IntRange(0, 2),
    default=0,
    help="Above 0, inlining hides calls.  [default: 0]",
)
@click.option("--profile-data", multiple=True, metavar="KERNEL:CU:PORT", help="PL transfers.")
@click.option("--profile-stall", multiple=True, metavar="KERNEL:CU", help="PL stalls.")
@click.option("--profile-exec", multiple=True, metavar="KERNEL:CU", help="PL kernel runs.")
@click.option("--trace-memory", metavar="WHERE", help="For PL trace: FIFO:SIZE, or such as DDR[1].")
@click.option(
    "--trace-buffer-size",
    metavar="SIZE",
    callback=converted(_buffer_size),
    help="For PL trace.  [default: 1M]",
)
@click.option(
    "--continuous/--no-continuous",
    default=None,
    help="Dump PL trace during the run, so that a crash leaves some.  [default: on]",
)
@click.option("--graph", "graphs", multiple=True, metavar="NAME", help="For xsdb: a graph.")
@click.option("--work-dir", default="./Work", metavar="DIR", show_default=True, help="For xsdb.")
@click.option(
    "--link-summary",
    default="xsa.link_summary",
    metavar="FILE",
    show_default=True,
    help="For xsdb.",
)
@click.option(
    "--base-address",
    default="0x900000000",
    metavar="HEX",
    show_default=True,
    callback=converted(_address),
    help="For xsdb: memory that the design does not use.",
)
@click.option(
    "-o",
    "--output",
    type=click.Path(),
    default="xrt.ini",
    show_default=True,
    help="A new file; - prints only its text.",
)
@click.option("-n", "--dry-run", is_flag=True, help="Show the plan, and write nothing.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the plan.",
)
def plan(
    array: Array,
    columns: int | None,
    rows: int | None,
    list_sets: bool,
    xlopt: int,
    output: str,
    dry_run: bool,
    style: str,
    **options: Any,
) -> None:
    """Write xrt.ini, and show the v++ flags and xsdb commands to go with it.

    \b
    spanloom aie plan --device vek280 --see stalls,ports,host
    spanloom aie plan --tiles 'all:functions; {4,1}:{6,2}:all_stalls'
    """
    from spanloom.aie import commands, ini
    from spanloom.aie.check import Design, Report
    from spanloom.aie.plan import Plan, Request
    from spanloom.cli.aie_plan import print_plan, print_sets
    from spanloom.cli.text import tell

    if list_sets:
        print_sets(array, style)
        return
    project = commands.Project(*(options.pop(name) for name in commands.Project._fields))
    array = array._replace(columns=columns or array.columns, rows=rows or array.rows)
    try:
        planned = Plan(Request(array, **options))
        text = ini.text_of(planned.settings)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    if output == "-":
        click.echo(text, nl=False)
        return
    report = Report(text.encode(), Design(array, planned.port, planned.streams))
    notes = [f"{note.effect}. {note.fix}." for note in report.notes]
    notes += [*planned.notes(), *commands.xsdb_notes(planned, project)]
    if not dry_run:
        _create(Path(output), text.encode())
    build, xsdb = commands.build_commands(planned, xlopt), commands.xsdb_commands(planned, project)
    print_plan(planned, text, build, xsdb, notes, style)
    if not dry_run:
        tell(f"wrote {output}")


def _create(path: Path, content: bytes) -> None:
    """A file that already says the same is no obstacle."""
    with naming(path):
        if path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content:
            return
        if not path.parent.exists():
            path.parent.mkdir(parents=True)
        try:
            file = path.open("xb")
        except FileExistsError:
            raise SettingsError(
                f"{path}: already exists; name another file with -o, or only look with --dry-run"
            ) from None
        try:
            with file:
                file.write(content)
        except OSError:
            path.unlink()
            raise


@aie.command()
@click.argument("file", type=click.Path(readable=False, allow_dash=True), default="xrt.ini")
@click.option(*_DEVICE, metavar="NAME", callback=converted(array_of), help=f"{_DEVICES}.")
@click.option("--port", type=_PORT, help="The graph's --event-trace-port.")
@click.option("--streams", type=_STREAMS, help="The graph's --num-trace-streams.")
@format_option
def check(
    file: str, array: Array | None, port: str | None, streams: int | None, style: str
) -> None:
    """Name each setting of an xrt.ini that XRT would ignore or misread, with its fix.

    The exit status is 1 if there is any. The options say what the file does not, so that more can
    be checked.
    """
    from spanloom.aie.check import Design, Finding, Report
    from spanloom.cli.results import print_rows, write
    from spanloom.cli.text import for_terminal, tell

    report = Report(_read(file), Design(array, port, streams))
    if style != "table":
        found = [(file, *problem) for problem in report.problems]
        print_rows(["file", *Finding._fields], iter([found]), style)
    else:
        count = f"{report.setting_count} setting{'s' * (report.setting_count != 1)}"
        lines = [_line(file, problem) for problem in report.problems]
        write(for_terminal(line) + "\n" for line in lines or [f"{file}: no problems in {count}"])
    for note in report.notes:
        tell(f"note: {_line(file, note)}")
    if (name := Path(file).name) != "xrt.ini" and name.lower() in ("xrt.ini", "xrt.ini.txt"):
        tell(f"note: {file}: XRT looks for the name xrt.ini exactly, unless XRT_INI_PATH is set")
    raise SystemExit(1 if report.problems else 0)


def _read(file: str) -> bytes:
    from spanloom.aie import ini

    with naming(file), click.open_file(file, "rb") as stream:
        data = ini.bytes_of(stream, file)
    if b"\0" in data and not data.startswith(ini.WIDE_MARKS):
        raise SettingsError(f"{file}: not UTF-8 text, so XRT would ignore it")
    return data


def _line(file: str, finding: "Finding") -> str:
    key = finding.key if len(finding.key) <= 60 else finding.key[:57] + "..."
    return f"{file}:{finding.line}: {key}: {finding.effect}. {finding.fix}"
