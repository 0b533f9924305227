"""Options that several commands share."""

from collections.abc import Callable
from typing import TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., None])

format_option = click.option(
    "--format",
    "style",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    show_default=True,
    help="How to print the result.",
)
TRACE = click.Path(readable=False, allow_dash=True)


def converted(read: Callable[[str], object]) -> Callable[[object, object, str | None], object]:
    """A callback for an option whose value `read` takes from text."""

    def convert(context: object, option: object, written: str | None) -> object:
        try:
            return None if written is None else read(written)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return convert


trace_argument = click.argument("trace", type=TRACE)
