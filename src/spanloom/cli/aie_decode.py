"""The command `aie decode`."""

from pathlib import Path

import click

from spanloom.aie.arrays import Array, array_of
from spanloom.cli.opening import interrupt_on_termination
from spanloom.cli.options import converted

_FILE, _FOLDER = (click.Path(path_type=Path, dir_okay=is_folder) for is_folder in (False, True))


@click.command()
@click.argument("files", nargs=-1, required=True, type=_FILE)
@click.option("-o", "--output", type=_FOLDER, required=True, help="The new NAME.loom.")
@click.option(
    "--slots",
    metavar="[[C,R:]UNIT=]A,B,...",
    multiple=True,
    help="The events in a unit's slots: core (the default), memory, memory_tile or interface.",
)
@click.option(
    "--metrics",
    metavar="[[C,R:]TILES=]SET",
    multiple=True,
    help="Or their metric set, for aie (the default), memory or interface tiles.",
)
@click.option(
    "--device",
    "--generation",
    callback=converted(array_of),
    metavar="NAME",
    help="As for plan.  [default: aie-ml]",
)
@click.option("--clock-mhz", type=float, metavar="N", help="The tiles' clock.")
@click.option("--config", type=_FILE, help="XRT's runtime config, if it is not beside FILES.")
@click.option("--elf", type=_FOLDER, help="The folder of the tiles' programs, likewise.")
def decode(
    files: tuple[Path, ...],
    output: Path,
    slots: tuple[str, ...],
    metrics: tuple[str, ...],
    device: Array | None,
    clock_mhz: float | None,
    config: Path | None,
    elf: Path | None,
) -> None:
    """Turn the raw trace words of one run, as text or binary, into a .loom."""
    import spanloom
    from spanloom.api import aie
    from spanloom.cli.progress import show_progress
    from spanloom.cli.text import tell, tell_notices
    from spanloom.formats.aie.context import LEAST_MHZ, MOST_MHZ, Choices

    if output.suffix != ".loom":
        raise click.BadParameter("the name must end in .loom", param_hint="--output")
    if clock_mhz is not None and not LEAST_MHZ <= clock_mhz <= MOST_MHZ:
        raise click.BadParameter(f"expected {LEAST_MHZ} to {MOST_MHZ}", param_hint="--clock-mhz")
    generation = device.generation if device else None
    interrupt_on_termination()
    show_progress()
    aie.decode(files, output, Choices(slots, metrics, generation, clock_mhz, config, elf))
    with spanloom.open(output) as trace:
        tell_notices(trace.notices())
    tell(f"wrote {output}")
